#include "trusted/policy/describe.h"

#include "common/base/text.h"

static void add_setting(json_t *list, const char *key, const char *value, const char *origin)
{
    json_array_append_new(list, json_pack("{s:s, s:o, s:o}", "key", key, "value", json_text(value), "origin",
                                          json_text(origin ?: "built in")));
}

static void add_key(struct buf *text, const char *lead, const struct key_source *key)
{
    AUTO_FREE char *command = text_shell_command(&key->command);
    if (key->env)
        buf_printf(text, "%s $%s", lead, key->env);
    else if (key->file)
        buf_printf(text, "%s the file %s", lead, key->file);
    else if (key_source_is_set(key))
        buf_printf(text, "%s the command %s", lead, command);
}

char *rule_describe(const struct rule *rule, bool with_host_details)
{
    struct buf text = {0};
    AUTO_FREE char *methods = strv_join(&rule->methods, ", ");
    AUTO_FREE char *paths = strv_join(&rule->paths, ", ");
    buf_puts(&text, rule_target(rule).text);
    if (with_host_details && rule->address.is_address && !rule->endpoint.host.is_address)
        buf_printf(&text, " at %s", rule->address.name);
    if (*methods || *paths)
        buf_printf(&text, ", only %s%s%s", *methods ? methods : "", *methods && *paths ? " on " : "", paths);
    buf_puts(&text, rule->is_tunnel ? ", as a tunnel whose requests are not read" : "");
    buf_puts(&text, rule->ask ? ", each time with a human's approval" : "");
    if (rule->credential.header)
        buf_printf(&text, "; the proxy adds the header %s", rule->credential.header);
    if (with_host_details)
        add_key(&text, ", from", &rule->credential.key);
    if (with_host_details && rule->ca)
        buf_printf(&text, "; trusting %s", rule->ca);
    return buf_take(&text);
}

static void add_route(struct buf *text, const struct model *model)
{
    if (!model->url) {
        buf_printf(text, "in %s, where your variables say once it is granted", model->api->name);
        return;
    }
    buf_printf(text, "at %s", model->url);
    if (model->service)
        buf_printf(text, " inside the sandbox, from service %s, with no proxy", model->service);
    add_key(text, ", with the key from", &model->key);
    if (!model->service && !key_source_is_set(&model->key))
        buf_puts(text, ", with no key, since the policy gives it a url and names none");
    if (model->project)
        buf_printf(text, "; only the project %s", model->project);
    if (model->region)
        buf_printf(text, "; in the region %s", model->region);
    if (model->cap_field)
        buf_printf(text, "; the output cap goes in %s", model->cap_field);
    for (size_t i = 0; i < model->passed.count; i++)
        buf_printf(text, "%s%s", i ? ", " : "; passing ", model->passed.items[i]);
    if (!model->service && streq(model->url, env_value(model->api->url_variable) ?: ""))
        buf_printf(text, "; that address is your $%s", model->api->url_variable);
}

static void add_egress(json_t *list, const struct policy *policy)
{
    const struct role *role = &policy->role;
    STRV_FOR_EACH (name, &role->models) {
        const struct model *model = policy_model(policy, *name);
        AUTO_BUF struct buf text = {0};
        buf_printf(&text, "%s, ", *name);
        add_route(&text, model);
        add_setting(list, "models", text.data, role_origin(role, "models", *name));
    }
    if (role->models.count == 0)
        add_setting(list, "models",
                    role_origin(role, "models", NULL) ? "none" : "what the agent's profile needs",
                    role_origin(role, "models", NULL));
    RULES_FOR_EACH (rule, &role->network) {
        AUTO_FREE char *text = rule_describe(rule, true);
        add_setting(list, "network", text, rule->origin);
    }
    if (role->network.count == 0)
        add_setting(list, "network", "none", role_origin(role, "network", NULL));
    for (size_t i = 0; i < role->ports.count; i++) {
        const struct port *port = &role->ports.items[i];
        AUTO_FREE char *text =
            xformat("%u %s leads to %s %s", port->port, port->from_host ? "on the host" : "inside",
                    endpoint_format(&port->to, 0).text, port->from_host ? "inside" : "outside");
        add_setting(list, "ports", text, port->origin);
    }
}

