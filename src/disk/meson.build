disk_sources = files('ext4.c', 'main.c', 'merge.c', 'place.c')
disk_libraries = [core, dependency('ext2fs', version: '>= 1.46', include_type: 'system')]
