/* What the parts of `apply` share. Functions describe their errors. */
#pragma once

#include "gate/review.h"

#include <stdio.h>

#define SCRATCH_PREFIX ".cordon-apply-"

struct step {
    const struct change *change;
    bool moves_out, moves_in;
    bool moved_out, moved_in;
};

struct application {
    const struct changeset *set;
    int project, scratch;
    struct step *steps;
    size_t count;
    struct strv leaving, arriving; /* the paths that the changeset removes, and the directories it makes */
};

struct slot {
    char text[32];
};

static inline struct slot slot(const char *side, size_t index)
{
    struct slot name;
    snprintf(name.text, sizeof name.text, "%s-%zu", side, index);
    return name;
}

static inline bool stays_directory(const struct change *change)
{
    return change->old.type == ENTRY_DIRECTORY && change->new.type == ENTRY_DIRECTORY;
}

/* Opens a project, following no link, and waits until no other apply is under way there. */
int application_lock_project(const char *project);

int moves_commit(const struct application *application);
/* Returns whether the project is as it was. */
bool moves_roll_back(const struct application *application);

/* Says, durably, that the scratch directory is cordon's, and which steps a crash must reverse. */
int journal_write(const struct apply_target *target, const struct step *steps, size_t count);
/* Removes the scratch directory, and then the journal. */
int journal_close(const struct apply_target *target, int project);
