#include "trusted/policy/role.h"

#include "common/base/error.h"
#include "common/base/text.h"

#include <strings.h>

const struct choice_info choice_table[CHOICE_COUNT] = {
    [CHOICE_CAPABILITY] = {"capability", {"read", "build", "poc"}, CAPABILITY_BUILD},
    [CHOICE_ISOLATION] = {"isolation", {"vm", "container"}, ISOLATION_CONTAINER},
    [CHOICE_OVERRIDE] = {"override", {"false", "true"}, true},
    [CHOICE_GATE] = {"gate", {"none", "local", "propose"}, GATE_LOCAL},
    [CHOICE_NESTED] = {"nested", {"false", "true"}, false},
    [CHOICE_WORKSPACE] = {"workspace", {"overlay", "copy"}, WORKSPACE_OVERLAY},
    [CHOICE_EMULATION] = {"emulation", {"deny", "allow"}, false},
    [CHOICE_SELFTEST] = {"selftest", {"required", "optional"}, SELFTEST_OPTIONAL},
    [CHOICE_PATHS] = {"paths", {"neutral", "host"}, PATHS_HOST},
    [CHOICE_PERSONAL] = {"personal", {"false", "true"}, false}, /* but see policy_is_personal */
    [CHOICE_UNKNOWN_HOSTS] = {"unknown_hosts", {"deny", "ask"}, UNKNOWN_HOSTS_DENY},
    [CHOICE_MONITOR] = {"monitor", {"firecracker", "qemu", "automatic"}, ANY_MONITOR},
};

const char *const hook_event_names[] = {"before_run",   "tool_call",      "request",    "after_run",
                                        "before_apply", "before_publish", "on_approval"};

static const struct built_in {
    const char *role;
    enum choice choice;
    int value;
    bool is_preference;
} built_ins[] = {
    {"discovery", CHOICE_CAPABILITY, CAPABILITY_READ, false},
    {"discovery", CHOICE_GATE, GATE_NONE, false},
    {"validation", CHOICE_CAPABILITY, CAPABILITY_POC, false},
    {"validation", CHOICE_GATE, GATE_NONE, false},
    {"patching", CHOICE_ISOLATION, ISOLATION_VM, true},
    {"reporting", CHOICE_CAPABILITY, CAPABILITY_READ, false},
    {"reporting", CHOICE_GATE, GATE_NONE, false},
};

void role_init(struct role *role, const char *name)
{
    *role = (struct role){.name = xstrdup(name), .targets = json_object(), .origins = json_object()};
    limits_set_defaults(&role->limits);
    for (enum choice choice = 0; choice < CHOICE_COUNT; choice++)
        role->choices[choice] = choice_table[choice].default_value;
}

void publishing_free(struct publishing *publish)
{
    free(publish->url);
    free(publish->user);
    free(publish->ca);
    key_source_free(&publish->key);
    *publish = (struct publishing){0};
}

void role_free(struct role *role)
{
    json_decref(role->targets);
    strv_free(&role->findings);
    strv_free(&role->checks);
    strv_free(&role->protect);
    publishing_free(&role->publish);
    free(role->name);
    strv_free(&role->models);
    strv_free(&role->read);
    strv_free(&role->hide);
    strv_free(&role->reveal);
    strv_free(&role->env);
    strv_free(&role->instructions);
    rules_free(&role->network);
    ports_free(&role->ports);
    strv_free(&role->tools.allow);
    strv_free(&role->tools.deny);
    strv_free(&role->tools.ask);
    strv_free(&role->features);
    for (size_t i = 0; i < role->hooks.count; i++) {
        strv_free(&role->hooks.items[i].command);
        free(role->hooks.items[i].origin);
    }
    free(role->hooks.items);
    json_decref(role->origins);
    *role = (struct role){0};
}

bool role_is_built_in(const char *name)
{
    FOR_EACH (row, built_ins)
        if (streq(row->role, name))
            return true;
    return streq(name, "default");
}

bool role_has_hooks(const struct role *role, enum hook_event event)
{
    for (size_t i = 0; i < role->hooks.count; i++)
        if (role->hooks.items[i].event == event)
            return true;
    return false;
}

static void set_built_in_values(struct role *role, bool preferences)
{
    FOR_EACH (row, built_ins) {
        if (row->is_preference != preferences || !streq(row->role, role->name))
            continue;
        AUTO_FREE char *origin = xformat("the built-in role %s", role->name);
        role->choices[row->choice] = row->value;
        role_set_origin(role, choice_table[row->choice].key, NULL, origin);
    }
}

