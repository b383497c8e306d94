#include "trusted/cluster/order.h"

#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/json.h"
#include "common/base/path.h"

#define MAX_FILE_BYTES ((size_t)2 << 20)

enum kind {
    TEXT,
    LIST,
    FLAG,
    VALUE,        /* a json_t *, or NULL */
    KEY,          /* a struct key_source */
    CERTIFICATES, /* the path of a file, whose contents go along */
};

struct member {
    const char *key;
    enum kind kind;
    size_t offset;
};
#define MEMBER(type, name, kind)                 \
    {                                            \
#name, kind, offsetof(struct type, name) \
    }
#define MEMBERS_END   \
    {                 \
        NULL, TEXT, 0 \
    }

static const struct member key_members[] = {MEMBER(key_source, env, TEXT), MEMBER(key_source, command, LIST),
                                            MEMBERS_END};
static const struct member rule_members[] = {MEMBER(rule, origin, TEXT), MEMBER(rule, ca, CERTIFICATES),
                                             MEMBER(rule, credential.key, KEY), MEMBERS_END};
static const struct member model_members[] = {
    MEMBER(model, name, TEXT),         MEMBER(model, url, TEXT),
    MEMBER(model, service, TEXT),      MEMBER(model, ca, CERTIFICATES),
    MEMBER(model, key, KEY),           MEMBER(model, is_bearer, FLAG),
    MEMBER(model, takes_no_cap, FLAG), MEMBER(model, headers, LIST),
    MEMBER(model, only, LIST),         MEMBER(model, passed, LIST),
    MEMBER(model, cap_field, TEXT),    MEMBER(model, region, TEXT),
    MEMBER(model, project, TEXT),      MEMBER(model, prices, VALUE),
    MEMBER(model, origin, TEXT),       MEMBERS_END};
static const struct member spec_members[] = {
    MEMBER(sandbox_spec, command, LIST),
    MEMBER(sandbox_spec, policy.role.models, LIST),
    MEMBER(sandbox_spec, policy.role.env, LIST),
    MEMBER(sandbox_spec, policy.role.features, LIST),
    MEMBER(sandbox_spec, policy.role.origins, VALUE),
    MEMBER(sandbox_spec, policy.key_variables, LIST),
    MEMBER(sandbox_spec, policy.proxy.url, TEXT),
    MEMBER(sandbox_spec, policy.proxy.ca, CERTIFICATES),
    MEMBER(sandbox_spec, policy.proxy.key, KEY),
    MEMBER(sandbox_spec, policy.proxy.except, LIST),
    MEMBER(sandbox_spec, policy.proxy.is_none, FLAG),
    MEMBER(sandbox_spec, policy.ceiling.origins, VALUE),
    MEMBER(sandbox_spec, skips_selftest_check, FLAG),
    MEMBER(sandbox_spec, may_hold_exploits, FLAG),
    MEMBER(sandbox_spec, base.has_home, FLAG),
    MEMBER(sandbox_spec, base.has_agents, FLAG),
    MEMBER(sandbox_spec, base.env, LIST),
    MEMBER(sandbox_spec, base.kernel, TEXT),
    MEMBER(sandbox_spec, base.initramfs, TEXT),
    MEMBER(sandbox_spec, base.allows_drift, FLAG),
    MEMBERS_END,
};
static const struct member delivery_members[] = {MEMBER(delivery, has_git, FLAG),
                                                 MEMBER(delivery, has_earlier_changes, FLAG),
                                                 MEMBER(delivery, briefing, TEXT),
                                                 MEMBER(delivery, git_settings, TEXT),
                                                 MEMBER(delivery, variables, LIST),
                                                 MEMBER(delivery, tracked, LIST),
                                                 MEMBERS_END};

