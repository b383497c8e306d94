/*
 * Git's objects without the secrets.
 *
 * A repository that has a secret does not lend its objects to the base. It gets a clean object directory:
 * packs of what its refs, reflogs and indexes reach, less the banned blobs. Those are each version of a
 * hidden or scrubbed path, and whatever has a hidden file's contents. What nothing reaches has no path to be
 * judged by, so all of it is left out. Commits and trees keep their ids, and an empty placeholder stands for
 * each banned blob.
 *
 * A cache keeps the directory, so that only new commits are read the next time:
 *
 *   NAME/ledger     what has been read and found so far
 *   NAME/objects/   the clean directory; files come and go, but none is ever changed
 *   NAME/info/      the patterns that keep git from checking a placeholder out
 *   NAME/reader/    the repository through which git reads the project's objects, while it does
 */
#pragma once

#include "trusted/workspace/layers.h"
#include "trusted/workspace/mask.h"

struct clean_request {
    const char *project;
    const char *main_tree;            /* if the project is a linked worktree: the repository's own, or NULL */
    const struct strv *secrets;       /* the hidden and scrubbed paths of those two, sorted */
    const struct strv *hide, *reveal; /* the role's patterns */
    const struct strv *private_paths; /* the policy's key files */
    const struct strv *grants;        /* the only places from which a repository may borrow objects */
    const char *root;                 /* what the base is a copy of: the project, or its git directory */
    const char *cache;                /* a directory that nobody else is using; it need not exist */
    int (*tick)(void *context);       /* called often while git runs; if it fails, the work stops */
    void *context;
};

/* A directory or a file that the base has in place of the project's, if that has one. */
struct graft {
    char *path;       /* from the root */
    char *from;       /* absolute, and ending in the same name; NULL for an empty directory */
    uint64_t version; /* it changes whenever the files do */
};

struct grafts {
    struct graft *items;
    size_t count;
    /* Absolute: the git directories that were cleaned, and those that they borrow from. */
    struct strv originals;
    struct strv failures; /* for the user: why a repository is left with no objects at all */
};

/*
 * Adds the grafts that the git directories in `mask`, the root's, need. It also hides the other
 * copies of secrets that git keeps there. It fails only if it is stopped.
 */
int clean_objects_make(const struct clean_request *request, struct mask *mask, struct grafts *grafts);
void grafts_free(struct grafts *grafts);

/* Whether a base has only a placeholder for this object. `git` is the git directory in that base. */
bool clean_objects_withholds(const struct layers *git, const char *id);
