/* The container tier, from the child's side. Nothing here returns to the supervisor's code. */
#pragma once

#include "container/container.h"

struct entry {
    const struct container_spec *spec;
    int channel;
    int init;     /* the program to become */
    bool as_root; /* root started cordon */
    int twin;     /* see INIT_TWIN_FD; -1 until there is one */
    int git_twin; /* likewise */
};

_Noreturn void container_enter(struct entry *entry);

/* Builds the root file system, and makes it the only one that this process has. */
int rootfs_enter(struct entry *entry);
/* Fills ./etc. */
int etc_build(const char *gitconfig);
/* Receives the run's directory and each view, and mounts them below the current directory. */
int views_mount(struct entry *entry);

/* Mounts the file `source` on a new, empty `target`. */
int bind_file(const char *source, const char *target);
