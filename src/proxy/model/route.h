/* Deciding where a request may go. A model named NAME is at /NAME/ on the proxy. */
#pragma once

#include "policy/api.h"
#include "proxy/http/request.h"

struct route {
    char *name, *url;
    char *key; /* or NULL */
    const struct api *api;
    struct buf ca; /* if not empty, the only certificates to trust */
};

struct routes {
    char *token;
    struct route *items;
    size_t count;
};

/* Reads the configuration. Describes its error. */
int routes_load(struct routes *routes, int fd);

struct verdict {
    const struct route *route; /* NULL if the path names no model */
    const char *path;          /* below the model */
    unsigned status;           /* 0 if the request is allowed */
    const char *reason;
};

struct verdict routes_decide(const struct routes *routes, const struct http_request *request);
char *route_url(const struct verdict *verdict, const struct http_request *request);
/* Adds "name: value" lines for upstream: the client's, less its credentials, and the real key. */
void route_headers(const struct routes *routes, const struct route *route, const struct http_request *request,
                   struct strv *lines);
