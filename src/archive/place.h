/*
 * Where an entry goes. Links on the way are followed as if the tree were the root, but never by the kernel:
 * it only gets paths that have no link in them. Functions describe their errors.
 */
#pragma once

#include "base/fd.h"

#define MOST_DEPTH 256
#define MOST_PATH 4000
#define MOST_ENTRIES 4000000

struct place {
    int dir;
    char *path;       /* from the tree's top, without links */
    const char *name; /* its last part */
    unsigned made;    /* directories that had to be made on the way */
};

#define AUTO_PLACE AUTO(place_free)

/* An entry's name without empty and "." parts, so "" for the top. NULL if it has "..", or is beyond the
 * bounds. */
char *name_normalise(const char *name);
/* `path` is normalised, and not the top. The place must start with a `dir` of -1. */
int place_find(struct place *place, int root, const char *path, bool make_parents);
void place_free(struct place *place);
/* Like create_file, which the helper's filter rules out. Sets errno. */
int place_file(int dir, const char *name, const struct buf *contents);
