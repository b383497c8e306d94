/*
 * Many glob patterns, matched against a directory entry in one pass.
 *
 * A walk asks about every entry of a project, so nearly all patterns must be ruled out without being tried.
 * They are indexed by the character that a name must end or begin with, or by both and the length if they
 * have no wildcard. Each has a bit mask of the characters that the name must contain. Only the few that pass
 * both tests go to fnmatch.
 */
#pragma once

#include "common/base/buf.h"

#include <sys/stat.h>

enum entry_kind {
    KIND_FILE = 1,
    KIND_DIRECTORY = 2,
    KIND_ANY = KIND_FILE | KIND_DIRECTORY, /* such as a link, which may lead to either */
};

static inline enum entry_kind entry_kind_of(mode_t mode)
{
    return S_ISDIR(mode) ? KIND_DIRECTORY : S_ISREG(mode) ? KIND_FILE : KIND_ANY;
}

struct pattern_set {
    bool ignores_case; /* applies to a path's last component; set it before the first match */
    struct pattern *patterns;
    size_t count;
    /* The heads of lists of patterns, as their index plus one. */
    uint32_t by_literal[256], by_last[256], by_first[256], others;
    struct buf directory; /* the latest that a pattern was tried on */
    uint64_t turn;        /* how often that has changed */
};

#define AUTO_PATTERN_SET AUTO(pattern_set_free)

/*
 * Adds a pattern. As in .gitignore, one with a slash before its end is anchored at the top, and any other
 * matches a name at any depth.
 */
void pattern_set_add(struct pattern_set *set, const char *text, enum entry_kind kinds, unsigned tag);
/*
 * Like pattern_set_add, but a pattern with slashes matches the end of a path, unless it begins with a slash.
 */
void pattern_set_add_ending(struct pattern_set *set, const char *text, enum entry_kind kinds, unsigned tag);
void pattern_set_free(struct pattern_set *set);

struct entry_name {
    const char *directory; /* only the first `directory_length` bytes count */
    size_t directory_length;
    const char *name;
    enum entry_kind kind;
};

struct entry_name entry_name_of(const char *path, enum entry_kind kind);
/* Returns the tags of all the patterns that match, or'ed together. */
unsigned pattern_set_match(struct pattern_set *set, const struct entry_name *entry);

/* Whether one pattern, read as by pattern_set_add, matches `path` or a directory above it. */
bool pattern_covers(const char *pattern, const char *path);
/* The first of `patterns` that covers `path`, or NULL. */
const char *patterns_cover(const struct strv *patterns, const char *path);
