/*
 * The administrator's ceiling: a policy that no role may exceed.
 *
 * It bounds only what it mentions. One of cordon's defaults is lowered to fit, but a value that someone asked
 * for is refused, so that no run silently gets less than its policy says. The ceiling's own restrictions,
 * such as hidden paths and hooks, are added to the role's.
 */
#include "trusted/policy/policy.h"

#include "common/base/error.h"
#include "common/base/path.h"

bool is_from_ceiling(const char *origin)
{
    return origin && after_prefix(origin, CEILING_FILE ":");
}

static int fail_over_ceiling(const char *origin, const char *bound_origin)
{
    fail_context("%s exceeds the administrator's ceiling", origin);
    return fail_remedy("Stay within %s, or ask the administrator to change it.", bound_origin);
}

static int impose_choices(struct role *role, const struct role *ceiling)
{
    for (enum choice choice = 0; choice < CHOICE_COUNT; choice++) {
        const char *key = choice_table[choice].key, *bound = role_origin(ceiling, key, NULL);
        int asked = role->choices[choice], allowed = ceiling->choices[choice];
        bool is_exact = choice == CHOICE_MONITOR && allowed != ANY_MONITOR;
        if (!bound || (is_exact ? asked == allowed : asked <= allowed))
            continue;
        if (role_origin(role, key, NULL) && !(is_exact && asked == ANY_MONITOR)) {
            fail("%s is %s, and the %s allowed is %s", key, role_choice(role, choice),
                 is_exact ? "only one" : "loosest", role_choice(ceiling, choice));
            return fail_over_ceiling(role_origin(role, key, NULL), bound);
        }
        role_choose(role, choice, role_choice(ceiling, choice), bound);
    }
    return 0;
}

static int impose_limits(struct role *role, const struct role *ceiling)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        const struct limit_info *row = &limit_table[limit];
        const char *bound = role_origin(ceiling, "limits", row->name);
        uint64_t asked = role->limits.of[limit], max = ceiling->limits.of[limit];
        if (!bound || asked <= max)
            continue;
        if (role_origin(role, "limits", row->name)) {
            fail("%s is %s, and the most allowed is %s", row->name,
                 asked == UNLIMITED ? "unlimited" : units_format(row->unit, asked).text,
                 units_format(row->unit, max).text);
            return fail_over_ceiling(role_origin(role, "limits", row->name), bound);
        }
        role->limits.of[limit] = max;
        role_set_origin(role, "limits", row->name, bound);
    }
    return 0;
}

static bool is_below_one_of(const char *path, const struct strv *directories)
{
    AUTO_FREE char *real = realpath(path, NULL);
    STRV_FOR_EACH (directory, directories) {
        AUTO_FREE char *bound = realpath(*directory, NULL);
        if (bound && path_below(real ?: path, bound))
            return true;
    }
    return false;
}

/* The set-up is files from the user's home, so a bound on what may be read binds it too. */
const char *ceiling_forbids_personal(const struct role *ceiling)
{
    if (ceiling->choices[CHOICE_PERSONAL])
        return NULL;
    return role_origin(ceiling, "personal", NULL) ?: role_origin(ceiling, "read", NULL);
}

static int check_read(const struct role *role, const struct role *ceiling)
{
    const char *bound = role_origin(ceiling, "read", NULL);
    if (role->choices[CHOICE_PERSONAL] && ceiling_forbids_personal(ceiling)) {
        fail("it bounds what may be read, and does not say 'personal: true'");
        return fail_over_ceiling(role_origin(role, "personal", NULL), bound);
    }
    STRV_FOR_EACH (path, &role->read) {
        if (bound && !is_below_one_of(*path, &ceiling->read)) {
            fail("%s is not among the paths that may be read", *path);
            return fail_over_ceiling(role_origin(role, "read", *path), bound);
        }
    }
    return 0;
}

static bool is_within_one_of(const struct rule *rule, const struct rules *bounds)
{
    RULES_FOR_EACH (bound, bounds)
        if (rule_is_within(rule, bound))
            return true;
    return false;
}

