/*
 * A flow's `tokens`, `cost`, `requests` and `tool_calls`, in a file in flows/ID that the flow and the proxies
 * of all its runs map.
 *
 * Each run that is going has a slot, which only its proxy writes. A slot adds up what all the runs that have
 * had it spent. A proxy writes its reservation first, and then adds up all the slots. So of two that reserve
 * at once, at least one sees the other, and there is no lock for a dead process to hold. What a proxy has
 * written outlives it and the flow.
 */
#pragma once

#include "common/base/mem.h"

#define MAX_PARALLEL_RUNS 256 /* of one flow */
/* This name is a part of the stored format. */
#define SHARED_BUDGET_FILE "purse"

struct amount {
    uint64_t tokens, cost;
};

struct amount amount_sum(struct amount a, struct amount b);
/* Never less than zero. */
struct amount amount_difference(struct amount a, struct amount b);

struct budget_slot {
    _Atomic uint64_t tokens, cost;                     /* settled */
    _Atomic uint64_t committed_tokens, committed_cost; /* settled or reserved */
    _Atomic uint32_t spent_limit;                      /* the flow's limit that ended the run, or 0 */
    _Atomic uint32_t has_unpriced;
};

struct shared_count {
    uint64_t limit;
    _Atomic uint64_t used;
};

struct shared_budget {
    uint64_t format;
    struct amount limits;
    struct budget_slot budget_slots[MAX_PARALLEL_RUNS];
    struct shared_count requests, tool_calls; /* format 1 ends before these */
    /* In a pod's own file: what its proxy waits to have committed. See trusted/cluster/lease.h. */
    _Atomic uint64_t wanted_tokens, wanted_cost;
};

/* Makes the file, and returns its descriptor. */
int shared_budget_create(int dir);
struct shared_budget *shared_budget_map(int fd, bool writable);
void shared_budget_unmap(struct shared_budget **shared_budget);

struct amount shared_budget_total(const struct shared_budget *shared_budget, bool with_reserved);
bool shared_budget_has_unpriced(const struct shared_budget *shared_budget);
void budget_slot_set(struct budget_slot *budget_slot, struct amount spent, struct amount committed);
/* Counts all that a dead proxy still had reserved as spent, since it may have been. */
void budget_slot_close(struct budget_slot *budget_slot);
/* Counts one more, unless that would pass the limit. */
bool shared_count_take(struct shared_count *count);
