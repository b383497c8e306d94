/*
 * The stage: the files behind a run's workspace, home and /out, kept in the run's directory.
 *
 * stage_create makes it, and stage_restore may fill it from an earlier run. When the run ends, stage_capture
 * turns the workspace into a changeset, and stage_remove deletes what is no longer needed. The sandbox writes
 * these directories, so everything that is read back from them is hostile.
 */
#pragma once

#include "trusted/workspace/layers.h"
#include "trusted/workspace/tree_copy.h"

#define STAGE_UPPER "upper" /* the overlay's writable layer, or the whole of a copy */
#define STAGE_WORK "work"   /* the overlay's scratch space */
#define STAGE_GIT "git"     /* an upper and a work for a git directory outside the project */
#define STAGE_GIT_UPPER STAGE_GIT "/" STAGE_UPPER
#define STAGE_BASE "base" /* see trusted/workspace/held_base.h */
#define STAGE_GIT_BASE "base-git"
#define STAGE_SYSTEM "system"               /* what all other overlays need */
#define STAGE_LAYERS STAGE_SYSTEM "/layers" /* see common/protocol/layers.h */
#define STAGE_VM "vm"                       /* the prefix of the VM's files; see common/protocol/vm.h */
#define STAGE_CHECKPOINT "checkpoint"       /* the changeset of a live run that `diff` last showed */
#define STAGE_PAUSED "paused"               /* a copy of what a paused guest has written */
#define STAGE_SYNC "incoming"               /* has the base, and its mask, that `sync` is bringing in */
#define STAGE_HOME "home"
#define STAGE_OUT "out"
#define STAGE_IN "in"
#define STAGE_BASELINE "baseline" /* see trusted/workspace/copy.h */
#define STAGE_UNFINISHED_BASELINE STAGE_BASELINE ".part"
#define STAGE_SOCKET "exec.socket"
#define STAGE_PARCEL "parcel" /* the prefix of what is being packed or unpacked */
#define STAGE_MASK_PREFIX "mask-"

/* The parts of a snapshot; see trusted/snapshot/layer.h. */
#define LAYER_ROOT "root"
#define LAYER_WORKSPACE "workspace"
#define LAYER_HOST "host"
#define LAYER_MAX_DEPTH 256
/* The holes in sparse files cost the sandbox nothing, but are written out in full by a capture and by
 * `apply`. */
#define STAGE_MAX_HOLE_BYTES ((uint64_t)1 << 30)
#define SNAPSHOT_CODE "code" /* the catalog of the project's files that a snapshot pins */

/* Makes the directories. `owner` is -1, or the id to give them. */
int stage_create(int run, int project, uid_t owner);
int stage_create_for_git(int run, uid_t owner);
/* Adds a file to the sandbox's home. What is there already stays, unless `replace` is set. */
int stage_add_to_home(int run, const char *path, const char *text, size_t length, bool replace,
                      uid_t owner); /* Removes that again, and each directory above it that is then empty. */
void stage_remove_from_home(int run, const char *path);

/*
 * Of the sandbox's home, which is at `home` inside, these take the mounts and links as layout_list_places
 * gives them. The first removes what an earlier run has left in their way. The second removes what was made
 * for them, and so leaves only the sandbox's own files.
 */
int stage_make_way(int run, const char *home, const struct strv *places);
void stage_clear_places(int run, const char *home, const struct strv *places);

/*
 * Opens all that lies beneath the workspace's writable layer. `snapshot` is the directory of the run's
 * snapshot, or -1. `prefix` is "" or STAGE_SYNC. Returns false, with `lower` empty, if the run holds no base.
 */
bool stage_open_lower(int run, const char *prefix, int snapshot, struct layers *lower);

/*
 * Fills a new stage with changes, whose old sides are what `lower` has. `git` is what lies beneath the layer
 * of a git directory outside the project, and is otherwise empty. An entry whose contents were not kept is
 * passed over, or else gets a stand-in, for a stage that is only to be captured.
 */
int stage_restore(int run, const struct changeset *set, const struct layers *lower, const struct layers *git,
                  uid_t owner, bool with_stand_ins);
/* Copies an earlier run's home and /out. */
int stage_inherit(int run, int earlier_run, uid_t owner, uint64_t max_bytes);
/* Copies a directory, if it exists, to `path` in the stage. */
int stage_add_directory(int run, const char *path, const char *directory, uid_t owner, uint64_t max_bytes);
/* Copies another run's /out to where it will be /in/NAME. */
int stage_add_input(int run, int other_run, const char *name, struct tree_copy *copy);

struct capture_input {
    const struct record *record;
    int written;  /* has STAGE_UPPER and STAGE_GIT_UPPER, as the sandbox left them */
    int snapshot; /* the directory of the run's snapshot; -1 if there is none, or it has been removed */
};

/* Makes the changeset, and does not store it. Every process of the sandbox must be dead or stopped. */
int stage_capture(const struct capture_input *input, struct changeset *set);
/*
 * Call this once the overlay is mounted. It holds the stage's directories open, so that stage_remove need not
 * wait for the disk; see common/base/deferred_close.h.
 */
void stage_hold(int run);
/* Whether the sandbox left anything in /out. */
bool stage_has_results(int run);
/* Removes all but the home and /out, and those too if they are empty. */
int stage_remove(int run);
