#include "channel/link.h"

#include "base/fd.h"

#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>

enum {
    BUSY_BYTES = 256 << 10,  /* with this much to send, no more is read from lanes */
    FLOODED_BYTES = 4 << 20, /* and with this much, the host stops listening to a guest that does not */
    EXACT_BYTES = 64 << 10,  /* of a borrowed stream, so much is lent a page at a time */
    MOST_OTHERS = 48,
};

void link_send(struct link *link, enum frame_type type, uint16_t lane, const void *body, size_t length)
{
    if (link->has_ended)
        return;
    buf_add(&link->out, &(struct frame){(uint16_t)type, lane, (uint32_t)length}, sizeof(struct frame));
    buf_add(&link->out, body ?: "", length);
}

void link_send_parcel(struct link *link, uint16_t lane, const struct parcel *parcel,
                      const struct message *message)
{
    AUTO_BUF struct buf bytes = {0};
    buf_add(&bytes, parcel, sizeof *parcel);
    buf_add(&bytes, message->body, message->length);
    link_send(link, FRAME_MESSAGE, lane, bytes.data, bytes.length);
}

int parcel_read(const struct frame *frame, const char *body, struct parcel *parcel, struct message *message)
{
    if (frame->length < sizeof *parcel || frame->length - sizeof *parcel >= sizeof message->body)
        return fail("a message has a wrong length");
    memcpy(parcel, body, sizeof *parcel);
    *message = (struct message){
        .type = parcel->type, .value = parcel->value, .length = frame->length - sizeof *parcel};
    memcpy(message->body, body + sizeof *parcel, message->length);
    return parcel->count > MESSAGE_MOST_FDS ? fail("a message has too many descriptors") : 0;
}

static void join(struct link *link, size_t number, enum lane_kind kind, int fd)
{
    link->lanes[number] =
        (struct lane){.kind = kind,
                      .fd = fd,
                      .reads = kind != LANE_SINK && kind != LANE_BORROWER,
                      .writes = kind != LANE_SOURCE && kind != LANE_LENDER && kind != LANE_CHANNEL,
                      .credit = LANE_WINDOW};
    link->lane_count = MAX(link->lane_count, number + 1);
    if (kind != LANE_CHANNEL)
        fcntl(fd, F_SETFL, O_NONBLOCK);
    if (kind == LANE_BORROWER) /* with one slot, "writable" means "empty" */
        fcntl(fd, F_SETPIPE_SZ, 1);
}

int link_open(struct link *link, enum lane_kind kind, int fd)
{
    for (size_t number = !link->is_host; number < MOST_LANES; number += 2) {
        if (link->lanes[number].kind == LANE_FREE) {
            join(link, number, kind, fd);
            return (int)number;
        }
    }
    close(fd);
    return fail("too many streams are open");
}

int link_accept(struct link *link, uint16_t lane, enum lane_kind kind, int fd)
{
    if (lane >= MOST_LANES || lane % 2 != link->is_host || link->lanes[lane].kind != LANE_FREE) {
        close_fd(&fd);
        return fail("stream %u is not the sender's to open", lane);
    }
    join(link, lane, kind, fd);
    if (fd < 0)
        link_close(link, lane);
    return 0;
}

static void repay(struct link *link, uint16_t number, bool all_of_it)
{
    struct lane *lane = &link->lanes[number];
    int unread = 0;
    if (!all_of_it && ioctl(lane->fd, FIONREAD, &unread) < 0)
        return;
    uint32_t count = lane->lent - MIN(lane->lent, (uint32_t)unread);
    lane->lent -= count;
    if (count)
        link_send(link, FRAME_CREDIT, number, &count, sizeof count);
}

void link_close(struct link *link, uint16_t number)
{
    struct lane *lane = &link->lanes[number];
    if (lane->kind == LANE_BORROWER && !lane->sent_close)
        repay(link, number, false);
    if (!lane->sent_close)
        link_send(link, FRAME_CLOSE, number, NULL, 0);
    close_fd(&lane->fd);
    buf_free(&lane->pending);
    lane->sent_close = true;
    lane->reads = lane->writes = false;
    if (lane->got_close)
        lane->kind = LANE_FREE;
}

static void settle(struct link *link, uint16_t number)
{
    struct lane *lane = &link->lanes[number];
    if (lane->writes && lane->peer_ended && !lane->pending.length) {
        shutdown(lane->fd, SHUT_WR);
        lane->writes = false;
        lane->reads &= lane->kind == LANE_SOCKET;
    }
    if (lane->kind != LANE_FREE && !lane->reads && !lane->writes)
        link_close(link, number);
}

/* Reads without taking. */
static ssize_t peek(int from, char *bytes, size_t most)
{
    static int scratch[2] = {-1, -1};
    if (scratch[0] < 0 && pipe2(scratch, O_CLOEXEC | O_NONBLOCK) < 0)
        return -1;
    ssize_t got = tee(from, scratch[1], most, SPLICE_F_NONBLOCK);
    return got <= 0 ? got : read(scratch[0], bytes, (size_t)got);
}

