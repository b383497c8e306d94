#include "confined/proxy/control/budget.h"

#include "confined/proxy/control/accounting.h"
#include "confined/proxy/control/config.h"

#include <sys/param.h>

static struct amount spent, reserved;
static struct amount inherited; /* what the flow's earlier runs spent in this run's budget slot */
static size_t open_reservations;

/* The proxies of a flow's other runs cannot wake this one, so it polls the shared budget. */
#define FLOW_POLL_INTERVAL (20 * MILLISECOND)

static uint64_t part(struct amount amount, enum limit limit)
{
    return limit == LIMIT_COST ? amount.cost : amount.tokens;
}

static struct amount own_room(bool with_reserved)
{
    return amount_difference((struct amount){config.limits.of[LIMIT_TOKENS], config.limits.of[LIMIT_COST]},
                             with_reserved ? amount_sum(spent, reserved) : spent);
}

static struct amount flow_room(bool with_reserved)
{
    return config.shared_budget ? amount_difference(config.shared_budget->limits,
                                                    shared_budget_total(config.shared_budget, with_reserved))
                                : (struct amount){UNLIMITED, UNLIMITED};
}

static struct amount room(bool with_reserved)
{
    struct amount own = own_room(with_reserved), flows = flow_room(with_reserved);
    return (struct amount){MIN(own.tokens, flows.tokens), MIN(own.cost, flows.cost)};
}

/* The flow's limit that has been passed, or LIMIT_COUNT. */
static enum limit flow_exceeded_limit(bool with_reserved)
{
    struct amount excess = config.shared_budget
                               ? amount_difference(shared_budget_total(config.shared_budget, with_reserved),
                                                   config.shared_budget->limits)
                               : (struct amount){0};
    return excess.tokens ? LIMIT_TOKENS : excess.cost ? LIMIT_COST : LIMIT_COUNT;
}

void budget_start(void)
{
    if (config.budget_slot)
        inherited = (struct amount){config.budget_slot->committed_tokens, config.budget_slot->committed_cost};
}

int budget_reach_limit(enum limit limit, const char *detail)
{
    if (config.budget_slot && part(flow_room(false), limit) <= part(own_room(false), limit))
        config.budget_slot->spent_limit = limit;
    return account_reach_limit(limit, detail);
}

bool budget_is_set(void)
{
    return config.limits.of[LIMIT_TOKENS] != UNLIMITED || config.limits.of[LIMIT_COST] != UNLIMITED;
}

/* Writes the totals to the memory that the supervisor and the flow read. */
static void publish(void)
{
    struct proxy_gauges *gauges = account_gauges();
    /* Committed amounts go first, so a proxy that is killed in between overstates what was spent. */
    gauges->committed_tokens = spent.tokens + reserved.tokens;
    gauges->committed_cost = spent.cost + reserved.cost;
    gauges->tokens = spent.tokens;
    gauges->cost = spent.cost;
    if (config.budget_slot) {
        budget_slot_set(config.budget_slot, amount_sum(inherited, spent),
                        amount_sum(inherited, amount_sum(spent, reserved)));
        config.budget_slot->has_unpriced |= gauges->has_unpriced != 0;
    }
}

static struct amount amount_of(const struct reservation *reservation, const struct usage *usage)
{
    return (struct amount){usage_input(usage) + usage->output, price_of(&reservation->price, usage)};
}

/* No cache is sure to be hit, so all of the input goes at the dearest rate that the request can get. */
static struct usage worst_case(const struct reservation *reservation, uint64_t output)
{
    const struct usage ways[] = {
        {.input = reservation->input, .output = output},
        {.cache_read = reservation->input, .output = output},
        {.cache_write = reservation->writes_cache ? reservation->input : 0, .output = output},
        {.cache_write_long = reservation->writes_long_cache ? reservation->input : 0, .output = output},
    };
    const struct usage *worst = ways;
    FOR_EACH (way, ways)
        worst = price_of(&reservation->price, way) > price_of(&reservation->price, worst) ? way : worst;
    return *worst;
}

/*
 * The limit that a reply of `output` tokens could exceed with only `left` to spend, or LIMIT_COUNT if it
 * fits.
 */
static enum limit exceeded_limit(const struct reservation *reservation, uint64_t output, struct amount left)
{
    struct usage usage = worst_case(reservation, output);
    struct amount needed = amount_of(reservation, &usage);
    return needed.tokens > left.tokens ? LIMIT_TOKENS : needed.cost > left.cost ? LIMIT_COST : LIMIT_COUNT;
}

bool budget_covers(const struct reservation *reservation, uint64_t input)
{
    struct reservation trial = *reservation;
    trial.input = input;
    return exceeded_limit(&trial, trial.least, room(false)) == LIMIT_COUNT;
}

/* Finds the largest output cap that fits, by bisection. */
static uint64_t most_that_fits(const struct reservation *reservation, uint64_t fits, uint64_t too_much,
                               struct amount left)
{
    while (too_much - fits > 1) {
        uint64_t middle = fits + (too_much - fits) / 2;
        if (exceeded_limit(reservation, middle, left) == LIMIT_COUNT)
            fits = middle;
        else
            too_much = middle;
    }
    return fits;
}

