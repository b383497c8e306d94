sources = files(
  'forwarder.c',
  'freezer.c',
  'job.c',
  'merge_git.c',
  'probe.c',
  'resolver.c',
  'serve.c',
  'service_log.c',
  'service_manager.c',
  'spawn.c',
  'transfer.c',
  'write_files.c',
)

sources += custom_target(
  input: 'merge_git.sh',
  output: 'merge_git_script.h',
  command: [embed, 'merge_git_script', '@INPUT@'],
  capture: true,
)
