/* What `run` shares with `create` and `mcp`. */
#pragma once

#include "cli/policy_options.h"
#include "trusted/spec/sandbox_spec.h"

/* clang-format off */
#define RUN_OPTIONS                                                                                         \
    POLICY_OPTIONS,                                                                                         \
    {"name", "NAME", "Name the run", false},                                                                \
    {"agent", "NAME", "Set the sandbox up for this agent, which the command will start", false},            \
    {"from", "RUN", "Go on from that run's changes, home and /out", false},                                 \
    {"input", "RUN", "Show that run's /out under /in, read-only", true},                                    \
    {"finding", "FINDING", "Show that finding under /in; the changes pass the gate only if they fix it", true}, \
    {"current-files", NULL, "Run the project as it is now on the pinned environment, whatever has drifted", false}, \
    {"sync", NULL, "Merge your edits and commits into the sandbox as you save them", false},                \
    {"record", "FILE", "Write the run's record there at the end", false},                                   \
    {"quiet", NULL, "Print no banner, and no summary unless the run is cut short", false}
/* clang-format on */

/*
 * Completes `spec` from the options, and runs it. The run refers to `spec` until the process exits. Of its
 * owner, only the pid need be set.
 */
int run_from_arguments(struct sandbox_spec *spec, const struct arguments *arguments);