static bool has_approval_rule(const struct rules *rules, const struct rule *bound)
{
    RULES_FOR_EACH (rule, rules)
        if (rule->ask && rule_is_within(bound, rule))
            return true;
    return false;
}

/*
 * Returns a rule of the ceiling that needs approval for requests that `rule` would allow without it, or NULL.
 * If any matching rule needs approval then the request does, so a role may repeat the ceiling's rule beside a
 * wider one.
 */
static const struct rule *bypassed_approval_rule(const struct rule *rule, const struct rules *rules,
                                                 const struct role *ceiling)
{
    RULES_FOR_EACH (bound, &ceiling->network)
        if (bound->ask && !rule->ask && rules_overlap(rule, bound) && !has_approval_rule(rules, bound))
            return bound;
    return NULL;
}

static bool has_port(const struct ports *ports, const struct port *port)
{
    for (size_t i = 0; i < ports->count; i++) {
        const struct port *bound = &ports->items[i];
        if (bound->from_host == port->from_host &&
            (port->from_host ? bound->port == port->port : endpoint_equal(&bound->to, &port->to)))
            return true;
    }
    return false;
}

int ceiling_check_rule(const struct policy *policy, const struct rules *rules, const struct rule *rule)
{
    const struct role *ceiling = &policy->ceiling;
    const char *bound = role_origin(ceiling, "network", NULL);
    if (bound && !is_within_one_of(rule, &ceiling->network)) {
        fail("the rule for %s allows more than any rule there", rule_target(rule).text);
        return fail_over_ceiling(rule->origin, bound);
    }
    const struct rule *approval_rule = bypassed_approval_rule(rule, rules, ceiling);
    if (!approval_rule)
        return 0;
    fail("the rule for %s allows without approval what needs it there", rule_target(rule).text);
    return fail_over_ceiling(rule->origin, approval_rule->origin);
}

/* Ports, a proxy and models are ways out too, so a bound on the network binds them. */
static int check_network(const struct policy *policy)
{
    const struct role *role = &policy->role, *ceiling = &policy->ceiling;
    const char *bound = role_origin(ceiling, "network", NULL);
    const char *port_bound = role_origin(ceiling, "ports", NULL) ?: bound;
    RULES_FOR_EACH (rule, &role->network)
        if (ceiling_check_rule(policy, &role->network, rule) < 0)
            return -1;
    for (size_t i = 0; port_bound && i < role->ports.count; i++) {
        if (!has_port(&ceiling->ports, &role->ports.items[i])) {
            fail("port %u is not among those that may be forwarded", role->ports.items[i].port);
            return fail_over_ceiling(role->ports.items[i].origin, port_bound);
        }
    }
    if (!bound || !policy->proxy.url || policy->proxy.fixed)
        return 0;
    fail("it bounds the network, and a proxy could lead anywhere");
    return fail_over_ceiling(policy->proxy.origin, bound);
}

static bool is_known_destination(const struct model *model, const struct rules *allowed)
{
    struct url url;
    struct rule rule = {0};
    if (model->fixed || streq(model->url, model->api->url ?: ""))
        return true;
    return url_parse(model->url, &url) == 0 &&
           rule_parse_target(endpoint_format(&url.endpoint, 0).text, 0, &rule) == 0 &&
           is_within_one_of(&rule, allowed);
}

static int check_models(const struct policy *policy)
{
    const struct role *role = &policy->role, *ceiling = &policy->ceiling;
    const char *listed = role_origin(ceiling, "models", NULL);
    const char *bound = listed ?: role_origin(ceiling, "network", NULL);
    STRV_FOR_EACH (name, &role->models) {
        const struct model *model = policy_model(policy, *name);
        if (listed && !strv_contains(&ceiling->models, *name))
            fail("model '%s' is not among those allowed", *name);
        else if (listed && model->service)
            fail("model '%s' is a service, and not the model that it names", *name);
        else if (bound && !model->service && !is_known_destination(model, &ceiling->network))
            fail("model '%s' is at %s, an address that it does not name", *name, model->url);
        else
            continue;
        return fail_over_ceiling(role_origin(role, "models", *name), bound);
    }
    return 0;
}

