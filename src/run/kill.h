/* The kill switch. It reads no policy and no record, and needs nothing from the supervisor. */
#pragma once

#include "record/state.h"

/*
 * Kills the run's sandbox, and returns once all in it is dead: 1 if the run was going, 0 if it was over.
 * Describes its error.
 */
int kill_run(const struct state *state, const struct run_id *id);
