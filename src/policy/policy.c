#include "policy/policy.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "policy/document.h"

#define CEILING_FILE "/etc/cordon/policy.yaml"

void policy_init(struct policy *policy)
{
    *policy = (struct policy){0};
    limits_set_defaults(&policy->role.limits);
    FOR_EACH (api, apis) {
        /* The user's key may be meant for a gateway, so it goes where their own tools would send it. */
        *APPEND(policy->models, policy->model_count) = (struct model){
            .name = xstrdup(api->name),
            .api = api,
            .url = xstrdup(env_value(api->url_variable) ?: api->url),
            .key.env = xstrdup(api->key_variable),
        };
    }
}

bool key_source_is_set(const struct key_source *key)
{
    return key->env || key->file || key->command.count;
}

void key_source_free(struct key_source *key)
{
    free(key->env);
    free(key->file);
    strv_free(&key->command);
    *key = (struct key_source){0};
}

void audit_settings_free(struct audit_settings *settings)
{
    free(TAKE(settings->signing_key));
    strv_free(&settings->command);
}

void policy_free(struct policy *policy)
{
    audit_settings_free(&policy->audit);
    for (size_t i = 0; i < policy->model_count; i++) {
        free(policy->models[i].name);
        free(policy->models[i].url);
        free(policy->models[i].ca);
        key_source_free(&policy->models[i].key);
    }
    free(policy->models);
    strv_free(&policy->role.models);
    strv_free(&policy->role.read);
    strv_free(&policy->role.hide);
    strv_free(&policy->role.env);
    *policy = (struct policy){0};
}

int policy_check_unread(const char *project, bool file_was_named)
{
    struct stat status;
    if (lstat(CEILING_FILE, &status) == 0 || (errno != ENOENT && errno != ENOTDIR)) {
        fail("this version of cordon cannot enforce the administrator's ceiling in " CEILING_FILE);
        return fail_remedy("Ask the administrator to upgrade cordon, or to remove that file.");
    }
    AUTO_FREE char *found = path_join(project, "cordon.yaml");
    if (!file_was_named && lstat(found, &status) == 0) {
        fail("%s is not trusted: a project does not get to choose its own rules", found);
        return fail_remedy("Read it, and if you agree with it, run with: --policy %s", found);
    }
    return 0;
}

struct model *policy_model(const struct policy *policy, const char *name)
{
    for (size_t i = 0; i < policy->model_count; i++)
        if (streq(policy->models[i].name, name))
            return &policy->models[i];
    return NULL;
}

static const struct model *granted_with_api(const struct policy *policy, const struct api *api)
{
    STRV_FOR_EACH (name, &policy->role.models)
        if (policy_model(policy, *name)->api == api)
            return policy_model(policy, *name);
    return NULL;
}

static int check_route(const struct model *model)
{
    struct origin origin;
    if (origin_parse(model->url, &origin) < 0)
        return fail_context("%s", model->api->url_variable); /* a file's URLs were checked as it was read */
    if (!origin.tls && !origin_is_loopback(&origin) && key_source_is_set(&model->key)) {
        fail("the key for model '%s' would travel to %s unencrypted", model->name, origin.host);
        return fail_remedy("Use https://, or a server on this machine's loopback.");
    }
    return 0;
}

int policy_grant_model(struct policy *policy, const char *name)
{
    const struct model *model = policy_model(policy, name);
    if (!model) {
        AUTO_STRV struct strv known = {0};
        for (size_t i = 0; i < policy->model_count; i++)
            strv_add(&known, policy->models[i].name);
        AUTO_FREE char *list = strv_join(&known, ", ");
        fail("there is no model named '%s'", name);
        return fail_remedy("Use one of %s, or define it under 'models' in a policy.", list);
    }
    const struct model *rival = granted_with_api(policy, model->api);
    if (rival && rival != model) {
        fail("the models '%s' and '%s' both speak the %s API, and the sandbox has only one %s", rival->name,
             name, model->api->name, model->api->url_variable);
        return fail_remedy("Grant one of them.");
    }
    if (check_route(model) < 0)
        return -1;
    strv_add_once(&policy->role.models, name);
    return 0;
}

