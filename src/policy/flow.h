/* Flows as a policy names them: stages, each of which may draw on the results of those above it. */
#pragma once

#include "policy/limits.h"

#define MOST_PARALLEL_RUNS 256 /* of one flow */

struct stage_definition {
    char *name, *role, *origin;
    struct strv command;
    bool is_line;       /* it was written for the shell */
    struct strv inputs; /* stages, all of whose results it reads */
    char *each;         /* the stage that it fans out over, or NULL */
    char *pattern;      /* of the paths in that stage's /out that get a run */
    bool takes_directories;
    bool is_partial; /* it starts even if a stage among its inputs is incomplete */
};

struct flow_definition {
    char *name;
    struct amounts limits;
    struct stage_definition *stages;
    size_t stage_count;
};

struct flow_definitions {
    struct flow_definition *items;
    size_t count;
};

extern const enum limit flow_limits[5];

/* Sets one from its NAME and VALUE. Describes its error. */
int flow_set_limit(struct amounts *limits, const char *name, const char *value);
/* With no `name`, the only one. Describes its error. */
struct flow_definition *flow_definition_find(const struct flow_definitions *flows, const char *name);
/* Its index, or -1. */
int flow_stage_named(const struct flow_definition *flow, const char *name);
void flow_definitions_free(struct flow_definitions *flows);
