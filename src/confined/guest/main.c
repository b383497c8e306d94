/*
 * cordon-guest: the first process of a virtual machine. It boots, says so, and is saved. Each restored copy
 * is told of its run, starts cordon-init as a container would, and then carries that program's messages,
 * streams and connections over the one channel. If it fails, the kernel panics and the machine stops.
 */
#include "confined/guest/guest.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/base/process.h"
#include "common/protocol/init.h"
#include "confined/guest/seal.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define TICK (250 * MILLISECOND)
#define WATCH_SYNCS GUEST_MAX_PORTS

static struct {
    struct guest_setup setup;
    char *setup_frame; /* shared with init */
    struct process init;
    int channel;                                /* to init */
    struct pollfd watched[GUEST_MAX_PORTS + 1]; /* the listeners, and then WATCH_SYNCS */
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
    memcpy(guest.setup_frame, body, length);
    memcpy(&guest.setup, body, sizeof guest.setup);
    if (message_send(guest.channel, FRAME_SETUP, (int32_t)length) < 0)
        return fail_errno("cannot start the sandbox");
    /* The command arrives through this process, so it cannot start before all of this is done. */
    if (guest_awake(&guest.setup) < 0)
        return -1;
    for (size_t i = 0; i < GUEST_MAX_PORTS && guest.setup.ports[i]; i++) {
        guest.watched[i].fd = port_listen(guest.setup.ports[i]);
        if (guest.watched[i].fd < 0)
            return -1;
    }
    if (guest.setup.rehearses && guest_start_thread(guest_rehearse) < 0)
        return -1;
    guest.next_report = clock_now() + TICK;
    return link_accept(link, MAIN_STREAM, MUX_CHANNEL, guest.channel);
}

static int make_init(void)
{
    int ends[2];
    AUTO_MESSAGE struct message hello = {0};
    guest.setup_frame =
        mmap(NULL, FRAME_MAX_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (guest.setup_frame == MAP_FAILED || message_pair(ends) < 0)
        return fail_errno("cannot make the sandbox's first process");
    int side = process_clone(&guest.init, CLONE_NEWPID, -1);
    if (side == 0)
        guest_enter(ends[1], guest.setup_frame);
    if (side < 0)
        return fail_errno("cannot make the sandbox's first process");
    close(ends[1]);
    guest.channel = ends[0];
    return message_expect(guest.channel, FRAME_HELLO, 0, &hello);
}

/*
 * Makes a pipe, channel or file for one of a message's descriptors, and returns the end that init is to have.
 */
static int make_descriptor(struct link *link, uint16_t stream, enum mux_kind kind)
{
    int ends[2];
    unsigned user = guest.setup.is_setup ? 0 : GUEST_USER;
    if (kind == MUX_ATTACHMENT) {
        int fd = message_attachment(guest.attachment.data, guest.attachment.length);
        buf_free(&guest.attachment);
        return fd;
    }
    /* The owner matters because programs reopen their streams, as /dev/stdout. */
    if (kind == MUX_CHANNEL && message_pair(ends) < 0)
        return -1;
    if (kind != MUX_CHANNEL && (pipe2(ends, O_CLOEXEC) < 0 || fchown(ends[0], user, user) < 0))
        return -1;
    bool writes = kind == MUX_LAZY_SINK;
    if (link_accept(link, stream, kind, ends[writes]) < 0)
        return -1;
    return ends[!writes];
}

static int deliver(struct link *link, const struct frame *frame, const char *body)
{
    struct message_header header;
    AUTO_MESSAGE struct message message = {0};
    if (link_read_message(frame, body, &header, &message) < 0)
        return -1;
    for (size_t i = 0; i < header.count; i++) {
        int fd = make_descriptor(link, header.fds[i].stream, header.fds[i].kind);
        if (fd < 0)
            return fail_errno("cannot make a stream");
        message.fds[message.fd_count++] = fd;
    }
    /* If init has gone, its channel will say why. */
    message_send_whole(link->streams[frame->stream].fd, &message);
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
        return link_connect(link, frame->stream, port);
    case FRAME_SIZE:
        ioctl(link->streams[frame->stream].fd, TIOCSWINSZ, body);
        return 0;
    default:
        seal_stop();
        pidfd_signal(guest.init.pidfd, SIGKILL);
        return 0;
    }
}

