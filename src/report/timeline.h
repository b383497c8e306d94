/*
 * An audit log, read for a page in bounded memory. A request and its reply make one entry, as do a tool call
 * and its verdict. Each kind of entry has room of its own, so that a flood of one cannot push out another.
 * Of a kind with too many, the first and the last are kept, and those between are counted.
 */
#pragma once

#include "record/record.h"

enum moment_kind {
    MOMENT_ROUTINE, /* calls and requests that nothing stopped */
    MOMENT_REFUSAL,
    MOMENT_APPROVAL,
    MOMENT_OTHER,
    MOMENT_KINDS,
};

struct moment {
    json_t *event;                   /* with the event that closed it, if one did, under "answer" */
    uint64_t left_out[MOMENT_KINDS]; /* just before it */
};

struct timeline {
    size_t room; /* set by the caller: for each kind of moment, and for kinds of refusal */

    struct moment *moments;
    size_t count;
    uint64_t left_out[MOMENT_KINDS];
    /* Of the whole log. */
    uint64_t tool_calls, requests, refusals, approvals, approved, denied, service_exits, damaged_lines;
    bool is_applied_in_part; /* or in full */
    bool is_published, is_branched;
    json_t *refused; /* an object with one event for each kind of refusal, and in it their "count" */
    json_t *checks;  /* the last event of each check, by its command */
    json_t *vetoes;  /* verdicts against requests, which the proxy has yet to refuse */
    json_t *open;    /* lists of the events that await an answer, by what they have in common with it */
};

#define AUTO_TIMELINE AUTO(timeline_free)

/* Reads at most `lines`. Describes its error, and keeps what it had read. */
int timeline_read(struct timeline *timeline, const struct record *record, uint64_t lines);
void timeline_free(struct timeline *timeline);

bool event_is(const json_t *event, const char *name);
/* Whether it is the proxy's refusal, or a verdict against. */
bool event_refuses(const json_t *event);
