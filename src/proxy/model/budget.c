#include "proxy/model/budget.h"

#include "proxy/account.h"
#include "proxy/config.h"

#include <sys/param.h>

static struct amount spent, reserved;
static struct amount inherited; /* what the flow's earlier runs left in this one's pocket */
static size_t open_claims;

/* Other runs' proxies cannot wake this one, so it looks again. */
#define FLOW_PATIENCE (20 * MILLISECOND)

static struct amount plus(struct amount a, struct amount b)
{
    return (struct amount){a.tokens + b.tokens, a.cost + b.cost};
}

static struct amount less(struct amount a, struct amount b)
{
    return (struct amount){a.tokens - MIN(a.tokens, b.tokens), a.cost - MIN(a.cost, b.cost)};
}

static uint64_t part(struct amount amount, enum limit limit)
{
    return limit == LIMIT_COST ? amount.cost : amount.tokens;
}

static struct amount own_room(bool with_reserved)
{
    return less((struct amount){config.limits.of[LIMIT_TOKENS], config.limits.of[LIMIT_COST]},
                with_reserved ? plus(spent, reserved) : spent);
}

static struct amount flows_room(bool with_reserved)
{
    return config.purse ? less(config.purse->limits, purse_total(config.purse, with_reserved))
                        : (struct amount){UNLIMITED, UNLIMITED};
}

static struct amount room(bool with_reserved)
{
    struct amount own = own_room(with_reserved), flows = flows_room(with_reserved);
    return (struct amount){MIN(own.tokens, flows.tokens), MIN(own.cost, flows.cost)};
}

/* The flow's limit that has been passed, or LIMIT_COUNT. */
static enum limit flows_excess(bool with_reserved)
{
    struct amount excess = config.purse ? less(purse_total(config.purse, with_reserved), config.purse->limits)
                                        : (struct amount){0};
    return excess.tokens ? LIMIT_TOKENS : excess.cost ? LIMIT_COST : LIMIT_COUNT;
}

void budget_start(void)
{
    if (config.pocket)
        inherited = (struct amount){config.pocket->committed_tokens, config.pocket->committed_cost};
}

int budget_reach_limit(enum limit limit, const char *detail)
{
    if (config.pocket && part(flows_room(false), limit) <= part(own_room(false), limit))
        config.pocket->spent_limit = limit;
    return account_reach_limit(limit, detail);
}

bool budget_is_set(void)
{
    return config.limits.of[LIMIT_TOKENS] != UNLIMITED || config.limits.of[LIMIT_COST] != UNLIMITED;
}

static void publish(void)
{
    struct proxy_gauges *gauges = account_gauges();
    /* In this order, a proxy that is killed in between errs on the high side. */
    gauges->committed_tokens = spent.tokens + reserved.tokens;
    gauges->committed_cost = spent.cost + reserved.cost;
    gauges->tokens = spent.tokens;
    gauges->cost = spent.cost;
    if (config.pocket) {
        pocket_set(config.pocket, plus(inherited, spent), plus(inherited, plus(spent, reserved)));
        config.pocket->has_unpriced |= gauges->has_unpriced != 0;
    }
}

static struct amount amount_of(const struct claim *claim, const struct usage *usage)
{
    return (struct amount){usage_input(usage) + usage->output, price_of(&claim->price, usage)};
}

/* No cache is sure to be hit, so all of the input goes at the dearest rate that the request can get. */
static struct usage worst_case(const struct claim *claim, uint64_t output)
{
    const struct usage ways[] = {
        {.input = claim->input, .output = output},
        {.cache_read = claim->input, .output = output},
        {.cache_write = claim->writes_cache ? claim->input : 0, .output = output},
        {.cache_write_long = claim->writes_long_cache ? claim->input : 0, .output = output},
    };
    const struct usage *worst = ways;
    FOR_EACH (way, ways)
        worst = price_of(&claim->price, way) > price_of(&claim->price, worst) ? way : worst;
    return *worst;
}

/* The limit of which too little is `left`, or LIMIT_COUNT. */
static enum limit obstacle(const struct claim *claim, uint64_t output, struct amount left)
{
    struct usage usage = worst_case(claim, output);
    struct amount needed = amount_of(claim, &usage);
    return needed.tokens > left.tokens ? LIMIT_TOKENS : needed.cost > left.cost ? LIMIT_COST : LIMIT_COUNT;
}

