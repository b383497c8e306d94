/* Copying what a run left in /out to the host. It is data: no gate applies, and none of it can run by itself.
 */
#pragma once

#include "record/state.h"
#include "workspace/tree.h"

/* `directory` must be new or empty. `*outcome` is the run's, to be freed. Describes its error. */
int out_copy(const struct state *state, const struct run_id *id, const char *directory,
             struct tree_copy *copy, char **outcome);
