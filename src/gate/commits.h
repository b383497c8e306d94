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
    struct buf head; /* the project's */
    struct buf base, tip;
    bool are_none; /* which is why gathering failed */
    size_t count;
    struct strv paths, held_back;
    struct buf pack; /* of the new ones */
};

#define AUTO_COMMITS AUTO(commits_free)

int commits_gather(struct commits *commits, const struct review *review);
/* Whether the last commit has only what `diff` shows, on a base whose flagged files are those of the
 * project's HEAD. */
int commits_check_shown(struct commits *commits, const struct review *review);
void commits_free(struct commits *commits);
