# All but sandbox.c is independent of what starts the sandbox.
examination_sources = files(
  'canaries.c',
  'examine.c',
  'findings.c',
  'layers.c',
  'listener.c',
  'room.c',
  'survey.c',
  'trial.c',
)
selftest_sources = examination_sources + files('sandbox.c')
probe_sources = shared_sources + files('probe/local.c', 'probe/main.c', 'probe/sockets.c', 'room.c')