static void add_limits(json_t *list, const struct role *role)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        const struct limit_info *row = &limit_table[limit];
        uint64_t value = role->limits.of[limit];
        AUTO_FREE char *key = xformat("limits.%s", row->name);
        struct quantity amount = units_format(row->unit, value);
        add_setting(list, key,
                    value == UNLIMITED         ? "none"
                    : value == LIMIT_AUTOMATIC ? "a share of the host's"
                                               : amount.text,
                    role_origin(role, "limits", row->name));
    }
}

static void add_items(json_t *list, const struct role *role, const char *key, const struct strv *items)
{
    STRV_FOR_EACH (item, items)
        add_setting(list, key, *item, role_origin(role, key, *item));
}

static void add_tools(json_t *list, const struct policy *policy)
{
    const struct role *role = &policy->role, *const binding[] = {role, &policy->ceiling};
    FOR_EACH (layer, binding) {
        AUTO_FREE char *names = strv_join(&(*layer)->tools.allow, ", ");
        if (role_origin(*layer, "tools.allow", NULL))
            add_setting(list, "tools.allow", *names ? names : "none",
                        role_origin(*layer, "tools.allow", NULL));
    }
    add_items(list, role, "tools.deny", &role->tools.deny);
    add_items(list, role, "tools.ask", &role->tools.ask);
    add_items(list, role, "provider_features", &role->features);
    for (size_t i = 0; i < role->hooks.count; i++) {
        const struct hook *hook = &role->hooks.items[i];
        AUTO_FREE char *key = xformat("hooks.%s", hook_event_names[hook->event]);
        AUTO_FREE char *command = text_shell_command(&hook->command);
        add_setting(list, key, command, hook->origin);
    }
}

static void add_gate(json_t *list, const struct role *role)
{
    AUTO_BUF struct buf text = {0};
    add_items(list, role, "checks", &role->checks);
    add_items(list, role, "protect", &role->protect);
    const char *name;
    json_t *target;
    json_object_foreach (role->targets, name, target) {
        AUTO_FREE char *words =
            xformat("%s runs %s%s", name, json_get_text_or_empty(target, "run"),
                    json_is_true(json_object_get(target, "is_code")) ? "; its proofs are code" : "");
        add_setting(list, "targets", words, role_origin(role, "targets", name));
    }
    if (!role->publish.url)
        return;
    buf_printf(&text, "to %s%s", role->publish.url,
               role->publish.is_automatic ? ", when a run completes" : "");
    add_key(&text, ", with the key from", &role->publish.key);
    add_setting(list, "publish", text.data, role_origin(role, "publish", NULL));
}

static void add_model_details(struct buf *text, const struct model *model)
{
    AUTO_FREE char *only = strv_join(&model->only, ", ");
    buf_printf(text, "%s%s", model->ca ? "; trusting " : "", model->ca ?: "");
    buf_printf(text, "%s%s", *only ? "; only " : "", only);
    STRV_FOR_EACH (header, &model->headers)
        buf_printf(text, "; with the header %.*s", (int)strcspn(*header, "="), *header);
    buf_puts(text, model->prices ? "; at the prices " : "");
    if (model->prices)
        json_add(text, model->prices, 0);
}

static void add_global_settings(json_t *list, const struct policy *policy)
{
    const struct audit_settings *audit = &policy->audit;
    AUTO_FREE char *command = text_shell_command(&audit->command);
    AUTO_BUF struct buf proxy = {0};
    for (const struct model *model = policy->models; model < policy->models + policy->model_count; model++) {
        AUTO_BUF struct buf text = {0};
        buf_printf(&text, "%s is ", model->name);
        add_route(&text, model);
        add_model_details(&text, model);
        if (model->origin)
            add_setting(list, "model", text.data, model->origin);
    }
    if (policy->proxy.origin) {
        buf_puts(&proxy, policy->proxy.url
                             ?: policy->proxy.is_none ? "none"
                                                      : "that of $HTTPS_PROXY or $ALL_PROXY");
        add_key(&proxy, ", with the login from", &policy->proxy.key);
        buf_printf(&proxy, "%s%s", policy->proxy.ca ? "; trusting " : "", policy->proxy.ca ?: "");
        add_setting(list, "proxy", proxy.data, policy->proxy.origin);
    }
    if (audit->signing_key)
        add_setting(list, "audit.signing_key", audit->signing_key, policy->audit_origins.signing_key);
    if (audit->syslog)
        add_setting(list, "audit.syslog", "true", policy->audit_origins.syslog);
    if (*command)
        add_setting(list, "audit.command", command, policy->audit_origins.command);
}

