/* What must pass before changes leave: the hooks, and then the checks. Functions describe their errors. */
#pragma once

#include "gate/review.h"

struct trial {
    enum hook_event event;
    const char *override; /* a human's reason to skip it all, or NULL */
    const struct changeset *given;
    const char *preparation; /* a shell command to run in each check's sandbox first; or NULL */
    const struct strv *paths;
    const char *commit, *git_directory; /* that has it; or NULL */
};

int checks_pass(struct review *review, const struct trial *trial);
