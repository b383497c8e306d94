sources = files(
  'backend.c',
  'container_backend.c',
  'guest_changes.c',
  'guest_setup.c',
  'remote_backend.c',
  'vm_backend.c',
)