static uint64_t most_that_fits(const struct claim *claim, uint64_t fits, uint64_t too_much,
                               struct amount left)
{
    while (too_much - fits > 1) {
        uint64_t middle = fits + (too_much - fits) / 2;
        *(obstacle(claim, middle, left) == LIMIT_COUNT ? &fits : &too_much) = middle;
    }
    return fits;
}

static enum progress refuse(const struct claim *claim, uint64_t output, enum limit limit)
{
    struct usage usage = worst_case(claim, output);
    struct amount needed = amount_of(claim, &usage);
    enum unit unit = limit_table[limit].unit;
    AUTO_FREE char *detail = xformat(
        "The next request could need %s%s, and %s was left.", units_format(unit, part(needed, limit)).text,
        limit == LIMIT_COST ? "" : " tokens", units_format(unit, part(room(false), limit)).text);
    if (!account_gauges()->refused)
        account_gauges()->refused = part(needed, limit);
    return budget_reach_limit(limit, detail);
}

static enum progress wait_for_others(struct task *task)
{
    task->awaited |= NEWS_BUDGET;
    if (config.purse) {
        account_gauges()->active_at = clock_now();
        task_is_past(task, clock_now() + FLOW_PATIENCE);
    }
    return PROGRESS_WAITING;
}

/* Another run may have reserved the same room at the same moment. */
static enum progress open_claim(struct claim *claim, struct task *task)
{
    reserved = plus(reserved, claim->reserved);
    account_gauges()->has_unpriced |= !claim->price.is_known;
    publish();
    if (flows_excess(true) != LIMIT_COUNT) {
        reserved = less(reserved, claim->reserved);
        publish();
        return wait_for_others(task);
    }
    claim->is_open = true;
    open_claims++;
    return PROGRESS_DONE;
}

enum progress budget_reserve(struct claim *claim, struct task *task)
{
    const struct price *price = &claim->price;
    uint64_t usual = claim->is_uncappable && !price->knows_most_output ? price->context : price->most_output;
    uint64_t wanted = !budget_is_set()       ? 0
                      : claim->is_uncappable ? usual
                                             : MIN(claim->asked ?: usual, (uint64_t)1 << 32);
    uint64_t least = claim->is_uncappable ? wanted : MIN(claim->least, wanted), cap = wanted;
    struct amount left = room(false), unreserved = room(true);
    enum limit limit =
        flows_excess(false) != LIMIT_COUNT ? flows_excess(false) : obstacle(claim, least, left);
    if (limit != LIMIT_COUNT)
        return refuse(claim, least, limit);

    limit = obstacle(claim, wanted, unreserved);
    /* Clamped to what others have left over, a reply would be cut while most of the budget comes back
     * unspent. */
    if (limit != LIMIT_COUNT && (open_claims || part(unreserved, limit) != part(left, limit)))
        return wait_for_others(task);
    claim->lacked_room = limit != LIMIT_COUNT;
    if (claim->lacked_room) {
        cap = most_that_fits(claim, least, wanted, left);
        limit = obstacle(claim, cap + 1, left);
    } else if (wanted && !claim->asked && !price->knows_most_output && !claim->is_uncappable) {
        limit = config.limits.of[LIMIT_TOKENS] != UNLIMITED ? LIMIT_TOKENS : LIMIT_COST;
    }
    claim->clamped_by = limit;
    claim->cap = claim->is_uncappable ? 0 : cap;
    claim->worst = worst_case(claim, cap);
    claim->reserved = amount_of(claim, &claim->worst);
    return open_claim(claim, task);
}

void budget_settle(struct claim *claim, const struct usage *usage)
{
    struct amount charge = amount_of(claim, usage);
    if (claim->is_open) {
        reserved = less(reserved, claim->reserved);
        open_claims--;
    }
    claim->is_open = false;
    spent.tokens += charge.tokens - claim->charged.tokens;
    spent.cost += charge.cost - claim->charged.cost;
    claim->charged = charge;
    publish();
    enum limit passed = spent.tokens > config.limits.of[LIMIT_TOKENS] ? LIMIT_TOKENS
                        : spent.cost > config.limits.of[LIMIT_COST]   ? LIMIT_COST
                                                                      : flows_excess(false);
    if (passed != LIMIT_COUNT)
        budget_reach_limit(passed,
                           "The model's server reported more than its request and its output cap allow.");
    if (budget_is_set())
        tasks_announce(NEWS_BUDGET);
}
