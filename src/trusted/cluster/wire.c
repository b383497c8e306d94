#include "trusted/cluster/wire.h"

#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/protocol/proxy.h"
#include "trusted/record/audit.h"

#include <errno.h>
#include <sys/param.h>

#define PIECE_BYTES ((size_t)256 << 10)
#define MAX_FRAME_BYTES (PROXY_MAX_INPUT + PIECE_BYTES)

const char *const wire_tails[3] = {AUDIT_FILE, "stdout", "stderr"};

struct header {
    uint32_t type;
    int32_t value;
    uint32_t length;
};

void wire_open(struct wire *wire, int in, int out)
{
    *wire = (struct wire){in, out, .heard_at = clock_now()};
    fcntl(in, F_SETFL, O_NONBLOCK);
    fcntl(out, F_SETFL, O_NONBLOCK);
}

void wire_close(struct wire *wire)
{
    close_fd(&wire->in);
    close_fd(&wire->out);
    buf_free(&wire->inbox);
    buf_free(&wire->outbox);
    for (size_t i = 0; i < wire->file_count; i++)
        close(wire->files[i].fd);
    free(wire->files);
    *wire = (struct wire)WIRE_CLOSED;
}

void wire_send(struct wire *wire, enum wire_type type, int32_t value, const void *body, size_t length)
{
    if (wire->out < 0)
        return;
    buf_add(&wire->outbox, &(struct header){type, value, (uint32_t)length}, sizeof(struct header));
    buf_add(&wire->outbox, body ?: "", length);
}

void wire_send_file(struct wire *wire, int32_t number, int fd)
{
    lseek(fd, 0, SEEK_SET);
    *APPEND(wire->files, wire->file_count) = (struct wire_file){fd, number};
}

void wire_pulse(struct wire *wire, const void *body, size_t length)
{
    if (clock_now() - wire->pulsed_at < WIRE_PULSE_INTERVAL || wire_is_congested(wire))
        return;
    wire->pulsed_at = clock_now();
    wire_send(wire, WIRE_PULSE, 0, body, length);
}

bool wire_is_congested(const struct wire *wire)
{
    return wire->outbox.length >= PIECE_BYTES;
}

void wire_watch(const struct wire *wire, struct pollfd watch[2])
{
    watch[0] = (struct pollfd){.fd = wire->in, .events = POLLIN};
    watch[1] =
        (struct pollfd){.fd = wire->outbox.length || wire->file_count ? wire->out : -1, .events = POLLOUT};
}

/* A file that cannot be read ends early, which its digest or its archive then shows. */
static void send_piece(struct wire *wire)
{
    static char piece[PIECE_BYTES];
    ssize_t got = read(wire->files->fd, piece, sizeof piece);
    wire_send(wire, WIRE_FILE, wire->files->number, piece, (size_t)MAX(got, 0));
    if (got > 0)
        return;
    close(wire->files->fd);
    memmove(wire->files, wire->files + 1, --wire->file_count * sizeof *wire->files);
}

bool wire_pump(struct wire *wire)
{
    if (wire->in < 0)
        return false;
    if (wire->file_count && !wire_is_congested(wire))
        send_piece(wire);
    ssize_t sent = wire->outbox.length ? write(wire->out, wire->outbox.data, wire->outbox.length) : 0;
    if (sent < 0 && errno != EAGAIN) {
        close_fd(&wire->out);
        buf_free(&wire->outbox);
    }
    if (sent > 0)
        buf_consume(&wire->outbox, (size_t)sent);
    if (wire->taken)
        buf_consume(&wire->inbox, wire->taken);
    wire->taken = 0;
    ssize_t got = read(wire->in, buf_reserve(&wire->inbox, PIECE_BYTES), PIECE_BYTES);
    if (got <= 0)
        return got < 0 && errno == EAGAIN;
    buf_resize(&wire->inbox, wire->inbox.length + (size_t)got);
    wire->heard_at = clock_now();
    return true;
}

int wire_next(struct wire *wire, struct wire_frame *frame)
{
    struct header header;
    size_t left = wire->inbox.length - wire->taken;
    if (left < sizeof header)
        return 0;
    memcpy(&header, wire->inbox.data + wire->taken, sizeof header);
    if (header.type >= WIRE_TYPES || header.length > MAX_FRAME_BYTES)
        return fail("what it sent is not cordon's protocol");
    if (left - sizeof header < header.length)
        return 0;
    *frame = (struct wire_frame){header.type, header.value, header.length,
                                 wire->inbox.data + wire->taken + sizeof header};
    wire->taken += sizeof header + header.length;
    return 1;
}
