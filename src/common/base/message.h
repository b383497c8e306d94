/*
 * Messages between cordon's processes: one datagram on a SOCK_SEQPACKET pair, which starts with a
 * header of fixed format, and may carry descriptors. Failures return -1 and set errno.
 */
#pragma once

#include "common/base/error.h"

#define MESSAGE_MAX_FDS 6

/* Every protocol numbers its own types from MESSAGE_FIRST. */
enum {
    MESSAGE_CLOSED, /* not sent: the peer has gone */
    MESSAGE_ERROR,  /* the body is a struct error */
    MESSAGE_FIRST,
};

struct message {
    uint32_t type;
    int32_t value;
    size_t length;
    char body[2048]; /* always followed by a NUL */
    size_t fd_count;
    int fds[MESSAGE_MAX_FDS];
};

#define AUTO_MESSAGE AUTO(message_close)

int message_pair(int ends[2]);
int message_send(int channel, uint32_t type, int32_t value);
int message_send_fds(int channel, uint32_t type, int32_t value, const int *fds, size_t count);
int message_send_body(int channel, uint32_t type, int32_t value, const void *body, size_t length);
int message_send_attached(int channel, uint32_t type, int32_t value, const void *body, size_t length, int fd);
/* Sends both its body and its descriptors, and closes none. */
int message_send_whole(int channel, const struct message *message);
/* Sends this thread's last error. */
void message_send_error(int channel);

/* Waits for a message. One that is cut short or too long is EBADMSG. */
int message_receive(int channel, struct message *message);
/*
 * Waits for a message of one type, with at least `fds` descriptors. Anything else fails with this thread's
 * error set, and not only errno. If the peer sent an error, that becomes this thread's.
 */
int message_expect(int channel, uint32_t type, size_t fds, struct message *message);

/* One row of a table of all that a peer may send. */
struct message_rule {
    uint32_t type;
    unsigned states;               /* the receiver's states in which it is allowed, as bits */
    size_t min_length, max_length; /* of its body */
    size_t min_fds, max_fds;
    int (*handle)(void *context, struct message *message);
};

#define ANY_STATE (~0U)
#define NO_BODY 0, 0
#define BODY(type) sizeof(type), sizeof(type)
#define BODY_UP_TO(bytes) 0, (bytes)
#define NO_FDS 0, 0
#define FDS(min, max) (min), (max)

/*
 * Returns the row that allows `message` in `state`, which is one bit. NULL means that the peer has broken the
 * protocol.
 */
const struct message_rule *message_find_rule(const struct message_rule *table, size_t count, unsigned state,
                                             const struct message *message);

/* Makes a MESSAGE_ERROR this thread's error, and returns -1. */
int message_adopt_error(const struct message *message);
/* Closes the descriptors that nobody took. */
void message_close(struct message *message);

/* A memory file that holds `length` bytes, for what is too long for a message. */
int message_attachment(const void *bytes, size_t length);
