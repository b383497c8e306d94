project(
  'cordon',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0.0',
  default_options: [
    'c_std=gnu11',
    'warning_level=2',
    'optimization=2',
    'debug=true',
    'b_pie=true',
  ],
)

cc = meson.get_compiler('c')
sanitized = get_option('b_sanitize') != 'none'

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DCORDON_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wconversion',
    '-Wformat=2',
    '-Wno-format-nonliteral',
    '-Wno-format-truncation',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-fcf-protection',
    '-ffunction-sections',
    '-fdata-sections',
    '-fstack-clash-protection',
    '-fstack-protector-strong',
  ),
  sanitized ? ['-fno-sanitize-recover=all'] : ['-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2'],
  language: 'c',
)
add_project_link_arguments('-Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections', language: 'c')

subdir('src')
subdir('src/archive')
subdir('src/disk')
subdir('src/selftest')

# The programs run from the build directory, and look for each other and the profiles there.
# scripts/install takes every one there whose name begins with cordon.
static_launcher = get_option('static_launcher') and not sanitized
cordon = executable(
  'cordon',
  cli_sources,
  selftest_sources,
  include_directories: includes,
  link_with: core_library,
  dependencies: static_launcher ? static_libraries : libraries,
  link_args: static_launcher ? '-static-pie' : [],
)
executable('cordon-proxy', proxy_main, dependencies: proxy)
executable('cordon-archive', archive_main, dependencies: archive)
executable('cordon-disk', disk_sources, dependencies: disk_libraries)
executable('cordon-diff', diff_main, dependencies: [core, dependency('libgit2')])

# Init is static, because it must start in a root file system that may have no C library, or a hostile one.
# That rules out the sanitizers' libraries, so undefined behaviour traps instead.
executable(
  'cordon-init',
  init_sources,
  include_directories: includes,
  c_args: static_checks,
  link_args: '-static-pie',
  override_options: 'b_sanitize=none',
)

# So is selftest's probe.
executable(
  'cordon-probe',
  probe_sources,
  include_directories: includes,
  c_args: static_checks,
  link_args: '-static-pie',
  override_options: 'b_sanitize=none',
)

# The bridge and the guest's first process are static for the same reasons.
if host_machine.cpu_family() == 'x86_64'
  foreach name, sources : {'cordon-bridge': bridge_sources, 'cordon-guest': guest_sources}
    executable(
      name,
      sources,
      include_directories: includes,
      c_args: static_checks,
      link_with: channel_library,
      link_args: name == 'cordon-guest' ? '-static' : '-static-pie',
      pie: name != 'cordon-guest',
      override_options: ['b_sanitize=none', 'b_pie=false'],
    )
  endforeach
  shared_module(
    'cordon-preload',
    preload_source,
    name_prefix: '',
    include_directories: includes,
    override_options: 'b_sanitize=none',
  )
endif

subdir('data')
subdir('profiles')
subdir('man')
import('fs').copyfile('scripts/fetch-kernel')
if get_option('tests')
  subdir('tests')
endif
if get_option('fuzzers')
  subdir('tests/fuzz')
endif
