#include "bridge/session.h"

#include "base/clock.h"
#include "base/fd.h"

#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define FINISH_PATIENCE (3 * SECOND)
#define REPORT_PAUSE (100 * MILLISECOND)

/* In a channel's note. */
enum {
    HAS_TERMINAL = 1
};

void session_finish(struct session *session)
{
    if (session->finish_by != NEVER)
        return;
    link_send(&session->link, FRAME_FINISH, 0, NULL, 0);
    session->finish_by = clock_now() + FINISH_PATIENCE;
    session->is_paused = false;
}

bool session_is_over(const struct session *session)
{
    const struct lane *main = &session->link.lanes[MAIN_LANE];
    return session->last.type != MESSAGE_CLOSED || main->kind == LANE_FREE || main->sent_close;
}

static int send_attachment(struct link *link, int fd)
{
    AUTO_BUF struct buf bytes = {0};
    if (read_all(fd, &bytes, (size_t)64 << 20) < 0)
        return fail_errno("cannot read the command");
    for (size_t at = 0; at < bytes.length; at += FRAME_MOST_BYTES)
        link_send(link, FRAME_ATTACHMENT, 0, bytes.data + at, MIN(FRAME_MOST_BYTES, bytes.length - at));
    return 0;
}

/* Each descriptor becomes a lane, and the guest makes its like. */
static int send_to_guest(struct link *link, uint16_t channel, struct message *message)
{
    struct parcel parcel = {
        .type = message->type, .value = message->value, .count = (uint32_t)message->fd_count};
    for (size_t i = 0; i < message->fd_count; i++) {
        struct stat status = {0};
        fstat(message->fds[i], &status);
        bool is_input = (fcntl(message->fds[i], F_GETFL) & O_ACCMODE) == O_RDONLY;
        enum lane_kind here = S_ISSOCK(status.st_mode)    ? LANE_CHANNEL
                              : !S_ISFIFO(status.st_mode) ? LANE_ATTACHMENT
                              : is_input                  ? LANE_LENDER
                                                          : LANE_SINK;
        int lane = here == LANE_ATTACHMENT ? send_attachment(link, message->fds[i])
                                           : link_open(link, here, take_fd(&message->fds[i]));
        if (lane < 0)
            return -1;
        parcel.fds[i].lane = (uint16_t)lane;
        parcel.fds[i].kind = (uint16_t)(here == LANE_LENDER ? LANE_BORROWER
                                        : here == LANE_SINK ? LANE_SOURCE
                                                            : here);
    }
    link_send_parcel(link, channel, &parcel, message);
    return 0;
}

static int on_channel(struct link *link, uint16_t lane)
{
    struct session *session = (struct session *)link;
    AUTO_MESSAGE struct message message;
    if (message_receive(link->lanes[lane].fd, &message) < 0 || message.type == MESSAGE_CLOSED) {
        link_close(link, lane);
        return 0;
    }
    if (lane == MAIN_LANE && message.type == VM_FINISH) {
        session_finish(session);
        return 0;
    }
    if (lane == MAIN_LANE && message.type == JOB_SOCKETS) {
        session->sockets = message.fd_count ? take_fd(&message.fds[0]) : -1;
        return 0;
    }
    if (lane == MAIN_LANE && (message.type == JOB_PAUSE || message.type == JOB_RESUME))
        session->is_paused = message.type == JOB_PAUSE && session->finish_by == NEVER;
    return send_to_guest(link, lane, &message);
}

/* The guest's terminal does all the editing and echoing. This one only carries bytes, and holds the size. */
static int open_terminal(struct link *link, uint16_t lane)
{
    struct termios modes;
    AUTO_CLOSE int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    AUTO_CLOSE int slave = master < 0 || ioctl(master, TIOCSPTLCK, &(int){0}) < 0
                               ? -1
                               : ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (slave < 0 || tcgetattr(slave, &modes) < 0)
        return fail_errno("cannot make a terminal");
    cfmakeraw(&modes);
    modes.c_lflag |= EXTPROC | ISIG;
    if (tcsetattr(slave, TCSANOW, &modes) < 0)
        return fail_errno("cannot set up the terminal");
    return link_accept(link, lane, LANE_TERMINAL, take_fd(&slave)) < 0 ? -1 : take_fd(&master);
}

static bool is_wait_status(int value)
{
    return value >= 0 && value <= 0xffff &&
           (WIFEXITED(value) ? (value & 0xff) == 0 : WIFSIGNALED(value) && value <= 0xff);
}

static bool is_allowed(const struct parcel *parcel, const struct message *message, uint16_t lane,
                       uint64_t note)
{
    switch (message->type) {
    case JOB_TERMINAL:
        return parcel->count == 1 && !(note & HAS_TERMINAL);
    case JOB_STOPPED:
        return true;
    case JOB_EXITED:
        return is_wait_status(message->value);
    case JOB_SERVICE_NEWS:
    case JOB_ABANDONED:
        return lane == MAIN_LANE;
    case MESSAGE_ERROR:
        return message->length == sizeof(struct error);
    default:
        return false;
    }
}

