/* Requests to a model's server, through libcurl, on the proxy's event loop. */
#pragma once

#include "proxy/model/route.h"

#include <event2/event.h>

struct upstream;

struct upstream_handlers {
    /* `headers` are "Name: value" lines. Neither they nor the body hold the key. */
    void (*on_head)(void *context, unsigned status, const struct strv *headers);
    void (*on_body)(void *context, const char *bytes, size_t length);
    /* While this is true the transfer pauses, until upstream_resume. */
    bool (*is_congested)(void *context);
    /* `error` is NULL on success. The transfer is freed afterwards. */
    void (*on_end)(void *context, const char *error, bool worth_retrying);
};

/* Describes its error. */
int upstream_init(struct event_base *events);
/* `request` must outlive the transfer. No handler is called before this returns. */
struct upstream *upstream_start(const struct routes *routes, const struct verdict *verdict,
                                const struct http_request *request, const struct upstream_handlers *handlers,
                                void *context);
void upstream_resume(struct upstream *transfer);
/* Ends it without a call to on_end. Not to be called from its own handlers. */
void upstream_cancel(struct upstream *transfer);
