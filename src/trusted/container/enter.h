/*
 * A container, from the side of the child that builds and enters it. enter.c has the sequence: namespaces,
 * mounts, limits, and then the loss of every privilege. Nothing here returns to the supervisor's code.
 */
#pragma once

#include "trusted/container/container.h"

#include <sched.h>

struct entry {
    const struct container_spec *spec;
    int channel;
    int init;               /* the program to become */
    bool as_root;           /* root started cordon */
    int writable_mount;     /* see INIT_WRITABLE_MOUNT_FD; -1 until there is one */
    int git_writable_mount; /* the same, for the git directory */
    int jail;               /* its root, if the sandbox is to be a guest; else -1 */
    int kvm;                /* from root, a mount with a device that the jail's user may open; or -1 */
    int lent[3];            /* the spec's `lent_directories`, and the run's own; or -1 */
    cpu_set_t processors;   /* those that it is to run on, if `cpus` has a limit */
};

/*
 * Whether a set-up step may write to this view of the host's system. Only root can make the mount that this
 * needs.
 */
static inline bool entry_may_set_up(const struct entry *entry, const struct view *view)
{
    return entry->spec->layout->is_setup && entry->as_root && view->kind == VIEW_SYSTEM;
}

_Noreturn void container_enter(struct entry *entry);

/* Builds the root file system, and makes it the only one that this process has. */
int rootfs_enter(struct entry *entry);
/* Mounts ./etc and ./var: the copy of the host's, beneath what is made for this sandbox. */
int system_mount(const struct entry *entry, int copy);
/* Writes the files of /etc that are cordon's on a snapshot too. */
int etc_write_for_snapshot(int etc, const char *git_settings);
/* Mounts each note over the file of the system that it stands in for. */
int notes_cover_files(const struct entry *entry);
/* Picks as many of this process's processors as `cpus` can keep busy. */
void machine_size_choose_processors(uint64_t cpus, cpu_set_t *processors);
/* Makes ./sys, and has ./proc show the limit on memory. */
int machine_size_show(const struct entry *entry);
/* Makes the layout's links that are below `top`. */
void links_make(const struct layout *layout, const char *top);
/* Mounts a snapshot's root, and makes it the current directory. */
int snapshot_root_mount(const struct entry *entry, int stage, int tree);
int snapshot_home_mount(int stage, int tree);
/* In the supervisor: opens what a jail needs for Firecracker. The entry owns the descriptors. */
int jail_lend(struct entry *entry, uid_t owner);
/* Gives such a jail /dev/kvm. The host's /dev must still be there. */
int jail_add_kvm(const struct entry *entry);
/* Turns the sandbox's finished file system, which must be the current directory, into a VM's jail. */
int jail_arrange(const struct entry *entry, int stage, int tree);
/* Receives the run's directory and each view, and mounts them below the current directory. */
int views_mount(struct entry *entry);

/* The functions below only set errno when they fail. */
#define MOUNT_PLAIN (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

/* A descriptor that overlayfs will accept, of a mount that root has handed over, or else of `path`. */
int mount_reach(int *handed, const char *path);
/*
 * Mounts `tree` at `path`. The mount point is made without following links, which an earlier run or a
 * snapshot may have left.
 */
int mount_attach(int tree, const char *path, bool is_directory, uint64_t attributes);

/* Layers are named by descriptor, so that no character in a path can be taken for an option. */
struct overlay {
    struct buf lowers;
    int dir;
    const char *upper, *work; /* below `dir`; NULL for one that is only read */
};

/* Adds a lower layer, beneath those that were added before. */
void overlay_add_lower(struct overlay *overlay, int dir, const char *name);
int overlay_mount(struct overlay *overlay);
/* Like overlay_mount, but makes the upper and the work directory first. */
int overlay_make_and_mount(struct overlay *overlay);
/* Turns errno from a failed overlay into an error with a remedy. Returns -1. */
int overlay_failure(const char *path);
