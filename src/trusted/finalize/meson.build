sources = files(
  'bundle.c',
  'collect.c',
  'finalize.c',
  'keep_layer.c',
)
