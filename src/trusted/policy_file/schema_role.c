/* The keys of a role, and of `defaults`. A list of grants replaces the one before; restrictions add up. */
#include "trusted/policy_file/schema.h"

#include "common/base/path.h"

#include <ctype.h>

static void note_origin(struct role *role, const char *key, const char *item, const struct node *node)
{
    AUTO_FREE char *place = node_location(node);
    role_set_origin(role, key, item, place);
}

static int read_choice(const struct node *value, struct role *role, enum choice choice)
{
    AUTO_FREE char *place = node_location(value);
    if (node_expect(value, NODE_SCALAR) < 0)
        return -1;
    return role_choose(role, choice, value->text, place) < 0 ? node_add_location(value) : 0;
}

static int read_capability(const struct node *value, void *role)
{
    return read_choice(value, role, CHOICE_CAPABILITY);
}

int read_isolation(const struct node *value, void *role)
{
    return read_choice(value, role, CHOICE_ISOLATION);
}

static int read_gate(const struct node *value, void *role)
{
    return read_choice(value, role, CHOICE_GATE);
}

static int read_nested(const struct node *value, void *role)
{
    return read_choice(value, role, CHOICE_NESTED);
}

static int read_workspace(const struct node *value, void *role)
{
    return read_choice(value, role, CHOICE_WORKSPACE);
}

static int read_paths_choice(const struct node *value, void *role)
{
    return read_choice(value, role, CHOICE_PATHS);
}

static int read_personal(const struct node *value, void *role)
{
    return read_choice(value, role, CHOICE_PERSONAL);
}

static int read_unknown_hosts(const struct node *value, void *role)
{
    return read_choice(value, role, CHOICE_UNKNOWN_HOSTS);
}

static int read_monitor(const struct node *value, void *role)
{
    return read_choice(value, role, CHOICE_MONITOR);
}

static int read_emulation(const struct node *value, void *role)
{
    return read_choice(value, role, CHOICE_EMULATION);
}

static int read_selftest(const struct node *value, void *role)
{
    if (value->kind == NODE_SCALAR && choice_value(CHOICE_SELFTEST, value->text) != SELFTEST_REQUIRED)
        return node_fail(value, "selftest can only be 'required', not '%s': no layer lifts a restriction",
                         value->text);
    return read_choice(value, role, CHOICE_SELFTEST);
}

static int read_override(const struct node *value, void *role)
{
    return read_choice(value, role, CHOICE_OVERRIDE);
}

static int read_models(const struct node *value, void *target)
{
    struct role *role = target;
    const struct policy_reader *policy_reader = reader_of(value);
    AUTO_STRV struct strv names = {0};
    if (read_texts(value, &names) < 0)
        return -1;
    strv_free(&role->models);
    note_origin(role, "models", NULL, value);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *place = node_location(value->children[i]);
        /* A ceiling offers a choice, so it may have several models with one API. */
        if (policy_reader->source->is_ceiling && policy_model(policy_reader->policy, names.items[i]))
            strv_add(&role->models, names.items[i]);
        else if (policy_grant_model(policy_reader->policy, role, names.items[i], place) < 0)
            return node_add_location(value->children[i]);
    }
    return 0;
}

int read_limits(const struct node *value, void *target)
{
    struct role *role = target;
    if (node_expect(value, NODE_MAP) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i += 2) {
        const struct node *name = value->children[i], *amount = value->children[i + 1];
        int limit = limit_named(name->text);
        if (limit < 0)
            return node_add_location(name);
        if (node_expect(amount, NODE_SCALAR) < 0)
            return -1;
        if (limit_parse((enum limit)limit, amount->text, &role->limits.of[limit]) < 0)
            return node_add_location(amount);
        note_origin(role, "limits", name->text, amount);
    }
    return 0;
}

static int read_grants(const struct node *value, void *target)
{
    struct role *role = target;
    if (node_expect(value, NODE_LIST) < 0)
        return -1;
    strv_free(&role->read);
    note_origin(role, "read", NULL, value);
    for (size_t i = 0; i < value->count; i++) {
        AUTO_FREE char *path = NULL;
        if (read_path(value->children[i], &path) < 0)
            return -1;
        strv_add_once(&role->read, path);
        note_origin(role, "read", path, value->children[i]);
    }
    return 0;
}

