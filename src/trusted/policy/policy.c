#include "trusted/policy/policy.h"

#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/text.h"
#include "trusted/policy/cloud.h"

void policy_init(struct policy *policy, const char *role)
{
    *policy = (struct policy){0};
    role_init(&policy->ceiling, role);
    role_init(&policy->role, role);
    role_take_preferences(&policy->role);
    role_take_definition(&policy->role);
    FOR_EACH (api, apis) {
        /* A cloud's key opens other services too, so it is kept out only of a run whose model uses it. */
        if (api->is_cloud) {
            *APPEND(policy->models, policy->model_count) =
                (struct model){.name = xstrdup(api->name), .api = api};
            continue;
        }
        /* The user's key may be meant for a gateway, so it goes where their own tools would send it. */
        *APPEND(policy->models, policy->model_count) = (struct model){
            .name = xstrdup(api->name),
            .api = api,
            .url = xstrdup(api_user_url(api)),
            .key.env = xstrdup(api_key_variable(api)),
        };
        strv_add(&policy->key_variables, api->key_variable);
        FOR_EACH (name, api->bearer_variables)
            if (*name)
                strv_add(&policy->key_variables, *name);
    }
}

void audit_settings_free(struct audit_settings *settings)
{
    free(TAKE(settings->signing_key));
    strv_free(&settings->command);
}

void outer_proxy_free(struct outer_proxy *proxy)
{
    free(proxy->url);
    free(proxy->ca);
    free(proxy->origin);
    key_source_free(&proxy->key);
    strv_free(&proxy->except);
    *proxy = (struct outer_proxy){0};
}

void cluster_free(struct cluster *cluster)
{
    char *const texts[] = {cluster->image,         cluster->context,      cluster->namespace,
                           cluster->runtime_class, cluster->kvm_resource, cluster->origin};
    struct strv *const lists[] = {&cluster->node_selector, &cluster->tolerations, &cluster->secrets,
                                  &cluster->pull_secrets};
    FOR_EACH (text, texts)
        free(*text);
    FOR_EACH (list, lists)
        strv_free(*list);
    *cluster = (struct cluster){0};
}

void policy_free(struct policy *policy)
{
    audit_settings_free(&policy->audit);
    free(policy->audit_origins.signing_key);
    free(policy->audit_origins.syslog);
    free(policy->audit_origins.command);
    outer_proxy_free(&policy->proxy);
    for (size_t i = 0; i < policy->model_count; i++) {
        free(policy->models[i].name);
        free(policy->models[i].url);
        free(policy->models[i].service);
        free(policy->models[i].ca);
        free(policy->models[i].origin);
        key_source_free(&policy->models[i].key);
        strv_free(&policy->models[i].headers);
        strv_free(&policy->models[i].only);
        strv_free(&policy->models[i].passed);
        free(policy->models[i].cap_field);
        free(policy->models[i].region);
        free(policy->models[i].project);
        json_decref(policy->models[i].prices);
    }
    free(policy->models);
    services_free(&policy->services);
    role_free(&policy->role);
    role_free(&policy->ceiling);
    environment_free(&policy->environment);
    flow_definitions_free(&policy->flows);
    free(policy->file);
    cluster_free(&policy->cluster);
    strv_free(&policy->includes);
    strv_free(&policy->roles);
    strv_free(&policy->host_files);
    strv_free(&policy->key_files);
    strv_free(&policy->key_variables);
    *policy = (struct policy){0};
}

struct model *policy_model(const struct policy *policy, const char *name)
{
    for (size_t i = 0; i < policy->model_count; i++)
        if (streq(policy->models[i].name, name))
            return &policy->models[i];
    return NULL;
}

static const struct model *granted_with_api(const struct policy *policy, const struct role *role,
                                            const struct api *api)
{
    STRV_FOR_EACH (name, &role->models)
        if (policy_model(policy, *name)->api == api)
            return policy_model(policy, *name);
    return NULL;
}

