sources = files(
  'cache.c',
  'cache_dir.c',
  'erofs.c',
  'extract_changes.c',
  'initramfs.c',
  'kernel.c',
  'kernel_source.c',
  'machine.c',
  'workspace_image.c',
)
