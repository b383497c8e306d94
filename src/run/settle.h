/* Finishing a run's record once its sandbox is dead. Functions describe their errors. */
#pragma once

#include "record/audit.h"

/* Logs the end that the record now holds. `output`, which it takes over, may be NULL. */
int settle_log_end(struct audit *audit, json_t *output);
/* Makes the changeset, saves the record, and removes the overlay's files. If it fails, they all stay. */
int settle_changes(struct audit *audit);

/* For commands that act on a run: locks it, and makes sure that it is dead. Fails if it is still going. */
int settle_lock(struct record *record, const struct state *state);
/* On a locked record: does what a lost supervisor could not, apart from making the changeset. */
int settle_recover(struct record *record, const struct state *state);
/* Both of those, and the changeset. */
int settle_fully(struct record *record, const struct state *state);

/* How many lost runs a command cleans up after when that is not its job. */
#define SETTLE_IN_PASSING 16

/* Recovers up to `most` lost runs. It waits for nobody, and reports nothing. Returns how many. */
size_t settle_sweep(const struct state *state, size_t most);
