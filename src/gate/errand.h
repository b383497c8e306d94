/* A run that the gate starts for itself: a fresh sandbox with no way out, as isolated as the run under
 * review. */
#pragma once

#include "gate/review.h"

struct errand {
    const char *role;
    const struct changeset *given; /* laid over the project */
    const char *preparation;       /* a shell command to run first, even before any service; or NULL */
    struct strv command;
    struct run_id id; /* set by errand_run; empty if it was refused */
};

/* Its output goes to stderr. Returns its exit status, or describes its error. Only its record and /out are
 * kept. */
int errand_run(struct errand *errand, const struct review *review);
