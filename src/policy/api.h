/* The model APIs: one row each, read by the policy, the supervisor and the proxy. */
#pragma once

#include "policy/url.h"

struct api {
    const char *name;
    const char *url;
    const char *url_variable, *key_variable;
    const char *bearer_variables[2]; /* where else a key may be, to be sent as a bearer token */
    const char *url_suffix;          /* what the API's clients expect at the end of a base URL */
    const char *key_header, *key_prefix;
    /* "METHOD /path", as shell patterns. The same keys open files, batches and administration. */
    const char *endpoints[8];
};

enum {
    API_COUNT = 3
};

extern const struct api apis[API_COUNT];

/* Describes its error. */
const struct api *api_named(const char *name);
/* The first of its variables that the user has set; else the usual one. */
const char *api_key_variable(const struct api *api);
bool api_is_bearer_variable(const struct api *api, const char *name);
bool api_allows(const struct api *api, const char *method, const char *path);
/* A model's base URL. Describes its error. */
int api_parse_url(const char *text, struct url *url);
