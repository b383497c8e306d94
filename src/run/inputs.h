/* Other runs' results, which a run reads below /in. Functions describe their errors. */
#pragma once

#include "base/json.h"
#include "record/state.h"

struct input {
    struct run_id run;
    const char *name; /* below /in */
    const char *only; /* the one path of its /out that is given, or NULL for all */
    json_t *record;
};

struct run;

/* Gathers those of --input, and those that a flow gives. Each run must be over. */
int inputs_plan(struct run *run);
bool inputs_are_mounted(const struct run *run);
int inputs_hand_over(const struct run *run);
/* Where it is inside. To be freed. */
char *input_path(const struct input *input);
json_t *inputs_to_json(const struct run *run);