int policy_grant_api(struct policy *policy, const struct api *api)
{
    if (policy->role.models_listed || granted_with_api(policy, api))
        return 0;
    const char *chosen = NULL;
    for (const struct model *model = policy->models; model < policy->models + policy->model_count; model++) {
        if (!model->declared || model->api != api)
            continue;
        if (chosen) {
            fail("the policy has more than one model with the %s API", api->name);
            return fail_remedy("Choose with --model %s or --model %s.", chosen, model->name);
        }
        chosen = model->name;
    }
    return policy_grant_model(policy, chosen ?: api->name);
}

int policy_set_limit(struct policy *policy, const char *assignment)
{
    const char *equals = strchr(assignment, '=');
    if (!equals)
        return fail("'%s' is not NAME=VALUE, such as wall_time=10m", assignment);
    AUTO_FREE char *name = xstrndup(assignment, (size_t)(equals - assignment));
    int limit = limit_named(name);
    return limit < 0 ? -1 : limit_parse((enum limit)limit, equals + 1, &policy->role.limits.of[limit]);
}

int policy_set_variable(struct policy *policy, const char *assignment)
{
    size_t length = strcspn(assignment, "=");
    AUTO_FREE char *name = xstrndup(assignment, length);
    if (check_variable_name(name) < 0)
        return -1;
    const char *value = assignment[length] ? assignment + length + 1 : getenv(name);
    if (!value) {
        fail("%s is not set", name);
        return fail_remedy("Export it, or give its value: --env %s=VALUE", name);
    }
    strv_set_variable(&policy->role.env, name, value);
    return 0;
}

static int from_here(const char *path, char **absolute)
{
    AUTO_FREE char *here = getcwd(NULL, 0);
    if (!*path || !here)
        return *path ? fail_errno("cannot find the current directory") : fail("the path is empty");
    free(*absolute);
    *absolute = path_absolute(path, here);
    return 0;
}

int policy_grant_read(struct policy *policy, const char *path)
{
    char *absolute = NULL;
    if (from_here(path, &absolute) < 0)
        return -1;
    strv_take(&policy->role.read, absolute);
    return 0;
}

int policy_set_signing_key(struct policy *policy, const char *path)
{
    return from_here(path, &policy->audit.signing_key);
}

static json_t *model_to_json(const struct model *model)
{
    json_t *key = json_object();
    if (model->key.env)
        json_set_text(key, "env", model->key.env);
    if (model->key.file)
        json_set_text(key, "file", model->key.file);
    if (model->key.command.count) /* its arguments might hold the key */
        json_set_text(key, "command", model->key.command.items[0]);
    return json_pack("{s:s, s:o, s:o, s:o}", "api", model->api->name, "url", json_text(model->url), "ca",
                     json_text(model->ca), "key", key);
}

json_t *policy_to_json(const struct policy *policy)
{
    const struct role *role = &policy->role;
    json_t *models = json_object();
    STRV_FOR_EACH (name, &role->models)
        json_object_set_new(models, *name, model_to_json(policy_model(policy, *name)));
    AUTO_STRV struct strv variables = {0};
    STRV_FOR_EACH (assignment, &role->env)
        strv_take(&variables, xstrndup(*assignment, strcspn(*assignment, "=")));

    json_t *object = json_pack("{s:o, s:o}", "models", models, "limits", limits_to_json(&role->limits));
    json_set_strv(object, "read", &role->read);
    json_set_strv(object, "hide", &role->hide);
    json_set_strv(object, "env", &variables);
    const struct audit_settings *audit = &policy->audit;
    json_object_set_new(object, "audit",
                        json_pack("{s:o, s:b, s:o}", "signing_key", json_text(audit->signing_key), "syslog",
                                  audit->syslog, "command",
                                  json_text(audit->command.count ? audit->command.items[0] : NULL)));
    return object;
}
