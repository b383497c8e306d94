/* Finishing a run's record once its sandbox is dead. Functions describe their errors. */
#pragma once

#include "record/record.h"

/* Makes the changeset, saves the record, and removes the overlay's files. If it fails, they all stay. */
int settle(struct record *record, const struct state *state);

/* For commands that act on a run's changes: locks a run, and fails if it is still going. */
int settle_lock(struct record *record, const struct state *state);
/* The same, and then settles it if its supervisor could not. */
int settle_if_needed(struct record *record, const struct state *state);
