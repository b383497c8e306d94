/* What `diff` and `apply` share. */
#pragma once

#include "cli/cli.h"
#include "gate/review.h"

#define SELECTION_OPTIONS                                                          \
    {"path", "PATH", "Only this file or directory, from the project's top", true}, \
    {                                                                              \
        "ignored", NULL, "Also the files that git ignores", false                  \
    }

/* Makes the selection that the options ask for. Describes its error. */
int select_changes(struct selection *selection, const struct review *review,
                   const struct arguments *arguments);
/* Says what it left out, and if the run did not complete. */
void remark_on_selection(const struct selection *selection, const struct review *review);
