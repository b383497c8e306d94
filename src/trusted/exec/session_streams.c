/* A call's input and output, in the supervisor. */
#include "trusted/exec/session.h"

#include "common/base/clock.h"
#include "common/base/fd.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

int session_watch(struct exec_session *session, int fd)
{
    struct exec_relay *relay = session->relay;
    if (relay->epoll < 0)
        relay->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ||
        epoll_ctl(relay->epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) < 0)
        return fail_errno("cannot hand over the command");
    return 0;
}

void session_unwatch(const struct exec_session *session, int fd)
{
    if (fd >= 0)
        epoll_ctl(session->relay->epoll, EPOLL_CTL_DEL, fd, NULL);
}

int session_take_streams(struct exec_session *session, struct message *request)
{
    struct job_settings *settings = &session->settings;
    *settings = (struct job_settings){.streams = {request->fd_count == 4 ? STREAM_PIPE : STREAM_NULL},
                                      .umask = session->relay->job->settings.umask};
    if (request->length == sizeof *settings)
        memcpy(settings, request->body, sizeof *settings);
    settings->kind = call_job_kind(&session->call);
    settings->reports_launch = session->call.in_background;
    settings->max_bytes = session->call.max_bytes ?: settings->kind == JOB_KIND_WRITE ? 0 : INT64_MAX;
    settings->deadline = NEVER;

    /* The sandbox may get a pipe, and no other descriptor of the host's. */
    size_t wanted = 0;
    bool is_sound = settings->streams[STDIN_FILENO] == STREAM_NULL || !session->call.input.length;
    FOR_EACH (kind, settings->streams)
        wanted += *kind == STREAM_PIPE;
    for (size_t i = 1; i < request->fd_count; i++) {
        struct stat status;
        is_sound &= fstat(request->fds[i], &status) == 0 && S_ISFIFO(status.st_mode);
        session->streams.fds[session->streams.fd_count++] = take_fd(&request->fds[i]);
    }
    if (session->call.in_background)
        is_sound &= !request->length && !session->streams.fd_count;
    else
        is_sound &= session->streams.fd_count == wanted;
    return is_sound ? 0 : fail("the call is malformed");
}

/* Takes over both descriptors. The pump gets its thread only once there is something to carry. */
static int add_pump(struct exec_session *session, int stream, int from, int to)
{
    static const char *const names[] = AUDIT_OUTPUT_FILES;
    struct console *console = session->relay->control->console;
    session->file_names[stream] = xformat(EXEC_OUTPUT_FILE, (uintmax_t)session->result.number, names[stream]);
    session->outputs[stream] = (struct output_pump){.account = &console->account,
                                                    .kept_name = session->file_names[stream],
                                                    .kept_fd = -1,
                                                    .state = PUMP_WAITING,
                                                    .from = from,
                                                    .to = to,
                                                    .finished = console->finished,
                                                    .stop = &session->stop,
                                                    .is_background = session->call.in_background};
    return session_watch(session, from);
}

int session_pump_terminal(struct exec_session *session, int master, int to)
{
    return add_pump(session, 0, master, to);
}

/* Takes over `from`: the input that came with the call, or the caller's pipe. */
static int feed_input(struct exec_session *session, int from, struct message *start)
{
    int ends[2];
    session->input.from = from;
    if (from < 0)
        return fail_errno("cannot pass on the input");
    if (console_make_pipe(ends, session->relay->container->owner) < 0)
        return -1;
    session->settings.streams[STDIN_FILENO] = STREAM_PIPE;
    start->fds[start->fd_count++] = fcntl(ends[0], F_DUPFD_CLOEXEC, 0);
    session->input = (struct input_pump){.from = from, .to = ends[1], .unread = ends[0]};
    return input_pump_start(&session->input);
}

