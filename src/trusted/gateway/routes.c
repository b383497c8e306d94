#include "trusted/gateway/routes.h"

#include "common/base/digest.h"
#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/protocol/proxy.h"
#include "common/rules/outer_proxy.h"
#include "trusted/gateway/model_keys.h"
#include "trusted/gateway/trust_stores.h"
#include "trusted/policy/cloud.h"

/* Profiles may rely on this ending: some agents recognise a key by its last characters. */
#define TOKEN_ENDING "good-in-one-run-only"
#define APT_SETTINGS SANDBOX_NOTES "/apt.conf"
#define NODE_PRELOAD SANDBOX_NOTES "/fetch.cjs"

enum {
    MIN_CREDENTIAL_LENGTH = 8
};

static int check_certificates(const char *file)
{
    if (file && access(file, R_OK) < 0)
        return fail_errno("cannot read the certificates in %s", file);
    return 0;
}

static int add_secret(struct routes *routes, json_t *entry, const char *field,
                      const struct key_source *source)
{
    AUTO_FREE char *secret = key_fetch(source);
    if (!secret)
        return -1;
    if (strlen(secret) >= MIN_CREDENTIAL_LENGTH)
        strv_add(&routes->secrets, secret);
    json_set_text(entry, field, secret);
    return 0;
}

static int check_variables(const struct policy *policy, const struct model *model)
{
    const char *variables[] = {model->api->url_variable, model->api->key_variable};
    FOR_EACH (variable, variables) {
        if (strv_variable(&policy->role.env, *variable)) {
            fail("%s cannot be passed in: cordon sets it, so that the real key stays outside", *variable);
            return fail_remedy("Leave it out. The agent reaches model '%s' %s.", model->name,
                               model->service ? "inside the sandbox" : "through the proxy");
        }
    }
    return 0;
}

static int add_key(struct routes *routes, json_t *entry, const struct model *model)
{
    static const char *const parts[] = {"secret", "aws_token"};
    json_t *key = model_key_fetch(model);
    FOR_EACH (part, parts)
        if (strlen(json_get_text_or_empty(key, *part)) >= MIN_SECRET_LENGTH)
            strv_add(&routes->secrets, json_get_text(key, *part));
    return json_object_set_new(entry, "key", key);
}

static int add_model(struct routes *routes, const struct model *model, const char *proxy, struct strv *env)
{
    json_t *entry =
        json_pack("{s:s, s:s, s:s}", "name", model->name, "api", model->api->name, "url", model->url);
    json_array_append_new(json_object_get(routes->config, "models"), entry);
    json_set_bytes(entry, "ca", model->ca);
    json_set_strv(entry, "headers", &model->headers);
    json_set_strv(entry, "only", &model->only);
    json_object_set_new(entry, "uncapped", json_boolean(model->takes_no_cap));
    json_object_set(entry, "prices", model->prices ?: json_null());
    json_set_strv(entry, "pass", &model->passed);
    json_set_text(entry, "cap_field", model->cap_field);
    json_set_text(entry, "region", model->region);
    json_set_text(entry, "project", model->project);
    if (check_certificates(model->ca) < 0)
        return fail_context("model '%s'", model->name);
    if (key_source_is_set(&model->key) && add_key(routes, entry, model) < 0) {
        if (model->api->is_cloud && !model->origin && model->key.command.count)
            fail_remedy("Log in with %s, or export %s.", model->key.command.items[0],
                        model->api->bearer_variables[0] ?: model->api->key_variable);
        routes->keyless_model = model->key.env && !env_value(model->key.env) ? model : NULL;
        return fail_context("no key for model '%s'", model->name);
    }

    AUTO_FREE char *url = xformat("%s/%s%s", proxy, model->name, model->api->url_suffix);
    strv_set_variable(env, model->api->url_variable, url);
    strv_set_variable(env, model->api->key_variable, json_get_text(routes->config, "token"));
    if (model->api->is_cloud)
        cloud_set_variables(model, url, json_get_text(routes->config, "token"), env);
    return 0;
}

