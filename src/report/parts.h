/* What the parts of a page share. */
#pragma once

#include "gate/review.h"
#include "report/html.h"
#include "report/report.h"
#include "report/timeline.h"

extern const char page_style[];

/* One run's part of a bound that is meant for a whole page. */
size_t page_share(const struct page *page, size_t most);
/* Begins a <section> of the run or flow `id`, which "#NAME-ID" leads to. */
void page_open_section(struct page *page, const char *id, const char *name, const char *heading);

/* Notes why the "run" or "flow" `id` cannot be believed. */
void page_note_doubt(struct page *page, const char *kind, const char *id, const char *doubt);

/* The class that colours an outcome. Only `completed` is "good". */
const char *outcome_tone(const char *outcome);

/* These take the record of a run or of a flow. `doubt`, if not NULL, is why it cannot be believed. */
void add_outcome(struct page *page, const json_t *record, const char *doubt);
void add_usage(struct page *page, const json_t *record);
void add_facts(struct page *page, const json_t *record);

void add_refusals(struct page *page, const char *id, const struct timeline *timeline);
void add_timeline(struct page *page, const char *id, const struct timeline *timeline);

/* `problem` is NULL if the review is open, and otherwise why not. */
void add_changes(struct page *page, const struct review *review, const char *problem,
                 const struct timeline *timeline);
