#include "features/mcp/server.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "features/mcp/tools.h"

#include <limits.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/signalfd.h>

#define NEW_VERSION "2026-07-28"
#define MAX_LINE_BYTES ((size_t)32 << 20)
#define PROGRESS_INTERVAL (10 * SECOND) /* a client may drop a call that is silent for long */
#define LAST_CALLS_TIMEOUT (5 * SECOND) /* for those that are going when stdin ends */
#define INSTRUCTIONS                                                                                       \
    "These tools act in a sandbox with a private copy of the project. A human reviews the changes before " \
    "they reach the real one."

static const char *const old_versions[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};

enum {
    MAX_CALLS = 64,
    READ_BYTES = 65536,
};

enum {
    PARSE_ERROR = -32700,
    INVALID_REQUEST = -32600,
    METHOD_NOT_FOUND = -32601,
    INVALID_PARAMS = -32602,
    INTERNAL_ERROR = -32603,
    UNSUPPORTED_VERSION = -32022,
};

struct pending_call {
    struct mcp_request request;
    struct caller caller;
    uint64_t began, reported_at;
};

struct mcp_server {
    const struct state *state;
    const struct run_id *id;
    bool is_initialized;
    bool has_lost_client;
    int signals;
    struct buf input;
    bool skips_line; /* the rest of one that is too long */
    struct pending_call calls[MAX_CALLS];
    size_t call_count;
};

static json_t *id_to_json(const struct buf *id)
{
    if (!id->length)
        return json_null();
    return *id->data == 'n' ? json_integer(strtoll(id->data + 1, NULL, 10))
                            : json_data(&(struct buf){id->data + 1, id->length - 1, 0});
}

static void send_line(struct mcp_server *server, json_t *message)
{
    AUTO_BUF struct buf line = {0};
    json_add_line(&line, message);
    json_decref(message);
    /* In pieces that cannot block, so that a signal is heard while the client does not read. */
    for (size_t at = 0; at < line.length && !server->has_lost_client; at += PIPE_BUF) {
        struct pollfd watch[] = {{.fd = server->signals, .events = POLLIN},
                                 {.fd = STDOUT_FILENO, .events = POLLOUT}};
        TEMP_FAILURE_RETRY(poll(watch, COUNT(watch), -1));
        server->has_lost_client = !watch[1].revents || write_all(STDOUT_FILENO, line.data + at,
                                                                 MIN(PIPE_BUF, line.length - at)) < 0;
    }
}

static bool is_new_era(const struct mcp_request *request)
{
    return request->fields[REQUEST_META_VERSION].data != NULL;
}

static json_t *server_info(void)
{
    return json_pack("{s:s, s:s}", "name", "cordon", "version", CORDON_VERSION);
}

/* These two take over their last argument. */
static void send_result(struct mcp_server *server, const struct mcp_request *request, json_t *result)
{
    if (is_new_era(request))
        json_object_update_new(result, json_pack("{s:s, s:{s:o}}", "resultType", "complete", "_meta",
                                                 "io.modelcontextprotocol/serverInfo", server_info()));
    send_line(server, json_pack("{s:s, s:o, s:o}", "jsonrpc", "2.0", "id",
                                id_to_json(&request->fields[REQUEST_ID]), "result", result));
}

/* The last error is its message. */
static void send_error(struct mcp_server *server, const struct mcp_request *request, int code, json_t *data)
{
    send_line(server, json_pack("{s:s, s:o, s:{s:i, s:o, s:o*}}", "jsonrpc", "2.0", "id",
                                id_to_json(&request->fields[REQUEST_ID]), "error", "code", code, "message",
                                json_text(last_error()->message), "data", data));
}

static json_t *cacheable(const struct mcp_request *request, json_t *result)
{
    if (is_new_era(request))
        json_object_update_new(result, json_pack("{s:i, s:s}", "ttlMs", 3600000, "cacheScope", "private"));
    return result;
}

static void on_initialize(struct mcp_server *server, struct mcp_request *request)
{
    const char *version = old_versions[0];
    FOR_EACH (known, old_versions)
        version = streq(*known, request->fields[REQUEST_VERSION].data ?: "") ? *known : version;
    server->is_initialized = true;
    send_result(server, request,
                json_pack("{s:s, s:{s:{}}, s:o, s:s}", "protocolVersion", version, "capabilities", "tools",
                          "serverInfo", server_info(), "instructions", INSTRUCTIONS));
}

