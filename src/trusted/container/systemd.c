/*
 * D-Bus is spoken here, since starting busctl takes longer than a whole sandbox does, and the static launcher
 * cannot load libsystemd. All is sent at once, and of the answers only the fixed headers are read.
 */
#include "trusted/container/systemd.h"

#include "common/base/buf.h"
#include "common/base/fd.h"
#include "common/base/mem.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define BUS "org.freedesktop.DBus"
#define SYSTEMD "org.freedesktop.systemd1"

enum {
    METHOD_CALL = 1,
    METHOD_RETURN,
    METHOD_ERROR,
};

struct header {
    uint8_t byte_order, type, flags, version;
    uint32_t body_length, serial, fields_length;
};

static void align(struct buf *out, size_t unit)
{
    while (out->length % unit)
        buf_putc(out, '\0');
}

static void add_string(struct buf *out, const char *text)
{
    align(out, 4);
    buf_add(out, &(uint32_t){(uint32_t)strlen(text)}, 4);
    buf_add(out, text, strlen(text) + 1);
}

static void add_field(struct buf *out, char code, char type, const char *text)
{
    align(out, 8);
    buf_add(out, (char[]){code, 1, type, 0}, 4);
    if (type == 'g') {
        buf_putc(out, (char)strlen(text));
        buf_add(out, text, strlen(text) + 1);
    } else {
        add_string(out, text);
    }
}

/* `names` are the path, the interface, the member, the destination and the body's signature. */
static void add_call(struct buf *out, uint32_t serial, const char *const names[5], const struct buf *body)
{
    AUTO_BUF struct buf fields = {0};
    for (size_t i = 0; i < 5; i++)
        add_field(&fields, "\1\2\3\6\10"[i], "osssg"[i], names[i]);
    buf_add(out,
            &(struct header){'l', METHOD_CALL, 0, 1, (uint32_t)body->length, serial, (uint32_t)fields.length},
            sizeof(struct header));
    align(&fields, 8);
    buf_add(out, fields.data, fields.length);
    buf_add(out, body->data ?: "", body->length);
}

/* The bus answers the login with a line, and then Hello, before systemd can answer. */
static int await_answer(int bus)
{
    struct header header;
    char rest[4096];
    for (rest[0] = 0; rest[0] != '\n';)
        if (read_exactly(bus, rest, 1) < 0)
            return -1;
    for (int answers = 0; answers < 2; answers += header.type == METHOD_RETURN) {
        if (read_exactly(bus, &header, sizeof header) < 0 || header.type == METHOD_ERROR)
            return -1;
        uint64_t length = ((uint64_t)header.fields_length + 7) / 8 * 8 + header.body_length;
        if (length > sizeof rest || read_exactly(bus, rest, length) < 0)
            return -1;
    }
    return 0;
}

int systemd_move_self(const char *unit, const char *subgroup)
{
    const struct sockaddr_un address = {AF_UNIX, "/run/dbus/system_bus_socket"};
    AUTO_BUF struct buf request = {0};
    AUTO_BUF struct buf body = {0};
    AUTO_FREE char *user = xformat("%u", geteuid());
    buf_add(&request, "\0AUTH EXTERNAL ", 15);
    for (const char *digit = user; *digit; digit++)
        buf_printf(&request, "3%c", *digit); /* in hex */
    buf_puts(&request, "\r\nBEGIN\r\n");
    add_call(&request, 1, (const char *[]){"/org/freedesktop/DBus", BUS, "Hello", BUS, ""}, &body);
    add_string(&body, unit);
    add_string(&body, subgroup);
    align(&body, 4);
    buf_add(&body, (uint32_t[]){4, 0}, 8); /* one process, where 0 is the caller */
    add_call(&request, 2,
             (const char *[]){"/org/freedesktop/systemd1", SYSTEMD ".Manager", "AttachProcessesToUnit",
                              SYSTEMD, "ssau"},
             &body);
    AUTO_CLOSE int bus = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (setsockopt(bus, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 5}, sizeof(struct timeval)) <
            0 ||
        connect(bus, (const struct sockaddr *)&address, sizeof address) < 0 ||
        send(bus, request.data, request.length, MSG_NOSIGNAL) != (ssize_t)request.length)
        return -1;
    return await_answer(bus);
}
