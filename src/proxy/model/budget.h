/*
 * The limits `tokens` and `cost`. A request reserves its worst case before it goes out, and settles
 * afterwards, so what is spent and what is reserved never add up to more than a limit. In a flow, the same
 * holds over all its runs.
 */
#pragma once

#include "proxy/model/price.h"
#include "proxy/net/task.h"
#include "record/purse.h"

struct claim {
    /* Set by the caller. */
    struct price price;
    uint64_t input;        /* the most that it can be */
    uint64_t asked, least; /* output tokens; `asked` is 0 if the request has no cap */
    bool writes_cache, writes_long_cache;
    bool is_uncappable; /* its server refuses a cap, so all that the model can say is reserved */

    uint64_t cap;          /* to send; 0 to leave the request as it is */
    enum limit clamped_by; /* LIMIT_COUNT if the cap is the request's own, or the model's */
    bool lacked_room;      /* that is why, and not that the model's own cap is unknown */
    struct usage worst;
    struct amount reserved, charged;
    bool is_open;
};

void budget_start(void);
bool budget_is_set(void);
/* Ends the run, and its flow too if that has no more left than the run has. Returns -1. */
int budget_reach_limit(enum limit limit, const char *detail);
/* Waits while others' reservations are in the way. Fails, and ends the run, if it can never fit. */
enum progress budget_reserve(struct claim *claim, struct task *task);
/* It may be called again, with a later report. */
void budget_settle(struct claim *claim, const struct usage *usage);
