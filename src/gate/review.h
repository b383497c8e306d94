/* A run's changes, opened for a human to act on. The run stays locked until they are closed. */
#pragma once

#include "record/record.h"
#include "workspace/changeset.h"

struct review {
    struct record record;
    struct changeset set;
    char *project;
};

#define AUTO_REVIEW AUTO(review_close)
#define REVIEW_CLOSED                                   \
    {                                                   \
        .record = RECORD_CLOSED, .set = CHANGESET_EMPTY \
    }

/* These describe their errors. */
int review_open(struct review *review, const struct state *state, const struct run_id *id);
void review_close(struct review *review);

/* Logs the act, and then applies the changes. If it cannot be logged, nothing is written. */
int review_apply(struct review *review);
/* Removes the changeset and the sandbox's home, for good. The record stays. */
int changes_discard(const struct state *state, const struct run_id *id);

/* Writes the changeset into the project: all of it, or nothing. */
int apply_changeset(const struct changeset *set, const char *project, const struct run_id *id);
/* Prints the changeset as a patch, on stdout. */
int diff_print(const struct changeset *set);

struct text_version {
    const struct buf *text; /* NULL if there is no such file */
    bool is_executable;
};

/* The same for one file, old and then new. It is always made safe for a terminal. */
int diff_print_texts(const char *path, const struct text_version versions[2]);
