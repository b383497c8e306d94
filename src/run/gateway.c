#include "run/gateway.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/path.h"
#include "container/layout.h"

/* Profiles may rely on this ending: some agents recognise a key by its last characters. */
#define TOKEN_ENDING "good-in-one-run-only"

static int add_model(struct gateway *gateway, const struct model *model, struct strv *env)
{
    const char *ca = model->ca ?: after_prefix(model->url, "http:") ? NULL : env_value("SSL_CERT_FILE");
    if (ca && access(ca, R_OK) < 0)
        return fail_errno("cannot read %s, the certificates for model '%s'", ca, model->name);
    AUTO_FREE char *key = NULL;
    if (key_source_is_set(&model->key)) {
        key = key_fetch(model);
        if (!key)
            return -1;
        strv_add(&gateway->keys, key);
    }
    json_t *entry =
        json_pack("{s:s, s:s, s:s}", "name", model->name, "api", model->api->name, "url", model->url);
    json_set_bytes(entry, "key", key);
    AUTO_FREE char *real_ca = ca ? realpath(ca, NULL) : NULL;
    json_set_bytes(entry, "ca", real_ca ?: ca);
    json_array_append_new(json_object_get(gateway->config, "models"), entry);

    AUTO_FREE char *url =
        xformat("http://127.0.0.1:%d/%s%s", SANDBOX_PROXY_PORT, model->name, model->api->url_suffix);
    strv_set_variable(env, model->api->url_variable, url);
    strv_set_variable(env, model->api->key_variable, gateway->token);
    return 0;
}

int gateway_prepare(struct gateway *gateway, const struct policy *policy, struct strv *env)
{
    /* Whether or not the role has that model, these must not get inside, or into the log. */
    FOR_EACH (api, apis)
        if (env_value(api->key_variable))
            strv_add(&gateway->keys, env_value(api->key_variable));
    if (policy->role.models.count == 0)
        return 0;
    char random[49];
    random_hex(random, sizeof random - 1);
    gateway->token = xformat("cordon-%s-" TOKEN_ENDING, random);
    gateway->config = json_pack("{s:s, s:[]}", "token", gateway->token, "models");
    STRV_FOR_EACH (name, &policy->role.models) {
        const struct model *model = policy_model(policy, *name);
        const char *variables[] = {model->api->url_variable, model->api->key_variable};
        FOR_EACH (variable, variables) {
            if (strv_variable(&policy->role.env, *variable)) {
                fail("%s cannot be passed in: cordon sets it, so that the real key stays outside", *variable);
                return fail_remedy("Leave it out. The agent reaches model '%s' through the proxy.", *name);
            }
        }
        if (add_model(gateway, model, env) < 0)
            return -1;
    }
    return 0;
}

int gateway_check_leaks(const struct gateway *gateway, const struct strv *env, const struct strv *arguments)
{
    STRV_FOR_EACH (key, &gateway->keys) {
        if (strlen(*key) < SHORTEST_SECRET)
            continue;
        STRV_FOR_EACH (variable, env) {
            if (strstr(*variable, *key)) {
                fail("%.*s holds a model's real key, which must not enter the sandbox",
                     (int)strcspn(*variable, "="), *variable);
                return fail_remedy("Leave it out. The agent gets a token in the API's usual variable.");
            }
        }
        STRV_FOR_EACH (argument, arguments) {
            if (strstr(*argument, *key)) {
                fail("the command holds a model's real key, which must not enter the sandbox");
                return fail_remedy("Let a shell inside expand the variable: sh -c '... \"$VARIABLE\"'");
            }
        }
    }
    return 0;
}

int gateway_fd(const struct gateway *gateway)
{
    return gateway->channel >= 0 ? gateway->channel : gateway->listener;
}

static int start_proxy(struct gateway *gateway)
{
    static char *const argv[] = {PROXY_PROGRAM, NULL}, *const envp[] = {NULL};
    AUTO_CLOSE int listener = take_fd(&gateway->listener);
    AUTO_BUF struct buf text = {0};
    json_add_line(&text, gateway->config);
    AUTO_CLOSE int config = message_attachment(text.data, text.length);
    int ends[2];
    if (config < 0 || message_pair(ends) < 0)
        return fail_errno("cannot start the proxy");
    gateway->channel = ends[0];
    AUTO_CLOSE int its_end = ends[1];
    AUTO_FREE char *program = shipped_file(PROXY_PROGRAM);
    const int fds[] = {
        -1, -1, -1, [PROXY_CHANNEL_FD] = its_end, [PROXY_LISTENER_FD] = listener, [PROXY_CONFIG_FD] = config};
    struct spawn spawn = {.program = program,
                          .argv = argv,
                          .envp = envp,
                          .fds = fds,
                          .fd_count = COUNT(fds),
                          .own_session = true};
    return process_spawn(&gateway->proxy, &spawn);
}

/* The proxy handles hostile bytes, so what it says is checked too. */
static int take_report(struct gateway *gateway, const struct message *message, struct gateway_event *event)
{
    struct proxy_report report;
    if (message->length != sizeof report || message->type < PROXY_REQUEST || message->type > PROXY_REFUSAL)
        return fail("the proxy sent a malformed message");
    memcpy(&report, message->body, sizeof report);
    report.model[sizeof report.model - 1] = report.method[sizeof report.method - 1] = '\0';
    report.path[sizeof report.path - 1] = report.reason[sizeof report.reason - 1] = '\0';

    gateway->requests += message->type == PROXY_REQUEST;
    gateway->refusals += message->type == PROXY_REFUSAL;
    if (message->type == PROXY_ANSWER && report.status == 502 && *report.reason)
        gateway->last_trouble = report;
    gateway->in_flight += message->type == PROXY_REQUEST;
    gateway->in_flight -= message->type == PROXY_ANSWER && gateway->in_flight;
    gateway->active_at = clock_now();

    event->name = message->type == PROXY_REQUEST  ? "request"
                  : message->type == PROXY_ANSWER ? "reply"
                                                  : "refusal";
    event->fields = json_pack("{s:o, s:o, s:o}", "model", json_text(*report.model ? report.model : NULL),
                              "method", json_text(report.method), "path", json_text(report.path));
    if (message->type != PROXY_REQUEST) {
        json_set_number(event->fields, "status", report.status);
        json_set_text(event->fields, "reason", *report.reason ? report.reason : NULL);
    }
    return 0;
}

int gateway_react(struct gateway *gateway, struct gateway_event *event)
{
    if (gateway->channel < 0)
        return start_proxy(gateway);
    AUTO_MESSAGE struct message message;
    int result = message_receive(gateway->channel, &message) < 0 ? fail_errno("cannot hear from the proxy")
                 : message.type == MESSAGE_CLOSED                ? fail("the proxy died")
                 : message.type == MESSAGE_ERROR                 ? message_adopt_error(&message)
                                                                 : take_report(gateway, &message, event);
    if (result < 0)
        close_fd(&gateway->channel);
    return result;
}

void gateway_stop(struct gateway *gateway)
{
    close_fd(&gateway->listener);
    process_kill_and_wait(&gateway->proxy);
}

bool gateway_drain(struct gateway *gateway, struct gateway_event *event)
{
    return gateway->channel >= 0 && gateway_react(gateway, event) == 0;
}
