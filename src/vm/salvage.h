/*
 * Taking a guest's changes off its disk. The disk is hostile, and may have lost its power in the middle of a
 * write, so it is never mounted: cordon-disk reads it, confined to the descriptors that it is given.
 */
#pragma once

#include "base/buf.h"

#include <sys/types.h>

#define DISK_PROGRAM "cordon-disk"

/* On the disk, each part is the upper layer of an overlay: it has 0:0 devices and trusted.overlay.opaque. */
enum salvage_mode {
    SALVAGE_LAYER,  /* onto an upper layer: whiteouts stay, and opaque directories get user.overlay.opaque */
    SALVAGE_APPLY,  /* onto plain files: what the layer deletes is removed */
    SALVAGE_MIRROR, /* the same, with the whole part opaque */
};

struct salvage_part {
    const char *name; /* a directory at the disk's top. If there is none, the part is left as it is */
    int to;
    enum salvage_mode mode;
};

struct salvage {
    int disk;
    const struct salvage_part *parts; /* at most five */
    size_t count;
    uid_t owner; /* -1, or the id that the helper takes, which owns the parts */
    uint64_t most_bytes;
};

/*
 * A file that is the same already is not touched. It can be tried again after an interruption. What is
 * damaged on the disk, or does not fit in `most_bytes`, is left as it was and described in `losses`, in a few
 * lines. Only a fault of the host's, such as a full disk, is an error, which it describes.
 */
int salvage_disk(const struct salvage *salvage, struct strv *losses);
