sources = files(
  'extra_filters.c',
  'landlock.c',
  'privilege.c',
  'seccomp.c',
)

seccomp_rules = executable(
  'seccomp-rules',
  'seccomp_rules.c',
  c_args: '-D_GNU_SOURCE',
  include_directories: includes,
  implicit_include_directories: false,
  dependencies: dependency('libseccomp', native: true),
  native: true,
)
seccomp_filters = custom_target(
  output: 'seccomp_filters.h',
  command: [seccomp_rules, host_machine.cpu_family()],
  capture: true,
)
sources += seccomp_filters
