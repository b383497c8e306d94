#include "confined/bridge/from_guest.h"

#include "common/base/clock.h"
#include "common/base/fd.h"

#include <sys/wait.h>

#define MIN_USAGE_INTERVAL (100 * MILLISECOND)

/* The states of a job's channel, as bits. The main job is the run's command; any other is a `cordon exec`, or
 * a JOB_FREEZE's. */
enum {
    MAIN_WITHOUT_TERMINAL = 1 << 0,
    MAIN_WITH_TERMINAL = 1 << 1,
    EXEC_WITHOUT_TERMINAL = 1 << 2,
    EXEC_WITH_TERMINAL = 1 << 3,
    MAIN_JOB = MAIN_WITHOUT_TERMINAL | MAIN_WITH_TERMINAL,
    WITHOUT_TERMINAL = MAIN_WITHOUT_TERMINAL | EXEC_WITHOUT_TERMINAL,
};

/* Kept in the `note` of a job's channel, so that a guest gets at most one terminal for each job. */
enum {
    HAS_TERMINAL = 1
};

/* Where a message came from. It is the context of the handlers in guest_messages. */
struct origin {
    struct session *session;
    struct mux_stream *channel;
    bool is_main;
    struct message_header header;
};

static bool has_room(int fd)
{
    return poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 0) > 0;
}

/* Sends a message on to the supervisor. It never blocks, so a guest cannot stall the bridge by flooding. */
static int forward(void *context, struct message *message)
{
    const struct mux_stream *channel = ((struct origin *)context)->channel;
    if (channel->sent_close)
        return 0;
    if (!has_room(channel->fd))
        return message->type == JOB_STOPPED ? 0 : fail("it sends too many messages");
    message_send_whole(channel->fd, message);
    return 0;
}

/* The main job's last message is held back until the machine is off, and nothing after it is read. */
static int on_job_ended(void *context, struct message *message)
{
    struct origin *origin = context;
    struct session *session = origin->session;
    if (!origin->is_main) {
        /* If a limit ended this command, the supervisor must hear of the limit first. */
        if (has_room(session->supervisor))
            message_send_body(session->supervisor, VM_USAGE, 0, &session->usage, sizeof session->usage);
        return forward(origin, message);
    }
    session->last = *message;
    link_abandon(&session->link);
    return 0;
}

static bool is_wait_status(int value)
{
    return value >= 0 && value <= 0xffff &&
           (WIFEXITED(value) ? (value & 0xff) == 0 : WIFSIGNALED(value) && value <= 0xff);
}

static int on_exited(void *origin, struct message *message)
{
    if (!is_wait_status(message->value))
        return fail("a message is not one that it may send");
    return on_job_ended(origin, message);
}

/*
 * Makes a terminal on the host, joins it to a new stream, and returns its master side. The guest's terminal
 * does all the editing and echoing. This one only carries bytes, and holds the size.
 */
static int open_terminal(struct link *link, uint16_t stream)
{
    struct termios modes;
    AUTO_CLOSE int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (master < 0 || ioctl(master, TIOCSPTLCK, &(int){0}) < 0)
        return fail_errno("cannot make a terminal");
    AUTO_CLOSE int slave = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (slave < 0 || tcgetattr(slave, &modes) < 0)
        return fail_errno("cannot make a terminal");
    cfmakeraw(&modes);
    modes.c_lflag |= EXTPROC | ISIG;
    if (tcsetattr(slave, TCSANOW, &modes) < 0)
        return fail_errno("cannot set up the terminal");
    if (link_accept(link, stream, MUX_TERMINAL, take_fd(&slave)) < 0)
        return -1;
    return take_fd(&master);
}

static int on_terminal(void *context, struct message *message)
{
    struct origin *origin = context;
    origin->channel->note |= HAS_TERMINAL;
    message->fds[0] = open_terminal(&origin->session->link, origin->header.fds[0].stream);
    if (message->fds[0] < 0)
        return -1;
    return forward(origin, message);
}

/* All the messages that a guest may send. They are those that a container's init sends; see protocol/init.h.
 */
static const struct message_rule guest_messages[] = {
    {JOB_TERMINAL, WITHOUT_TERMINAL, NO_BODY, FDS(1, 1), on_terminal},
    {JOB_STOPPED, ANY_STATE, NO_BODY, NO_FDS, forward},
    {JOB_SERVICE_NEWS, MAIN_JOB, BODY(struct service_news), NO_FDS, forward},
    {JOB_UNKNOWN_NAME, MAIN_JOB, BODY_UP_TO(MAX_HOST_NAME_BYTES), NO_FDS, forward},
    {JOB_LAUNCHED, EXEC_WITHOUT_TERMINAL | EXEC_WITH_TERMINAL, NO_BODY, NO_FDS, forward},
    {JOB_FROZEN, EXEC_WITHOUT_TERMINAL, NO_BODY, NO_FDS, forward},
    {JOB_WRITTEN, EXEC_WITHOUT_TERMINAL, BODY(int32_t), NO_FDS, forward},
    {JOB_GIT_MERGED, EXEC_WITHOUT_TERMINAL, NO_BODY, NO_FDS, forward},
    {JOB_EXITED, ANY_STATE, BODY(struct job_usage), NO_FDS, on_exited},
    {JOB_ABANDONED, MAIN_JOB, BODY(struct job_usage), NO_FDS, on_job_ended},
    {MESSAGE_ERROR, ANY_STATE, BODY(struct error), NO_FDS, on_job_ended},
};

