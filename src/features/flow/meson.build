sources = files(
  'expand.c',
  'flow_state.c',
  'job_run.c',
  'progress.c',
  'projects.c',
  'reproduce_stage.c',
  'scheduler.c',
  'summary.c',
)
