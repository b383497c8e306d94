/* Putting a run on its snapshot. These fill in options->ground, and describe their errors. */
#pragma once

#include "run/run.h"

/*
 * If the policy has an environment: the snapshot for the project's lock. It refuses, saying what differs, if
 * the policy, the code or a host base has drifted, unless the user has asked for `current_files`.
 */
int snapshot_choose(struct run_options *options, bool current_files);
/* An earlier run's snapshot, with the project's current files. */
int snapshot_reuse(struct run_options *options, const struct state *state, const char *id);
