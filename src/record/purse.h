/*
 * A flow's `tokens` and `cost`: flows/ID/purse, a file that the flow and the proxies of all its runs map.
 *
 * Each run that is going has a pocket, which only its proxy writes, and which adds up what all the runs that
 * had it spent. A proxy writes its reservation first, and then adds up all the pockets. So of two that
 * reserve at once, at least one sees the other, and there is no lock for a dead process to hold. What a proxy
 * has written outlives it and the flow.
 */
#pragma once

#include "policy/flow.h"

#define PURSE_FILE "purse"

struct amount {
    uint64_t tokens, cost;
};

struct pocket {
    _Atomic uint64_t tokens, cost;                     /* settled */
    _Atomic uint64_t committed_tokens, committed_cost; /* settled or reserved */
    _Atomic uint32_t spent_limit;                      /* the flow's limit that ended the run, or 0 */
    _Atomic uint32_t has_unpriced;
};

struct purse {
    uint64_t format;
    struct amount limits;
    struct pocket pockets[MOST_PARALLEL_RUNS];
};

/* Makes the file, and returns its descriptor. These two describe their errors. */
int purse_create(int dir);
struct purse *purse_map(int fd, bool writable);
void purse_unmap(struct purse **purse);

struct amount purse_total(const struct purse *purse, bool with_reserved);
bool purse_has_unpriced(const struct purse *purse);
void pocket_set(struct pocket *pocket, struct amount spent, struct amount committed);
/* Once its proxy is dead: what was still reserved may have been spent. */
void pocket_close(struct pocket *pocket);
