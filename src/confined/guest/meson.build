sources = files(
  'boot.c',
  'copy.c',
  'enter.c',
  'rehearse.c',
  'seal.c',
  'sweep.c',
  'usage.c',
  'watch.c',
)