static void on_ping(struct mcp_server *server, struct mcp_request *request)
{
    send_result(server, request, json_object());
}

static void on_discover(struct mcp_server *server, struct mcp_request *request)
{
    send_result(server, request,
                cacheable(request, json_pack("{s:[s], s:{s:{}}, s:s}", "supportedVersions", NEW_VERSION,
                                             "capabilities", "tools", "instructions", INSTRUCTIONS)));
}

static void on_list(struct mcp_server *server, struct mcp_request *request)
{
    send_result(server, request, cacheable(request, json_pack("{s:o}", "tools", mcp_tools_list())));
}

static void on_call(struct mcp_server *server, struct mcp_request *request)
{
    const char *tool = request->fields[REQUEST_TOOL].data ?: "";
    AUTO_RECORD struct record record = RECORD_CLOSED;
    AUTO_CALL struct call call = {0};
    struct caller caller = {CALLER_NEW};
    if (!mcp_tool_exists(tool)) {
        fail("there is no tool named '%.128s'", tool);
        send_error(server, request, INVALID_PARAMS, NULL);
        return;
    }
    int result = server->call_count == MAX_CALLS ? fail("%d calls are going already", MAX_CALLS)
                                                 : mcp_tool_prepare(request, &call, &caller);
    if (result < 0 || record_open(&record, server->state, server->id) < 0 ||
        caller_start(&caller, &record, &call) < 0) {
        caller.result.why = *last_error();
        call_explain_end(server->state, server->id, &caller.result);
        error_restore(&caller.result.why);
        send_result(server, request, mcp_tool_failure());
        caller_close(&caller);
        return;
    }
    server->calls[server->call_count++] = (struct pending_call){*request, caller, clock_now(), clock_now()};
    *request = (struct mcp_request){0};
}

static void forget_call(struct mcp_server *server, size_t index)
{
    caller_close(&server->calls[index].caller);
    mcp_request_free(&server->calls[index].request);
    server->calls[index] = server->calls[--server->call_count];
}

static void cancel(struct mcp_server *server, const struct buf *id)
{
    for (size_t i = server->call_count; i-- > 0;) {
        const struct buf *own = &server->calls[i].request.fields[REQUEST_ID];
        if (id->length && own->length == id->length && memcmp(own->data, id->data, id->length) == 0)
            forget_call(server, i);
    }
}

static const struct {
    const char *name;
    bool is_old, is_new, needs_opening;
    void (*handle)(struct mcp_server *server, struct mcp_request *request);
} methods[] = {
    {"initialize", true, false, false, on_initialize},   {"ping", true, false, false, on_ping},
    {"server/discover", false, true, true, on_discover}, {"tools/list", true, true, true, on_list},
    {"tools/call", true, true, true, on_call},
};

static void dispatch(struct mcp_server *server, struct mcp_request *request)
{
    const char *method = request->fields[REQUEST_METHOD].data,
               *version = request->fields[REQUEST_META_VERSION].data;
    if (version && !streq(version, NEW_VERSION)) {
        fail("this version of the protocol is not supported");
        send_error(server, request, UNSUPPORTED_VERSION,
                   json_pack("{s:[s], s:o}", "supported", NEW_VERSION, "requested", json_text(version)));
        return;
    }
    FOR_EACH (row, methods) {
        if (!streq(row->name, method) || (version && !row->is_new))
            continue;
        if (version ? request->fields[REQUEST_META_CAPABILITIES].data != NULL
                    : !row->needs_opening || (row->is_old && server->is_initialized)) {
            row->handle(server, request);
            return;
        }
        fail(
            "begin with 'initialize', or give the protocol's version and the client's capabilities in _meta");
        send_error(server, request, INVALID_PARAMS, NULL);
        return;
    }
    fail("there is no method named '%.128s'", method);
    send_error(server, request, METHOD_NOT_FOUND, NULL);
}

