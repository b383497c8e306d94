/* Command-line flags, which are the last layer of a policy. A flag sets a value, or adds to a list. */
#include "trusted/policy/policy.h"

#include "common/base/error.h"
#include "common/base/path.h"
#include "common/yaml/document.h"

#include <unistd.h>

int policy_flag_model(struct policy *policy, const char *name)
{
    return policy_grant_model(policy, &policy->role, name, "--model");
}

int policy_flag_limit(struct policy *policy, const char *assignment)
{
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return fail("'%s' is not NAME=VALUE, such as wall_time=10m", assignment);
    AUTO_FREE char *name = xstrndup(assignment, (size_t)(equals - assignment));
    int limit = limit_named(name);
    if (limit < 0 || limit_parse((enum limit)limit, equals + 1, &policy->role.limits.of[limit]) < 0)
        return -1;
    role_set_origin(&policy->role, "limits", name, "--limit");
    return 0;
}

int check_variable_is_settable(const char *name)
{
    static const char *const own[] = {"CORDON_RUN",       "CORDON_ROLE",        "CORDON_PRINCIPAL",
                                      "CORDON_ROLE_FILE", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"};
    FOR_EACH (one, own)
        if (streq(name, *one))
            return fail("%s cannot be set: it names the run's principal", name);
    return 0;
}

int take_variable(struct strv *env, const char *assignment)
{
    size_t length = strcspn(assignment, "=");
    AUTO_FREE char *name = xstrndup(assignment, length);
    if (check_variable_name(name) < 0)
        return -1;
    AUTO_FREE char *stand_in = xformat("CORDON_ENV_%s", name);
    const char *value = assignment[length] ? assignment + length + 1 : getenv(stand_in) ?: getenv(name);
    if (!value) {
        fail("%s is not set", name);
        return fail_remedy("Export it, or give its value: --env %s=VALUE", name);
    }
    strv_set_variable(env, name, value);
    return 0;
}

int policy_flag_variable(struct policy *policy, const char *assignment)
{
    AUTO_FREE char *name = xstrndup(assignment, strcspn(assignment, "="));
    if (take_variable(&policy->role.env, assignment) < 0)
        return -1;
    role_set_origin(&policy->role, "env", name, "--env");
    return 0;
}

static int set_absolute_path(const char *path, char **absolute)
{
    AUTO_FREE char *here = getcwd(NULL, 0);
    if (!*path || !here)
        return *path ? fail_errno("cannot find the current directory") : fail("the path is empty");
    free(*absolute);
    *absolute = path_absolute(path, here);
    return 0;
}

int policy_flag_read(struct policy *policy, const char *path)
{
    AUTO_FREE char *absolute = NULL;
    if (set_absolute_path(path, &absolute) < 0)
        return -1;
    strv_add_once(&policy->role.read, absolute);
    role_set_origin(&policy->role, "read", absolute, "--read");
    return 0;
}

int policy_flag_allow(struct policy *policy, const char *target)
{
    struct rule *rule = APPEND(policy->role.network.items, policy->role.network.count);
    rule->origin = xstrdup("--allow");
    return rule_parse_target(target, 443, rule);
}

int policy_flag_port(struct policy *policy, const char *ports)
{
    struct ports *list = &policy->role.ports;
    struct port port = {.from_host = true};
    const char *colon = strchr(ports, ':');
    AUTO_FREE char *outer = xstrndup(ports, strcspn(ports, ":"));
    if (port_parse(outer, &port.port) < 0 || port_parse(colon ? colon + 1 : outer, &port.to.port) < 0)
        return fail_remedy(
            "Give the port inside, such as 3000, or this machine's and then that one: 8080:3000");
    if (port.to.port == PROXY_PORT)
        return fail("port %d in the sandbox is the proxy's", PROXY_PORT);
    if (list->count == MAX_PORTS)
        return fail("at most %d ports can be forwarded", MAX_PORTS);
    port.origin = xstrdup(FROM_PORT_FLAG);
    address_parse("127.0.0.1", &port.to.host);
    *APPEND(list->items, list->count) = port;
    return 0;
}

int policy_flag_clean(struct policy *policy, const char *unused)
{
    (void)unused;
    return role_choose(&policy->role, CHOICE_PERSONAL, "false", "--clean");
}

int policy_flag_isolation(struct policy *policy, const char *name)
{
    struct role *role = &policy->role;
    if (role_choose(role, CHOICE_ISOLATION, name, "--isolation") < 0)
        return -1;
    if (role->choices[CHOICE_CAPABILITY] == CAPABILITY_POC && role->choices[CHOICE_ISOLATION] != ISOLATION_VM)
        return fail("role %s has the capability poc, which needs a VM, and nothing lowers that", role->name);
    return 0;
}

int policy_flag_emulation(struct policy *policy, const char *unused)
{
    (void)unused;
    return role_choose(&policy->role, CHOICE_EMULATION, "allow", "--allow-emulation");
}

int policy_flag_signing_key(struct policy *policy, const char *path)
{
    if (is_from_ceiling(policy->audit_origins.signing_key))
        return fail("the administrator's ceiling, " CEILING_FILE ", has chosen the key");
    free(policy->audit_origins.signing_key);
    policy->audit_origins.signing_key = xstrdup("--audit-key");
    return set_absolute_path(path, &policy->audit.signing_key);
}
