/*
 * cordon-guest: the first process of a virtual machine. It boots, says so, and is saved. Each restored copy
 * is told of its run, starts cordon-init as a container would, and then carries that program's messages,
 * streams and connections over the one channel. If it fails, the kernel panics and the machine stops.
 */
#include "guest/guest.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "init/protocol.h"

#include <sched.h>
#include <signal.h>
#include <sys/resource.h>

#define TICK (250 * MILLISECOND)

static struct {
    struct guest_setup setup;
    struct process init;
    int channel; /* to it */
    struct pollfd listeners[GUEST_MOST_PORTS];
    struct buf attachment;
    uint64_t next_report;
} guest = {.next_report = NEVER};

static void report_usage(struct link *link)
{
    struct guest_usage usage = usage_read();
    link_send(link, FRAME_USAGE, 0, &usage, sizeof usage);
    guest.next_report = clock_now() + TICK;
}

static int start(struct link *link, const char *body, size_t length)
{
    AUTO_CLOSE int setup = message_attachment(body, length);
    memcpy(&guest.setup, body, sizeof guest.setup);
    if (message_send_fds(guest.channel, FRAME_SETUP, 0, &setup, 1) < 0)
        return fail_errno("cannot start the sandbox");
    /* The command comes by way of this process, and so only after all of this. */
    if (guest_awake(&guest.setup) < 0)
        return -1;
    for (size_t i = 0; i < GUEST_MOST_PORTS && guest.setup.ports[i]; i++)
        if ((guest.listeners[i].fd = port_listen(guest.setup.ports[i])) < 0)
            return -1;
    guest.next_report = clock_now() + TICK;
    return link_accept(link, MAIN_LANE, LANE_CHANNEL, guest.channel);
}

static int make_init(void)
{
    int ends[2];
    AUTO_MESSAGE struct message hello = {0};
    int side = message_pair(ends) < 0 ? -1 : process_clone(&guest.init, CLONE_NEWPID, -1);
    if (side == 0)
        guest_enter(ends[1]);
    if (side < 0)
        return fail_errno("cannot make the sandbox's first process");
    close(ends[1]);
    guest.channel = ends[0];
    return message_expect(guest.channel, FRAME_HELLO, 0, &hello);
}

/* Returns the end that init is to have. */
static int make_descriptor(struct link *link, uint16_t lane, enum lane_kind kind)
{
    int ends[2];
    unsigned user = guest.setup.is_setup ? 0 : GUEST_USER;
    if (kind == LANE_ATTACHMENT) {
        int fd = message_attachment(guest.attachment.data, guest.attachment.length);
        buf_free(&guest.attachment);
        return fd;
    }
    /* The owner matters because programs reopen their streams, as /dev/stdout. */
    if (kind == LANE_CHANNEL ? message_pair(ends) < 0
                             : pipe2(ends, O_CLOEXEC) < 0 || fchown(ends[0], user, user) < 0)
        return -1;
    bool writes = kind == LANE_BORROWER;
    return link_accept(link, lane, kind, ends[writes]) < 0 ? -1 : ends[!writes];
}

static int deliver(struct link *link, const struct frame *frame, const char *body)
{
    struct parcel parcel;
    AUTO_MESSAGE struct message message = {0};
    if (parcel_read(frame, body, &parcel, &message) < 0)
        return -1;
    for (size_t i = 0; i < parcel.count; i++)
        if ((message.fds[message.fd_count++] =
                 make_descriptor(link, parcel.fds[i].lane, parcel.fds[i].kind)) < 0)
            return fail_errno("cannot make a stream");
    /* If init has gone, its channel will say why. */
    message_send_fds(link->lanes[frame->lane].fd, message.type, message.value, message.fds, message.fd_count);
    return 0;
}

static int on_frame(struct link *link, const struct frame *frame, const char *body)
{
    uint16_t port;
    switch (frame->type) {
    case FRAME_SETUP:
        return start(link, body, frame->length);
    case FRAME_ATTACHMENT:
        buf_add(&guest.attachment, body, frame->length);
        return 0;
    case FRAME_MESSAGE:
        return deliver(link, frame, body);
    case FRAME_CONNECT:
        memcpy(&port, body, sizeof port);
        return link_connect(link, frame->lane, port);
    case FRAME_SIZE:
        ioctl(link->lanes[frame->lane].fd, TIOCSWINSZ, body);
        return 0;
    default:
        pidfd_signal(guest.init.pidfd, SIGKILL);
        return 0;
    }
}

