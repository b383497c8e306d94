#include "proxy/http/request.h"

#include <ctype.h>
#include <strings.h>

enum {
    MOST_HEADERS = 128,
    LONGEST_CHUNK_LINE = 18,
};

static void refuse(struct http_request *request, unsigned status, const char *reason)
{
    request->stage = HTTP_REFUSED;
    request->refusal_status = status;
    request->refusal = reason;
}

static size_t token_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || (text[length] && strchr("!#$%&'*+-.^_`|~", text[length])))
        length++;
    return length;
}

static void on_request_line(struct http_request *request, const char *line)
{
    size_t method = token_length(line), length = 0;
    const char *target = line + method + (line[method] == ' ');
    while (target[length] > ' ' && target[length] < 0x7f && target[length] != '#')
        length++;
    request->is_http_1_0 = streq(target + length, " HTTP/1.0");
    if (method == 0 || line[method] != ' ' || length == 0 ||
        (!request->is_http_1_0 && !streq(target + length, " HTTP/1.1"))) {
        refuse(request, 400, "the request line is not HTTP/1.1");
        return;
    }
    const char *mark = memchr(target, '?', length);
    request->method = xstrndup(line, method);
    request->path = xstrndup(target, mark ? (size_t)(mark - target) : length);
    request->query = mark ? xstrndup(mark + 1, length - (size_t)(mark + 1 - target)) : NULL;
    request->stage = HTTP_HEADERS;
}

static void on_header(struct http_request *request, const char *line)
{
    size_t name_length = token_length(line);
    if (name_length == 0 || line[name_length] != ':') {
        refuse(request, 400, "a header is malformed");
        return;
    }
    if (request->headers.count / 2 == MOST_HEADERS) {
        refuse(request, 431, "there are too many headers");
        return;
    }
    char *name = xstrndup(line, name_length);
    for (char *at = name; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    const char *value = line + name_length + 1 + strspn(line + name_length + 1, " \t");
    size_t length = strlen(value);
    while (length && (value[length - 1] == ' ' || value[length - 1] == '\t'))
        length--;
    strv_take(&request->headers, name);
    strv_take(&request->headers, xstrndup(value, length));
}

static size_t count_headers(const struct http_request *request, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < request->headers.count; i += 2)
        count += streq(request->headers.items[i], name);
    return count;
}

const char *http_request_header(const struct http_request *request, const char *name)
{
    for (size_t i = 0; i < request->headers.count; i += 2)
        if (streq(request->headers.items[i], name))
            return request->headers.items[i + 1];
    return NULL;
}

/* Sets `remaining` from a number in base 10 or 16, and returns whether the body may be that much longer. */
static bool expect_more(struct http_request *request, const char *number, int base)
{
    size_t digits = strspn(number, base == 10 ? "0123456789" : "0123456789abcdefABCDEF");
    if (digits == 0 || number[digits] != '\0') {
        refuse(request, 400, "the body's length is malformed");
        return false;
    }
    unsigned long long length = strtoull(number, NULL, base);
    if (length > HTTP_MOST_BODY - request->body.length) {
        refuse(request, 413, "the body is larger than 64 MiB");
        return false;
    }
    request->remaining = (size_t)length;
    return true;
}

static void on_end_of_head(struct http_request *request)
{
    const char *length = http_request_header(request, "content-length");
    const char *coding = http_request_header(request, "transfer-encoding");
    const char *connection = http_request_header(request, "connection");
    const char *expect = http_request_header(request, "expect");
    size_t hosts = count_headers(request, "host");
    request->keep_alive = !request->is_http_1_0 && !(connection && strcasestr(connection, "close"));
    request->expects_continue = !request->is_http_1_0 && expect && strcasecmp(expect, "100-continue") == 0;

    if (hosts > 1 || (hosts == 0 && !request->is_http_1_0))
        refuse(request, 400, "a request needs exactly one Host header");
    else if (count_headers(request, "content-length") + count_headers(request, "transfer-encoding") > 1)
        refuse(request, 400, "the body's length is given more than once");
    else if (coding && (request->is_http_1_0 || strcasecmp(coding, "chunked") != 0))
        refuse(request, 501, "the only transfer encoding is chunked");
    else if (coding)
        request->stage = HTTP_CHUNK_SIZE;
    else if (expect_more(request, length ?: "0", 10))
        request->stage = request->remaining ? HTTP_BODY : HTTP_COMPLETE;
}