static int add_file(json_t *json, const char *key, const char *path)
{
    AUTO_BUF struct buf text = {0};
    if (path && read_file(AT_FDCWD, path, &text, MAX_FILE_BYTES) < 0)
        return fail_errno("cannot read %s", path);
    json_set_bytes(json, key, path ? buf_text(&text) : NULL);
    return 0;
}

/* Returns NULL if a file cannot be read. */
static json_t *write_members(const void *source, const struct member *members)
{
    json_auto_t *json = json_object();
    for (const struct member *member = members; member->key; member++) {
        const void *at = (const char *)source + member->offset;
        if (member->kind == TEXT)
            json_set_bytes(json, member->key, *(char *const *)at);
        else if (member->kind == LIST)
            json_set_strv(json, member->key, at);
        else if (member->kind == FLAG)
            json_object_set_new(json, member->key, json_boolean(*(const bool *)at));
        else if (member->kind == VALUE)
            json_object_set(json, member->key, *(json_t *const *)at);
        else if (member->kind == KEY)
            json_object_set_new(json, member->key, write_members(at, key_members));
        else if (add_file(json, member->key, *(char *const *)at) < 0)
            return NULL;
    }
    return TAKE(json);
}

/* The worker reads one order and then exits, so it frees nothing. */
static int read_members(const json_t *json, void *target, const struct member *members, const char *directory)
{
    static unsigned files;
    for (const struct member *member = members; member->key; member++) {
        void *at = (char *)target + member->offset;
        json_t *value = json_object_get(json, member->key);
        if (member->kind == LIST) {
            strv_free(at);
            json_get_strv(json, member->key, at);
        } else if (member->kind == FLAG) {
            *(bool *)at = json_is_true(value);
        } else if (member->kind == VALUE) {
            *(json_t **)at = json_incref(value);
        } else if (member->kind == KEY) {
            read_members(value, at, key_members, directory);
        } else {
            *(char **)at = json_get_bytes(json, member->key);
        }
        AUTO_FREE char *text = member->kind == CERTIFICATES ? *(char **)at : NULL;
        if (!text)
            continue;
        *(char **)at = xformat("%s/certificates-%u.pem", directory, files++);
        if (create_file(AT_FDCWD, *(char **)at, 0644, text, strlen(text)) < 0)
            return fail_errno("cannot write in %s", directory);
    }
    return 0;
}

json_t *order_write_amounts(const struct amounts *amounts)
{
    json_t *list = json_array();
    FOR_EACH (amount, amounts->of)
        json_array_append_new(list, json_sprintf("%ju", (uintmax_t)*amount));
    return list;
}

void order_read_amounts(const json_t *list, struct amounts *amounts)
{
    for (size_t i = 0; i < LIMIT_COUNT; i++)
        amounts->of[i] = strtoull(json_string_value(json_array_get(list, i)) ?: "", NULL, 10);
}

json_t *order_write(const struct sandbox_spec *spec, const struct amounts *limits,
                    const struct delivery *delivery, const char *profile)
{
    const struct policy *policy = &spec->policy;
    const struct role *role = &policy->role;
    json_t *choices = json_array(), *models = json_array(), *rules = json_array();
    json_auto_t *order = json_pack(
        "{s:s, s:o, s:o, s:o, s:o, s:o, s:b, s:b, s:o, s:s?, s:o}", "role", role->name, "choices", choices,
        "models", models, "rules", rules, "limits", order_write_amounts(limits), "services",
        services_to_json(&policy->services, true), "judges_tools", policy_has_tool_rules(policy),
        "judges_requests", role_has_hooks(role, HOOK_REQUEST), "delivery",
        write_members(delivery, delivery_members), "agent", profile, "profile", json_null());
    FOR_EACH (choice, role->choices)
        json_array_append_new(choices, json_integer(*choice));
    STRV_FOR_EACH (name, &role->models) {
        const struct model *model = policy_model(policy, *name);
        if (json_array_append_new(
                models, json_pack("[s, o]", model->api->name, write_members(model, model_members))) < 0)
            return NULL;
    }
    RULES_FOR_EACH (rule, &role->network)
        if (json_array_append_new(
                rules, json_pack("[o, o]", rule_to_json(rule), write_members(rule, rule_members))) < 0)
            return NULL;
    AUTO_FREE char *name = xformat("cordon/profiles/%s.yaml", profile ?: "");
    AUTO_FREE char *own = xdg_path("XDG_CONFIG_HOME", ".config", name);
    if (json_object_set_new(order, "spec", write_members(spec, spec_members)) < 0 ||
        (profile && own && access(own, F_OK) == 0 && add_file(order, "profile", own) < 0))
        return NULL;
    return TAKE(order);
}

