/*
 * A strict parser for HTTP/1.1 requests. Whatever two servers might read differently is refused, and what
 * is accepted is never passed on as it came: the proxy builds a new request from these fields.
 */
#pragma once

#include "base/buf.h"

#define HTTP_MOST_HEAD ((size_t)32 << 10)
#define HTTP_MOST_BODY ((size_t)64 << 20)

enum http_stage {
    HTTP_REQUEST_LINE,
    HTTP_HEADERS,
    HTTP_BODY,
    HTTP_CHUNK_SIZE,
    HTTP_CHUNK,
    HTTP_CHUNK_END,
    HTTP_LAST_LINE,
    HTTP_COMPLETE,
    HTTP_REFUSED,
};

struct http_request {
    enum http_stage stage;
    char *method, *path;
    char *query;         /* NULL if there is none */
    struct strv headers; /* alternately a name, in lower case, and its value */
    struct buf body;
    bool is_http_1_0, keep_alive, expects_continue;

    unsigned refusal_status;
    const char *refusal;

    struct buf line;
    size_t head_bytes, remaining;
};

#define AUTO_HTTP_REQUEST AUTO(http_request_free)

/*
 * Takes in bytes, and returns how many it used. It stops at the end of the head, so that the caller can
 * refuse before the body comes, and at the end of the request.
 */
size_t http_request_feed(struct http_request *request, const char *bytes, size_t length);
const char *http_request_header(const struct http_request *request, const char *name);
/* Leaves it ready for the next request. */
void http_request_free(struct http_request *request);

/* Whether a header belongs to one connection or one encoding, and so is never passed on. */
bool http_is_hop_header(const char *name);