static unsigned state_of(const struct origin *origin)
{
    if (origin->channel->note & HAS_TERMINAL)
        return origin->is_main ? MAIN_WITH_TERMINAL : EXEC_WITH_TERMINAL;
    return origin->is_main ? MAIN_WITHOUT_TERMINAL : EXEC_WITHOUT_TERMINAL;
}

static int on_message(struct session *session, const struct frame *frame, const char *body)
{
    struct origin origin = {.session = session,
                            .channel = &session->link.streams[frame->stream],
                            .is_main = frame->stream == MAIN_STREAM};
    AUTO_MESSAGE struct message message = {0};
    if (origin.channel->kind != MUX_CHANNEL || origin.channel->got_close ||
        link_read_message(frame, body, &origin.header, &message) < 0)
        return fail("a message is not one that it may send");
    /* No descriptor crosses from a guest. It only says how many it had, and the handler makes the host's own.
     */
    message.fd_count = origin.header.count;
    FOR_EACH (fd, message.fds)
        *fd = -1;
    const struct message_rule *rule =
        message_find_rule(guest_messages, COUNT(guest_messages), state_of(&origin), &message);
    if (!rule)
        return fail("a message is not one that it may send");
    return rule->handle(&origin, &message);
}

static int on_hello(struct session *session, const struct frame *frame, const char *body)
{
    (void)frame;
    (void)body;
    session->is_up = true;
    return 0;
}

/* A guest reaches only the ports in its plan, and those are on the jail's loopback, where the proxy listens.
 */
static int on_connect(struct session *session, const struct frame *frame, const char *body)
{
    uint16_t port;
    memcpy(&port, body, sizeof port);
    FOR_EACH (allowed, session->plan->setup.ports)
        if (port && port == *allowed)
            return link_connect(&session->link, frame->stream, port);
    return fail("it asked for a port that it was not given");
}

/* Of a terminal's modes, the guest sets only whether a key interrupts, and which key that is. */
static int on_modes(struct session *session, const struct frame *frame, const char *body)
{
    const struct mux_stream *stream = &session->link.streams[frame->stream];
    struct terminal_modes given;
    struct termios modes;
    if (stream->kind != MUX_TERMINAL)
        return fail("a terminal's modes are malformed");
    memcpy(&given, body, sizeof given);
    if (tcgetattr(stream->fd, &modes) < 0)
        return 0;
    modes.c_lflag = given.makes_signals ? modes.c_lflag | ISIG : modes.c_lflag & ~(tcflag_t)ISIG;
    modes.c_cc[VINTR] = given.interrupt_key;
    tcsetattr(stream->fd, TCSANOW, &modes);
    return 0;
}

static int on_usage(struct session *session, const struct frame *frame, const char *body)
{
    (void)frame;
    memcpy(&session->usage, body, sizeof session->usage);
    session->heard_at = clock_now();
    if (!session->is_up || session->heard_at - session->reported_at < MIN_USAGE_INTERVAL)
        return 0;
    /* Reports must not fill the channel of a supervisor that is stopped, or other messages would not fit. */
    int unread;
    if (ioctl(session->supervisor, TIOCOUTQ, &unread) < 0 || unread)
        return 0;
    session->reported_at = session->heard_at;
    message_send_body(session->supervisor, VM_USAGE, 0, &session->usage, sizeof session->usage);
    return 0;
}

/* All the frames that a guest may send, besides those that move a stream's bytes. */
static const struct frame_rule {
    enum frame_type type;
    size_t min_length, max_length;
    int (*handle)(struct session *session, const struct frame *frame, const char *body);
} guest_frames[] = {
    {FRAME_HELLO, NO_BODY, on_hello},
    {FRAME_MESSAGE, sizeof(struct message_header), FRAME_MAX_BYTES, on_message},
    {FRAME_CONNECT, BODY(uint16_t), on_connect},
    {FRAME_MODES, BODY(struct terminal_modes), on_modes},
    {FRAME_USAGE, BODY(struct guest_usage), on_usage},
};

int from_guest_take_frame(struct link *link, const struct frame *frame, const char *body)
{
    FOR_EACH (rule, guest_frames)
        if (rule->type == frame->type && frame->length >= rule->min_length &&
            frame->length <= rule->max_length)
            return rule->handle((struct session *)link, frame, body);
    return fail("a frame is not one that it may send");
}
