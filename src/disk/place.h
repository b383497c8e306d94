/*
 * Changing a part, which an earlier sandbox may have left in any state. Each entry is made whole under the
 * name DISK_SPARE at the part's top, and then takes its place in one step. Failures return -1 and set errno.
 */
#pragma once

#include "disk/ext4.h"

#include <sys/stat.h>

/* A directory that is open for reading. */
struct folder {
    int fd;
    mode_t permissions; /* as they are now */
};

struct place {
    struct folder *top, *folder;
    const char *name;
    struct stat old; /* what is there; st_mode is 0 if there is nothing */
};

/* Gives the owner the `needed` bits. Modes stay as they are until then, and so does the time of change. */
int folder_allow(struct folder *folder, mode_t needed);
/* Sets the mode, and the time unless that is NULL, where they differ. */
int folder_finish(struct folder *folder, mode_t permissions, const struct timespec *modified);

/* Fills in `old`. */
int place_examine(struct place *place);
int place_remove(const struct place *place);

/* These leave alone what is the same already. */
int place_file(const struct place *place, const struct node *node, const struct runs *runs);
int place_symlink(const struct place *place, const struct node *node, const char *target);
/* A whiteout, a FIFO or a socket. */
int place_special(const struct place *place, const struct node *node);
/* Another name for the file at `path` below the top. */
int place_link(const struct place *place, const char *path);
/* Opens the directory, or makes it. In a layer, one that replaces anything else is opaque. */
int place_folder(const struct place *place, bool is_layer, struct folder *folder);
