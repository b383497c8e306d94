/* What the parts of a scan for secrets share. The interface is in trusted/workspace/mask.h. */
#pragma once

#include "trusted/secrets/patterns.h"
#include "trusted/workspace/scan_cache.h"

struct scan {
    struct mask *mask;
    const struct scan_options *options;
    int root;
    struct buf path;    /* the absolute path of the current entry */
    size_t root_length; /* the length of the root's path, with a trailing slash */
    size_t top_length;  /* the same of the directory that the role's patterns start from */
    struct pattern_set role_patterns;
    size_t revealed;          /* how many entries the role's `reveal` has kept from being hidden */
    struct stat *linked_keys; /* the policy's key files that have several hard links */
    size_t linked_key_count;
    struct stat state; /* of the state directory, if the options name it */
    struct scan_cache cache;
};

/*
 * Resolves the links in the absolute `path`. Returns it relative to the root, or NULL if it is outside the
 * tree.
 */
char *scan_resolve(const struct scan *scan, const char *path);
/* If the file at the absolute `path` has secrets, masks it with a clean copy. `format` has a NAME_SCRUB_*
 * tag. */
void scan_scrub(struct scan *scan, const char *path, unsigned format);
bool file_needs_scrubbing(int fd, unsigned format);