static void take_line(struct mcp_server *server, const struct buf *line)
{
    AUTO_MCP_REQUEST struct mcp_request request = {0};
    const struct buf *fields = request.fields;
    if (strspn(line->data, " \t\r") >= line->length)
        return;
    if (mcp_request_parse(line, &request) < 0) {
        send_error(server, &request, INTERNAL_ERROR, NULL);
    } else if (fields[REQUEST_FAULT].data) {
        fail("%s", fields[REQUEST_FAULT].data);
        send_error(server, &request,
                   streq(fields[REQUEST_FAULT].data, FAULT_NOT_JSON) ? PARSE_ERROR : INVALID_REQUEST, NULL);
    } else if (fields[REQUEST_METHOD].data && fields[REQUEST_ID].data) {
        dispatch(server, &request);
    } else if (streq(fields[REQUEST_METHOD].data ?: "", "notifications/cancelled")) {
        cancel(server, &fields[REQUEST_CANCELLED_ID]);
    }
}

/* Returns false at the end of stdin. */
static bool take_input(struct mcp_server *server)
{
    struct buf *input = &server->input;
    size_t searched = input->length, taken = 0;
    ssize_t got = read(STDIN_FILENO, buf_reserve(input, READ_BYTES), READ_BYTES);
    bool has_ended = got == 0 || (got < 0 && errno != EAGAIN);
    buf_resize(input, input->length + (got > 0 ? (size_t)got : 0));
    if (has_ended)
        buf_putc(input, '\n');
    for (char *end; (end = memchr(input->data + searched, '\n', input->length - searched));
         searched = taken) {
        *end = '\0';
        if (!server->skips_line)
            take_line(server, &(struct buf){input->data + taken, (size_t)(end - input->data) - taken, 0});
        server->skips_line = false;
        taken = (size_t)(end - input->data) + 1;
    }
    if (input->length - taken > MAX_LINE_BYTES && !server->skips_line) {
        fail("a message may have at most %zu MiB", MAX_LINE_BYTES >> 20);
        send_error(server, &(struct mcp_request){0}, INVALID_REQUEST, NULL);
        server->skips_line = true;
    }
    if (taken || server->skips_line)
        buf_consume(input, server->skips_line ? input->length : taken);
    return !has_ended;
}

static void advance_call(struct mcp_server *server, size_t index, const struct pollfd *watch)
{
    struct pending_call *call = &server->calls[index];
    const struct buf *fields = call->request.fields;
    if (caller_advance(&call->caller, watch)) {
        call_explain_end(server->state, server->id, &call->caller.result);
        send_result(server, &call->request,
                    mcp_tool_result(fields[REQUEST_TOOL].data, &call->caller, server->id));
        forget_call(server, index);
    } else if (fields[REQUEST_PROGRESS_TOKEN].data && clock_now() - call->reported_at >= PROGRESS_INTERVAL) {
        call->reported_at = clock_now();
        send_line(server,
                  json_pack("{s:s, s:s, s:{s:o, s:I}}", "jsonrpc", "2.0", "method", "notifications/progress",
                            "params", "progressToken", id_to_json(&fields[REQUEST_PROGRESS_TOKEN]),
                            "progress", (json_int_t)((call->reported_at - call->began) / SECOND)));
    }
}

/* Clients end their servers with these, some without closing stdin first. */
static int take_signals(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGHUP);
    sigprocmask(SIG_BLOCK, &set, NULL);
    signal(SIGPIPE, SIG_IGN);
    return signalfd(-1, &set, SFD_CLOEXEC);
}

bool mcp_serve(const struct state *state, const struct run_id *id)
{
    static struct mcp_server server;
    AUTO_CLOSE int signals = take_signals();
    server = (struct mcp_server){.state = state, .id = id, .signals = signals};
    for (uint64_t end_by = NEVER;
         !server.has_lost_client && (end_by == NEVER || (server.call_count && clock_now() < end_by));) {
        struct pollfd watch[2 + MAX_CALLS * CALLER_FDS] = {
            {.fd = signals, .events = POLLIN}, {.fd = end_by == NEVER ? STDIN_FILENO : -1, .events = POLLIN}};
        for (size_t i = 0; i < server.call_count; i++)
            caller_watch(&server.calls[i].caller, watch + 2 + i * CALLER_FDS);
        poll(watch, 2 + server.call_count * CALLER_FDS, server.call_count ? 1000 : -1);
        server.has_lost_client = watch[0].revents;
        for (size_t i = server.call_count; i-- > 0;)
            advance_call(&server, i, watch + 2 + i * CALLER_FDS);
        if (watch[1].revents && !take_input(&server))
            end_by = clock_now() + LAST_CALLS_TIMEOUT;
    }
    bool is_finished = server.call_count == 0;
    while (server.call_count)
        forget_call(&server, 0);
    buf_free(&server.input);
    return is_finished;
}
