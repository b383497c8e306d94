/*
 * One end of the channel. It carries many lanes, each joined to a descriptor. A sender may be only so far
 * ahead of what the other end has passed on, so a stalled reader holds up its own lane and nothing else, and
 * memory is bounded whatever the other end does. Nothing here blocks. Functions describe their errors.
 */
#pragma once

#include "base/buf.h"
#include "channel/wire.h"

#include <poll.h>

#define MOST_LANES 4096
#define LANE_WINDOW (64 << 10)
/* When a command ends, what it left in its pipes and terminal goes at once, whoever reads it. */
#define LANE_OVERDRAFT (2 << 20)

struct lane {
    enum lane_kind kind;
    int fd;
    bool reads, writes, peer_ended, sent_close, got_close;
    int64_t credit;
    uint32_t owed; /* passed on, and not yet credited */
    uint32_t lent; /* sent or written, and not yet read */
    uint64_t total;
    struct buf pending;
    uint64_t note; /* the owner's */
};

struct link {
    int fd;
    bool is_host; /* it numbers its lanes even, and the guest odd */
    bool has_ended;
    struct buf in, out;
    size_t lane_count; /* none above this is in use */
    struct lane lanes[MOST_LANES];
    /* For all but the four frames that move data. `body` is followed by a NUL. */
    int (*on_frame)(struct link *link, const struct frame *frame, const char *body);
    /* A LANE_CHANNEL has a message, or has ended. */
    int (*on_channel)(struct link *link, uint16_t lane);
};

void link_send(struct link *link, enum frame_type type, uint16_t lane, const void *body, size_t length);
void link_send_parcel(struct link *link, uint16_t lane, const struct parcel *parcel,
                      const struct message *message);
/* Fills in all of `message` but its descriptors. */
int parcel_read(const struct frame *frame, const char *body, struct parcel *parcel, struct message *message);

/* These two take over `fd`. The first returns a new number, or -1 if there is none. */
int link_open(struct link *link, enum lane_kind kind, int fd);
/* For a number that the other end chose. With an `fd` of -1 it is closed at once. */
int link_accept(struct link *link, uint16_t lane, enum lane_kind kind, int fd);
void link_close(struct link *link, uint16_t number);

/* Takes in bytes from the other end. */
int link_feed(struct link *link, const char *bytes, size_t length);
/* Waits for the link, its lanes and the `count` descriptors of `others`, and does what can be done. */
int link_turn(struct link *link, struct pollfd *others, size_t count, int timeout_ms);
/* Sends all that is waiting in sources and terminals, and says how much of what was lent has been read. */
void link_drain(struct link *link);
/* The other end is gone. Lanes close once they have passed on what they hold. */
void link_abandon(struct link *link);
bool link_holds_output(const struct link *link);

/* Listens on loopback. Returns the socket. */
int port_listen(uint16_t port);
/* Accepts a connection, and has the other end connect to the same port. */
void link_offer(struct link *link, int listener, uint16_t port);
/* The other half of that. */
int link_connect(struct link *link, uint16_t lane, uint16_t port);
