/* The keys of a service, and of a model that one serves. */
#include "trusted/policy_file/schema.h"

#include "common/base/clock.h"

#define DEFAULT_TIMEOUT (60 * SECOND)

int read_inner_command(const struct node *value, void *target)
{
    struct strv *command = target;
    if (value->kind == NODE_SCALAR) {
        strv_split(command, "/bin/sh -c", " ");
        strv_add(command, value->text);
    } else if (read_texts(value, command) < 0) {
        return -1;
    }
    const char *first = command->count ? command->items[0] : "";
    if (value->kind == NODE_SCALAR)
        first = value->text;
    return first[strspn(first, " \t\n")] ? 0 : node_fail(value, "the command is empty");
}

static int read_port(const struct node *value, void *target)
{
    if (node_expect(value, NODE_SCALAR) < 0)
        return -1;
    return port_parse(value->text, target) < 0 ? node_add_location(value) : 0;
}

static int check_inner_url(const struct node *value)
{
    struct url url;
    if (url_parse(value->text, &url) < 0)
        return node_add_location(value);
    const char *host = url.endpoint.host.name;
    if (url.tls || (!streq(host, "127.0.0.1") && !streq(host, "localhost")))
        return node_fail(value, "a service is reached at http://127.0.0.1:PORT or http://localhost:PORT");
    for (const char *at = url.path; *at; at++)
        if ((unsigned char)*at <= ' ' || (unsigned char)*at > '~')
            return node_fail(value, "write a blank or a special character in a URL as a percent escape");
    return 0;
}

static int read_http(const struct node *value, void *target)
{
    return read_text(value, target) < 0 ? -1 : check_inner_url(value);
}

static int read_timeout(const struct node *value, void *target)
{
    uint64_t *timeout = target;
    if (node_expect(value, NODE_SCALAR) < 0)
        return -1;
    if (units_parse(UNIT_DURATION, value->text, timeout) < 0)
        return node_add_location(value);
    if (*timeout < MILLISECOND || *timeout > MAX_SERVICE_TIMEOUT)
        return node_fail(value, "a timeout is between 1ms and 24h, not '%s'", value->text);
    return 0;
}

static int read_ready(const struct node *value, void *target)
{
    static const struct field fields[] = {
        {"port", read_port, offsetof(struct readiness_check, port), false},
        {"http", read_http, offsetof(struct readiness_check, http), false},
        {"command", read_inner_command, offsetof(struct readiness_check, command), false},
        {"timeout", read_timeout, offsetof(struct readiness_check, timeout), false},
    };
    const struct readiness_check *ready = target;
    if (read_fields(value, fields, COUNT(fields), target) < 0)
        return -1;
    int given = (ready->port != 0) + (ready->http != NULL) + (ready->command.count != 0);
    return given == 1 ? 0 : node_fail(value, "give one of 'port', 'http' and 'command'");
}

static int read_role_names(const struct node *value, void *target)
{
    const struct strv *names = target;
    if (read_texts(value, target) < 0)
        return -1;
    for (size_t i = 0; i < names->count; i++)
        if (check_role_named(value->children[i]) < 0)
            return -1;
    return names->count ? 0 : node_fail(value, "with an empty list, the service would never start");
}

/* Gives each model that this service serves, and that has no URL yet, the service's port. */
static int set_model_urls(const struct node *name, const struct service *service, struct policy *policy)
{
    for (struct model *model = policy->models; model < policy->models + policy->model_count; model++) {
        if (!model->service || !streq(model->service, service->name) || model->url)
            continue;
        if (!service_port(service)) {
            node_fail(name, "service '%s' serves model '%s', and its port is not known", service->name,
                      model->name);
            return fail_remedy(
                "Give the service 'ready: {port: N}', or the model 'url: http://127.0.0.1:N'.");
        }
        model->url = xformat("http://127.0.0.1:%u", service_port(service));
    }
    return 0;
}

/* Every service is read, so that a mistake in one shows whichever role is run. Only the role's are kept. */
static int read_service(const struct node *name, const struct node *value, struct policy *policy)
{
    static const struct field fields[] = {
        {"command", read_inner_command, offsetof(struct service, command), true},
        {"ready", read_ready, offsetof(struct service, ready), false},
        {"env", read_variables, offsetof(struct service, env), false},
        {"directory", read_text, offsetof(struct service, directory), false},
        {"roles", read_role_names, offsetof(struct service, roles), false},
    };
    AUTO(service_free)
    struct service service = {
        .name = xstrdup(name->text), .ready.timeout = DEFAULT_TIMEOUT, .origin = node_location(name)};
    if (check_name(name, "service") < 0 || read_fields(value, fields, COUNT(fields), &service) < 0 ||
        set_model_urls(name, &service, policy) < 0)
        return -1;
    if (!service.roles.count || strv_contains(&service.roles, policy->role.name)) {
        *APPEND(policy->services.items, policy->services.count) = service;
        service = (struct service){0};
    }
    return 0;
}

int read_services(const struct node *value, void *policy)
{
    if (reader_of(value)->source->is_ceiling)
        return node_fail(value,
                         "a ceiling bounds runs, and starts no services; put them in a project's policy");
    if (value->kind == NODE_NULL)
        return 0;
    if (node_expect(value, NODE_MAP) < 0)
        return -1;
    if (value->count / 2 > MAX_SERVICES)
        return node_fail(value, "a policy has at most %d services", MAX_SERVICES);
    for (size_t i = 0; i < value->count; i += 2) {
        const struct services *services = &((struct policy *)policy)->services;
        if (services_find(services, value->children[i]->text))
            return node_fail(value->children[i], "an included policy has a service of this name");
        if (services->count == MAX_SERVICES)
            return node_fail(value, "a policy has at most %d services", MAX_SERVICES);
        if (read_service(value->children[i], value->children[i + 1], policy) < 0)
            return -1;
    }
    return 0;
}

int finish_served_model(const struct node *value, struct model *model)
{
    static const char *const proxy_keys[] = {"only", "prices", "pass",   "cap_field", "region", "project",
                                             "key",  "ca",     "bearer", "uncapped",  "headers"};
    const struct node *url = node_member(value, "url");
    const struct node *services = node_member(value->document->root, "services");
    if (!services || !node_member(services, model->service))
        return node_fail(node_member(value, "service") ?: value, "there is no service named '%s'",
                         model->service);
    FOR_EACH (key, proxy_keys) {
        if (!node_member(value, *key))
            continue;
        node_fail(node_member(value, *key),
                  "'%s' cannot bind model '%s': it is a service inside the sandbox, where no proxy sees its "
                  "traffic",
                  *key, model->name);
        return suggest_model_on_host();
    }
    /* Drop the key and the URL that a built-in model of this name came with. */
    key_source_free(&model->key);
    model->key = (struct key_source){0};
    if (!url)
        free(TAKE(model->url));
    return url ? check_inner_url(url) : 0;
}