/* Returns whether there may be more. */
static bool send_some(struct link *link, uint16_t number, int64_t allowed)
{
    struct lane *lane = &link->lanes[number];
    char bytes[FRAME_MOST_BYTES];
    if (!lane->reads || allowed <= 0)
        return false;
    size_t most = MIN(sizeof bytes, (size_t)allowed);
    ssize_t got = lane->kind == LANE_LENDER ? peek(lane->fd, bytes, most) : read(lane->fd, bytes, most);
    if (got > 0) {
        link_send(link, FRAME_DATA, number, bytes, (size_t)got);
        lane->credit -= got;
        lane->lent = lane->kind == LANE_LENDER ? (uint32_t)got : 0;
    } else if (got == 0 || errno != EAGAIN) {
        link_send(link, FRAME_END, number, NULL, 0);
        lane->reads = false;
        lane->writes &= lane->kind == LANE_SOCKET && got == 0;
    }
    return got > 0;
}

static void pass_on(struct link *link, uint16_t number)
{
    struct lane *lane = &link->lanes[number];
    ssize_t wrote = lane->pending.length ? write(lane->fd, lane->pending.data, lane->pending.length) : 0;
    if (wrote < 0 && errno != EAGAIN) {
        /* A server may answer and hang up before it has read all, and its answer must still arrive. */
        lane->writes = false;
        lane->reads &= lane->kind == LANE_SOCKET;
        buf_free(&lane->pending);
    }
    if (wrote <= 0)
        return;
    buf_consume(&lane->pending, (size_t)wrote);
    *(lane->kind == LANE_BORROWER ? &lane->lent : &lane->owed) += (uint32_t)wrote;
    if (lane->kind == LANE_BORROWER && lane->total < EXACT_BYTES &&
        (lane->total += (size_t)wrote) >= EXACT_BYTES)
        fcntl(lane->fd, F_SETPIPE_SZ, LANE_WINDOW);
    if (lane->owed >= LANE_WINDOW / 2) {
        link_send(link, FRAME_CREDIT, number, &lane->owed, sizeof lane->owed);
        lane->owed = 0;
    }
}

static int take_credit(struct lane *lane, const struct frame *frame, const char *body)
{
    uint32_t count;
    char taken[FRAME_MOST_BYTES];
    if (frame->length != sizeof count)
        return fail("a credit has a wrong length");
    memcpy(&count, body, sizeof count);
    if (lane->credit + count > LANE_WINDOW)
        return fail("a credit is for more than was sent");
    lane->credit += count;
    if (lane->kind == LANE_LENDER && count <= lane->lent && read(lane->fd, taken, count) >= 0)
        lane->lent -= count;
    return 0;
}

static int take_data(struct link *link, const struct frame *frame, const char *body)
{
    struct lane *lane = &link->lanes[frame->lane];
    size_t most = LANE_WINDOW + (lane->kind == LANE_SINK || lane->kind == LANE_TERMINAL ? LANE_OVERDRAFT : 0);
    if (lane->peer_ended || lane->pending.length + frame->length > most)
        return fail("stream %u has more data than was allowed", frame->lane);
    if (!lane->writes)
        return 0;
    buf_add(&lane->pending, body, frame->length);
    if (!lane->lent)
        pass_on(link, frame->lane);
    return 0;
}

static int take_frame(struct link *link, const struct frame *frame, const char *body)
{
    if (frame->lane >= MOST_LANES)
        return fail("there is no stream %u", frame->lane);
    if (frame->type > FRAME_CLOSE)
        return link->on_frame(link, frame, body);
    struct lane *lane = &link->lanes[frame->lane];
    if (lane->kind == LANE_FREE || lane->got_close)
        return fail("stream %u is not open", frame->lane);
    if ((frame->type == FRAME_DATA && take_data(link, frame, body) < 0) ||
        (frame->type == FRAME_CREDIT && take_credit(lane, frame, body) < 0))
        return -1;
    lane->peer_ended |= frame->type == FRAME_END || frame->type == FRAME_CLOSE;
    lane->got_close = frame->type == FRAME_CLOSE;
    lane->reads &= !lane->got_close;
    settle(link, frame->lane);
    return 0;
}

int link_feed(struct link *link, const char *bytes, size_t length)
{
    static _Alignas(8) char body[FRAME_MOST_BYTES + 1];
    struct frame frame;
    size_t at = 0;
    buf_add(&link->in, bytes, length);
    while (!link->has_ended && link->in.length - at >= sizeof frame) {
        memcpy(&frame, link->in.data + at, sizeof frame);
        if (frame.length > FRAME_MOST_BYTES)
            return fail("a frame is too long");
        if (link->in.length - at < sizeof frame + frame.length)
            break;
        memcpy(body, link->in.data + at + sizeof frame, frame.length);
        body[frame.length] = '\0';
        at += sizeof frame + frame.length;
        if (take_frame(link, &frame, body) < 0)
            return -1;
    }
    buf_consume(&link->in, at);
    return 0;
}

