sources = files(
  'child_run.c',
  'finish.c',
  'held_calls.c',
  'launch.c',
  'loop.c',
  'plan.c',
  'pod_frames.c',
  'remote_run.c',
  'run.c',
  'run_hooks.c',
  'run_record.c',
  'sandbox_messages.c',
)
