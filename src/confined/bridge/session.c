#include "confined/bridge/session.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "confined/bridge/from_guest.h"

#include <sys/param.h>

#define FINISH_TIMEOUT (3 * SECOND)

/* The kinds of channel on which the supervisor sends, as bits. */
enum {
    MAIN_CHANNEL = 1 << 0,
    EXEC_CHANNEL = 1 << 1, /* of one `cordon exec` */
};

/* Where a message came from. It is the context of the handlers in supervisor_messages. */
struct origin {
    struct session *session;
    uint16_t stream;
};

void session_finish(struct session *session)
{
    if (session->finish_by != NEVER)
        return;
    link_send(&session->link, FRAME_FINISH, 0, NULL, 0);
    session->finish_by = clock_now() + FINISH_TIMEOUT;
    session->is_paused = false;
}

bool session_is_over(const struct session *session)
{
    const struct mux_stream *main = &session->link.streams[MAIN_STREAM];
    return session->last.type != MESSAGE_CLOSED || main->kind == MUX_FREE || main->sent_close;
}

static int send_attachment(struct link *link, int fd)
{
    AUTO_BUF struct buf bytes = {0};
    if (read_all(fd, &bytes, (size_t)64 << 20) < 0)
        return fail_errno("cannot read the command");
    for (size_t at = 0; at < bytes.length; at += FRAME_MAX_BYTES)
        link_send(link, FRAME_ATTACHMENT, 0, bytes.data + at, MIN(FRAME_MAX_BYTES, bytes.length - at));
    return 0;
}