static struct pollfd watch_lane(const struct link *link, const struct lane *lane)
{
    bool may_read = lane->reads && (lane->kind == LANE_CHANNEL ||
                                    (lane->credit > 0 && !lane->lent && link->out.length < BUSY_BYTES));
    bool may_write = lane->writes && (lane->pending.length || lane->lent);
    /* A pipe tells of its reader's departure without being asked. */
    bool is_watched = lane->kind != LANE_FREE &&
                      (may_read || may_write || lane->kind == LANE_SINK || lane->kind == LANE_BORROWER);
    return (struct pollfd){is_watched ? lane->fd : -1,
                           (short)((may_read ? POLLIN : 0) | (may_write ? POLLOUT : 0)), 0};
}

static int serve_lane(struct link *link, uint16_t number, const struct pollfd *watch)
{
    struct lane *lane = &link->lanes[number];
    if (lane->kind == LANE_CHANNEL)
        return link->on_channel(link, number);
    if ((watch->revents & (lane->kind == LANE_TERMINAL ? POLLHUP : POLLERR)) && lane->kind != LANE_SOCKET)
        lane->writes = false;
    if (lane->writes && lane->kind == LANE_BORROWER)
        repay(link, number, true);
    if (lane->writes)
        pass_on(link, number);
    if ((watch->events & POLLIN) && (watch->revents & ~POLLOUT))
        send_some(link, number, lane->credit);
    settle(link, number);
    return 0;
}

static void flush(struct link *link)
{
    for (ssize_t wrote; link->out.length && (wrote = write(link->fd, link->out.data, link->out.length)) > 0;)
        buf_consume(&link->out, (size_t)wrote);
}

int link_turn(struct link *link, struct pollfd *others, size_t count, int timeout_ms)
{
    static struct pollfd watch[1 + MOST_LANES + MOST_OTHERS];
    static char bytes[2 * FRAME_MOST_BYTES];
    flush(link);
    size_t lanes = link->lane_count;
    bool listens = !link->is_host || link->out.length < FLOODED_BYTES;
    watch[0] = (struct pollfd){link->has_ended ? -1 : link->fd,
                               (short)((listens ? POLLIN : 0) | (link->out.length ? POLLOUT : 0)), 0};
    for (size_t i = 0; i < lanes; i++)
        watch[1 + i] = watch_lane(link, &link->lanes[i]);
    for (size_t i = 0; i < count; i++)
        watch[1 + lanes + i] = others[i];
    if (poll(watch, 1 + lanes + count, timeout_ms) < 0 && errno != EINTR)
        return fail_errno("cannot wait");
    for (size_t i = 0; i < count; i++)
        others[i] = watch[1 + lanes + i];
    /* A channel's message can close or open lanes. */
    for (size_t i = 0; i < lanes; i++)
        if (watch[1 + i].revents && watch[1 + i].fd == link->lanes[i].fd &&
            serve_lane(link, (uint16_t)i, &watch[1 + i]) < 0)
            return -1;
    if (link->has_ended || !(watch[0].revents & ~POLLOUT))
        return 0;
    ssize_t got = read(link->fd, bytes, sizeof bytes);
    if (link->is_host && (got == 0 || (got < 0 && errno != EAGAIN)))
        link_abandon(link);
    return got > 0 ? link_feed(link, bytes, (size_t)got) : 0;
}

void link_drain(struct link *link)
{
    for (size_t number = 0; number < link->lane_count; number++) {
        struct lane *lane = &link->lanes[number];
        bool may_overdraw = lane->kind == LANE_SOURCE || lane->kind == LANE_TERMINAL;
        if (lane->kind == LANE_BORROWER && lane->writes)
            repay(link, (uint16_t)number, false);
        while ((may_overdraw || lane->kind == LANE_SOCKET) &&
               send_some(link, (uint16_t)number, lane->credit + (may_overdraw ? LANE_OVERDRAFT : 0)))
            ;
        settle(link, (uint16_t)number);
    }
}

void link_abandon(struct link *link)
{
    link->has_ended = true;
    buf_free(&link->out);
    for (size_t number = 0; number < link->lane_count; number++) {
        struct lane *lane = &link->lanes[number];
        lane->reads = false;
        lane->peer_ended = lane->got_close = true;
        settle(link, (uint16_t)number);
    }
}

bool link_holds_output(const struct link *link)
{
    for (size_t number = 0; number < link->lane_count; number++)
        if (link->lanes[number].pending.length)
            return true;
    return false;
}
