archive_libraries = [core, dependency('libarchive', version: '>= 3.4')]
archive = declare_dependency(
  link_with: static_library(
    'unpack',
    files(
      'extract.c',
      'image.c',
      'kernel.c',
      'member.c',
      'modules.c',
      'pack.c',
      'packages.c',
      'place.c',
      'stream.c',
    ),
    dependencies: archive_libraries,
  ),
  dependencies: archive_libraries,
)
archive_main = files('main.c')
