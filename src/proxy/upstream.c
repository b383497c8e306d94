#include "proxy/upstream.h"

#include "base/error.h"
#include "proxy/model/scrub.h"

#include <curl/curl.h>
#include <strings.h>

struct upstream {
    CURL *easy;
    struct curl_slist *request_headers;
    const struct upstream_handlers *handlers;
    void *context;
    struct strv reply_headers;
    struct scrubber scrubber;
    bool head_sent, paused;
    char error[CURL_ERROR_SIZE];
};

static struct {
    struct event_base *events;
    struct event *timer;
    CURLM *multi;
} engine;

void upstream_cancel(struct upstream *transfer)
{
    curl_multi_remove_handle(engine.multi, transfer->easy);
    curl_easy_cleanup(transfer->easy);
    curl_slist_free_all(transfer->request_headers);
    strv_free(&transfer->reply_headers);
    buf_free(&transfer->scrubber.held);
    free(transfer);
}

static void finish(struct upstream *transfer, CURLcode result)
{
    AUTO_BUF struct buf rest = {0};
    scrubber_finish(&transfer->scrubber, &rest);
    if (result == CURLE_OK && rest.length)
        transfer->handlers->on_body(transfer->context, rest.data, rest.length);
    const char *error = result != CURLE_OK ? (*transfer->error ? transfer->error : curl_easy_strerror(result))
                        : !transfer->head_sent ? "the server sent no reply"
                                               : NULL;
    bool untrusted = result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
    transfer->handlers->on_end(transfer->context, error, !untrusted);
    upstream_cancel(transfer);
}

static void drive(evutil_socket_t fd, short what, void *unused)
{
    (void)unused;
    int count;
    int flags = (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0);
    curl_multi_socket_action(engine.multi, what & EV_TIMEOUT ? CURL_SOCKET_TIMEOUT : fd, flags, &count);
    for (const CURLMsg *message; (message = curl_multi_info_read(engine.multi, &count));) {
        void *transfer = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
        if (message->msg == CURLMSG_DONE)
            finish(transfer, message->data.result);
    }
}

static int watch_socket(CURL *easy, curl_socket_t fd, int wanted, void *unused, void *assigned)
{
    (void)easy;
    (void)unused;
    if (assigned)
        event_free(assigned);
    if (wanted == CURL_POLL_REMOVE)
        return 0;
    int what = (wanted & CURL_POLL_IN ? EV_READ : 0) | (wanted & CURL_POLL_OUT ? EV_WRITE : 0);
    struct event *event = must_exist(event_new(engine.events, fd, (short)(what | EV_PERSIST), drive, NULL));
    curl_multi_assign(engine.multi, fd, event);
    return event_add(event, NULL);
}

static int set_timer(CURLM *multi, long milliseconds, void *unused)
{
    (void)multi;
    (void)unused;
    struct timeval delay = {milliseconds / 1000, milliseconds % 1000 * 1000};
    return milliseconds < 0 ? event_del(engine.timer) : event_add(engine.timer, &delay);
}

