#include "proxy/model/budget.h"

#include "proxy/account.h"
#include "proxy/config.h"

#include <sys/param.h>

static struct amount spent, reserved;
static size_t open_claims;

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

/* The limit that it would pass on top of `taken`, or LIMIT_COUNT. */
static enum limit obstacle(const struct claim *claim, uint64_t output, struct amount taken)
{
    struct usage usage = worst_case(claim, output);
    struct amount needed = amount_of(claim, &usage);
    return taken.tokens + needed.tokens > config.limits.of[LIMIT_TOKENS] ? LIMIT_TOKENS
           : taken.cost + needed.cost > config.limits.of[LIMIT_COST]     ? LIMIT_COST
                                                                         : LIMIT_COUNT;
}

static uint64_t most_that_fits(const struct claim *claim, uint64_t fits, uint64_t too_much)
{
    while (too_much - fits > 1) {
        uint64_t middle = fits + (too_much - fits) / 2;
        *(obstacle(claim, middle, spent) == LIMIT_COUNT ? &fits : &too_much) = middle;
    }
    return fits;
}

static enum progress refuse(const struct claim *claim, uint64_t output, enum limit limit)
{
    struct usage usage = worst_case(claim, output);
    struct amount needed = amount_of(claim, &usage);
    bool is_cost = limit == LIMIT_COST;
    uint64_t allowed = config.limits.of[limit],
             left = allowed - MIN(allowed, is_cost ? spent.cost : spent.tokens);
    enum unit unit = limit_table[limit].unit;
    AUTO_FREE char *detail = xformat("The next request could need %s%s, and %s was left.",
                                     units_format(unit, is_cost ? needed.cost : needed.tokens).text,
                                     is_cost ? "" : " tokens", units_format(unit, left).text);
    return account_reach_limit(limit, detail);
}

enum progress budget_reserve(struct claim *claim, struct task *task)
{
    const struct price *price = &claim->price;
    uint64_t usual = claim->is_uncappable && !price->knows_most_output ? price->context : price->most_output;
    uint64_t wanted = !budget_is_set()       ? 0
                      : claim->is_uncappable ? usual
                                             : MIN(claim->asked ?: usual, (uint64_t)1 << 32);
    uint64_t least = claim->is_uncappable ? wanted : MIN(claim->least, wanted), cap = wanted;
    enum limit limit = obstacle(claim, least, spent);
    if (limit != LIMIT_COUNT)
        return refuse(claim, least, limit);

    limit =
        obstacle(claim, wanted, (struct amount){spent.tokens + reserved.tokens, spent.cost + reserved.cost});
    /* Clamped to what others have left over, a reply would be cut while most of the budget comes back
     * unspent. */
    if (limit != LIMIT_COUNT && open_claims) {
        task->awaited |= NEWS_BUDGET;
        return PROGRESS_WAITING;
    }
    if (limit != LIMIT_COUNT) {
        cap = most_that_fits(claim, least, wanted);
        limit = obstacle(claim, cap + 1, spent);
    } else if (wanted && !claim->asked && !price->knows_most_output && !claim->is_uncappable) {
        limit = config.limits.of[LIMIT_TOKENS] != UNLIMITED ? LIMIT_TOKENS : LIMIT_COST;
    }
    claim->clamped_by = limit;
    claim->cap = claim->is_uncappable ? 0 : cap;
    claim->worst = worst_case(claim, cap);
    claim->reserved = amount_of(claim, &claim->worst);
    claim->is_open = true;
    open_claims++;
    reserved.tokens += claim->reserved.tokens;
    reserved.cost += claim->reserved.cost;
    account_gauges()->has_unpriced |= !price->is_known;
    publish();
    return PROGRESS_DONE;
}

void budget_settle(struct claim *claim, const struct usage *usage)
{
    struct amount charge = amount_of(claim, usage);
    if (claim->is_open) {
        reserved.tokens -= claim->reserved.tokens;
        reserved.cost -= claim->reserved.cost;
        open_claims--;
    }
    claim->is_open = false;
    spent.tokens += charge.tokens - claim->charged.tokens;
    spent.cost += charge.cost - claim->charged.cost;
    claim->charged = charge;
    publish();
    if (spent.tokens > config.limits.of[LIMIT_TOKENS] || spent.cost > config.limits.of[LIMIT_COST])
        account_reach_limit(spent.tokens > config.limits.of[LIMIT_TOKENS] ? LIMIT_TOKENS : LIMIT_COST,
                            "The model's server reported more than its request and its output cap allow.");
    if (budget_is_set())
        tasks_announce(NEWS_BUDGET);
}
