/*
 * Hiding secrets. A scan of a host directory yields a mask: the secrets, and a clean copy of each file of
 * settings that held one. The project's base is copied with its mask applied. For any other directory, the
 * mask becomes an overlay layer above it. Paths are relative to the scanned directory.
 */
#pragma once

#include "trusted/secrets/patterns.h"
#include "trusted/workspace/hashes.h"

#include <sys/types.h>

struct mask {
    struct strv hidden;
    struct strv scrubbed, scrubbed_text; /* files that are replaced, and at the same index their clean text */
    struct strv repositories;            /* directories that have a .git */
    struct strv git_directories;         /* those that have git's objects */
    struct strv pointers;                /* links, and the pyvenv.cfg of Python environments */
};

#define AUTO_MASK AUTO(mask_free)

struct scan_options {
    const char *path;                 /* where the directory is on the host */
    int depth;                        /* how many levels to look at; 0 for none, -1 for all */
    const struct strv *hide, *reveal; /* the role's patterns; or NULL */
    const char *top;                  /* a directory above that they start from; or NULL for this one */
    const struct strv *private_paths; /* the policy's key files, whose copies are hidden; or NULL */
    const struct strv *only;          /* unless NULL or empty, all else at the top is hidden */
    /* use no built-in rules: a sandbox made these files, so they hold no secret of the user's */
    bool only_patterns;
    bool is_toolchain, is_git_directory;
    const char *state; /* the state directory, to cache results in; or NULL */
    /*
     * Set for a grant or a toolchain, as opposed to the project. The result may then come from the cache, so
     * the mask must start empty, and its last three lists may stay empty.
     */
    bool is_outside;
};

/* Scans the directory `root` for secrets, and adds what it finds to `mask`. */
int mask_scan(struct mask *mask, int root, const struct scan_options *options);
/* Whether a scan of its directory would hide or scrub the regular file at this absolute path. */
bool is_secret_file(const char *path);
/*
 * Whether a scan might hide or scrub the entry `path` below `top`, going by its name, by `hide`, and by the
 * copy of it that has the same name in `copies`. It is for one that changes too often to be scanned.
 */
bool may_be_secret(const char *top, const char *path, const struct strv *hide, int copies);
bool is_git_directory(int dir);
/* The clean copy of a file that is scrubbed; else NULL. */
const char *mask_clean_text(const struct mask *mask, const char *path);
/* Makes the sandbox see `text` as the file at `path`. Takes ownership of `text`. */
void mask_replace(struct mask *mask, const char *path, char *text);
bool mask_is_empty(const struct mask *mask);
uint64_t mask_hash(const struct mask *mask);
/* Writes the layer as the directory `name` in `dir`. `owner` is -1, or the id to give it. */
int mask_write(struct mask *mask, int root, int dir, const char *name, uid_t owner);
/* Like tree_copy_one, but a file that the mask scrubs arrives clean. */
int mask_copy_one(const struct mask *mask, int from, const char *path, int to, uid_t owner);
/*
 * For each masked path that git may track, adds two items to `pairs`: its repository, and its path in that.
 */
void mask_list_tracked(const struct mask *mask, int root, struct strv *pairs);
void mask_free(struct mask *mask);
