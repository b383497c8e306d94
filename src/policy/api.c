#include "policy/api.h"

#include "base/error.h"

#include <fnmatch.h>

const struct api apis[API_COUNT] = {
    {
        .name = "anthropic",
        .url = "https://api.anthropic.com",
        .url_variable = "ANTHROPIC_BASE_URL",
        .key_variable = "ANTHROPIC_API_KEY",
        .bearer_variables = {"ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"},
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

const char *api_key_variable(const struct api *api)
{
    FOR_EACH (name, api->bearer_variables)
        if (*name && env_value(*name) && !env_value(api->key_variable))
            return *name;
    return api->key_variable;
}

bool api_is_bearer_variable(const struct api *api, const char *name)
{
    FOR_EACH (variable, api->bearer_variables)
        if (*variable && name && streq(*variable, name))
            return true;
    return false;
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

int api_parse_url(const char *text, struct url *url)
{
    if (url_parse(text, url) < 0)
        return -1;
    if (url->path[strspn(url->path, ALPHANUMERIC "/-._~%:")] != '\0')
        return fail("a model's URL may have a plain path after its host, and nothing else");
    return 0;
}