static int unknown_name(const char *kind, const char *name, const struct strv *known)
{
    struct suggestion suggestion = {.word = name};
    STRV_FOR_EACH (candidate, known)
        suggestion_offer(&suggestion, *candidate);
    AUTO_FREE char *list = strv_join(known, ", ");
    fail("there is no %s named '%s'", kind, name);
    return suggestion.best ? fail_remedy("Did you mean '%s'?", suggestion.best)
                           : fail_remedy("Use one of %s, or define it under '%ss' in a policy.", list, kind);
}

int policy_grant_model(const struct policy *policy, struct role *role, const char *name, const char *origin)
{
    const struct model *model = policy_model(policy, name);
    if (!model) {
        AUTO_STRV struct strv known = {0};
        for (size_t i = 0; i < policy->model_count; i++)
            strv_add(&known, policy->models[i].name);
        return unknown_name("model", name, &known);
    }
    const struct model *same_api = granted_with_api(policy, role, model->api);
    if (same_api && same_api != model) {
        fail("the models '%s' and '%s' both speak the %s API, and the sandbox has only one %s",
             same_api->name, name, model->api->name, model->api->url_variable);
        return fail_remedy("Grant one of them.");
    }
    strv_add_once(&role->models, name);
    role_set_origin(role, "models", name, origin);
    return 0;
}

static int grant_api(struct policy *policy, const struct api *api)
{
    if (role_origin(&policy->role, "models", NULL) || granted_with_api(policy, &policy->role, api))
        return 0;
    const struct model *chosen = NULL;
    for (const struct model *model = policy->models; model < policy->models + policy->model_count; model++) {
        if (!model->origin || model->api != api)
            continue;
        if (chosen) {
            fail("the policy has more than one model with the %s API", api->name);
            return fail_remedy("Choose with --model %s or --model %s.", chosen->name, model->name);
        }
        chosen = model;
    }
    return policy_grant_model(policy, &policy->role, chosen ? chosen->name : api->name, FROM_PROFILE);
}

static int finish_model(struct model *model)
{
    struct url url;
    if (model->api->is_cloud && !model->service && cloud_complete(model) < 0)
        return -1;
    if (api_parse_url(model->url, &url) < 0)
        /* A policy file's URLs were checked as it was read, so this one came from the variable. */
        return model->api->is_cloud ? fail_context("the address of model '%s'", model->name)
                                    : fail_context("%s", model->api->url_variable);
    if (url.tls || host_is_loopback(&url.endpoint.host) || !key_source_is_set(&model->key))
        return 0;
    fail("the key for model '%s' would travel to %s unencrypted", model->name, url.endpoint.host.name);
    return fail_remedy("Use https://, or a server on this machine's loopback.");
}

static int check_role_exists(const struct policy *policy)
{
    if (role_is_built_in(policy->role.name) || strv_contains(&policy->roles, policy->role.name))
        return 0;
    AUTO_STRV struct strv known = {0};
    strv_split(&known, BUILT_IN_ROLES, ", ");
    STRV_FOR_EACH (name, &policy->roles)
        strv_add_once(&known, *name);
    return unknown_name("role", policy->role.name, &known);
}

/* The capability poc needs a VM, and the capability read rules out a nested sandbox. */
static int check_capability(struct role *role)
{
    if (role->choices[CHOICE_CAPABILITY] == CAPABILITY_POC && role->choices[CHOICE_ISOLATION] != ISOLATION_VM)
        role_choose(role, CHOICE_ISOLATION, "vm", "the capability poc");
    if (role->choices[CHOICE_CAPABILITY] != CAPABILITY_READ || !role->choices[CHOICE_NESTED])
        return 0;
    fail("%s: role %s cannot be nested: its capability, read, needs Landlock, which forbids an inner sandbox",
         role_origin(role, "nested", NULL), role->name);
    return fail_remedy("Give the role 'nested: false' and turn the agent's own sandbox off, or give it "
                       "'capability: build' with 'gate: none'.");
}

