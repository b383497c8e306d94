sources = files(
  'cluster.c',
  'doctor.c',
)