static int add_rule(struct routes *routes, const struct rule *rule)
{
    json_t *entry = rule_to_json(rule);
    json_array_append_new(json_object_get(routes->config, "network"), entry);
    routes->inspects |= rule_inspects(rule);
    if (rule->ca && certificates_add_file(&routes->certificates, rule->ca) < 0)
        return -1;
    if (!rule->credential.header)
        return 0;
    if (add_secret(routes, entry, "secret", &rule->credential.key) < 0)
        return fail_context("no credential for %s", rule->endpoint.host.name);
    AUTO_FREE char *login = rule->credential.user
                                ? xformat("%s:%s", rule->credential.user, json_get_text(entry, "secret"))
                                : NULL;
    AUTO_FREE char *encoded = login ? base64_of(login) : NULL;
    if (encoded)
        json_set_text(entry, "secret", encoded);
    if (strlen(json_get_text(entry, "secret")) < MIN_CREDENTIAL_LENGTH)
        return fail("the credential for %s has fewer than %d characters, too few to be found in a reply",
                    rule->endpoint.host.name, MIN_CREDENTIAL_LENGTH);
    return 0;
}

/* As the user's other tools read it: the scheme may be missing, and there may be a login. */
static int add_proxy_from_variable(struct routes *routes, const char *key, const char *variable)
{
    struct proxy_url url;
    const char *value = getenv(variable) ?: "";
    const char *start = strstr(value, "://") ? strstr(value, "://") + 3 : value, *sign = strrchr(start, '@');
    const char *host = sign ? sign + 1 : start;
    AUTO_FREE char *bare = xformat("%.*s%s%.*s", (int)(start - value), value, start == value ? "http://" : "",
                                   (int)strcspn(host, "/"), host);
    if (proxy_url_parse(bare, &url) < 0) {
        fail("%s is not of the form SCHEME://HOST:PORT, with http, https, socks4, socks4a, socks5 or socks5h",
             variable);
        return fail_remedy("Mend it, or set 'proxy' in the policy; 'proxy: none' ignores the variable.");
    }
    json_t *entry = json_pack("{s:s}", "url", bare);
    json_object_set_new(routes->config, key, entry);
    if (sign) {
        AUTO_FREE char *escaped = xstrndup(start, (size_t)(sign - start));
        AUTO_FREE char *login = url_decode(escaped);
        json_set_text(entry, "login", login);
        if (strchr(escaped, ':') && strlen(escaped) >= MIN_CREDENTIAL_LENGTH)
            strv_add(&routes->secrets, escaped);
    }
    return 0;
}

/* The first of these names that is set, or NULL. */
static const char *first_set(const char *const *names)
{
    while (*names && !env_value(*names))
        names++;
    return *names;
}

#define FIRST_SET(...) first_set((const char *const[]){__VA_ARGS__, NULL})

static int inherit_outer_proxies(struct routes *routes, struct strv *except)
{
    const char *secure = FIRST_SET("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY");
    const char *plain = FIRST_SET("http_proxy", "all_proxy", "ALL_PROXY", "https_proxy", "HTTPS_PROXY");
    const char *direct = env_value("no_proxy") ?: env_value("NO_PROXY") ?: "";
    if (streq(direct, "*"))
        return 0;
    strv_split(except, direct, ", \t");
    if (secure && add_proxy_from_variable(routes, "proxy", secure) < 0)
        return -1;
    return plain ? add_proxy_from_variable(routes, "plain_proxy", plain) : 0;
}

static int add_outer_proxy(struct routes *routes, const struct policy *policy)
{
    const struct outer_proxy *proxy = &policy->proxy;
    bool is_bounded = role_origin(&policy->ceiling, "network", NULL);
    AUTO_STRV struct strv except = {0};
    if (proxy->ca && certificates_add_file(&routes->certificates, proxy->ca) < 0)
        return -1;
    if (proxy->url) {
        json_object_set_new(routes->config, "proxy", json_pack("{s:s}", "url", proxy->url));
        json_object_set(routes->config, "plain_proxy", json_object_get(routes->config, "proxy"));
    } else if (!is_bounded && !proxy->is_none && inherit_outer_proxies(routes, &except) < 0) {
        return -1;
    }
    STRV_FOR_EACH (entry, &proxy->except)
        strv_add(&except, *entry + strspn(*entry, "*."));
    json_set_strv(routes->config, "no_proxy", &except);
    /* The policy's login is for one proxy, and goes to no other. */
    json_t *secure = json_object_get(routes->config, "proxy");
    if (json_equal(secure, json_object_get(routes->config, "plain_proxy")))
        json_object_set(routes->config, "plain_proxy", secure);
    if (secure && key_source_is_set(&proxy->key) && add_secret(routes, secure, "login", &proxy->key) < 0)
        return fail_context("no login for the proxy");
    return 0;
}