static int read_routes(const json_t *order, struct policy *policy, const char *directory)
{
    const json_t *pair;
    size_t index;
    policy->model_count = 0;
    policy->models = NULL;
    json_array_foreach (json_object_get(order, "models"), index, pair) {
        struct model *model = APPEND(policy->models, policy->model_count);
        model->api = api_named(json_string_value(json_array_get(pair, 0)));
        if (read_members(json_array_get(pair, 1), model, model_members, directory) < 0)
            return -1;
    }
    json_array_foreach (json_object_get(order, "rules"), index, pair) {
        struct rule *rule = APPEND(policy->role.network.items, policy->role.network.count);
        if (rule_from_json(json_array_get(pair, 0), rule) < 0 ||
            read_members(json_array_get(pair, 1), rule, rule_members, directory) < 0)
            return -1;
    }
    return 0;
}

/* It makes the proxy ask. It never runs, since the question goes home. */
static void add_stand_in_hook(struct role *role, enum hook_event event)
{
    struct hook *hook = APPEND(role->hooks.items, role->hooks.count);
    *hook = (struct hook){.event = event, .origin = xstrdup("the flow")};
    strv_add(&hook->command, own_program());
}

static int write_profile(const json_t *order, const char *name)
{
    AUTO_FREE char *text = json_get_bytes(order, "profile");
    AUTO_FREE char *directory = xdg_path("XDG_CONFIG_HOME", ".config", "cordon/profiles");
    AUTO_FREE char *path = xformat("%s/%s.yaml", directory, name ?: "");
    if (text && (make_path(directory, 0700) < 0 || create_file(AT_FDCWD, path, 0600, text, strlen(text)) < 0))
        return fail_errno("cannot write %s", path);
    return 0;
}

int order_read(const json_t *order, struct sandbox_spec *spec, struct delivery *delivery,
               const char *directory)
{
    struct policy *policy = &spec->policy;
    struct role *role = &policy->role;
    policy_init(policy, json_get_text_or_empty(order, "role"));
    strv_add(&policy->roles, role->name);
    for (size_t i = 0; i < CHOICE_COUNT; i++)
        role->choices[i] = (int)json_integer_value(json_array_get(json_object_get(order, "choices"), i));
    order_read_amounts(json_object_get(order, "limits"), &role->limits);
    role->limits.of[LIMIT_PARALLEL_RUNS] = UNLIMITED; /* it has had its turn */
    services_from_json(json_object_get(order, "services"), "the flow", &policy->services);
    if (json_is_true(json_object_get(order, "judges_tools")))
        add_stand_in_hook(role, HOOK_TOOL_CALL);
    if (json_is_true(json_object_get(order, "judges_requests")))
        add_stand_in_hook(role, HOOK_REQUEST);
    spec->agent = json_get_text(order, "agent");
    spec->is_policy_finished = spec->quiet = true;
    if (read_members(json_object_get(order, "spec"), spec, spec_members, directory) < 0 ||
        read_members(json_object_get(order, "delivery"), delivery, delivery_members, directory) < 0 ||
        write_profile(order, spec->agent) < 0)
        return -1;
    return read_routes(order, policy, directory);
}
