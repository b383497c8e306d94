/* What git ignores, by the project's own files. Those that a sandbox wrote have no say. */
#pragma once

#include "workspace/changeset.h"

struct ignore_rules {
    int project;
    struct ignore_level *levels;
    size_t depth;
};

#define AUTO_IGNORE_RULES AUTO(ignore_rules_free)

/* It is quickest for paths in the order of a walk. */
bool ignore_rules_cover(struct ignore_rules *walk, const char *path, bool is_directory);
void ignore_rules_free(struct ignore_rules *walk);

/* Sets `ignored` in each change that git would not list. In doubt, a change is not ignored. */
void ignore_mark(struct changeset *set, int project);
