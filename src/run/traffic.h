/* What the proxy reported: events for the log, and a tally for the user. */
#pragma once

#include "base/json.h"
#include "policy/rule.h"
#include "proxy/protocol.h"

struct traffic_event {
    const char *name; /* NULL if there is nothing to log */
    json_t *fields;
};

struct tally {
    uint64_t requests, refusals;
    uint64_t in_flight;   /* requests that wait for an answer. Tunnels may lie open and unused */
    struct strv stripped; /* a few of the provider's features that were taken out of requests */
    char last_trouble[sizeof(struct proxy_report){0}.reason];
    char rejected_model[sizeof(struct proxy_report){0}.model]; /* whose last answer was 401 */
    struct refused {
        struct proxy_report first;
        uint64_t count;
    } kinds[6];
    size_t kind_count;
};

/* Takes a PROXY_REQUEST, PROXY_ANSWER or PROXY_REFUSAL. Describes its error. */
int tally_take(struct tally *tally, const struct message *message, struct traffic_event *event);
/* Adds lines that say what was refused, and what would allow it. Each begins with a newline. */
void tally_describe(const struct tally *tally, const char *run, struct buf *text);
