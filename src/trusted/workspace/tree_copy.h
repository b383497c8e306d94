/* Copying a tree that a sandbox made. The copy is bounded, follows no link, and overwrites nothing. */
#pragma once

#include "common/base/buf.h"

#include <sys/stat.h>

enum tree_use {
    TREE_EXACT_COPY, /* an exact copy, for a run that continues the same work */
    TREE_TO_PACK,    /* the same, but its owner can read all of it, and it fits in an archive */
    TREE_LAYER,      /* an exact copy, with its whiteouts */
    TREE_FOR_ROLE,   /* no links, which could trick the receiving role into reading its own files */
    TREE_FOR_HOST,   /* no links, no executable bits, and no git directories, whose settings run programs */
};

#define TREE_NOT_PACKED "it is a special file or a huge sparse one, or its path is too deep or too long"

struct tree_copy {
    enum tree_use use;
    uid_t owner;      /* -1, or the id to give it */
    uint64_t budget;  /* bytes that may yet be written */
    const char *only; /* the one path to take, with all below it; or NULL */
    uint64_t files, hole_bytes;
    struct strv left_out;
};

/*
 * Copies the contents of `name` below `from`, if it exists, into `to`. Fails with errno, which is EDQUOT if
 * the budget runs out.
 */
int tree_copy(struct tree_copy *copy, int from, const char *name, int to);
/* Copies an open file into an empty one. It makes a reflink if it can, and holes stay holes. Fails with
 * errno. */
int tree_copy_contents(int from, int to, const struct stat *status);
/* Copies one file or link to the same path below `to`, making its directories. Fails with errno. */
int tree_copy_one(int from, const char *path, int to, uid_t owner);

/* Whether the pattern could match something below `path`, if that were a directory. */
bool could_match_below(const char *pattern, const char *path);

struct tree_search {
    const char *pattern;
    bool wants_directories;
    size_t max;
    struct strv found, left_out;
    size_t unmatched; /* how many files did not match */
};

/*
 * Lists the files below `name` that match the pattern, or with `wants_directories` the directories, which are
 * then not entered. An entry that could match, but would not be copied or has too long a path, goes in
 * `left_out`. Fails with errno, which is E2BIG if there are more than `max` entries.
 */
int tree_search(struct tree_search *search, int from, const char *name);