static int write_out(struct link *link, bool is_dead)
{
    AUTO_CLOSE int disk = open_directory(AT_FDCWD, GUEST_DISK);
    seal_stop();
    if (!is_dead)
        process_kill_and_wait(&guest.init);
    report_usage(link);
    if (syncfs(disk) < 0)
        return fail_errno("some changes could not be written to the disk");
    seal_mark_written_out();
    return 0;
}

static int on_channel(struct link *link, uint16_t stream)
{
    AUTO_MESSAGE struct message message;
    bool has_ended =
        message_receive(link->streams[stream].fd, &message) < 0 || message.type == MESSAGE_CLOSED;
    if (message.type == GUEST_ENTERED) {
        if (guest.setup.is_copy) /* or else the disk has no files yet */
            seal_after_copy();
        sweep_start();
        link_send(link, FRAME_HELLO, 0, NULL, 0);
        return watch_start(guest.init.pid);
    }
    bool has_exited = message.type == JOB_EXITED || message.type == JOB_ABANDONED;
    if (stream == MAIN_STREAM && (has_ended || has_exited) && write_out(link, has_exited) < 0 && has_exited) {
        message = (struct message){.type = MESSAGE_ERROR, .length = sizeof(struct error)};
        memcpy(message.body, last_error(), message.length);
    }
    if (stream != MAIN_STREAM && (has_exited || message.type == MESSAGE_ERROR))
        report_usage(link);
    if (has_ended || has_exited)
        link_drain(link);
    if (has_ended) {
        link_close(link, stream);
        return 0;
    }
    struct message_header header = {.type = message.type, .value = message.value};
    if (message.type == JOB_TERMINAL && message.fd_count == 1) {
        int terminal = link_open(link, MUX_TERMINAL, take_fd(&message.fds[0]));
        if (terminal < 0)
            return -1;
        header.fds[header.count++].stream = (uint16_t)terminal;
    }
    link_send_message(link, stream, &header, &message);
    return 0;
}

/* The host must know whether Ctrl-C interrupts, or is a key like any other. */
static void report_modes(struct link *link)
{
    for (size_t number = 0; number < link->stream_count; number++) {
        struct mux_stream *stream = &link->streams[number];
        struct termios modes;
        if (stream->kind != MUX_TERMINAL || tcgetattr(stream->fd, &modes) < 0)
            continue;
        struct terminal_modes now = {(modes.c_lflag & ISIG) != 0, modes.c_cc[VINTR]};
        uint64_t note = 1U << 16 | (unsigned)now.makes_signals << 8 | now.interrupt_key;
        if (note != stream->note)
            link_send(link, FRAME_MODES, (uint16_t)number, &now, sizeof now);
        stream->note = note;
    }
}

static int serve(void)
{
    static struct link link = {.on_frame = on_frame, .on_channel = on_channel};
    FOR_EACH (one, guest.watched)
        *one = (struct pollfd){.fd = -1, .events = POLLIN};
    struct pollfd *syncs = &guest.watched[WATCH_SYNCS];
    if (guest_boot() < 0 || make_init() < 0 || watch_open() < 0 || sweep_open(&syncs->fd) < 0)
        return -1;
    signal(SIGPIPE, SIG_IGN);
    setpriority(PRIO_PROCESS, 0, -20);
    link.fd = guest_greet_host();
    if (link.fd < 0)
        return -1;
    while (link_poll(&link, guest.watched, COUNT(guest.watched), clock_timeout_ms(guest.next_report)) == 0) {
        /* What this turn has read is sent by the next. */
        if (syncs->revents)
            sweep_after_sync(syncs->fd, link.fd);
        for (size_t i = 0; i < GUEST_MAX_PORTS; i++)
            if (guest.watched[i].revents)
                link_forward_connection(&link, guest.watched[i].fd, guest.setup.ports[i]);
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
