/*
 * What a run shares with the other runs of its flow: a budget, a deadline, a kill switch and their results.
 * The run's own supervisor enforces all of it, so it holds even if the flow's scheduler is stopped.
 */
#pragma once

#include "common/base/json.h"
#include "common/protocol/shared_budget.h"
#include "trusted/policy/cluster.h"
#include "trusted/record/live.h"
#include "trusted/record/record.h"

/* Below /in. It cannot collide with a stage's directory, since no stage's name begins with a dot. */
#define OVERVIEW_FILE ".flow.json"

/* Another run's results, which a sandbox sees below /in. */
struct input {
    struct run_id run;
    const char *name; /* of its directory below /in */
    const char *only; /* the one path of its /out that is given, or NULL for all */
    /* From that run's record; inputs_plan fills these in. */
    enum outcome outcome;
    char *run_name, *role, *principal;
};

/* Its path in the sandbox, which the caller frees. */
char *input_path(const struct input *input);

struct flow_context {
    struct run_id id, run; /* the flow's, and the one that it has chosen for this run, or an empty one */
    const char *stage;
    const struct cluster *cluster; /* where its runs go; NULL for this machine */
    struct input *inputs;          /* if the run works on one item, that is the first */
    size_t input_count;
    struct strv sources;    /* the stages that it reads, each of which has a directory in /in */
    struct strv incomplete; /* those of them that have unfinished runs */
    json_t *overview;       /* of those stages; NULL if there are none */
    struct amounts limits;  /* the flow's budget, and the time that it had left when the run began */
    uint64_t deadline;      /* the flow's, on the scale of clock_now */
    const char *question;   /* that a human must answer with yes before the run starts; or NULL */
    struct strv outputs;    /* patterns, each of which must match something in /out */
    int shared_budget;
    struct shared_count *tool_calls;
    struct budget_slot *budget_slot;
    uint32_t budget_slot_index;
};

/* In each of these `flow` may be NULL, for a run that belongs to none. */

/* The one item that the run works on, or NULL. */
const struct input *flow_context_item(const struct flow_context *flow);
void flow_context_lower_limits(const struct flow_context *flow, struct amounts *limits);
void flow_context_set_variables(const struct flow_context *flow, struct strv *env);
uint64_t flow_context_deadline(const struct flow_context *flow);
/* Counts a tool call, unless the flow has had all that it may. */
bool flow_context_take_tool_call(const struct flow_context *flow);
/* Fails unless the run in the directory `run` has left all its stage's outputs. */
int flow_context_check_outputs(const struct flow_context *flow, int run);
/* Whether it is the flow's limit that was reached, and not the run's own. */
bool flow_context_sets_limit(const struct flow_context *flow, enum limit limit);
struct kill_request flow_context_kill_request(const struct flow_context *flow, const struct state *state);
