/* A policy's file with all that it includes. They are read as one file is: each section of all, in turn. */
#pragma once

#include "trusted/policy_file/schema.h"

#define MAX_INCLUDES 32

struct policy_part {
    struct document document;
    struct policy_source source;
    struct policy_reader reader;
    char *path, *real;
    bool is_whole; /* what it includes has been loaded */
};

struct policy_parts {
    struct policy_part items[1 + MAX_INCLUDES];
    const struct node *roots[1 + MAX_INCLUDES]; /* each after those that it includes */
    size_t count, root_count;
};
#define AUTO_POLICY_PARTS AUTO(policy_parts_free)

/* `check` is given the root of each, before what that includes is looked at. */
int policy_parts_load(struct policy_parts *parts, struct policy *policy, const struct policy_source *source,
                      int (*check)(const struct node *root));
void policy_parts_free(struct policy_parts *parts);
