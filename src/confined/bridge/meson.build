sources = files(
  'firecracker.c',
  'from_guest.c',
  'make.c',
  'monitor.c',
  'qemu.c',
  'qmp.c',
  'session.c',
)
