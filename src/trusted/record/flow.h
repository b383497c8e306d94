/*
 * A flow's record: flows/ID/flow.json, which is replaced whole. docs/flows.md has its fields. A large one
 * cannot be written for every run, so starts.jsonl has a line for each run that has started since: the
 * `stage` and `place` of its entry, its job's `key`, its `id`, and the flow's `wall_time`. While the flow
 * goes on it has a note in live/, as a run does.
 */
#pragma once

#include "common/protocol/shared_budget.h"
#include "trusted/record/record.h"

#define FLOW_FORMAT 1
#define FLOW_FILE "flow.json"
#define FLOW_STARTS_FILE "starts.jsonl"
#define FLOW_UNNAMED_GAPS "and %zu more" /* the `why` of a stage's last gap, if it has too many to name */
#define FLOW_INCOMPLETE "incomplete"     /* its other outcomes are a run's "running" and "completed" */

/* Finds a flow by its id or a unique prefix. If there is none, the error's code is ENOENT. */
int flow_resolve(const struct state *state, const char *text, struct run_id *id);
/* Returns the descriptor of flows/ID. */
int flow_open_directory(const struct state *state, const struct run_id *id);
/* The record as it is stored, with the starts since; NULL on failure. */
json_t *flow_read(int dir, const struct run_id *id);
/*
 * The record for a user, brought up to date from its runs, and as incomplete if its process died or the kill
 * switch was used. NULL on failure. The flow's own process must not call it.
 */
json_t *flow_load(const struct state *state, const struct run_id *id);
/* Appends such records, newest first: those of one project, or with NULL, all. */
int flow_list(const struct state *state, const char *project, json_t *flows);

/* Adds the path and then the label of each project that it works on. The label is empty unless it has
 * several. */
void flow_list_projects(const json_t *flow, struct strv *projects);

/* Takes in a line of starts.jsonl, unless the record has that run already. */
void flow_note_start(json_t *flow, const json_t *start);
/* Sets "not_examined", its count and "pending" from the stages, and "usage" from the shared budget. */
void flow_summarize(json_t *flow, const struct shared_budget *shared_budget, uint64_t wall_time);
/* Adds what one stage has not examined. */
void flow_list_gaps(const json_t *stage, json_t *gaps);
/* How many items, or runs, the gaps from `first` on stand for. */
uint64_t flow_count_gaps(const json_t *gaps, size_t first);
json_t *flow_usage(const struct shared_budget *shared_budget, bool with_reserved, uint64_t wall_time);
/* Takes a run's outcome, reason and changes into its entry in a stage. */
void flow_note_run(json_t *entry, const struct record *record);
