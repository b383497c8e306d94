/* What a role sees of the host's files: for a run, and for `explain`. Functions describe their errors. */
#pragma once

#include "container/layout.h"
#include "policy/policy.h"
#include "run/ground.h"
#include "workspace/gitlink.h"

struct sight {
    const struct policy *policy;
    const char *project, *state;
    const struct ground *ground; /* or NULL */
    struct layout layout;
    struct strv private_paths; /* hidden wherever they turn up */
    struct git_link git;       /* if the layout has a VIEW_GIT */
};

/* The first four members are the caller's to set. `env` gets PATH, and the toolchains' variables. */
int sight_plan(struct sight *sight, const struct strv *command, struct strv *env);
void sight_free(struct sight *sight);
/* Finds what must be hidden in a view whose top is `root`. `inventory` may be NULL. */
int sight_scan(const struct sight *sight, const struct view *view, int root,
               struct inventory_writer *inventory, struct mask *mask);

enum reach {
    REACH_NONE,
    REACH_READ,
    REACH_WRITE,
};

/* Returns an enum reach, and says why. `path` is absolute, on the host or in the sandbox. */
int sight_explain(const struct sight *sight, const char *path, struct buf *why);
