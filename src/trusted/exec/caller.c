#include "trusted/exec/caller.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/protocol/file_stream.h"
#include "trusted/control/run_client.h"

#include <signal.h>
#include <stdio.h>

enum {
    CHUNK = 65536
};

static int fail_not_running(const struct record *record)
{
    return fail("run %s is not running: its outcome is '%s'%s%s", record->id.text,
                outcome_name(record->outcome), record->reason ? ", because " : "", record->reason ?: "");
}

int call_connect(const struct record *record)
{
    if (record->outcome != OUTCOME_RUNNING)
        return fail_not_running(record);
    int channel = run_socket_connect(record->dir);
    return channel < 0 ? fail_context("cannot enter run %s", record->id.text) : channel;
}

void call_take_result(const struct message *message, struct call_result *result)
{
    if (message->type == CALL_ENDED && message->length == sizeof *result) {
        memcpy(result, message->body, sizeof *result);
    } else if (message->type == MESSAGE_ERROR) {
        message_adopt_error(message);
        *result = (struct call_result){.end = CALL_FAILED, .exit_code = STATUS_ERROR, .why = *last_error()};
    } else {
        *result = (struct call_result){.end = CALL_CUT_SHORT,
                                       .exit_code = 128 + SIGKILL,
                                       .why.message = "the sandbox ended before the command did"};
    }
}

void call_explain_end(const struct state *state, const struct run_id *id, struct call_result *result)
{
    AUTO_RECORD struct record record = RECORD_CLOSED;
    uint64_t deadline = clock_now() + 10 * SECOND;
    if (result->end != CALL_CUT_SHORT || *result->limit || record_open(&record, state, id) < 0)
        return;
    while (record.outcome == OUTCOME_RUNNING && clock_now() < deadline && record_reread(&record, state) == 0)
        clock_sleep(5 * MILLISECOND);
    if (!record_is_over(&record))
        return;
    fail_not_running(&record);
    result->why = *last_error();
    snprintf(result->limit, sizeof result->limit, "%s", record.limit ?: "");
}

int caller_start(struct caller *caller, const struct record *record, struct call *call)
{
    AUTO_MESSAGE struct message request = {
        .type = RUN_CALL, .value = CALL_PROTOCOL, .fds = {call_write(call)}, .fd_count = 1};
    signal(SIGPIPE, SIG_IGN);
    caller->fds[CALLER_CHANNEL] = request.fds[0] < 0 ? -1 : call_connect(record);
    if (caller->fds[CALLER_CHANNEL] < 0) {
        caller->result.end = request.fds[0] < 0 ? CALL_FAILED : CALL_CUT_SHORT;
        caller->result.why = *last_error();
        return -1;
    }
    if (call->input.length > CALL_MAX_INPUT) {
        caller->unsent = call->input;
        call->input = (struct buf){0};
    }
    bool has_input = caller->streams_input || caller->passes_stdin || caller->unsent.length;
    for (int stream = !has_input; stream <= CALLER_STDERR && !call->in_background; stream++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
            return fail_errno("cannot make a pipe");
        caller->fds[stream] = ends[stream == CALLER_STDIN];
        request.fds[request.fd_count++] = ends[stream != CALLER_STDIN];
        if (call->is_tree)
            fcntl(ends[0], F_SETPIPE_SZ, FILE_STREAM_PIPE_BYTES);
        else
            fcntl(caller->fds[stream], F_SETFL, O_NONBLOCK);
    }
    if (caller->passes_stdin) {
        caller->pump = (struct input_pump){.from = STDIN_FILENO,
                                           .to = take_fd(&caller->fds[CALLER_STDIN]),
                                           .unread = fcntl(request.fds[1], F_DUPFD_CLOEXEC, 0)};
        if (input_pump_start(&caller->pump) < 0)
            return -1;
    }
    /* A supervisor that has gone shows when its answer is read. */
    message_send_whole(caller->fds[CALLER_CHANNEL], &request);
    return 0;
}