static int write_out(struct link *link, bool is_dead)
{
    AUTO_CLOSE int disk = open_directory(AT_FDCWD, GUEST_DISK);
    if (!is_dead)
        process_kill_and_wait(&guest.init);
    report_usage(link);
    return syncfs(disk) < 0 ? fail_errno("some changes could not be written to the disk") : 0;
}

static int on_channel(struct link *link, uint16_t lane)
{
    AUTO_MESSAGE struct message message;
    bool has_ended = message_receive(link->lanes[lane].fd, &message) < 0 || message.type == MESSAGE_CLOSED;
    if (message.type == GUEST_ENTERED) {
        link_send(link, FRAME_HELLO, 0, NULL, 0);
        return 0;
    }
    bool has_exited = message.type == JOB_EXITED || message.type == JOB_ABANDONED;
    if (lane == MAIN_LANE && (has_ended || has_exited) && write_out(link, has_exited) < 0 && has_exited) {
        message = (struct message){.type = MESSAGE_ERROR, .length = sizeof(struct error)};
        memcpy(message.body, last_error(), message.length);
    }
    if (has_ended || has_exited)
        link_drain(link);
    if (has_ended) {
        link_close(link, lane);
        return 0;
    }
    struct parcel parcel = {.type = message.type, .value = message.value};
    if (message.type == JOB_TERMINAL && message.fd_count == 1) {
        int terminal = link_open(link, LANE_TERMINAL, take_fd(&message.fds[0]));
        if (terminal < 0)
            return -1;
        parcel.fds[parcel.count++].lane = (uint16_t)terminal;
    }
    link_send_parcel(link, lane, &parcel, &message);
    return 0;
}

/* The host must know whether Ctrl-C interrupts, or is a key like any other. */
static void report_modes(struct link *link)
{
    for (size_t number = 0; number < link->lane_count; number++) {
        struct lane *lane = &link->lanes[number];
        struct termios modes;
        if (lane->kind != LANE_TERMINAL || tcgetattr(lane->fd, &modes) < 0)
            continue;
        struct terminal_modes now = {(modes.c_lflag & ISIG) != 0, modes.c_cc[VINTR]};
        uint64_t note = 1U << 16 | (unsigned)now.makes_signals << 8 | now.interrupt_key;
        if (note != lane->note)
            link_send(link, FRAME_MODES, (uint16_t)number, &now, sizeof now);
        lane->note = note;
    }
}

static int serve(void)
{
    static struct link link = {.on_frame = on_frame, .on_channel = on_channel};
    if ((link.fd = guest_boot()) < 0 || make_init() < 0)
        return -1;
    signal(SIGPIPE, SIG_IGN);
    setpriority(PRIO_PROCESS, 0, -20);
    FOR_EACH (listener, guest.listeners)
        *listener = (struct pollfd){.fd = -1, .events = POLLIN};
    link_send(&link, FRAME_HELLO, 0, NULL, 0);
    while (link_turn(&link, guest.listeners, GUEST_MOST_PORTS, clock_timeout_ms(guest.next_report)) == 0) {
        for (size_t i = 0; i < GUEST_MOST_PORTS; i++)
            if (guest.listeners[i].revents)
                link_offer(&link, guest.listeners[i].fd, guest.setup.ports[i]);
        report_modes(&link);
        if (clock_now() >= guest.next_report)
            report_usage(&link);
    }
    return -1;
}

int main(void)
{
    if (getpid() != 1) {
        say("cordon-guest is a part of cordon, and is not run by hand");
        return STATUS_ERROR;
    }
    serve();
    AUTO_CLOSE int log = open("/dev/kmsg", O_WRONLY | O_CLOEXEC);
    AUTO_FREE char *line = xformat("<0>cordon-guest: %s\n", last_error()->message);
    write_all(log, line, strlen(line));
    return STATUS_ERROR;
}
