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

# The programs run from the build directory, and look for each other and the profiles there.
# scripts/install takes every one there whose name begins with cordon.
static_launcher = get_option('static_launcher') and not sanitized
cordon = executable(
  'cordon',
  'src/cli/main.c',
  include_directories: includes,
  link_with: cordon_libraries,
  dependencies: static_launcher ? static_libraries : small_libraries,
  link_args: static_launcher ? '-static-pie' : [],
)

# A program of its own, so that no other command pays for loading ncurses.
executable(
  'cordon-top',
  'src/features/top/main.c',
  include_directories: includes,
  link_with: [folder_libraries['features/top'], cordon_libraries],
  dependencies: small_libraries + folder_needs['features/top'],
)

# Each helper, with the folders of its own.
helpers = {}
foreach name, folders : {
  'archive': ['confined/archive'],
  'diff': ['confined/diff'],
  'disk': ['confined/disk'],
  'history': ['confined/history'],
  'screen': ['confined/screen'],
  'proxy': [
    'confined/proxy',
    'confined/proxy/egress',
    'confined/proxy/relay',
    'confined/proxy/control',
    'confined/proxy/model',
    'confined/proxy/net',
    'confined/proxy/http',
  ],
}
  parts = [common]
  foreach folder : folders
    parts += declare_dependency(link_with: folder_libraries[folder], dependencies: folder_needs[folder])
  endforeach
  helpers += {name: parts}
  executable('cordon-' + name, 'src/confined' / name / 'main.c', dependencies: parts)
endforeach

# These start in a root file system that may have no C library, or a hostile one, so they are static. That rules out
# the sanitizers' libraries, so they are compiled again, and undefined behaviour traps instead.
static_checks = sanitized ? ['-fsanitize=undefined', '-fsanitize-undefined-trap-on-error'] : []
static_parts = []
foreach folder : [
  'common/base',
  'common/confine',
  'common/protocol',
  'confined/init',
  'confined/channel',
  'confined/bridge',
  'confined/guest',
  'confined/probe',
  'confined/replay',
]
  static_parts += not sanitized ? folder_libraries[folder] : static_library(
    'static_' + folder.underscorify(),
    folder_sources[folder],
    include_directories: includes,
    dependencies: small_headers,
    c_args: static_checks,
    override_options: 'b_sanitize=none',
  )
endforeach
has_vm = host_machine.cpu_family() in ['x86_64', 'aarch64']
foreach name : ['init', 'probe', 'replay'] + (has_vm ? ['bridge', 'guest'] : [])
  executable(
    'cordon-' + name,
    'src/confined' / name / 'main.c',
    include_directories: includes,
    c_args: static_checks,
    link_with: static_parts,
    dependencies: name == 'replay' ? static_libraries + folder_needs['confined/replay'] : [],
    link_args: [name == 'guest' ? '-static' : '-static-pie', '-Wl,--wrap=dlopen'],
    pie: name != 'guest',
    override_options: ['b_sanitize=none', 'b_pie=false'],
  )
endforeach
if has_vm
  shared_module(
    'cordon-preload',
    'src/confined/bridge/preload.c',
    name_prefix: '',
    include_directories: includes,
    override_options: 'b_sanitize=none',
  )
endif

subdir('data')
subdir('profiles')
subdir('man')
import('fs').copyfile('scripts/fetch-kernel')
everything = declare_dependency(link_with: cordon_libraries, dependencies: common)
if get_option('tests')
  subdir('tests')
endif
if get_option('fuzzers')
  subdir('tests/fuzz')
endif