static int add_trust(struct routes *routes, const struct policy *policy)
{
    AUTO_STRV struct strv files = {0};
    const char *chosen = env_value("SSL_CERT_FILE");
    AUTO_FREE char *real = chosen ? realpath(chosen, NULL) : NULL;
    if (check_certificates(chosen) < 0)
        return fail_context("SSL_CERT_FILE");
    if (real)
        strv_add(&files, real);
    if (policy->proxy.ca)
        strv_add(&files, policy->proxy.ca);
    json_set_strv(routes->config, "certificates", &files);
    json_object_set_new(routes->config, "trust_system", json_boolean(!real));
    return 0;
}

static void set_all(struct strv *env, const char *names, const char *value)
{
    AUTO_STRV struct strv list = {0};
    strv_split(&list, names, " ");
    STRV_FOR_EACH (name, &list)
        strv_set_variable(env, *name, value);
}

static void set_variables(struct routes *routes, const char *proxy, struct strv *env)
{
    set_all(env, "http_proxy https_proxy HTTP_PROXY HTTPS_PROXY", proxy);
    set_all(env, "no_proxy NO_PROXY",
            strstr(proxy, "localhost") ? "localhost,cordon" : "localhost,127.0.0.1,::1,cordon");
    if (!routes->has_hosts)
        return;
    strv_set_variable(env, "NODE_USE_ENV_PROXY", "1");
    strv_set_variable(env, "NODE_OPTIONS", "--require " NODE_PRELOAD);
    routes->has_own_trust = routes->inspects || routes->certificates.length || env_value("SSL_CERT_FILE");
    if (!routes->has_own_trust)
        return;
    set_all(env,
            "SSL_CERT_FILE CURL_CA_BUNDLE GIT_SSL_CAINFO REQUESTS_CA_BUNDLE PIP_CERT NODE_EXTRA_CA_CERTS "
            "npm_config_cafile CARGO_HTTP_CAINFO AWS_CA_BUNDLE DENO_CERT HTTPLIB2_CA_CERTS NIX_SSL_CERT_FILE",
            TRUST_BUNDLE);
    strv_set_variable(env, "APT_CONFIG", APT_SETTINGS);
}

/*
 * Where a rule names the host's loopback, its address must go to the proxy, and only "localhost" stays
 * inside.
 */
static const char *inner_loopback(const struct role *role)
{
    RULES_FOR_EACH (rule, &role->network)
        if (rule->endpoint.host.is_address && host_is_loopback(&rule->endpoint.host))
            return "localhost";
    return "127.0.0.1";
}

/*
 * A model that a service provides gets the run's token as its key. That opens nothing, but agents insist on a
 * key, and the service can check it against the same variables.
 */
static int add_served_model(const struct role *role, const struct model *model, const char *token,
                            struct strv *env)
{
    struct url url;
    if (url_parse(model->url, &url) < 0)
        return -1;
    int length = (int)strlen(url.path) - has_suffix(url.path, "/");
    AUTO_FREE char *base =
        xformat("http://%s:%u%.*s%s", url.endpoint.host.is_address ? inner_loopback(role) : "localhost",
                url.endpoint.port, length, url.path, length ? "" : model->api->url_suffix);
    strv_set_variable(env, model->api->url_variable, base);
    strv_set_variable(env, model->api->key_variable, token);
    return 0;
}

static char *make_token(void)
{
    char random[49];
    random_hex(random, sizeof random - 1);
    return xformat("cordon-%s-" TOKEN_ENDING, random);
}

