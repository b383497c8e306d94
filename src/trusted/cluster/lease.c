#include "trusted/cluster/lease.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/param.h>

/* So that a lie cannot make a sum overflow. */
static const struct amount believable = {UINT64_C(1) << 52, UINT64_C(1) << 52};

static struct amount least(struct amount a, struct amount b)
{
    return (struct amount){MIN(a.tokens, b.tokens), MIN(a.cost, b.cost)};
}

static struct amount most(struct amount a, struct amount b)
{
    return (struct amount){MAX(a.tokens, b.tokens), MAX(a.cost, b.cost)};
}

static struct amount committed_in(const struct budget_slot *slot)
{
    return (struct amount){slot->committed_tokens, slot->committed_cost};
}

int lessor_open(struct lessor *lessor, const struct flow_context *flow)
{
    *lessor =
        (struct lessor){.flow = flow, .budget = flow ? shared_budget_map(flow->shared_budget, true) : NULL};
    if (flow)
        lessor->inherited = committed_in(flow->budget_slot);
    return flow && !lessor->budget ? -1 : 0;
}

static void publish(const struct lessor *lessor, struct amount lease)
{
    budget_slot_set(lessor->flow->budget_slot, amount_sum(lessor->inherited, lessor->spent),
                    amount_sum(lessor->inherited, lease));
}

/* All or nothing, so that no two pods each hold a part of what both wait for. */
static void try_to_grant(struct lessor *lessor, struct amount wanted)
{
    struct shared_budget *budget = lessor->budget;
    if (wanted.tokens == lessor->lease.tokens && wanted.cost == lessor->lease.cost)
        return;
    publish(lessor, wanted);
    struct amount excess = amount_difference(shared_budget_total(budget, true), budget->limits);
    if (!excess.tokens && !excess.cost && msync(budget, sizeof *budget, MS_SYNC) == 0)
        lessor->lease = wanted;
    publish(lessor, lessor->lease);
}

struct lease_answer lessor_answer(struct lessor *lessor, const struct lease_request *request)
{
    struct shared_budget *budget = lessor->budget;
    lessor->spent = most(lessor->spent, least(request->spent, believable));
    lessor->lease = most(lessor->spent, least(request->kept, believable));
    if (!budget)
        return (struct lease_answer){.lease = lessor->lease, .max_requests = UNLIMITED};
    publish(lessor, lessor->lease);
    struct amount others = amount_difference(shared_budget_total(budget, false), lessor->spent);
    struct amount left = least(amount_difference(budget->limits, others), believable);
    try_to_grant(lessor, most(lessor->lease, least(request->wanted, left)));

    uint64_t requests = MAX(lessor->requests, MIN(request->requests, UINT32_MAX));
    uint64_t more = requests - lessor->requests, allowed = budget->requests.limit;
    uint64_t used = atomic_fetch_add(&budget->requests.used, more) + more;
    lessor->requests = requests;
    lessor->flow->budget_slot->has_unpriced |= request->has_unpriced != 0;
    if (request->spent_limit < LIMIT_COUNT && request->spent_limit &&
        lessor->flow->limits.of[request->spent_limit] != UNLIMITED)
        lessor->flow->budget_slot->spent_limit = request->spent_limit;
    return (struct lease_answer){others, lessor->lease,
                                 allowed == UNLIMITED ? UNLIMITED : requests + allowed - MIN(allowed, used)};
}

void lessee_take(struct lessee *lessee, const struct lease_answer *answer)
{
    struct shared_budget *budget = lessee->budget;
    struct amount rest = amount_difference(budget->limits, answer->lease);
    rest.tokens *= budget->limits.tokens != UNLIMITED;
    rest.cost *= budget->limits.cost != UNLIMITED;
    lessee->held = *answer;
    budget_slot_set(&budget->budget_slots[1], answer->others, most(answer->others, rest));
    budget->requests.limit = answer->max_requests;
}

/* As between two proxies: it takes the room away first, and then looks whether some was reserved meanwhile.
 */
struct lease_request lessee_ask(struct lessee *lessee)
{
    struct shared_budget *budget = lessee->budget;
    const struct budget_slot *own = budget->budget_slots;
    struct amount wanted = {atomic_exchange(&budget->wanted_tokens, 0),
                            atomic_exchange(&budget->wanted_cost, 0)};
    struct lease_answer smaller = lessee->held;
    smaller.lease = least(smaller.lease, most(wanted, committed_in(own)));
    lessee_take(lessee, &smaller);
    struct amount kept = most(smaller.lease, committed_in(own));
    return (struct lease_request){
        {own->tokens, own->cost}, kept, wanted, budget->requests.used, own->spent_limit, own->has_unpriced};
}
