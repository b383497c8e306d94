/* The keys of a policy file. */
#include "policy/policy.h"

#include "base/error.h"
#include "base/path.h"
#include "policy/document.h"

#include <unistd.h>

/* A relative path in a policy starts from the policy's own directory. */
static int read_path(const struct node *value, void *target)
{
    char **path = target;
    AUTO_FREE char *text = NULL;
    AUTO_FREE char *here = getcwd(NULL, 0);
    if (!here)
        return fail_errno("cannot find the current directory");
    if (read_text(value, &text) < 0)
        return -1;
    AUTO_FREE char *file = path_absolute(value->file, here);
    AUTO_FREE char *dir = path_parent(file);
    free(*path);
    *path = path_absolute(text, dir);
    return 0;
}

static int read_paths(const struct node *value, void *target)
{
    if (node_expect(value, NODE_LIST) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i++) {
        char *path = NULL;
        if (read_path(value->children[i], &path) < 0)
            return -1;
        strv_take(target, path);
    }
    return 0;
}

static int read_patterns(const struct node *value, void *target)
{
    if (read_texts(value, target) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i++) {
        AUTO_STRV struct strv parts = {0};
        const char *text = value->children[i]->text;
        strv_split(&parts, text, "/");
        if (parts.count == 0 || *text == '!' || strv_contains(&parts, ".") || strv_contains(&parts, ".."))
            return node_fail(value->children[i], "'%s' is not a pattern such as \"*.key\" or \"secrets/**\"",
                             text);
    }
    return 0;
}

static int read_key_variable(const struct node *value, void *target)
{
    if (read_text(value, target) < 0)
        return -1;
    /* Not echoed: a likely mistake is to put the key itself here. */
    return check_variable_name(value->text) < 0 ? node_fail(value, "'env' takes the name of a variable") : 0;
}

static int read_command(const struct node *value, void *target)
{
    struct strv *command = target;
    if (read_texts(value, command) < 0)
        return -1;
    if (command->count == 0)
        return node_fail(value, "the command is empty");
    return strchr(command->items[0], '/') ? read_path(value->children[0], &command->items[0]) : 0;
}

static int read_key(const struct node *value, void *target)
{
    static const struct field fields[] = {
        {"env", read_key_variable, offsetof(struct key_source, env), false},
        {"file", read_path, offsetof(struct key_source, file), false},
        {"command", read_command, offsetof(struct key_source, command), false},
    };
    if (value->kind != NODE_MAP || value->count != 2)
        return node_fail(value,
                         "say where the key is, with one of {env: NAME}, {file: PATH} or {command: [...]}");
    key_source_free(target);
    return read_fields(value, fields, COUNT(fields), target);
}

static int read_api(const struct node *value, void *target)
{
    struct model *model = target;
    if (node_expect(value, NODE_SCALAR) < 0)
        return -1;
    const struct api *api = api_named(value->text);
    if (!api)
        return node_blame(value);
    if (model->api && model->api != api)
        return node_fail(value, "the built-in model '%s' cannot change its API", model->name);
    model->api = api;
    return 0;
}

static int read_url(const struct node *value, void *target)
{
    struct origin origin;
    if (read_text(value, target) < 0)
        return -1;
    return origin_parse(value->text, &origin) < 0 ? node_blame(value) : 0;
}

static int read_model(const struct node *name, const struct node *value, struct policy *policy)
{
    static const struct field fields[] = {
        {"api", read_api, 0, false},
        {"url", read_url, offsetof(struct model, url), false},
        {"ca", read_path, offsetof(struct model, ca), false},
        {"key", read_key, offsetof(struct model, key), false},
    };
    const char *text = name->text;
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
    if (length == 0 || length > 64 || text[length] || *text == '.')
        return node_fail(name, "a model's name is up to 64 letters, digits, '_', '-' and '.', not '%s'",
                         text);

    struct model *model = policy_model(policy, text);
    if (!model) {
        model = APPEND(policy->models, policy->model_count);
        model->name = xstrdup(text);
    }
    model->declared = true;
    if (read_fields(value, fields, COUNT(fields), model) < 0)
        return -1;
    if (!model->api)
        return node_fail(value, "the key 'api' is missing");
    /* The usual key goes with the usual address only. Any other server gets no key that was not named. */
    if (!model->url) {
        model->url = xstrdup(model->api->url);
        if (!key_source_is_set(&model->key))
            model->key.env = xstrdup(model->api->key_variable);
    }
    return 0;
}

static int read_models(const struct node *value, void *policy)
{
    if (node_expect(value, NODE_MAP) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i += 2)
        if (read_model(value->children[i], value->children[i + 1], policy) < 0)
            return -1;
    return 0;
}

static int read_granted_models(const struct node *value, void *target)
{
    struct policy *policy = target;
    AUTO_STRV struct strv names = {0};
    if (read_texts(value, &names) < 0)
        return -1;
    policy->role.models_listed = true;
    for (size_t i = 0; i < names.count; i++)
        if (policy_grant_model(policy, names.items[i]) < 0)
            return node_blame(value->children[i]);
    return 0;
}

static int read_limits(const struct node *value, void *target)
{
    struct amounts *limits = target;
    if (node_expect(value, NODE_MAP) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i += 2) {
        const struct node *name = value->children[i], *amount = value->children[i + 1];
        int limit = limit_named(name->text);
        if (limit < 0)
            return node_blame(name);
        if (node_expect(amount, NODE_SCALAR) < 0)
            return -1;
        if (limit_parse((enum limit)limit, amount->text, &limits->of[limit]) < 0)
            return node_blame(amount);
    }
    return 0;
}

static int read_defaults(const struct node *value, void *policy)
{
    static const struct field fields[] = {
        {"models", read_granted_models, 0, false},
        {"limits", read_limits, offsetof(struct policy, role.limits), false},
        {"read", read_paths, offsetof(struct policy, role.read), false},
        {"hide", read_patterns, offsetof(struct policy, role.hide), false},
        {"env", read_variables, offsetof(struct policy, role.env), false},
    };
    return read_fields(value, fields, COUNT(fields), policy);
}

static int read_audit(const struct node *value, void *target)
{
    static const struct field fields[] = {
        {"signing_key", read_path, offsetof(struct audit_settings, signing_key), false},
        {"syslog", read_boolean, offsetof(struct audit_settings, syslog), false},
        {"command", read_command, offsetof(struct audit_settings, command), false},
    };
    return read_fields(value, fields, COUNT(fields), target);
}

int policy_load(struct policy *policy, const char *file)
{
    static const struct field fields[] = {
        {"version", read_version, 0, true},
        {"models", read_models, 0, false},
        {"defaults", read_defaults, 0, false},
        {"audit", read_audit, offsetof(struct policy, audit), false},
    };
    AUTO_DOCUMENT struct document document = {0};
    if (document_load(&document, file) < 0)
        return -1;
    return read_fields(document.root, fields, COUNT(fields), policy);
}
