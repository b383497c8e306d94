#include "policy/api.h"

#include "base/error.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <strings.h>

const struct api apis[API_COUNT] = {
    {
        .name = "anthropic",
        .url = "https://api.anthropic.com",
        .url_variable = "ANTHROPIC_BASE_URL",
        .key_variable = "ANTHROPIC_API_KEY",
        .url_suffix = "",
        .key_header = "x-api-key",
        .key_prefix = "",
        .endpoints = {"POST /v1/messages", "POST /v1/messages/count_tokens", "GET /v1/models",
                      "GET /v1/models/*"},
    },
    {
        .name = "openai",
        .url = "https://api.openai.com",
        .url_variable = "OPENAI_BASE_URL",
        .key_variable = "OPENAI_API_KEY",
        .url_suffix = "/v1",
        .key_header = "authorization",
        .key_prefix = "Bearer ",
        .endpoints = {"POST /v1/chat/completions", "POST /v1/responses", "GET /v1/models",
                      "GET /v1/models/*"},
    },
    {
        .name = "gemini",
        .url = "https://generativelanguage.googleapis.com",
        .url_variable = "GOOGLE_GEMINI_BASE_URL",
        .key_variable = "GEMINI_API_KEY",
        .url_suffix = "",
        .key_header = "x-goog-api-key",
        .key_prefix = "",
        .endpoints = {"POST /v1beta/models/*:generateContent", "POST /v1beta/models/*:streamGenerateContent",
                      "POST /v1beta/models/*:countTokens", "GET /v1beta/models", "GET /v1beta/models/*"},
    },
};

const struct api *api_named(const char *name)
{
    FOR_EACH (api, apis)
        if (streq(api->name, name))
            return api;
    fail("'%s' is not a model API; use anthropic, openai or gemini", name);
    return NULL;
}

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

bool api_allows(const struct api *api, const char *method, const char *path)
{
    /* No escapes and no dot segments, so that the provider cannot read the path another way. */
    if (path[strspn(path, ALPHANUMERIC "/-_.:")] != '\0' || strstr(path, "/."))
        return false;
    AUTO_FREE char *request = xformat("%s %s", method, path);
    FOR_EACH (endpoint, api->endpoints)
        if (*endpoint && fnmatch(*endpoint, request, FNM_PATHNAME) == 0)
            return true;
    return false;
}

int origin_parse(const char *url, struct origin *origin)
{
    struct origin parsed = {.tls = strncasecmp(url, "https://", 8) == 0};
    if (!parsed.tls && strncasecmp(url, "http://", 7) != 0)
        return fail("a model's URL must begin with https:// or http://");
    const char *host = strchr(url, '/') + 2;
    if (host[strcspn(host, "@/")] == '@')
        return fail("a model's URL must not hold a user name or password; give it a key instead");

    size_t length =
        *host == '[' ? strspn(host + 1, "0123456789abcdefABCDEF:.") + 2 : strspn(host, ALPHANUMERIC "-._");
    if (length == 0 || length >= sizeof parsed.host || (*host == '[' && host[length - 1] != ']'))
        return fail("a model's URL needs a host name or an address");
    memcpy(parsed.host, host, length);

    const char *rest = host + length;
    unsigned long port = parsed.tls ? 443 : 80;
    if (*rest == ':') {
        size_t digits = strspn(rest + 1, "0123456789");
        port = digits ? strtoul(rest + 1, NULL, 10) : 0;
        rest += digits + 1;
    }
    if (port == 0 || port > UINT16_MAX)
        return fail("a model's URL needs a port from 1 to 65535");
    if (*rest && (*rest != '/' || rest[strspn(rest, ALPHANUMERIC "/-._~%:")] != '\0'))
        return fail("a model's URL may have a plain path after its host, and nothing else");
    parsed.port = (uint16_t)port;
    *origin = parsed;
    return 0;
}

bool origin_is_loopback(const struct origin *origin)
{
    struct in_addr address;
    if (inet_pton(AF_INET, origin->host, &address) == 1)
        return ntohl(address.s_addr) >> 24 == 127;
    return strcasecmp(origin->host, "localhost") == 0 || streq(origin->host, "[::1]");
}