static int configure_proxy(struct routes *routes, const struct policy *policy, const char *token,
                           struct strv *env)
{
    const struct role *role = &policy->role;
    AUTO_FREE char *proxy = xformat("http://%s:%d", inner_loopback(role), PROXY_PORT);
    routes->config = json_pack("{s:s, s:[], s:[], s:[], s:o}", "token", token, "models", "network", "ports",
                               "limits", limits_to_json(routes->limits));
    if (routes->flow)
        json_set_number(routes->config, "budget_slot", routes->flow->budget_slot_index);
    json_set_strv(routes->config, "features", &role->features);
    if (routes->downloads) {
        routes->inspects = true;
        json_object_set_new(routes->config, "downloads",
                            json_pack("{s:O?}", "replies", routes->downloads->replies));
    }
    json_object_set_new(routes->config, "request_hooks", json_boolean(role_has_hooks(role, HOOK_REQUEST)));
    json_object_set_new(routes->config, "tool_rules", json_boolean(policy_has_tool_rules(policy)));
    STRV_FOR_EACH (name, &role->models)
        if (!policy_model(policy, *name)->service &&
            add_model(routes, policy_model(policy, *name), proxy, env) < 0)
            return -1;
    RULES_FOR_EACH (rule, &role->network)
        if (add_rule(routes, rule) < 0)
            return fail_context("%s", rule->origin);
    for (size_t i = 0; i < role->ports.count; i++)
        json_array_append_new(json_object_get(routes->config, "ports"), port_to_json(&role->ports.items[i]));
    if (add_outer_proxy(routes, policy) < 0 || add_trust(routes, policy) < 0)
        return -1;
    json_object_set_new(routes->config, "authority", json_boolean(routes->inspects));
    json_object_set_new(routes->config, "ask_unknown_hosts",
                        json_boolean(role->choices[CHOICE_UNKNOWN_HOSTS] == UNKNOWN_HOSTS_ASK));
    set_variables(routes, proxy, env);
    return 0;
}

int routes_prepare(struct routes *routes, const struct policy *policy, struct strv *env)
{
    const struct role *role = &policy->role;
    /* No key that the policy names may get into the sandbox or the log, even if this role does not use it. */
    STRV_FOR_EACH (name, &policy->key_variables) {
        const char *key = env_value(*name), *passed = strv_variable(&role->env, *name);
        if (key && passed && streq(key, passed))
            return fail("%s holds a real key, which must not enter the sandbox", *name);
        if (key && strlen(key) >= MIN_SECRET_LENGTH)
            strv_add(&routes->secrets, key);
    }
    routes->inspects = routes->expects_grants || role->choices[CHOICE_UNKNOWN_HOSTS] == UNKNOWN_HOSTS_ASK;
    routes->has_hosts = routes->inspects || role->network.count;
    bool has_way_out = routes->has_hosts || role->ports.count;
    if (routes->is_elsewhere || (!has_way_out && !role->models.count))
        return 0;

    AUTO_FREE char *token = make_token();
    STRV_FOR_EACH (name, &role->models) {
        const struct model *model = policy_model(policy, *name);
        if (check_variables(policy, model) < 0 ||
            (model->service && add_served_model(role, model, token, env) < 0))
            return -1;
        has_way_out |= !model->service;
    }
    return has_way_out ? configure_proxy(routes, policy, token, env) : 0;
}

int routes_open_late(struct routes *routes, const struct policy *policy, struct strv *env)
{
    AUTO_FREE char *token = make_token();
    if (configure_proxy(routes, policy, token, env) == 0)
        return 0;
    json_decref(TAKE(routes->config));
    return -1;
}

int routes_add_files(const struct routes *routes, const struct layout *layout, const struct strv *env,
                     struct notes *notes)
{
    if (!routes->has_hosts)
        return 0;
    AUTO_FREE char *preload = shipped_file("data/fetch.cjs");
    AUTO_BUF struct buf text = {0};
    if (read_file(AT_FDCWD, preload, &text, 1 << 20) < 0)
        return fail_errno("cannot read %s", preload);
    notes_add(notes, NODE_PRELOAD, text.data, text.length);
    if (!routes->has_own_trust)
        return 0;
    notes_add_text(notes, APT_SETTINGS, "Acquire::https::CAInfo \"" TRUST_BUNDLE "\";\n");
    int result = trust_stores_add(&routes->certificates, layout, env, notes);
    /* A set-up step may install these very files, and the snapshot must not keep the run's authority. */
    for (size_t i = 0; routes->downloads && i < notes->count; i++)
        strv_free(&notes->items[i].covers);
    return result;
}

int routes_check_leaks(const struct routes *routes, const struct strv *env, const struct strv *arguments)
{
    STRV_FOR_EACH (key, &routes->secrets) {
        STRV_FOR_EACH (variable, env) {
            if (strstr(*variable, *key)) {
                fail("%.*s holds a real key, which must not enter the sandbox", (int)strcspn(*variable, "="),
                     *variable);
                return fail_remedy("Leave it out. The proxy adds keys to requests on their way out.");
            }
        }
        STRV_FOR_EACH (argument, arguments) {
            if (strstr(*argument, *key)) {
                fail("the command holds a real key, which must not enter the sandbox");
                return fail_remedy("Let a shell inside expand the variable: sh -c '... \"$VARIABLE\"'");
            }
        }
    }
    return 0;
}
