#include "proxy/model/route.h"

#include "proxy/config.h"
#include "proxy/relay.h"

#include <sodium.h>

#define MOST_BODY ((size_t)64 << 20)

struct call {
    const struct route *route;
    const char *path; /* below the model */
};

static bool is_token(const char *text)
{
    size_t length = strlen(config.token);
    return text && strlen(text) == length && sodium_memcmp(text, config.token, length) == 0;
}

/* Clients differ in where they put a key, whatever the API. */
static bool carries_token(const struct http_message *request)
{
    AUTO_STRV struct strv parameters = {0};
    strv_split(&parameters, request->query ?: "", "&");
    STRV_FOR_EACH (parameter, &parameters)
        if (is_token(after_prefix(*parameter, "key=")))
            return true;
    FOR_EACH (api, apis) {
        const char *value = http_header(request, api->key_header);
        if (value && is_token(after_prefix(value, api->key_prefix)))
            return true;
    }
    return false;
}

static char *upstream_target(const struct call *call, const struct http_message *request)
{
    struct buf target = {0};
    buf_puts(&target, call->route->url.path);
    while (has_suffix(buf_text(&target), "/"))
        buf_resize(&target, target.length - 1);
    /* A base URL is often written with the API's version at its end. */
    AUTO_FREE char *version = xstrndup(call->path, 1 + strcspn(call->path + 1, "/"));
    buf_puts(&target, call->path + (has_suffix(target.data, version) ? strlen(version) : 0));

    AUTO_STRV struct strv parameters = {0};
    strv_split(&parameters, request->query ?: "", "&");
    char separator = '?';
    STRV_FOR_EACH (parameter, &parameters) {
        if (after_prefix(*parameter, "key="))
            continue;
        buf_printf(&target, "%c%s", separator, *parameter);
        separator = '&';
    }
    return buf_take(&target);
}

/* Those left out would let the sandbox act as someone else, or change what the request means. */
static bool is_passed_on(const struct http_message *request, const char *name)
{
    FOR_EACH (api, apis)
        if (streq(name, api->key_header))
            return false;
    return relay_passes(request, name, true) && !http_is_override_header(name) && !streq(name, "cookie") &&
           !streq(name, "api-key");
}

static enum step send_on(struct client *client, const struct call *call)
{
    const struct http_message *request = &client->request;
    const struct route *route = call->route;
    AUTO_FREE char *target = upstream_target(call, request);
    AUTO_BUF struct buf headers = {0};
    for (size_t i = 0; i < request->headers.count; i += 2) {
        const char *name = request->headers.items[i], *value = request->headers.items[i + 1];
        if (is_passed_on(request, name) && !strstr(value, config.token))
            http_add_header(&headers, name, value);
    }
    if (route->key)
        buf_printf(&headers, "%s: %s%s\r\n", route->api->key_header, route->api->key_prefix, route->key);
    struct destination to = {.endpoint = route->url.endpoint,
                             .trust = route->url.tls ? route->trust : NULL,
                             .is_users_choice = true};
    return relay_start(client, &(struct relay_order){to, target, &headers, true});
}

static enum step read_body(struct client *client)
{
    const struct http_message *request = &client->request;
    unsigned status = 0;
    stream_flush(client->stream);
    if (request->stage == HTTP_REFUSED) {
        status = request->refusal_status;
        fail("%s", request->refusal);
    } else if (request->length > MOST_BODY || request->body.length > MOST_BODY) {
        status = 413;
        fail("the body is larger than 64 MiB");
    } else if (client_hold_body(client) < 0) {
        status = 503;
    } else if (request->stage == HTTP_COMPLETE) {
        return send_on(client, client->work);
    } else if (client_read(client)) {
        return client_enter(client, read_body);
    } else if (task_is_past(&client->task, client->since + CLIENT_BODY_PATIENCE)) {
        status = 408;
        fail("the body came too slowly");
    }
    return status                  ? client_refuse(client, status, DENIAL_OTHER)
           : client->stream->ended ? STEP_DROP
                                   : STEP_WAIT;
}

/* Returns 0, or the status to refuse with. */
static unsigned judge_head(const struct call *call, const struct http_message *request)
{
    if (!call->route) {
        fail("no model is here. Other hosts are reached with this address as the HTTP proxy");
        return 403;
    }
    if (!carries_token(request)) {
        fail("the request does not carry this run's token");
        return 401;
    }
    if (http_header(request, "upgrade")) {
        fail("the proxy speaks plain HTTP only");
        return 426; /* on this status, clients that try a WebSocket fall back at once */
    }
    if (api_allows(call->route->api, request->method, call->path))
        return 0;
    fail("only the model's inference endpoints are allowed");
    return 403;
}

enum step route_start(struct client *client, const char *path)
{
    struct call *call = xcalloc(1, sizeof *call);
    call->path = path;
    for (size_t i = 0; i < config.route_count && *path == '/'; i++) {
        const char *rest = after_prefix(path + 1, config.routes[i].name);
        if (rest && *rest == '/')
            *call = (struct call){&config.routes[i], rest};
    }
    client_set_work(client, call, free);
    client->action.report.traffic = TRAFFIC_MODEL;
    ACTION_NOTE(&client->action, model, call->route ? call->route->name : "");
    ACTION_NOTE(&client->action, host,
                call->route ? endpoint_format(&call->route->url.endpoint, 0).text : "");
    ACTION_NOTE(&client->action, path, call->path);
    unsigned status = judge_head(call, &client->request);
    if (status)
        return client_refuse(client, status, DENIAL_OTHER);
    if (client->request.expects_continue)
        stream_puts(client->stream, "HTTP/1.1 100 Continue\r\n\r\n");
    return client_enter(client, read_body);
}
