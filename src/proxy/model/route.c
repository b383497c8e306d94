#include "proxy/model/route.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/path.h"

#include <sodium.h>

int routes_load(struct routes *routes, int fd)
{
    AUTO_BUF struct buf text = {0};
    if (read_all(fd, &text, 1 << 20) < 0)
        return fail_errno("cannot read the proxy's configuration");
    json_auto_t *config = json_parse_object(buf_text(&text), text.length);
    routes->token = json_get_bytes(config, "token");
    if (!routes->token)
        return fail("the proxy's configuration is malformed");

    const json_t *models = json_object_get(config, "models");
    for (size_t i = 0; i < json_array_size(models); i++) {
        const json_t *model = json_array_get(models, i);
        struct route *route = APPEND(routes->items, routes->count);
        route->name = xstrdup(json_get_text_or_empty(model, "name"));
        route->url = xstrdup(json_get_text_or_empty(model, "url"));
        route->key = json_get_bytes(model, "key");
        route->api = api_named(json_get_text_or_empty(model, "api"));
        AUTO_FREE char *ca = json_get_bytes(model, "ca");
        if (!route->api)
            return -1;
        if (ca && read_file(AT_FDCWD, ca, &route->ca, 16 << 20) < 0)
            return fail_errno("cannot read %s", ca);
        if (ca && route->ca.length == 0)
            return fail("%s holds no certificates", ca);
    }
    return 0;
}

static bool is_token(const struct routes *routes, const char *text)
{
    size_t length = strlen(routes->token);
    return text && strlen(text) == length && sodium_memcmp(text, routes->token, length) == 0;
}

/* Clients differ in where they put a key, whatever the API. */
static bool carries_token(const struct routes *routes, const struct http_request *request)
{
    AUTO_STRV struct strv parameters = {0};
    strv_split(&parameters, request->query ?: "", "&");
    STRV_FOR_EACH (parameter, &parameters)
        if (is_token(routes, after_prefix(*parameter, "key=")))
            return true;
    FOR_EACH (api, apis) {
        const char *value = http_request_header(request, api->key_header);
        if (value && is_token(routes, after_prefix(value, api->key_prefix)))
            return true;
    }
    return false;
}

struct verdict routes_decide(const struct routes *routes, const struct http_request *request)
{
    struct verdict verdict = {.path = request->path};
    for (size_t i = 0; i < routes->count && request->path[0] == '/'; i++) {
        const char *rest = after_prefix(request->path + 1, routes->items[i].name);
        if (rest && *rest == '/')
            verdict = (struct verdict){.route = &routes->items[i], .path = rest};
    }
    if (!verdict.route) {
        verdict.status = 403;
        verdict.reason = "this sandbox may reach its model and nothing else";
    } else if (!carries_token(routes, request)) {
        verdict.status = 401;
        verdict.reason = "the request does not carry this run's token";
    } else if (http_request_header(request, "upgrade")) {
        verdict.status = 426; /* on this status, clients that try a WebSocket fall back at once */
        verdict.reason = "the proxy speaks plain HTTP only";
    } else if (!api_allows(verdict.route->api, request->method, verdict.path)) {
        verdict.status = 403;
        verdict.reason = "only the model's inference endpoints are allowed";
    }
    return verdict;
}

char *route_url(const struct verdict *verdict, const struct http_request *request)
{
    struct buf url = {0};
    buf_puts(&url, verdict->route->url);
    while (has_suffix(url.data, "/"))
        buf_resize(&url, url.length - 1);
    /* A base URL is often written with the API's version at its end. */
    AUTO_FREE char *version = xstrndup(verdict->path, 1 + strcspn(verdict->path + 1, "/"));
    buf_puts(&url, verdict->path + (has_suffix(url.data, version) ? strlen(version) : 0));

    AUTO_STRV struct strv parameters = {0};
    strv_split(&parameters, request->query ?: "", "&");
    char separator = '?';
    STRV_FOR_EACH (parameter, &parameters) {
        if (after_prefix(*parameter, "key="))
            continue;
        buf_printf(&url, "%c%s", separator, *parameter);
        separator = '&';
    }
    return buf_take(&url);
}

static bool is_passed_on(const char *name)
{
    /* The rest would let the sandbox act as someone else, or change what the request means. */
    static const char *const dropped[] = {
        "cookie",        "api-key",       "forwarded",         "x-original-url",
        "x-rewrite-url", "x-http-method", "x-method-override", "x-http-method-override",
        "range"};
    FOR_EACH (api, apis)
        if (streq(name, api->key_header))
            return false;
    FOR_EACH (other, dropped)
        if (streq(name, *other))
            return false;
    return !http_is_hop_header(name) && !after_prefix(name, "x-forwarded-");
}

void route_headers(const struct routes *routes, const struct route *route, const struct http_request *request,
                   struct strv *lines)
{
    for (size_t i = 0; i < request->headers.count; i += 2) {
        const char *name = request->headers.items[i], *value = request->headers.items[i + 1];
        if (is_passed_on(name) && *value && !strstr(value, routes->token))
            strv_take(lines, xformat("%s: %s", name, value));
    }
    if (route->key)
        strv_take(lines, xformat("%s: %s%s", route->api->key_header, route->api->key_prefix, route->key));
}
