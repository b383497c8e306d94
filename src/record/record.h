/*
 * A run's record: runs/ID/record.jsonl. Each line is the whole record as it then stood, and the last
 * complete line counts. So a writer that dies at any instant leaves a record that can be read.
 * Functions describe their errors.
 */
#pragma once

#include "base/json.h"
#include "record/state.h"

#define RECORD_FORMAT 1

enum outcome {
    OUTCOME_RUNNING,
    OUTCOME_QUEUED,
    OUTCOME_COMPLETED,
    OUTCOME_FAILED,
    OUTCOME_LIMIT,
    OUTCOME_KILLED,
    OUTCOME_ERROR,
    OUTCOME_CRASHED,
    OUTCOME_LOST,
};

struct record {
    struct run_id id;
    int dir; /* runs/ID */
    json_t *json;
    bool unfinished; /* it is over, but its file does not say so yet */
};

#define AUTO_RECORD AUTO(record_close)
#define RECORD_CLOSED \
    {                 \
        .dir = -1     \
    }

/*
 * Opens a run and reads its record, brought up to date from its live note: with the usage so far, as killed
 * if the kill switch has done its work, and as lost if its supervisor died.
 */
int record_open(struct record *record, const struct state *state, const struct run_id *id);
int record_reread(struct record *record, const struct state *state);
/* Waits until nobody else is changing the run's record or changeset. Closing the record unlocks it too. */
int record_lock(const struct record *record);
bool record_try_lock(const struct record *record);
void record_unlock(const struct record *record);
int record_save(const struct record *record);
/* Makes what was saved survive a power failure. */
int record_sync(const struct record *record);
void record_close(struct record *record);

const char *outcome_name(enum outcome outcome);
void record_set_outcome(struct record *record, enum outcome outcome);
bool record_has_outcome(const struct record *record, enum outcome outcome);
bool record_is_over(const struct record *record);
/* When it was last saved, on the wall clock. */
uint64_t record_last_change(const struct record *record);

bool record_has_changeset(const struct record *record);
/* "empty", "pending", "applied" or "discarded". These two are "" until there is a changeset. */
const char *record_changes_state(const struct record *record);
const char *record_changes_digest(const struct record *record);