int upstream_init(struct event_base *events)
{
    engine.events = events;
    engine.timer = must_exist(evtimer_new(events, drive, NULL));
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return fail("cannot start libcurl");
    engine.multi = must_exist(curl_multi_init());
    curl_multi_setopt(engine.multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(engine.multi, CURLMOPT_TIMERFUNCTION, set_timer);
    return 0;
}

/* libcurl has decoded the body, and a cookie would be a credential. */
static bool is_passed_back(const char *line)
{
    AUTO_FREE char *name = xstrndup(line, strcspn(line, ": \t"));
    return *name && line[strlen(name)] == ':' && !strpbrk(line, "\r\n") && !http_is_hop_header(name) &&
           strcasecmp(name, "content-encoding") != 0 && strcasecmp(name, "set-cookie") != 0;
}

static size_t on_header(const char *bytes, size_t size, size_t count, void *context)
{
    struct upstream *transfer = context;
    size_t length = size * count;
    while (length && (bytes[length - 1] == '\n' || bytes[length - 1] == '\r'))
        length--;
    if (transfer->head_sent) /* trailers */
        return size * count;
    if (length) {
        AUTO_BUF struct buf line = {0};
        scrubber_feed(&transfer->scrubber, bytes, length, &line);
        scrubber_finish(&transfer->scrubber, &line);
        if (is_passed_back(line.data))
            strv_add(&transfer->reply_headers, line.data);
        return transfer->reply_headers.count > 256 ? 0 : size * count;
    }
    long status = 0;
    curl_easy_getinfo(transfer->easy, CURLINFO_RESPONSE_CODE, &status);
    transfer->head_sent = status >= 200;
    if (transfer->head_sent)
        transfer->handlers->on_head(transfer->context, (unsigned)status, &transfer->reply_headers);
    strv_free(&transfer->reply_headers);
    return size * count;
}

static size_t on_body(const char *bytes, size_t size, size_t count, void *context)
{
    struct upstream *transfer = context;
    if (!transfer->head_sent)
        return 0;
    transfer->paused = transfer->handlers->is_congested(transfer->context);
    if (transfer->paused)
        return CURL_WRITEFUNC_PAUSE;
    AUTO_BUF struct buf clean = {0};
    scrubber_feed(&transfer->scrubber, bytes, size * count, &clean);
    if (clean.length)
        transfer->handlers->on_body(transfer->context, clean.data, clean.length);
    return size * count;
}

void upstream_resume(struct upstream *transfer)
{
    if (transfer->paused) {
        transfer->paused = false;
        curl_easy_pause(transfer->easy, CURLPAUSE_CONT);
    }
}

/* An option that did not take could be one that protects the key, so the proxy stops. */
#define SET(easy, option, value)                               \
    do {                                                       \
        if (curl_easy_setopt(easy, option, value) != CURLE_OK) \
            abort();                                           \
    } while (0)

static void set_transport(CURL *easy, const struct route *route)
{
    SET(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    SET(easy, CURLOPT_PROXY, "");
    SET(easy, CURLOPT_FOLLOWLOCATION, 0L); /* the key goes to one server only */
    SET(easy, CURLOPT_SSL_VERIFYPEER, 1L);
    SET(easy, CURLOPT_SSL_VERIFYHOST, 2L);
    SET(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    SET(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1); /* HTTP/2 buffers while it is paused */
    SET(easy, CURLOPT_ACCEPT_ENCODING, "identity");
    SET(easy, CURLOPT_CONNECTTIMEOUT, 30L);
    SET(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    SET(easy, CURLOPT_NOSIGNAL, 1L);
    if (route->ca.length) {
        struct curl_blob blob = {.data = route->ca.data, .len = route->ca.length, .flags = CURL_BLOB_NOCOPY};
        SET(easy, CURLOPT_CAINFO_BLOB, &blob);
        SET(easy, CURLOPT_CAINFO, NULL);
        SET(easy, CURLOPT_CAPATH, NULL);
    }
}

struct upstream *upstream_start(const struct routes *routes, const struct verdict *verdict,
                                const struct http_request *request, const struct upstream_handlers *handlers,
                                void *context)
{
    struct upstream *transfer = xcalloc(1, sizeof *transfer);
    CURL *easy = must_exist(curl_easy_init());
    *transfer = (struct upstream){
        .easy = easy,
        .handlers = handlers,
        .context = context,
        .scrubber.secret = verdict->route->key,
    };
    AUTO_STRV struct strv lines = {0};
    route_headers(routes, verdict->route, request, &lines);
    strv_add(&lines, "Expect:"); /* an empty value turns off libcurl's own */
    STRV_FOR_EACH (line, &lines)
        transfer->request_headers = must_exist(curl_slist_append(transfer->request_headers, *line));

    AUTO_FREE char *url = route_url(verdict, request);
    set_transport(easy, verdict->route);
    SET(easy, CURLOPT_URL, url);
    SET(easy, CURLOPT_HTTPHEADER, transfer->request_headers);
    if (streq(request->method, "POST")) {
        SET(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.length);
        SET(easy, CURLOPT_POSTFIELDS, request->body.data ?: "");
    }
    SET(easy, CURLOPT_HEADERFUNCTION, on_header);
    SET(easy, CURLOPT_HEADERDATA, transfer);
    SET(easy, CURLOPT_WRITEFUNCTION, on_body);
    SET(easy, CURLOPT_WRITEDATA, transfer);
    SET(easy, CURLOPT_ERRORBUFFER, transfer->error);
    SET(easy, CURLOPT_PRIVATE, transfer);
    if (curl_multi_add_handle(engine.multi, easy) != CURLM_OK)
        abort();
    return transfer;
}
