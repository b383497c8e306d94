/*
 * A flow's budget across pods. Each pod's proxy works with a shared budget of its own, in which one slot
 * stands for all other runs, and has reserved all but the pod's lease. When a request waits for room, the
 * worker asks for it.
 *
 * At home a lease is a reservation in the run's slot, and is on the disk before it is granted. It shrinks
 * only when the pod says so. So whatever becomes of the pod, what it could still spend is counted. The pod
 * has one request under way at a time, and leaves its lease alone meanwhile.
 */
#pragma once

#include "common/protocol/shared_budget.h"
#include "trusted/spec/flow_context.h"

/* All amounts are totals for the run. */
struct lease_request {
    struct amount spent, kept, wanted;
    uint64_t requests;
    uint32_t spent_limit, has_unpriced;
};

struct lease_answer {
    struct amount others, lease; /* the first is what all other runs have spent */
    uint64_t max_requests;
};

/* At home. */
struct lessor {
    const struct flow_context *flow; /* or NULL */
    struct shared_budget *budget;
    struct amount inherited, spent, lease;
    uint64_t requests;
};

int lessor_open(struct lessor *lessor, const struct flow_context *flow);
struct lease_answer lessor_answer(struct lessor *lessor, const struct lease_request *request);

/* In the pod. */
struct lessee {
    struct shared_budget *budget;
    struct lease_answer held;
};

/* Gives back what the proxy neither has committed nor waits for. */
struct lease_request lessee_ask(struct lessee *lessee);
void lessee_take(struct lessee *lessee, const struct lease_answer *answer);
