/* What the supervisor told the proxy. It is read once, before the proxy confines itself. */
#pragma once

#include "policy/api.h"
#include "policy/limits.h"
#include "policy/rule.h"
#include "proxy/net/tls.h"
#include "record/purse.h"

struct route {
    char *name, *base;
    char *key; /* or NULL */
    bool is_bearer, takes_no_cap;
    struct strv headers, only; /* as in struct model */
    json_t *prices;
    const struct api *api;
    struct url url;
    struct trust *trust;
};

/* What goes with the rule at the same index. */
struct rule_extras {
    char *credential; /* the header's whole value, or NULL */
    struct trust *trust;
};

struct config {
    char *token;
    struct route *routes;
    size_t route_count;
    struct rules rules;
    struct rule_extras *extras;
    struct ports ports;
    struct {
        struct endpoint endpoint; /* its port is 0 if there is none */
        char *authorization;      /* a whole header line, or NULL */
        struct strv except;
    } proxy;
    struct amounts limits;
    struct purse *purse; /* in a flow; else NULL */
    struct pocket *pocket;
    struct strv features;
    json_t *prices; /* cordon's own */
    bool has_request_hooks;
    struct {
        bool are_cached; /* so every request is read */
        json_t *replies; /* by key, if they come from the cache and nothing goes out; else NULL */
    } downloads;
    struct strv secrets;
    struct trust trust;
};

extern struct config config;

/* Describes its error. */
int config_load(int fd);
