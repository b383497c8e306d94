sources = files(
  'job.c',
  'kubectl.c',
  'lease.c',
  'order.c',
  'parcels.c',
  'wire.c',
)