/* What the host does with one of the supervisor's descriptors, going by the descriptor's type. */
static enum mux_kind host_kind_of(int fd)
{
    struct stat status = {0};
    fstat(fd, &status);
    if (S_ISSOCK(status.st_mode))
        return MUX_CHANNEL;
    if (!S_ISFIFO(status.st_mode))
        return MUX_ATTACHMENT;
    return (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY ? MUX_LAZY_SOURCE : MUX_SINK;
}

/* Sends a message on to the guest. Each descriptor becomes a stream, for which the guest makes its own. */
static int forward(void *context, struct message *message)
{
    static const enum mux_kind guest_kinds[] = {
        [MUX_CHANNEL] = MUX_CHANNEL,
        [MUX_ATTACHMENT] = MUX_ATTACHMENT,
        [MUX_LAZY_SOURCE] = MUX_LAZY_SINK,
        [MUX_SINK] = MUX_SOURCE,
    };
    const struct origin *origin = context;
    struct link *link = &origin->session->link;
    struct message_header header = {
        .type = message->type, .value = message->value, .count = (uint32_t)message->fd_count};
    for (size_t i = 0; i < message->fd_count; i++) {
        enum mux_kind kind = host_kind_of(message->fds[i]);
        int stream = kind == MUX_ATTACHMENT ? send_attachment(link, message->fds[i])
                                            : link_open(link, kind, take_fd(&message->fds[i]));
        if (stream < 0)
            return -1;
        header.fds[i].stream = (uint16_t)stream;
        header.fds[i].kind = (uint16_t)guest_kinds[kind];
    }
    link_send_message(link, origin->stream, &header, message);
    return 0;
}

/* The main loop stops the monitor itself when `is_paused` is set, so a guest cannot ignore a pause. */
static int on_pause_or_resume(void *origin, struct message *message)
{
    struct session *session = ((struct origin *)origin)->session;
    session->is_paused = message->type == JOB_PAUSE && session->finish_by == NEVER;
    return forward(origin, message);
}

static int on_socket_channel(void *origin, struct message *message)
{
    ((struct origin *)origin)->session->sockets = take_fd(&message->fds[0]);
    return 0;
}

static int on_finish(void *origin, struct message *message)
{
    (void)message;
    session_finish(((struct origin *)origin)->session);
    return 0;
}

/* All that the supervisor may send once the guest runs. Before that, main.c expects each message in turn. */
static const struct message_rule supervisor_messages[] = {
    {JOB_SERVICE, MAIN_CHANNEL, NO_BODY, FDS(2, 2), forward},
    {JOB_START, MAIN_CHANNEL, NO_BODY, FDS(1, 4), forward},
    {JOB_EXEC, MAIN_CHANNEL, NO_BODY, FDS(2, 5), forward},
    {JOB_FREEZE, MAIN_CHANNEL, NO_BODY, FDS(1, 1), forward},
    {JOB_TARGET, MAIN_CHANNEL, BODY_UP_TO(MAX_TARGET_BYTES), NO_FDS, forward},
    {JOB_CLOSE, MAIN_CHANNEL, NO_BODY, NO_FDS, forward},
    {JOB_KILL, EXEC_CHANNEL, NO_BODY, NO_FDS, forward},
    {JOB_WRITE, EXEC_CHANNEL, NO_BODY, FDS(1, 1), forward},
    {JOB_MERGE_GIT, EXEC_CHANNEL, NO_BODY, NO_FDS, forward},
    {JOB_FOREGROUND, MAIN_CHANNEL | EXEC_CHANNEL, NO_BODY, NO_FDS, forward},
    {JOB_PAUSE, MAIN_CHANNEL, NO_BODY, NO_FDS, on_pause_or_resume},
    {JOB_RESUME, MAIN_CHANNEL, NO_BODY, NO_FDS, on_pause_or_resume},
    {JOB_PAUSE, EXEC_CHANNEL, NO_BODY, NO_FDS, forward},
    {JOB_RESUME, EXEC_CHANNEL, NO_BODY, NO_FDS, forward},
    {JOB_SOCKETS, MAIN_CHANNEL, NO_BODY, FDS(1, 1), on_socket_channel},
    {VM_FINISH, MAIN_CHANNEL, NO_BODY, NO_FDS, on_finish},
};

static int on_channel(struct link *link, uint16_t stream)
{
    AUTO_MESSAGE struct message message;
    if (message_receive(link->streams[stream].fd, &message) < 0 || message.type == MESSAGE_CLOSED) {
        link_close(link, stream);
        return 0;
    }
    unsigned state = stream == MAIN_STREAM ? MAIN_CHANNEL : EXEC_CHANNEL;
    const struct message_rule *rule =
        message_find_rule(supervisor_messages, COUNT(supervisor_messages), state, &message);
    if (!rule)
        return fail("the supervisor sent a message that is not allowed (%u)", message.type);
    return rule->handle(&(struct origin){(struct session *)link, stream}, &message);
}

bool session_watch_terminals(struct session *session)
{
    struct link *link = &session->link;
    bool has_terminal = false;
    for (size_t number = 0; number < link->stream_count; number++) {
        struct mux_stream *stream = &link->streams[number];
        struct winsize size;
        uint64_t note;
        if (stream->kind != MUX_TERMINAL || ioctl(stream->fd, TIOCGWINSZ, &size) < 0)
            continue;
        _Static_assert(sizeof note == sizeof size, "a size fits in a note");
        memcpy(&note, &size, sizeof note);
        if (note != stream->note)
            link_send(link, FRAME_SIZE, (uint16_t)number, &size, sizeof size);
        stream->note = note;
        has_terminal = true;
    }
    return has_terminal;
}

void session_open(struct session *session, const struct vm_plan *plan, int supervisor, int channel)
{
    session->link.fd = channel;
    session->link.is_host = true;
    session->link.on_frame = from_guest_take_frame;
    session->link.on_channel = on_channel;
    session->plan = plan;
    session->supervisor = supervisor;
    session->sockets = -1;
    session->heard_at = clock_now();
    session->finish_by = NEVER;
    link_open(&session->link, MUX_CHANNEL, fcntl(supervisor, F_DUPFD_CLOEXEC, 0));
}
