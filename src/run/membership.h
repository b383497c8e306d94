/* What a flow gives one of its runs, and holds it to. The run keeps all of this without the flow's help. */
#pragma once

#include "record/live.h"
#include "record/purse.h"
#include "run/inputs.h"

/* Below /in. No stage's name begins with a dot. */
#define OVERVIEW_FILE ".flow.json"

struct membership {
    struct run_id flow, run;
    const char *stage;
    struct input *inputs; /* if it has an item, that is the first */
    size_t input_count;
    struct strv sources;    /* the stages that it reads, each of which has a directory in /in */
    struct strv incomplete; /* those of them that have unfinished runs */
    json_t *overview;       /* of those stages; NULL if there are none */
    struct amounts limits;  /* the flow's budget, and the time that it had left at the fork */
    uint64_t deadline;      /* the flow's, on the scale of clock_now */
    int purse;
    const struct pocket *pocket;
    uint32_t pocket_index;
};

/* Each of these does nothing for a run that is not a flow's. */
void membership_lower_limits(struct run *run);
void membership_set_variables(const struct run *run, struct strv *env);
void membership_brief(const struct run *run, struct buf *text);
void membership_amend_record(const struct run *run, json_t *record);
uint64_t membership_deadline(const struct run *run);
/* Whether it is the flow's limit that was reached, and not the run's own. */
bool membership_sets_limit(const struct run *run, enum limit limit);
struct kill_request membership_kill_request(const struct run *run);
