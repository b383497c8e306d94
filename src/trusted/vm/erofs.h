/* Finding where a file's contents lie in an image that mkfs.erofs has made, without compression. */
#pragma once

#include "common/base/buf.h"

struct extent {
    uint64_t offset, length;
};

/* Returns 1 or 0, or fails. */
int erofs_has(int fd, const char *path);
/*
 * Appends a struct extent for each part of the file or the link at `path`, and none if there is no such
 * thing. Fails if its contents are shared, or stored in another way. The image, `fd`, may be hostile.
 */
int erofs_locate(int fd, const char *path, struct buf *extents);
