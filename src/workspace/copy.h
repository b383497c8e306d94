/*
 * The workspace as a private copy of the project, in the place of the overlay's writable layer.
 *
 * An overlay's layer holds only what the sandbox touched. A copy holds everything, so a baseline is written
 * with it, in the inventory's format: the hash of each path that the sandbox was given, and a stamp of each
 * entry as it was made. An entry that still has its stamp was not touched, whatever the user has done to
 * the project since. A path that was never given cannot have been deleted.
 */
#pragma once

#include "workspace/mask.h"

#include <sys/stat.h>

struct copy_input {
    int run, project;
    uid_t owner; /* -1, or the id to give it */
    struct mask *mask;
    uint64_t most_bytes;
    /* On a snapshot: the layers over the project, topmost first, and which of its own names show. */
    int layers[2];
    bool (*passes)(const char *name);
};

/* Copies the project, as the mask shows it, around what stage_restore left. Describes its error. */
int copy_project(const struct copy_input *input);
/* `path` is the entry's inventory hash. */
uint64_t copy_stamp(uint64_t path, const struct stat *status);
