/*
 * Hiding secrets. A scan of a host directory yields a mask, which becomes an overlay layer above that
 * directory: a whiteout for each secret, and a clean copy of each git configuration that held one.
 * Paths are relative to the scanned directory. Functions describe their errors.
 */
#pragma once

#include "base/buf.h"
#include "workspace/inventory.h"

#include <sys/types.h>

struct mask {
    struct strv hidden;
    struct strv scrubbed, scrubbed_text; /* parallel lists */
    struct strv repositories;            /* directories that have a .git */
};

#define AUTO_MASK AUTO(mask_free)

struct scan_options {
    const char *path;            /* where the directory is on the host */
    int depth;                   /* how many levels to look at; 0 for none, -1 for all */
    const struct strv *patterns; /* more to hide, matched as in .gitignore; or NULL */
    bool only_patterns;          /* for files that a sandbox made, among which is no secret of the user's */
    const struct strv *only;     /* unless NULL or empty, all else at the top is hidden */
    struct inventory_writer *inventory; /* or NULL */
};

int mask_scan(struct mask *mask, int root, const struct scan_options *options);
/* Whether a pattern hides `path`, or a directory that it is in. */
bool mask_pattern_covers(const char *pattern, const char *path);
bool is_git_directory(int dir);
bool mask_is_empty(const struct mask *mask);
/* Writes the layer as the directory `name` in `dir`. `owner` is -1, or the id to give it. */
int mask_write(struct mask *mask, int root, int dir, const char *name, uid_t owner);
/* Adds, for each masked path that git may track, its repository and then its path within that. */
void mask_list_tracked(const struct mask *mask, int root, struct strv *pairs);
void mask_free(struct mask *mask);
