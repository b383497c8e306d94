/*
 * One end of the channel between a guest and its host. It multiplexes many streams, each joined to a
 * descriptor. Flow control is by credit, as in SSH: a sender may be only MUX_WINDOW bytes ahead of what the
 * other end has passed on. So a stalled reader holds up only its own stream, and memory is bounded whatever
 * the other end does. Only link_poll blocks.
 */
#pragma once

#include "common/base/buf.h"
#include "common/protocol/guest_channel.h"

#include <poll.h>

#define MAX_STREAMS 4096
#define MUX_WINDOW (64 << 10)
/*
 * When a command ends, what it left in its pipes and terminal is sent at once, up to this much past the
 * window.
 */
#define MUX_FINAL_BURST (2 << 20)

struct mux_stream {
    enum mux_kind kind;
    int fd;
    bool reads, writes, peer_ended, sent_close, got_close;
    int64_t credit;
    uint32_t uncredited;   /* bytes passed on, for which no credit has been sent yet */
    uint32_t unread_bytes; /* of a lazy stream: bytes that the far reader has not read yet */
    uint64_t total;
    struct buf pending;
    uint64_t note; /* free for the link's owner to use */
};

struct link {
    int fd;
    bool is_host; /* it numbers its streams even, and the guest odd */
    bool has_ended;
    struct buf in, out;
    size_t stream_count; /* none above this is in use */
    struct mux_stream streams[MAX_STREAMS];
    /* Called for every frame but the four that move a stream's bytes. `body` is followed by a NUL. */
    int (*on_frame)(struct link *link, const struct frame *frame, const char *body);
    /* Called when the descriptor of a MUX_CHANNEL has a message, or has ended. */
    int (*on_channel)(struct link *link, uint16_t stream);
};

void link_send(struct link *link, enum frame_type type, uint16_t stream, const void *body, size_t length);
void link_send_message(struct link *link, uint16_t stream, const struct message_header *header,
                       const struct message *message);
/* Fills in all of `message` but its descriptors. */
int link_read_message(const struct frame *frame, const char *body, struct message_header *header,
                      struct message *message);

/* Opens a stream, and returns its number. It takes ownership of `fd`, as link_accept does. */
int link_open(struct link *link, enum mux_kind kind, int fd);
/* Opens a stream whose number the other end chose. With an `fd` of -1, it is closed at once. */
int link_accept(struct link *link, uint16_t stream, enum mux_kind kind, int fd);
void link_close(struct link *link, uint16_t number);

/* Takes in bytes from the other end. */
int link_feed(struct link *link, const char *bytes, size_t length);
/* Waits for the link, its streams and the `count` descriptors of `others`, and does what can be done. */
int link_poll(struct link *link, struct pollfd *others, size_t count, int timeout_ms);
/* Sends all that is waiting in sources and terminals, and credits what has been read from lazy sinks. */
void link_drain(struct link *link);
/* The other end is gone. Streams close once they have passed on what they hold. */
void link_abandon(struct link *link);
bool link_holds_output(const struct link *link);

/* Listens on loopback. Returns the socket. */
int port_listen(uint16_t port);
/* Accepts a connection, and has the other end connect to the same port. */
void link_forward_connection(struct link *link, int listener, uint16_t port);
/*
 * Acts on a FRAME_CONNECT: connects to that port on this end's loopback, and joins the socket to the stream.
 */
int link_connect(struct link *link, uint16_t stream, uint16_t port);
