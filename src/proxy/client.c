#include "proxy/client.h"

#include "base/json.h"
#include "proxy/protocol.h"
#include "proxy/upstream.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MOST_CLIENTS = 256,
    MOST_BODIES = 256 << 20, /* bytes, over all requests */
    MOST_BUFFERED = 256 << 10,
    PATIENCE_SECONDS = 60, /* for the rest of a request that has begun */
};

struct client {
    struct bufferevent *stream;
    struct http_request request;
    struct verdict verdict;
    struct upstream *transfer;
    size_t counted;  /* this request's share of `server.bodies` */
    unsigned status; /* of the reply that has begun, or 0 */
    bool chunked;
    bool closing; /* once the output is written */
    size_t discarded;
};

static struct {
    struct evconnlistener *listener;
    const struct routes *routes;
    size_t clients, bodies;
} server;

static void report(const struct client *client, uint32_t type, const char *reason)
{
    struct proxy_report report = {.status = client->status};
    const struct route *route = client->verdict.route;
    snprintf(report.model, sizeof report.model, "%s", route ? route->name : "");
    snprintf(report.method, sizeof report.method, "%s", client->request.method ?: "");
    snprintf(report.path, sizeof report.path, "%s", client->verdict.path ?: client->request.path ?: "");
    snprintf(report.reason, sizeof report.reason, "%s", reason ?: "");
    /* Nothing goes out that the supervisor has not been told of. */
    if (message_send_body(PROXY_CHANNEL_FD, type, 0, &report, sizeof report) < 0)
        _exit(STATUS_ERROR);
}

static void forget_request(struct client *client)
{
    server.bodies -= client->counted;
    http_request_free(&client->request);
    *client = (struct client){.stream = client->stream, .closing = client->closing};
}

static void drop(struct client *client)
{
    if (client->transfer) {
        report(client, PROXY_ANSWER, "the sandbox hung up");
        upstream_cancel(client->transfer);
    }
    forget_request(client);
    bufferevent_free(client->stream);
    free(client);
    if (server.clients-- == MOST_CLIENTS)
        evconnlistener_enable(server.listener);
}

static struct evbuffer *output(const struct client *client)
{
    return bufferevent_get_output(client->stream);
}

/* The form is one that the clients of all the APIs can show. */
static void send_error(struct client *client, unsigned status, const char *reason, bool worth_retrying)
{
    const char *type = status == 401   ? "authentication_error"
                       : status == 403 ? "permission_error"
                                       : "api_error";
    AUTO_FREE char *message = xformat("cordon: %s", reason);
    json_auto_t *json = json_pack("{s:s, s:{s:s, s:i, s:o}}", "type", "error", "error", "type", type, "code",
                                  (int)status, "message", json_text(message));
    AUTO_BUF struct buf body = {0};
    json_add_line(&body, json);
    bool headless = client->request.method && streq(client->request.method, "HEAD");
    evbuffer_add_printf(
        output(client),
        "HTTP/1.1 %u Refused by cordon\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n"
        "X-Should-Retry: %s\r\nConnection: close\r\n\r\n%s",
        status, body.length, worth_retrying ? "true" : "false", headless ? "" : body.data);
    client->status = status;
    client->closing = true;
}

static void refuse(struct client *client, unsigned status, const char *reason)
{
    send_error(client, status, reason, status == 503);
    report(client, PROXY_REFUSAL, reason);
    forget_request(client);
}

static void on_head(void *context, unsigned status, const struct strv *headers)
{
    struct client *client = context;
    client->status = status;
    client->chunked = !client->request.is_http_1_0 && status != 204 && status != 304;
    evbuffer_add_printf(output(client), "HTTP/1.1 %u %s\r\n", status,
                        status == 200 ? "OK" : "From the model");
    STRV_FOR_EACH (line, headers)
        evbuffer_add_printf(output(client), "%s\r\n", *line);
    evbuffer_add_printf(output(client), "%s%s\r\n", client->chunked ? "Transfer-Encoding: chunked\r\n" : "",
                        client->request.keep_alive ? "" : "Connection: close\r\n");
}

static void on_body(void *context, const char *bytes, size_t length)
{
    struct client *client = context;
    if (client->chunked)
        evbuffer_add_printf(output(client), "%zx\r\n", length);
    evbuffer_add(output(client), bytes, length);
    if (client->chunked)
        evbuffer_add(output(client), "\r\n", 2);
}

static bool is_congested(void *context)
{
    return evbuffer_get_length(output(context)) > MOST_BUFFERED;
}

