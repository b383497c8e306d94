sources = files(
  'file_stream.c',
  'git_merge.c',
  'init.c',
  'layers.c',
  'loopback.c',
  'probe.c',
  'shared_budget.c',
)
