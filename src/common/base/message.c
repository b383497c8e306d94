#include "common/base/message.h"

#include "common/base/fd.h"

#include <sys/mman.h>
#include <sys/socket.h>

struct header {
    uint32_t type;
    int32_t value;
};

union control {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(sizeof(int) * MESSAGE_MAX_FDS)];
};

_Static_assert(sizeof(struct error) < sizeof((struct message *)0)->body, "an error fits in a message");

int message_pair(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
}

static int transmit(int channel, struct header header, struct iovec body, const int *fds, size_t count)
{
    struct iovec parts[] = {{&header, sizeof header}, body};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = COUNT(parts)};
    union control control = {0};
    if (count > MESSAGE_MAX_FDS) {
        errno = EINVAL;
        return -1;
    }
    if (count) {
        packet.msg_control = control.bytes;
        packet.msg_controllen = CMSG_SPACE(sizeof(int) * count);
        control.align.cmsg_level = SOL_SOCKET;
        control.align.cmsg_type = SCM_RIGHTS;
        control.align.cmsg_len = CMSG_LEN(sizeof(int) * count);
        memcpy(control.bytes + CMSG_LEN(0), fds, sizeof(int) * count);
    }
    return TEMP_FAILURE_RETRY(sendmsg(channel, &packet, MSG_NOSIGNAL)) < 0 ? -1 : 0;
}

int message_send(int channel, uint32_t type, int32_t value)
{
    return message_send_fds(channel, type, value, NULL, 0);
}

int message_send_fds(int channel, uint32_t type, int32_t value, const int *fds, size_t count)
{
    return transmit(channel, (struct header){type, value}, (struct iovec){0}, fds, count);
}

int message_send_body(int channel, uint32_t type, int32_t value, const void *body, size_t length)
{
    return transmit(channel, (struct header){type, value}, (struct iovec){(void *)body, length}, NULL, 0);
}

int message_send_attached(int channel, uint32_t type, int32_t value, const void *body, size_t length, int fd)
{
    return transmit(channel, (struct header){type, value}, (struct iovec){(void *)body, length}, &fd, 1);
}

int message_send_whole(int channel, const struct message *message)
{
    return transmit(channel, (struct header){message->type, message->value},
                    (struct iovec){(void *)message->body, message->length}, message->fds, message->fd_count);
}

void message_send_error(int channel)
{
    (void)message_send_body(channel, MESSAGE_ERROR, 0, last_error(), sizeof(struct error));
}

/* A peer that left with messages unread shows as ECONNRESET, once, ahead of what it had sent. */
static ssize_t receive_packet(int channel, struct msghdr *packet, int flags)
{
    ssize_t got;
    do
        got = recvmsg(channel, packet, flags | MSG_CMSG_CLOEXEC);
    while (got < 0 && (errno == EINTR || errno == ECONNRESET));
    return got;
}

int message_receive(int channel, struct message *message)
{
    struct header header = {0};
    union control control;
    struct iovec parts[] = {{&header, sizeof header}, {message->body, sizeof message->body - 1}};
    struct msghdr packet = {
        .msg_iov = parts,
        .msg_iovlen = COUNT(parts),
        .msg_control = control.bytes,
        .msg_controllen = sizeof control.bytes,
    };
    message->type = MESSAGE_CLOSED;
    message->length = message->fd_count = 0;

    /*
     * Linux looks at the queue and then at the peer. So it can report the end ahead of a last message that
     * came in between, and only a second look is sure.
     */
    struct msghdr blank = packet;
    ssize_t got = receive_packet(channel, &packet, 0);
    if (got == 0 && !CMSG_FIRSTHDR(&packet)) {
        packet = blank;
        got = receive_packet(channel, &packet, MSG_DONTWAIT);
        if (got < 0 && errno == EAGAIN)
            return 0; /* it was an empty packet */
    }
    if (got < 0)
        return -1;

    const struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        int fds[sizeof control.bytes / sizeof(int)];
        size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds, control.bytes + CMSG_LEN(0), count * sizeof(int));
        for (size_t i = 0; i < count; i++) {
            if (i < MESSAGE_MAX_FDS)
                message->fds[message->fd_count++] = fds[i];
            else
                close(fds[i]);
        }
    }
    if (got == 0)
        return 0;
    if ((size_t)got < sizeof header || (packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC))) {
        message_close(message);
        errno = EBADMSG;
        return -1;
    }
    message->type = header.type;
    message->value = header.value;
    message->length = (size_t)got - sizeof header;
    message->body[message->length] = '\0';
    return 0;
}

const struct message_rule *message_find_rule(const struct message_rule *table, size_t count, unsigned state,
                                             const struct message *message)
{
    for (const struct message_rule *rule = table; rule < table + count; rule++)
        if (rule->type == message->type && (rule->states & state) && message->length >= rule->min_length &&
            message->length <= rule->max_length && message->fd_count >= rule->min_fds &&
            message->fd_count <= rule->max_fds)
            return rule;
    return NULL;
}

int message_adopt_error(const struct message *message)
{
    struct error *error = last_error();
    if (message->length != sizeof *error)
        return fail("a helper sent a malformed error");
    memcpy(error, message->body, sizeof *error);
    error->message[sizeof error->message - 1] = '\0';
    error->remedy[sizeof error->remedy - 1] = '\0';
    return -1;
}

int message_expect(int channel, uint32_t type, size_t fds, struct message *message)
{
    if (message_receive(channel, message) < 0)
        return fail_errno("cannot hear from a helper");
    if (message->type == type && message->fd_count >= fds)
        return 0;
    if (message->type == MESSAGE_ERROR)
        return message_adopt_error(message);
    if (message->type == MESSAGE_CLOSED)
        return fail("a helper ended without a word");
    return fail("a helper sent message %u where %u was due", message->type, type);
}

void message_close(struct message *message)
{
    while (message->fd_count)
        close_fd(&message->fds[--message->fd_count]);
}

int message_attachment(const void *bytes, size_t length)
{
    AUTO_CLOSE int fd = memfd_create("cordon", MFD_CLOEXEC);
    if (fd < 0 || write_all(fd, bytes, length) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return -1;
    return take_fd(&fd);
}
