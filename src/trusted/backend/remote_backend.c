/*
 * A run whose sandbox is not on this machine: in a pod, or wherever an imported run was. The tier is chosen
 * there, by the same policy. This only refuses what cannot be taken along; supervisor/remote_run.c does the
 * rest.
 */
#include "trusted/backend/backend.h"

#include "common/base/error.h"
#include "common/rules/url.h"

static int check_host(const struct role *role)
{
    const char *origin = role->read.count                 ? role_origin(role, "read", role->read.items[0])
                         : role->ports.count              ? role->ports.items[0].origin
                         : role->choices[CHOICE_PERSONAL] ? role_origin(role, "personal", NULL)
                                                          : NULL;
    if (!origin)
        return 0;
    fail("%s: role %s has %s of this machine's, which a pod cannot be given", origin, role->name,
         role->read.count    ? "files"
         : role->ports.count ? "ports"
                             : "the personal set-up");
    return fail_remedy("Put what it needs in the image or the policy's environment, or run the flow here.");
}

static int check_key(const struct key_source *key)
{
    if (!key->file)
        return 0;
    fail("the key in %s stays on this machine", key->file);
    return fail_remedy(
        "Name a variable, with key: {env: NAME}, and set it in one of the cluster's 'secrets'.");
}

static int check_model(const struct model *model)
{
    struct url url;
    if (model->service)
        return 0;
    if (url_parse(model->url, &url) == 0 && host_is_loopback(&url.endpoint.host)) {
        fail("model '%s' is on this machine's loopback, which a pod cannot reach", model->name);
        return fail_remedy("Give it a url that the cluster can reach.");
    }
    return check_key(&model->key);
}

static int plan(struct sandbox *sandbox)
{
    const struct policy *policy = &sandbox->spec->policy;
    if (sandbox->spec->base.is_on_host) {
        fail("the snapshot is built on this machine's own system, which a pod does not have");
        return fail_remedy("Give the environment a base of its own, such as 'debian' or 'image'.");
    }
    STRV_FOR_EACH (name, &policy->role.models)
        if (check_model(policy_model(policy, *name)) < 0)
            return -1;
    RULES_FOR_EACH (rule, &policy->role.network) {
        if (host_is_loopback(&rule->endpoint.host))
            return fail("%s: a pod cannot reach this machine's loopback", rule->origin);
        if (check_key(&rule->credential.key) < 0)
            return -1;
    }
    return check_key(&policy->proxy.key);
}

static int acquire(struct sandbox *sandbox)
{
    (void)sandbox;
    return 0;
}

static void finish(struct sandbox *sandbox)
{
    (void)sandbox;
}

static int collect_changes(struct audit *audit)
{
    (void)audit;
    return 0;
}

/* The pod reports them, once they are in force. */
static void describe_layers(const struct sandbox *sandbox, struct record *record)
{
    (void)sandbox, (void)record;
}

static const char *describe(const struct sandbox *sandbox)
{
    (void)sandbox;
    return " on Kubernetes";
}

const struct backend remote_backend = {
    .max_automatic_memory = (uint64_t)4 << 30,
    .check_host = check_host,
    .plan = plan,
    .acquire = acquire,
    .finish = finish,
    .collect_changes = collect_changes,
    .describe_layers = describe_layers,
    .describe = describe,
};
