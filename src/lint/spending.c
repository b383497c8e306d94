/* Rules about budgets, and the provider's features, which no budget bounds. */
#include "lint/rules.h"

static bool has_limit(const struct role *role, enum limit limit)
{
    return role->limits.of[limit] != UNLIMITED;
}

void lint_spending(const struct subject *subject)
{
    const struct role *role = subject->role;
    STRV_FOR_EACH (feature, &role->features)
        flag(subject, FLAW_PROVIDER_FEATURE, role_origin(role, "provider_features", *feature),
             "%s runs at the provider, where network rules, tool rules and hooks do not reach", *feature);
    if (has_limit(role, LIMIT_TOKENS) || has_limit(role, LIMIT_COST) || has_limit(role, LIMIT_REQUESTS))
        return;
    /* With no list of its own, a role gets the model that the agent's profile needs. */
    bool has_model = role->models.count || !role_origin(role, "models", NULL);
    if (!has_limit(role, LIMIT_WALL_TIME))
        flag(subject, FLAW_NO_BUDGET, NULL, "there is no limit on wall_time, cost, tokens or requests");
    else if (has_model)
        flag(subject, FLAW_NO_SPENDING_LIMIT, NULL, "only wall_time bounds what a run spends on models");
}