static void add_environment(json_t *list, const struct environment *environment)
{
    const char *origin = environment->is_set ? role_origin(&environment->role, "gate", NULL) : NULL;
    if (!origin)
        return;
    const struct base *base = &environment->base;
    AUTO_FREE char *name = xformat("%s %s", base_kind_names[base->kind], base->path ?: base->name ?: "");
    add_setting(list, "environment.base", base->name ? name : "host", origin);
    RULES_FOR_EACH (rule, &environment->role.network) {
        AUTO_FREE char *text = rule_describe(rule, true);
        add_setting(list, "environment.network", text, rule->origin);
    }
    STRV_FOR_EACH (assignment, &environment->role.env)
        add_setting(list, "environment.env", *assignment, origin);
    for (size_t i = 0; i < environment->step_count; i++)
        add_setting(list, "environment.setup", environment->steps[i].title ?: environment->steps[i].command,
                    origin);
    STRV_FOR_EACH (agent, &environment->agents)
        add_setting(list, "environment.agents", *agent, origin);
    STRV_FOR_EACH (test, &environment->tests)
        add_setting(list, "environment.test", *test, origin);
}

static void add_cluster(json_t *list, const struct cluster *cluster)
{
    const char *const texts[][2] = {{"cluster", cluster->is_none ? "none" : NULL},
                                    {"cluster.image", cluster->image},
                                    {"cluster.context", cluster->context},
                                    {"cluster.namespace", cluster->namespace},
                                    {"cluster.runtime_class", cluster->runtime_class},
                                    {"cluster.kvm_resource", cluster->kvm_resource}};
    const struct {
        const char *key;
        const struct strv *items;
    } lists[] = {{"cluster.node_selector", &cluster->node_selector},
                 {"cluster.tolerations", &cluster->tolerations},
                 {"cluster.secrets", &cluster->secrets},
                 {"cluster.pull_secrets", &cluster->pull_secrets}};
    FOR_EACH (text, texts)
        if ((*text)[1])
            add_setting(list, (*text)[0], (*text)[1], cluster->origin);
    FOR_EACH (one, lists)
        STRV_FOR_EACH (item, one->items)
            add_setting(list, one->key, *item, cluster->origin);
    if (cluster->start_timeout)
        add_setting(list, "cluster.start_timeout", units_format(UNIT_DURATION, cluster->start_timeout).text,
                    cluster->origin);
}

json_t *policy_settings(const struct policy *policy)
{
    const struct role *role = &policy->role;
    json_t *list = json_array();
    for (enum choice choice = 0; choice < CHOICE_COUNT; choice++) {
        int value = choice == CHOICE_PERSONAL ? policy_is_personal(policy) : role->choices[choice];
        const char *bound = choice == CHOICE_PERSONAL ? ceiling_forbids_personal(&policy->ceiling) : NULL;
        add_setting(list, choice_table[choice].key, choice_table[choice].values[value],
                    role_origin(role, choice_table[choice].key, NULL) ?: bound);
    }
    add_egress(list, policy);
    add_items(list, role, "read", &role->read);
    add_items(list, role, "hide", &role->hide);
    add_items(list, role, "reveal", &role->reveal);
    STRV_FOR_EACH (assignment, &role->env) {
        AUTO_FREE char *name = variable_name(*assignment);
        const char *origin = role_origin(role, "env", name);
        /* A value given by a flag may be a secret, so only its name is shown. */
        add_setting(list, "env", streq(origin, "--env") ? name : *assignment, origin);
    }
    SERVICES_FOR_EACH (service, &policy->services) {
        AUTO_FREE char *text = service_describe(service);
        add_setting(list, "services", text, service->origin);
    }
    add_tools(list, policy);
    add_gate(list, role);
    add_limits(list, role);
    add_items(list, role, "instructions", &role->instructions);
    add_global_settings(list, policy);
    add_environment(list, &policy->environment);
    add_cluster(list, &policy->cluster);
    STRV_FOR_EACH (file, &policy->includes)
        add_setting(list, "include", *file, policy->file);
    return list;
}