int session_open_streams(struct exec_session *session, struct message *start)
{
    const enum stream_kind *kinds = session->settings.streams;
    uid_t owner = session->relay->container->owner;
    int *given = session->streams.fds;
    const struct buf *input = &session->call.input;
    if (kinds[STDIN_FILENO] == STREAM_PIPE && session->may_repeat) {
        if (feed_input(session, take_fd(given++), start) < 0)
            return -1;
    } else if (kinds[STDIN_FILENO] == STREAM_PIPE) {
        if (owner != (uid_t)-1 && fchown(*given, owner, owner) < 0) /* as in console_make_pipe */
            return fail_errno("cannot pass on the input");
        start->fds[start->fd_count++] = take_fd(given++);
    } else if (input->length &&
               feed_input(session, message_attachment(input->data, input->length), start) < 0) {
        return -1;
    }
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        if (kinds[stream] != STREAM_PIPE)
            continue;
        int ends[2], to = session->call.in_background ? -1 : take_fd(given++);
        if (session->settings.kind >= JOB_KIND_READ) {
            start->fds[start->fd_count++] = to;
            continue;
        }
        if (console_make_pipe(ends, owner) < 0) {
            close_fd(&to);
            return -1;
        }
        start->fds[start->fd_count++] = ends[1];
        if (add_pump(session, stream, ends[0], to) < 0)
            return -1;
    }
    return 0;
}

static void wake_pump(struct exec_session *session, struct output_pump *pump, short events)
{
    session_unwatch(session, pump->from);
    if ((events & POLLIN) && session->stop < 0)
        session->stop = eventfd(0, EFD_CLOEXEC);
    output_pump_wake(pump, events);
}

static bool has_lingered_too_long(struct exec_session *session, bool is_writing, uint64_t now)
{
    session->lingered += is_writing ? 0 : now - session->tended_at;
    session->tended_at = now;
    return session->lingered >= MAX_LINGER || session->bytes - session->bytes_at_end > MAX_LINGER_BYTES;
}

void session_tend_streams(struct exec_session *session)
{
    enum {
        /* Room in a caller's pipe for all that an ended command can have left on the way. */
        FINAL_PIPE_BYTES = 1 << 20,
    };
    uint64_t bytes = 0, now = clock_now();
    bool is_writing = false, has_ended = session->state == SESSION_ENDED;
    bool is_quiet = has_ended && now - session->quiet_since >= DRAIN_TIMEOUT;
    FOR_EACH (pump, session->outputs) {
        struct pollfd watch = {.fd = pump->from, .events = POLLIN};
        if (pump->state == PUMP_WAITING && (poll(&watch, 1, 0) > 0 || is_quiet))
            wake_pump(session, pump, watch.revents);
        bytes += pump->seen;
        is_writing |= pump->writing;
        if (has_ended && pump->state == PUMP_RUNNING)
            fcntl(pump->to, F_SETPIPE_SZ, FINAL_PIPE_BYTES);
        if (pump->state == PUMP_DONE)
            close_fd(&pump->to);
        if (output_pump_check(pump) < 0)
            run_end(session->relay->control, OUTCOME_ERROR, STATUS_ERROR);
    }
    bool has_moved = bytes != session->bytes || is_writing;
    if (is_quiet && !has_moved)
        eventfd_write(session->stop, 1);
    if (is_quiet || has_moved)
        session->quiet_since = now;
    session->bytes = bytes;
    if (has_ended && !session->call.in_background && has_lingered_too_long(session, is_writing, now)) {
        FOR_EACH (pump, session->outputs)
            pump->is_cut = true;
        eventfd_write(session->stop, 1);
    }
}

bool session_is_drained(const struct exec_session *session)
{
    FOR_EACH (pump, session->outputs)
        if (pump->state == PUMP_WAITING || pump->state == PUMP_RUNNING)
            return false;
    return true;
}

const char *session_why_incomplete(const struct exec_session *session)
{
    FOR_EACH (pump, session->outputs) {
        if (pump->was_limited)
            return "the command's output is not complete: the run reached its output limit";
        if (pump->keep_error || pump->error)
            return "the command's output is not complete: it could not be kept or passed on";
    }
    return session_is_drained(session)
               ? NULL
               : "the command's output is not complete: the run ended before it was read";
}

bool session_close_streams(struct exec_session *session)
{
    message_close(&session->streams);
    input_pump_stop(&session->input);
    if (session->may_repeat && session->input.has_carried)
        approvals_forget_last_call(session->relay->approvals);
    close_fd(&session->input.from);
    close_fd(&session->input.to);
    close_fd(&session->input.unread);
    FOR_EACH (pump, session->outputs) {
        if (pump->state == PUMP_WAITING)
            wake_pump(session, pump, 0);
        console_seal_pump(session->relay->control->console, pump);
    }
    if (!session_is_drained(session))
        return false;
    for (size_t i = 0; i < COUNT(session->outputs); i++) {
        if (session->outputs[i].state == PUMP_DONE)
            close_fd(&session->outputs[i].to);
        free(session->file_names[i]);
    }
    close_fd(&session->stop);
    return true;
}
