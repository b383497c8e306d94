/*
 * A flow's record: flows/ID/flow.json, which is replaced whole at each change. docs/flows.md has its fields.
 * While the flow goes on it has a note in live/, as a run does. Functions describe their errors.
 */
#pragma once

#include "record/purse.h"
#include "record/record.h"

#define FLOW_FORMAT 1
#define FLOW_FILE "flow.json"
#define FLOW_INCOMPLETE "incomplete" /* its other outcomes are a run's "running" and "completed" */

/* Finds a flow by its id or a unique prefix. If there is none, the error's code is ENOENT. */
int flow_resolve(const struct state *state, const char *text, struct run_id *id);
/* Returns the descriptor of flows/ID. */
int flow_open_directory(const struct state *state, const struct run_id *id);
/* The record as it is stored; NULL on failure. */
json_t *flow_read(int dir, const struct run_id *id);
/*
 * The record for a user, brought up to date from its runs, and as incomplete if its process died or the kill
 * switch was used. NULL on failure. The flow's own process must not call it.
 */
json_t *flow_load(const struct state *state, const struct run_id *id);
/* Appends such records, newest first: those of one project, or with NULL, all. */
int flow_list(const struct state *state, const char *project, json_t *flows);

/* Sets "not_examined" and "pending" from the stages, and "usage" from the purse. */
void flow_summarize(json_t *flow, const struct purse *purse, uint64_t wall_time);
/* Adds what one stage has not examined. */
void flow_list_gaps(const json_t *stage, json_t *gaps);
json_t *flow_usage(const struct purse *purse, bool with_reserved, uint64_t wall_time);
/* Takes a run's outcome, reason and changes into its entry in a stage. */
void flow_note_run(json_t *entry, const struct record *record);