static void on_line(struct http_request *request, const char *line)
{
    if (request->stage == HTTP_REQUEST_LINE) {
        on_request_line(request, line);
    } else if (request->stage == HTTP_HEADERS && *line) {
        on_header(request, line);
    } else if (request->stage == HTTP_HEADERS) {
        on_end_of_head(request);
    } else if (request->stage == HTTP_CHUNK_SIZE) {
        if (expect_more(request, line, 16))
            request->stage = request->remaining ? HTTP_CHUNK : HTTP_LAST_LINE;
    } else if (*line) {
        refuse(request, 400, "a chunk is longer than it says, or trailers follow the last");
    } else {
        request->stage = request->stage == HTTP_CHUNK_END ? HTTP_CHUNK_SIZE : HTTP_COMPLETE;
    }
}

static bool is_clean_line(const struct buf *line)
{
    if (line->length < 2 || line->data[line->length - 2] != '\r')
        return false;
    for (size_t i = 0; i < line->length - 2; i++)
        if (iscntrl((unsigned char)line->data[i]) && line->data[i] != '\t')
            return false;
    return true;
}

static size_t feed_line(struct http_request *request, const char *bytes, size_t length)
{
    const char *end = memchr(bytes, '\n', length);
    size_t used = end ? (size_t)(end + 1 - bytes) : length;
    bool in_head = request->stage <= HTTP_HEADERS;
    request->head_bytes += in_head ? used : 0;
    if (in_head ? request->head_bytes > HTTP_MOST_HEAD : request->line.length + used > LONGEST_CHUNK_LINE) {
        refuse(request, in_head ? 431 : 400, in_head ? "the headers are too large" : "a chunk is malformed");
        return used;
    }
    buf_add(&request->line, bytes, used);
    if (!end)
        return used;
    if (is_clean_line(&request->line)) {
        buf_resize(&request->line, request->line.length - 2);
        on_line(request, request->line.data);
    } else {
        refuse(request, 400, "a line has a control character, or does not end in CRLF");
    }
    buf_resize(&request->line, 0);
    return used;
}

static size_t feed_body(struct http_request *request, const char *bytes, size_t length)
{
    size_t used = length < request->remaining ? length : request->remaining;
    buf_add(&request->body, bytes, used);
    request->remaining -= used;
    if (request->remaining == 0)
        request->stage = request->stage == HTTP_BODY ? HTTP_COMPLETE : HTTP_CHUNK_END;
    return used;
}

size_t http_request_feed(struct http_request *request, const char *bytes, size_t length)
{
    bool in_head = request->stage <= HTTP_HEADERS;
    size_t used = 0;
    while (used < length && request->stage < HTTP_COMPLETE && in_head == (request->stage <= HTTP_HEADERS)) {
        bool in_body = request->stage == HTTP_BODY || request->stage == HTTP_CHUNK;
        used += (in_body ? feed_body : feed_line)(request, bytes + used, length - used);
    }
    return used;
}

void http_request_free(struct http_request *request)
{
    free(request->method);
    free(request->path);
    free(request->query);
    strv_free(&request->headers);
    buf_free(&request->body);
    buf_free(&request->line);
    *request = (struct http_request){0};
}

bool http_is_hop_header(const char *name)
{
    static const char *const names[] = {
        "connection",     "keep-alive", "te",   "trailer",         "transfer-encoding", "upgrade",
        "content-length", "expect",     "host", "accept-encoding", "alt-svc",           "http2-settings"};
    FOR_EACH (hop, names)
        if (strcasecmp(name, *hop) == 0)
            return true;
    return strncasecmp(name, "proxy-", 6) == 0;
}