static bool has_room(int fd)
{
    return poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 0) > 0;
}

static int take_message(struct session *session, const struct frame *frame, const char *body)
{
    struct link *link = &session->link;
    struct lane *lane = &link->lanes[frame->lane];
    struct parcel parcel;
    AUTO_MESSAGE struct message message = {0};
    if (lane->kind != LANE_CHANNEL || lane->got_close || parcel_read(frame, body, &parcel, &message) < 0 ||
        !is_allowed(&parcel, &message, frame->lane, lane->note))
        return fail("a message is not one that it may send");
    if (message.type == JOB_TERMINAL) {
        lane->note |= HAS_TERMINAL;
        if ((message.fds[message.fd_count++] = open_terminal(link, parcel.fds[0].lane)) < 0)
            return -1;
    }
    bool is_last =
        message.type == JOB_EXITED || message.type == JOB_ABANDONED || message.type == MESSAGE_ERROR;
    if (frame->lane == MAIN_LANE && is_last) {
        session->last = message;
        link_abandon(link);
    } else if (lane->sent_close || !has_room(lane->fd)) {
        return lane->sent_close || message.type == JOB_STOPPED ? 0 : fail("it sends too many messages");
    } else if (message.fd_count) {
        message_send_fds(lane->fd, message.type, 0, message.fds, 1);
    } else {
        message_send_body(lane->fd, message.type, message.value, message.body, message.length);
    }
    return 0;
}

static int take_connection(struct session *session, const struct frame *frame, const char *body)
{
    uint16_t port = 0;
    memcpy(&port, body, frame->length == sizeof port ? sizeof port : 0);
    FOR_EACH (allowed, session->plan->setup.ports)
        if (port && port == *allowed)
            return link_connect(&session->link, frame->lane, port);
    return fail("it asked for a port that it was not given");
}

static int take_modes(struct link *link, const struct frame *frame, const char *body)
{
    const struct lane *lane = &link->lanes[frame->lane];
    struct terminal_modes given;
    struct termios modes;
    if (frame->length != sizeof given || lane->kind != LANE_TERMINAL)
        return fail("a terminal's modes are malformed");
    memcpy(&given, body, sizeof given);
    if (tcgetattr(lane->fd, &modes) < 0)
        return 0;
    modes.c_lflag = given.makes_signals ? modes.c_lflag | ISIG : modes.c_lflag & ~(tcflag_t)ISIG;
    modes.c_cc[VINTR] = given.interrupt_key;
    tcsetattr(lane->fd, TCSANOW, &modes);
    return 0;
}

static int take_usage(struct session *session, const struct frame *frame, const char *body)
{
    int unread; /* a supervisor that is stopped must still have room for news */
    if (frame->length != sizeof session->usage)
        return fail("its usage is malformed");
    memcpy(&session->usage, body, sizeof session->usage);
    session->heard_at = clock_now();
    if (session->is_up && session->heard_at - session->reported_at >= REPORT_PAUSE &&
        ioctl(session->supervisor, TIOCOUTQ, &unread) == 0 && !unread) {
        session->reported_at = session->heard_at;
        message_send_body(session->supervisor, VM_USAGE, 0, &session->usage, sizeof session->usage);
    }
    return 0;
}

static int on_frame(struct link *link, const struct frame *frame, const char *body)
{
    struct session *session = (struct session *)link;
    switch (frame->type) {
    case FRAME_MESSAGE:
        return take_message(session, frame, body);
    case FRAME_CONNECT:
        return take_connection(session, frame, body);
    case FRAME_HELLO:
        session->is_up = true;
        return 0;
    case FRAME_MODES:
        return take_modes(link, frame, body);
    case FRAME_USAGE:
        return take_usage(session, frame, body);
    default:
        return fail("a frame is not one that it may send");
    }
}

bool session_watch_terminals(struct session *session)
{
    struct link *link = &session->link;
    bool has_terminal = false;
    for (size_t number = 0; number < link->lane_count; number++) {
        struct lane *lane = &link->lanes[number];
        struct winsize size;
        uint64_t note;
        if (lane->kind != LANE_TERMINAL || ioctl(lane->fd, TIOCGWINSZ, &size) < 0)
            continue;
        _Static_assert(sizeof note == sizeof size, "a size fits in a note");
        memcpy(&note, &size, sizeof note);
        if (note != lane->note)
            link_send(link, FRAME_SIZE, (uint16_t)number, &size, sizeof size);
        lane->note = note;
        has_terminal = true;
    }
    return has_terminal;
}

void session_open(struct session *session, const struct vm_plan *plan, int supervisor, int channel)
{
    session->link.fd = channel;
    session->link.is_host = true;
    session->link.on_frame = on_frame;
    session->link.on_channel = on_channel;
    session->plan = plan;
    session->supervisor = supervisor;
    session->sockets = -1;
    session->heard_at = clock_now();
    session->finish_by = NEVER;
    link_open(&session->link, LANE_CHANNEL, fcntl(supervisor, F_DUPFD_CLOEXEC, 0));
}
