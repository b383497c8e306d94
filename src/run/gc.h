/* Removing what is no longer needed from the state directory. Functions describe their errors. */
#pragma once

#include "record/state.h"

struct gc_plan {
    size_t recovered;      /* lost runs that were cleaned up after */
    struct strv removable; /* old enough, with nothing left to apply */
    struct strv unapplied; /* old enough, with changes that nobody has applied or discarded */
    size_t kept;           /* live, or too young */
};

/* With `recover`, it first cleans up after lost runs, which loses nothing. */
int gc_survey(struct gc_plan *plan, const struct state *state, uint64_t older_than, bool recover);
int gc_remove(const struct state *state, const struct strv *ids);
/* Removes the flows that are over, that old, and have no run left. */
void gc_remove_flows(const struct state *state, uint64_t older_than);
void gc_plan_free(struct gc_plan *plan);
