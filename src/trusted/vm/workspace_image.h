/*
 * The cached image of a workspace, and what has changed since it was made. Its entry is a directory:
 *
 *   workspace   the image
 *   manifest    that of the base which it was made from
 *   erased      paths, each with a NUL, whose contents have been overwritten with zeros
 *
 * A few changes go to the guest as a layer over the image. Its kernel can read the image itself, so first the
 * old contents of those files are erased: the edit may have removed a secret. Each run holds a shared lock on
 * the image, which is therefore never changed beneath a guest. If it is in use, a new one is made instead.
 */
#pragma once

#include "common/base/mem.h"

#include <sys/types.h>

struct workspace_image {
    char *entry; /* in the cache, for all but the base's files; NULL if the image is not to be kept */
    const char *snapshot; /* the directory of the run's snapshot, or NULL */
    bool takes_changes;
    uid_t reader; /* whose files in the base are the sandbox's own */
};

/* Returns the image, with any changes in VM_CHANGES; or -1, with no error, if it has to be made. */
int workspace_image_open(const struct workspace_image *image, const char *cache, int run, uid_t owner,
                         bool *has_changes);
/* Keeps the new image, which is `name` in the run's directory and open as `fd`. */
int workspace_image_store(const struct workspace_image *image, const char *cache, int run, const char *name,
                          int fd);
