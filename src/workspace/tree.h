/* Copying a tree that a sandbox made. The copy is bounded, follows no link, and overwrites nothing. */
#pragma once

#include "base/buf.h"

#include <sys/types.h>

enum tree_use {
    TREE_AS_IT_WAS, /* for the same work to go on with */
    TREE_FOR_ROLE,  /* without links, which could make another principal read its own files */
    TREE_FOR_HOST,  /* also without git's directories, whose settings run programs, and not executable */
};

struct tree_copy {
    enum tree_use use;
    uid_t owner;      /* -1, or the id to give it */
    uint64_t budget;  /* bytes that may yet be written */
    const char *only; /* the one path to take, with all below it; or NULL */
    uint64_t files;
    struct strv left_out;
};

/* Copies what is in `name` below `from`, if that exists, into `to`. Fails with errno; EDQUOT is the budget.
 */
int tree_copy(struct tree_copy *copy, int from, const char *name, int to);
/* Copies an open file into an empty one. Holes stay holes. Fails with errno. */
int tree_copy_contents(int from, int to, off_t size);
/* Copies one file or link to the same path below `to`, making its directories. Fails with errno. */
int tree_copy_one(int from, const char *path, int to, uid_t owner, bool keep_time);

struct tree_search {
    const char *pattern;
    bool wants_directories;
    size_t most;
    struct strv found, left_out;
    size_t unmatched; /* the other files */
};

/*
 * Lists the files below `name` that match, or the directories, without looking inside those. What could
 * match, but would not be copied or has too long a path, goes in `left_out`. Fails with errno; E2BIG is more
 * than `most` entries.
 */
int tree_search(struct tree_search *search, int from, const char *name);
