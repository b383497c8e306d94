/* A run's changes, opened for a human to act on. The run stays locked until they are closed. */
#pragma once

#include "gate/selection.h"
#include "policy/role.h"
#include "record/record.h"

struct review {
    const struct state *state;
    struct record record;
    struct changeset set;
    char *project;
    bool has_unseen_ignored; /* it was opened as what `diff` showed, and that left out what git ignores */
    struct role terms;       /* only what record/terms.h keeps */
};

#define AUTO_REVIEW AUTO(review_close)
#define REVIEW_CLOSED                                   \
    {                                                   \
        .record = RECORD_CLOSED, .set = CHANGESET_EMPTY \
    }

/* These describe their errors. */
int review_open(struct review *review, const struct state *state, const struct run_id *id);
void review_close(struct review *review);

/* Tells a selection which files this run's policy flags. */
void review_prepare_selection(const struct review *review, struct selection *selection);
int review_check_gate(const struct review *review, enum gate needed);
/* Logs the last error, and keeps it. Returns -1. */
int review_log_failure(struct review *review, const char *event);

/* These two log the act first. If it cannot be logged, nothing is written. `override` is as in struct trial.
 */
int review_apply(struct review *review, const struct selection *selection, const char *override);
int review_undo(struct review *review);
/* Removes the changeset and the sandbox's home, for good. The record stays. */
int changes_discard(const struct state *state, const struct run_id *id);

struct apply_target {
    const struct state *state;
    const char *project;
    const struct run_id *id;
    bool is_undo;
    /* May be NULL. It gets the paths that are about to change, and can refuse. */
    int (*before_writing)(const struct apply_target *target, const struct strv *paths);
    bool is_rehearsal; /* it only looks for conflicts */
};

/* Writes the changeset into the project: all of it, or nothing. */
int apply_changeset(const struct changeset *set, const struct apply_target *target);
/* Takes back any apply in this project that a crash cut short. */
int apply_recover(const struct state *state, const char *project);

struct diff_style {
    bool for_terminal, as_counts;
    /* If it is set, it gets the raw text in place of stdout: the notes, with no change, and then each patch.
     */
    void (*take)(void *context, const struct change *change, const struct buf *text);
    void *context;
};

/* Prints `set` as a patch, on stdout. The selection says what is flagged. */
int diff_print(const struct changeset *set, const struct selection *selection, struct diff_style style);

struct text_version {
    const struct buf *text; /* NULL if there is no such file */
    bool is_executable;
};

/* The same for one file, old and then new. It is always made safe for a terminal. */
int diff_print_texts(const char *path, const struct text_version versions[2]);