static enum progress refuse(const struct reservation *reservation, uint64_t output, enum limit limit)
{
    struct usage usage = worst_case(reservation, output);
    struct amount needed = amount_of(reservation, &usage);
    enum unit unit = limit_table[limit].unit;
    AUTO_FREE char *detail = xformat(
        "The next request could need %s%s, and %s was left.", units_format(unit, part(needed, limit)).text,
        limit == LIMIT_COST ? "" : " tokens", units_format(unit, part(room(false), limit)).text);
    if (!account_gauges()->refused)
        account_gauges()->refused = part(needed, limit);
    return budget_reach_limit(limit, detail);
}

static enum progress wait_for_others(struct task *task, struct amount needed)
{
    task->awaited |= WAKE_ON_BUDGET;
    if (config.shared_budget) {
        struct amount left = room(false), own = amount_sum(inherited, spent);
        config.shared_budget->wanted_cost = own.cost + MIN(reserved.cost + needed.cost, left.cost);
        config.shared_budget->wanted_tokens = own.tokens + MIN(reserved.tokens + needed.tokens, left.tokens);
        account_gauges()->active_at = clock_now();
        task_is_past(task, clock_now() + FLOW_POLL_INTERVAL);
    }
    return PROGRESS_WAITING;
}

/* Publishes first and checks afterwards, since another run of the flow may reserve the same room at once. */
static enum progress open_reservation(struct reservation *reservation, struct task *task)
{
    reserved = amount_sum(reserved, reservation->reserved);
    account_gauges()->has_unpriced |= !reservation->price.is_known;
    publish();
    if (flow_exceeded_limit(true) != LIMIT_COUNT) {
        reserved = amount_difference(reserved, reservation->reserved);
        publish();
        return wait_for_others(task, reservation->reserved);
    }
    reservation->is_open = true;
    open_reservations++;
    return PROGRESS_DONE;
}

enum progress budget_reserve(struct reservation *reservation, struct task *task)
{
    const struct price *price = &reservation->price;
    uint64_t model_default =
        reservation->is_uncappable && !price->knows_max_output ? price->context : price->max_output;
    uint64_t wanted = !budget_is_set() ? 0
                      : reservation->is_uncappable
                          ? model_default
                          : MIN(reservation->asked ?: model_default, (uint64_t)1 << 32);
    uint64_t least = reservation->is_uncappable ? wanted : MIN(reservation->least, wanted), cap = wanted;
    struct amount left = room(false), unreserved = room(true);
    enum limit limit = flow_exceeded_limit(false) != LIMIT_COUNT ? flow_exceeded_limit(false)
                                                                 : exceeded_limit(reservation, least, left);
    if (limit != LIMIT_COUNT)
        return refuse(reservation, least, limit);

    limit = exceeded_limit(reservation, wanted, unreserved);
    /*
     * Others' reservations mostly come back unspent, so wait for them. Lowering the cap now would cut the
     * reply short for nothing.
     */
    if (limit != LIMIT_COUNT && (open_reservations || part(unreserved, limit) != part(left, limit))) {
        struct usage usage = worst_case(reservation, wanted);
        return wait_for_others(task, amount_of(reservation, &usage));
    }
    reservation->lacked_room = limit != LIMIT_COUNT;
    if (reservation->lacked_room) {
        cap = most_that_fits(reservation, least, wanted, left);
        limit = exceeded_limit(reservation, cap + 1, left);
    } else if (wanted && !reservation->asked && !price->knows_max_output && !reservation->is_uncappable) {
        limit = config.limits.of[LIMIT_TOKENS] != UNLIMITED ? LIMIT_TOKENS : LIMIT_COST;
    }
    reservation->clamped_by = limit;
    reservation->cap = reservation->is_uncappable ? 0 : cap;
    reservation->worst = worst_case(reservation, cap);
    reservation->reserved = amount_of(reservation, &reservation->worst);
    return open_reservation(reservation, task);
}

void budget_settle(struct reservation *reservation, const struct usage *usage)
{
    struct amount charge = amount_of(reservation, usage);
    if (reservation->is_open) {
        reserved = amount_difference(reserved, reservation->reserved);
        open_reservations--;
    }
    reservation->is_open = false;
    spent.tokens += charge.tokens - reservation->charged.tokens;
    spent.cost += charge.cost - reservation->charged.cost;
    reservation->charged = charge;
    publish();
    enum limit passed = spent.tokens > config.limits.of[LIMIT_TOKENS] ? LIMIT_TOKENS
                        : spent.cost > config.limits.of[LIMIT_COST]   ? LIMIT_COST
                                                                      : flow_exceeded_limit(false);
    if (passed != LIMIT_COUNT)
        budget_reach_limit(passed,
                           "The model's server reported more than its request and its output cap allow.");
    if (budget_is_set())
        tasks_wake_all(WAKE_ON_BUDGET);
}
