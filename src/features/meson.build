# These run there too, and enforce nothing: they start runs and read records through the folders above.
feature_folders = [
  'features/starter',
  'features/lint',
  'features/doctor',
  'features/gc',
  'features/prepare',
  'features/findings',
  'features/flow',
  'features/selftest',
  'features/worker',
  'features/report',
  'features/top',
  'features/mcp',
  'cli',
]
