/*
 * What a run in a pod gets from its supervisor at home, in place of what it would find or decide on the
 * machine that it is on. Its secrets were taken out at home, so nothing in it is scanned again.
 */
#pragma once

#include "common/base/buf.h"

/* The keys, in the store of bases, of the workspace and of a git directory outside it. */
#define DELIVERED_TREE "workspace"
#define DELIVERED_GIT "git"

struct delivery {
    int channel; /* on which the proxy's questions go home, and their verdicts return */
    int stage;   /* has the home and the /out that it starts with */
    bool has_git, has_earlier_changes;
    char *briefing, *git_settings;
    struct strv variables, tracked;
};