static void on_end(void *context, const char *error, bool worth_retrying)
{
    struct client *client = context;
    AUTO_FREE char *reason =
        error ? xformat("cannot reach model '%s': %s", client->verdict.route->name, error) : NULL;
    if (error && !client->status)
        send_error(client, 502, reason, worth_retrying);
    else if (!error && client->chunked)
        evbuffer_add(output(client), "0\r\n\r\n", 5);
    /* A reply that broke off gets no last chunk, so the client cannot take it for whole. */
    client->closing = error || !client->request.keep_alive;
    report(client, PROXY_ANSWER, reason);
    forget_request(client);
    bufferevent_trigger(client->stream, EV_READ | EV_WRITE, BEV_TRIG_DEFER_CALLBACKS);
}

static void advance(struct client *client)
{
    static const struct upstream_handlers handlers = {on_head, on_body, is_congested, on_end};
    struct http_request *request = &client->request;
    server.bodies += request->body.length - client->counted;
    client->counted = request->body.length;

    bool head_is_new =
        request->stage > HTTP_HEADERS && request->stage != HTTP_REFUSED && !client->verdict.path;
    if (head_is_new)
        client->verdict = routes_decide(server.routes, request);
    if (request->stage == HTTP_REFUSED) {
        refuse(client, request->refusal_status, request->refusal);
    } else if (client->verdict.status) {
        refuse(client, client->verdict.status, client->verdict.reason);
    } else if (server.bodies > MOST_BODIES) {
        refuse(client, 503, "too many large requests are under way");
    } else if (request->stage == HTTP_COMPLETE) {
        report(client, PROXY_REQUEST, NULL);
        client->transfer = upstream_start(server.routes, &client->verdict, request, &handlers, client);
    } else if (head_is_new && request->expects_continue) {
        evbuffer_add_printf(output(client), "HTTP/1.1 100 Continue\r\n\r\n");
    }
}

static void on_readable(struct bufferevent *stream, void *context)
{
    struct client *client = context;
    struct evbuffer *input = bufferevent_get_input(stream);
    while (!client->transfer && !client->closing && !is_congested(client) && evbuffer_get_length(input)) {
        size_t length = evbuffer_get_contiguous_space(input);
        const char *bytes = (const char *)evbuffer_pullup(input, (ssize_t)length);
        evbuffer_drain(input, http_request_feed(&client->request, bytes, length));
        advance(client);
    }
    /* A client that is still sending would get a reset, and not the reason, if nobody read on. */
    if (client->closing) {
        client->discarded += evbuffer_get_length(input);
        evbuffer_drain(input, evbuffer_get_length(input));
    }
    if (client->discarded > 2 * HTTP_MOST_BODY) {
        drop(client);
        return;
    }
    bool expecting = client->closing || (!client->transfer && client->request.head_bytes);
    bufferevent_set_timeouts(stream, expecting ? &(struct timeval){.tv_sec = PATIENCE_SECONDS} : NULL, NULL);
}

static void on_written(struct bufferevent *stream, void *context)
{
    struct client *client = context;
    if (client->transfer)
        upstream_resume(client->transfer);
    else if (client->closing)
        shutdown(bufferevent_getfd(stream), SHUT_WR);
    else
        on_readable(stream, client);
}

static void on_trouble(struct bufferevent *stream, short what, void *context)
{
    struct client *client = context;
    /* A client that has finished sending may still be waiting for its refusal. */
    if (what & BEV_EVENT_EOF) {
        evbuffer_unfreeze(output(client), 1);
        evbuffer_write(output(client), bufferevent_getfd(stream));
    }
    drop(client);
}

static void on_connection(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *address,
                          int length, void *unused)
{
    (void)address;
    (void)length;
    (void)unused;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct client *client = xcalloc(1, sizeof *client);
    client->stream =
        must_exist(bufferevent_socket_new(evconnlistener_get_base(listener), fd, BEV_OPT_CLOSE_ON_FREE));
    bufferevent_setcb(client->stream, on_readable, on_written, on_trouble, client);
    bufferevent_setwatermark(client->stream, EV_READ, 0, MOST_BUFFERED);
    bufferevent_enable(client->stream, EV_READ | EV_WRITE);
    if (++server.clients == MOST_CLIENTS) /* others wait in the backlog */
        evconnlistener_disable(listener);
}

int clients_listen(struct event_base *events, int listener, const struct routes *routes)
{
    server.routes = routes;
    server.listener = evconnlistener_new(events, on_connection, NULL, LEV_OPT_CLOSE_ON_EXEC, 0, listener);
    return server.listener ? 0 : fail("cannot accept connections from the sandbox");
}