void role_take_preferences(struct role *role)
{
    set_built_in_values(role, true);
}

void role_take_definition(struct role *role)
{
    set_built_in_values(role, false);
}

int choice_value(enum choice choice, const char *value)
{
    for (int i = 0; choice_table[choice].values[i]; i++)
        if (strcasecmp(choice_table[choice].values[i], value) == 0)
            return i;
    return -1;
}

int role_choose(struct role *role, enum choice choice, const char *value, const char *origin)
{
    const struct choice_info *row = &choice_table[choice];
    int chosen = choice_value(choice, value);
    if (chosen >= 0) {
        role->choices[choice] = chosen;
        role_set_origin(role, row->key, NULL, origin);
        return 0;
    }
    struct suggestion suggestion = {.word = value};
    AUTO_BUF struct buf known = {0};
    for (const char *const *name = row->values; *name; name++) {
        suggestion_offer(&suggestion, *name);
        buf_printf(&known, "%s%s", !known.length ? "" : name[1] ? ", " : " or ", *name);
    }
    fail("%s is %s, not '%s'", row->key, known.data, value);
    return suggestion.best ? fail_remedy("Did you mean '%s'?", suggestion.best) : -1;
}

const char *role_choice(const struct role *role, enum choice choice)
{
    return choice_table[choice].values[role->choices[choice]];
}

void role_set_origin(struct role *role, const char *key, const char *item, const char *origin)
{
    AUTO_FREE char *name = item ? xformat("%s.%s", key, item) : NULL;
    json_object_set_new_nocheck(role->origins, name ?: key, json_text(origin));
}

const char *role_origin(const struct role *role, const char *key, const char *item)
{
    AUTO_FREE char *name = item ? xformat("%s.%s", key, item) : NULL;
    return json_get_text(role->origins, name ?: key);
}

/* A hook's arguments are left out, since they may hold a secret. */
static void add_tools_and_hooks(json_t *json, const struct role *role)
{
    json_t *tools = json_pack("{s:n}", "allow"), *hooks = json_array();
    if (role_origin(role, "tools.allow", NULL))
        json_set_strv(tools, "allow", &role->tools.allow);
    json_set_strv(tools, "deny", &role->tools.deny);
    json_set_strv(tools, "ask", &role->tools.ask);
    for (size_t i = 0; i < role->hooks.count; i++) {
        const struct hook *hook = &role->hooks.items[i];
        json_array_append_new(hooks, json_pack("{s:s, s:o}", "event", hook_event_names[hook->event],
                                               "program", json_text(hook->command.items[0])));
    }
    json_object_set_new(json, "tools", tools);
    json_object_set_new(json, "hooks", hooks);
    json_set_strv(json, "provider_features", &role->features);
}

json_t *role_to_json(const struct role *role)
{
    json_t *json = json_pack("{s:s}", "role", role->name), *network = json_array(), *ports = json_array();
    /*
     * Choices from CHOICE_EMULATION on are written only if they are not the default, so that older policies
     * keep their digests.
     */
    for (enum choice choice = 0; choice < CHOICE_COUNT; choice++)
        if (choice < CHOICE_EMULATION || role->choices[choice] != choice_table[choice].default_value)
            json_object_set_new(json, choice_table[choice].key,
                                choice_value(choice, "true") > 0 ? json_boolean(role->choices[choice])
                                                                 : json_string(role_choice(role, choice)));
    AUTO_STRV struct strv variables = {0};
    STRV_FOR_EACH (assignment, &role->env)
        strv_take(&variables, variable_name(*assignment));
    RULES_FOR_EACH (rule, &role->network)
        json_array_append_new(network, rule_to_json(rule));
    for (size_t i = 0; i < role->ports.count; i++)
        json_array_append_new(ports, port_to_json(&role->ports.items[i]));

    json_object_set_new(json, "limits", limits_to_json(&role->limits));
    json_set_strv(json, "read", &role->read);
    json_set_strv(json, "hide", &role->hide);
    if (role->reveal.count)
        json_set_strv(json, "reveal", &role->reveal);
    json_set_strv(json, "checks", &role->checks);
    json_set_strv(json, "protect", &role->protect);
    json_set_text(json, "publish", role->publish.url);
    json_set_strv(json, "env", &variables);
    json_object_set_new(json, "network", network);
    json_object_set_new(json, "ports", ports);
    json_set_strv(json, "instructions", &role->instructions);
    add_tools_and_hooks(json, role);
    return json;
}