int read_globs(const struct node *value, const char *verb, struct strv *list)
{
    AUTO_STRV struct strv patterns = {0};
    if (read_texts(value, &patterns) < 0)
        return -1;
    for (size_t i = 0; i < patterns.count; i++) {
        AUTO_STRV struct strv parts = {0};
        const char *text = patterns.items[i];
        strv_split(&parts, text, "/");
        if (parts.count == 0 || *text == '!' || strv_contains(&parts, ".") || strv_contains(&parts, ".."))
            return node_fail(value->children[i], "'%s' is not a pattern such as \"*.key\" or \"secrets/**\"",
                             text);
        const char *home = home_directory(), *project = reader_of(value)->source->project,
                   *backslash = strchr(text, '\\');
        if (path_below(text, "~") || (home && home[1] && path_below(text, home)) ||
            (project && path_below(text, project)) || (backslash && isalnum((unsigned char)backslash[1])))
            return node_fail(value->children[i],
                             "'%s' would %s nothing: a pattern starts from the top of the "
                             "project or of a grant, and its parts are joined by '/'",
                             text, verb);
        strv_add_once(list, text);
    }
    return 0;
}

static int read_path_patterns(const struct node *value, struct role *role, const char *key, struct strv *list)
{
    if (read_globs(value, key, list) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i++)
        note_origin(role, key, value->children[i]->text, value->children[i]);
    return 0;
}

static int read_hidden(const struct node *value, void *role)
{
    return read_path_patterns(value, role, "hide", &((struct role *)role)->hide);
}

static int read_revealed(const struct node *value, void *target)
{
    struct role *role = target;
    strv_free(&role->reveal);
    note_origin(role, "reveal", NULL, value);
    return read_path_patterns(value, role, "reveal", &role->reveal);
}

static int read_protected(const struct node *value, void *role)
{
    return read_path_patterns(value, role, "protect", &((struct role *)role)->protect);
}

int read_role_variables(const struct node *value, void *target)
{
    struct role *role = target;
    if (read_variables(value, &role->env) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i += 2)
        note_origin(role, "env", value->children[i]->text, value->children[i]);
    return 0;
}

static int read_instructions(const struct node *value, void *target)
{
    struct role *role = target;
    AUTO_FREE char *text = NULL;
    if (read_text(value, &text) < 0)
        return -1;
    strv_add_once(&role->instructions, text);
    note_origin(role, "instructions", text, value);
    return 0;
}

int read_role(const struct node *value, void *role)
{
    static const struct field fields[] = {
        {"capability", read_capability, 0, false},
        {"isolation", read_isolation, 0, false},
        {"gate", read_gate, 0, false},
        {"nested", read_nested, 0, false},
        {"workspace", read_workspace, 0, false},
        {"paths", read_paths_choice, 0, false},
        {"models", read_models, 0, false},
        {"limits", read_limits, 0, false},
        {"read", read_grants, 0, false},
        {"hide", read_hidden, 0, false},
        {"reveal", read_revealed, 0, false},
        {"env", read_role_variables, 0, false},
        {"network", read_network, 0, false},
        {"ports", read_ports, 0, false},
        {"instructions", read_instructions, 0, false},
        {"tools", read_tools, 0, false},
        {"hooks", read_hooks, 0, false},
        {"provider_features", read_features, 0, false},
        {"checks", read_checks, 0, false},
        {"protect", read_protected, 0, false},
        {"override", read_override, 0, false},
        {"publish", read_publish, 0, false},
        {"emulation", read_emulation, 0, false},
        {"selftest", read_selftest, 0, false},
        {"personal", read_personal, 0, false},
        {"unknown_hosts", read_unknown_hosts, 0, false},
        {"monitor", read_monitor, 0, false},
    };
    return value->kind == NODE_NULL ? 0 : read_fields(value, fields, COUNT(fields), role);
}