void caller_watch(const struct caller *caller, struct pollfd *watch)
{
    for (int i = 0; i < CALLER_FDS; i++)
        watch[i] = (struct pollfd){.fd = caller->fds[i], .events = i == CALLER_STDIN ? POLLOUT : POLLIN};
    if (caller->fds[CALLER_STDIN] >= 0 && caller->unsent_at == caller->unsent.length)
        watch[CALLER_STDIN] = (struct pollfd){.fd = -1};
}

static void send_input(struct caller *caller)
{
    struct buf *unsent = &caller->unsent;
    ssize_t moved = write(caller->fds[CALLER_STDIN], unsent->data + caller->unsent_at,
                          unsent->length - caller->unsent_at);
    caller->unsent_at += moved > 0 ? (size_t)moved : 0;
    if ((moved < 0 && errno != EAGAIN) || caller->unsent_at == unsent->length)
        close_fd(&caller->fds[CALLER_STDIN]);
}

static void keep_end(struct caller *caller, struct buf *output)
{
    if (output->length <= caller->max_kept)
        return;
    size_t dropped = output->length - caller->max_kept;
    for (int i = 0; i < 3 && (output->data[dropped] & 0xc0) == 0x80; i++) /* the rest of a character */
        dropped++;
    buf_consume(output, dropped);
    caller->is_truncated = true;
}

/* Returns whether there may be more. */
static bool take_output(struct caller *caller, int stream)
{
    struct buf *output = &caller->output[stream];
    ssize_t got = read(caller->fds[stream], buf_reserve(output, CHUNK), CHUNK);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        close_fd(&caller->fds[stream]);
    if (got <= 0)
        return false;
    buf_resize(output, output->length + (size_t)got);
    caller->received += stream == CALLER_STDOUT ? (size_t)got : 0;
    if (output->length / 2 > caller->max_kept)
        keep_end(caller, output);
    return true;
}

bool caller_advance(struct caller *caller, const struct pollfd *watch)
{
    if (watch[CALLER_STDIN].revents)
        send_input(caller);
    if (watch[CALLER_CHANNEL].revents) {
        AUTO_MESSAGE struct message message;
        message_receive(caller->fds[CALLER_CHANNEL], &message);
        call_take_result(&message, &caller->result);
        close_fd(&caller->fds[CALLER_CHANNEL]);
        close_fd(&caller->fds[CALLER_STDIN]);
    }
    bool has_ended = caller->fds[CALLER_CHANNEL] < 0;
    for (int stream = CALLER_STDOUT; stream <= CALLER_STDERR; stream++)
        while (caller->fds[stream] >= 0 && (has_ended || watch[stream].revents) &&
               take_output(caller, stream) && has_ended)
            ;
    /* From a guest, the last of a file may come after the result. */
    bool is_short = caller->result.end == CALL_EXITED && caller->received < caller->result.sent;
    if (!has_ended || (is_short && caller->fds[CALLER_STDOUT] >= 0))
        return false;
    if (is_short)
        call_take_result(&(struct message){.type = MESSAGE_CLOSED}, &caller->result);
    FOR_EACH (output, caller->output)
        keep_end(caller, output);
    return true;
}

int caller_finish(struct caller *caller)
{
    struct pollfd watch[CALLER_FDS];
    do {
        caller_watch(caller, watch);
        poll(watch, COUNT(watch), -1);
    } while (!caller_advance(caller, watch));
    error_restore(&caller->result.why);
    return caller->result.end < CALL_REFUSED ? 0 : -1;
}

void caller_close(struct caller *caller)
{
    for (int i = CALLER_FDS; i-- > 0;) /* the channel first, so that half an input cannot pass for all */
        close_fd(&caller->fds[i]);
    input_pump_stop(&caller->pump);
    FOR_EACH (output, caller->output)
        buf_free(output);
    buf_free(&caller->unsent);
}