static int check_budget(const struct role *role)
{
    if (!role->features.count ||
        (role->limits.of[LIMIT_TOKENS] == UNLIMITED && role->limits.of[LIMIT_COST] == UNLIMITED))
        return 0;
    fail("%s: provider_features cannot be combined with a tokens or cost limit, since nothing bounds what "
         "they read and charge",
         role_origin(role, "provider_features", NULL));
    return fail_remedy("Remove one of them. The limit 'requests' works with both.");
}

int policy_check_enforceable(const struct policy *policy)
{
    return policy_check_services(policy) < 0 ? -1 : check_budget(&policy->role);
}

static int check_gate(const struct role *role)
{
    if (role->choices[CHOICE_GATE] != GATE_PROPOSE || role->publish.url)
        return 0;
    fail("%s: the gate propose needs somewhere to publish", role_origin(role, "gate", NULL));
    return fail_remedy("Give the role: publish: {url: https://..., key: {env: NAME}}");
}

int policy_finish(struct policy *policy, const struct api *api)
{
    if (check_role_exists(policy) < 0 || check_gate(&policy->role) < 0 || (api && grant_api(policy, api) < 0))
        return -1;
    STRV_FOR_EACH (name, &policy->role.models)
        if (finish_model(policy_model(policy, *name)) < 0)
            return -1;
    if (check_capability(&policy->role) < 0 || (policy->has_ceiling && ceiling_impose(policy) < 0))
        return -1;
    /* The ceiling may have lowered the capability, and set a budget. */
    return check_capability(&policy->role) < 0 ? -1 : policy_check_enforceable(policy);
}

bool policy_is_personal(const struct policy *policy)
{
    const struct role *role = &policy->role, *ceiling = &policy->ceiling;
    if (role_origin(role, "personal", NULL))
        return role->choices[CHOICE_PERSONAL];
    return streq(role->name, "default") && !policy->environment.is_set && !ceiling_forbids_personal(ceiling);
}

void policy_list_private_paths(const struct policy *policy, struct strv *paths)
{
    const char *const others[] = {policy->audit.signing_key, env_value("CORDON_CACHE_DIR")};
    for (size_t i = 0; i < policy->key_files.count + COUNT(others); i++) {
        const char *path = i < COUNT(others) ? others[i] : policy->key_files.items[i - COUNT(others)];
        AUTO_FREE char *real = path ? realpath(path, NULL) : NULL;
        if (real)
            strv_add_once(paths, real);
    }
}

json_t *policy_to_json(const struct policy *policy)
{
    const struct audit_settings *audit = &policy->audit;
    const struct outer_proxy *proxy = &policy->proxy;
    json_t *json = role_to_json(&policy->role), *models = json_object();
    STRV_FOR_EACH (name, &policy->role.models) {
        const struct model *model = policy_model(policy, *name);
        json_object_set_new(models, *name,
                            json_pack("{s:s, s:o, s:o, s:o}", "api", model->api->name, "url",
                                      json_text(model->url), "ca", json_text(model->ca), "key",
                                      key_source_to_json(&model->key)));
        json_set_strv(json_object_get(models, *name), "only", &model->only);
        json_object_set(json_object_get(models, *name), "prices", model->prices ?: json_null());
        if (model->passed.count)
            json_set_strv(json_object_get(models, *name), "pass", &model->passed);
        if (model->project)
            json_set_text(json_object_get(models, *name), "project", model->project);
        if (model->service)
            json_set_text(json_object_get(models, *name), "service", model->service);
    }
    json_object_set_new(json, "models", models);
    if (policy->services.count)
        json_object_set_new(json, "services", services_to_json(&policy->services, false));
    json_object_set_new(json, "audit",
                        json_pack("{s:o, s:b, s:o}", "signing_key", json_text(audit->signing_key), "syslog",
                                  audit->syslog, "command",
                                  json_text(audit->command.count ? audit->command.items[0] : NULL)));
    if (proxy->origin) {
        json_t *outer = json_pack("{s:o, s:o, s:o}", "url", json_text(proxy->url), "ca", json_text(proxy->ca),
                                  "key", key_source_to_json(&proxy->key));
        json_set_strv(outer, "except", &proxy->except);
        json_object_set_new(json, "proxy", outer);
    }
    return json;
}