/*
 * What a model's provider fetches or runs for the agent is a way out too, so a bound on the network binds it.
 */
static int check_features(const struct role *role, const struct role *ceiling)
{
    const char *bound =
        role_origin(ceiling, "provider_features", NULL) ?: role_origin(ceiling, "network", NULL);
    STRV_FOR_EACH (feature, &role->features) {
        if (bound && !strv_contains(&ceiling->features, *feature) &&
            !strv_contains(&ceiling->features, "*")) {
            fail("%s is not among the provider's features that may be used", *feature);
            return fail_over_ceiling(role_origin(role, "provider_features", *feature), bound);
        }
    }
    return 0;
}

static int check_reveal(const struct role *role, const struct role *ceiling)
{
    const char *bound = role_origin(ceiling, "reveal", NULL);
    STRV_FOR_EACH (pattern, &role->reveal) {
        if (bound && !strv_contains(&ceiling->reveal, *pattern)) {
            fail("%s is not among the patterns that a role may reveal", *pattern);
            return fail_over_ceiling(role_origin(role, "reveal", *pattern), bound);
        }
    }
    return 0;
}

static int check_publishing(const struct role *role, const struct role *ceiling)
{
    const char *bound = role_origin(ceiling, "publish", NULL) ?: role_origin(ceiling, "network", NULL);
    if (!bound || !role->publish.url ||
        (streq(role->publish.url, ceiling->publish.url ?: "") &&
         role->publish.is_automatic <= ceiling->publish.is_automatic))
        return 0;
    fail("it does not allow %spublishing to %s", role->publish.is_automatic ? "automatic " : "",
         role->publish.url);
    return fail_over_ceiling(role_origin(role, "publish", NULL), bound);
}

static void add_items(struct role *role, const struct role *ceiling, const char *key, struct strv *to,
                      const struct strv *from)
{
    STRV_FOR_EACH (item, from) {
        if (strv_contains(to, *item))
            continue;
        strv_add(to, *item);
        role_set_origin(role, key, *item, role_origin(ceiling, key, *item));
    }
}

static int add_restrictions(struct role *role, const struct role *ceiling)
{
    add_items(role, ceiling, "hide", &role->hide, &ceiling->hide);
    add_items(role, ceiling, "instructions", &role->instructions, &ceiling->instructions);
    add_items(role, ceiling, "checks", &role->checks, &ceiling->checks);
    add_items(role, ceiling, "protect", &role->protect, &ceiling->protect);
    add_items(role, ceiling, "tools.deny", &role->tools.deny, &ceiling->tools.deny);
    add_items(role, ceiling, "tools.ask", &role->tools.ask, &ceiling->tools.ask);
    for (size_t i = 0; i < ceiling->hooks.count; i++) {
        const struct hook *given = &ceiling->hooks.items[i];
        struct hook *hook = APPEND(role->hooks.items, role->hooks.count);
        *hook = (struct hook){.event = given->event, .origin = xstrdup(given->origin)};
        strv_add_all(&hook->command, &given->command);
    }
    STRV_FOR_EACH (assignment, &ceiling->env) {
        AUTO_FREE char *name = variable_name(*assignment);
        const char *value = *assignment + strlen(name) + 1, *asked = strv_variable(&role->env, name);
        if (asked && !streq(asked, value)) {
            fail("it gives %s another value", name);
            return fail_over_ceiling(role_origin(role, "env", name), role_origin(ceiling, "env", name));
        }
        strv_set_variable(&role->env, name, value);
        role_set_origin(role, "env", name, role_origin(ceiling, "env", name));
    }
    return 0;
}

int ceiling_impose(struct policy *policy)
{
    struct role *role = &policy->role;
    const struct role *ceiling = &policy->ceiling;
    if (impose_choices(role, ceiling) < 0 || impose_limits(role, ceiling) < 0 ||
        check_read(role, ceiling) < 0 || check_network(policy) < 0 || check_models(policy) < 0 ||
        check_features(role, ceiling) < 0 || check_reveal(role, ceiling) < 0 ||
        check_publishing(role, ceiling) < 0)
        return -1;
    return add_restrictions(role, ceiling);
}
