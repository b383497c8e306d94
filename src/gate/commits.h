/*
 * The commits that an agent made. A sandbox packs them, git checks each object, and cordon makes each commit
 * anew: in the name of the run's principal, and without its changes to flagged files. Functions describe
 * their errors.
 */
#pragma once

#include "gate/git.h"
#include "gate/review.h"

struct commits {
    struct git own, project;
    char *directory;
    struct buf known; /* what the project has, as lines of ^ID */
    struct buf base, tip;
    size_t count;
    struct strv paths, held_back;
    struct buf pack; /* of the new ones */
};

#define AUTO_COMMITS AUTO(commits_free)

int commits_gather(struct commits *commits, const struct review *review);
void commits_free(struct commits *commits);
