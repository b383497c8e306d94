/*
 * The connection between a run's supervisor at home and the worker in its pod: frames, on the streams of
 * `kubectl exec`. Nothing here blocks. Home treats all that the pod sends as hostile.
 *
 *   pod:  HELLO                                  QUESTION, LEASE, TAIL...   FILE (the bundle), or ERROR
 *   home:        ORDER, FILE... (the parcels)    VERDICT, LEASE, STOP                                    BYE
 */
#pragma once

#include "common/base/buf.h"
#include "common/base/clock.h"

#include <poll.h>

#define WIRE_GREETING "cordon " CORDON_VERSION ", protocol 1"
#define WIRE_PULSE_INTERVAL (2 * SECOND)
/* After this much silence the pod stops its sandbox. Home waits for longer, and so knows that it has. */
#define WIRE_POD_TIMEOUT (20 * SECOND)
#define WIRE_HOME_TIMEOUT (30 * SECOND)

enum wire_type {
    WIRE_HELLO,    /* WIRE_GREETING */
    WIRE_PULSE,    /* empty; or from the pod, a struct note_progress */
    WIRE_ORDER,    /* see order.h */
    WIRE_FILE,     /* the next bytes of the file that the value numbers. An empty one ends it */
    WIRE_TAIL,     /* more of a file of the run. Value: its index in wire_tails */
    WIRE_QUESTION, /* value: its number. A struct proxy_approval_query, and then its input */
    WIRE_WITHDRAWAL,
    WIRE_VERDICT, /* as PROXY_VERDICT */
    WIRE_LEASE,   /* see lease.h */
    WIRE_STOP,    /* the sandbox is to save its work, and end */
    WIRE_ERROR,   /* a struct error: there will be no bundle */
    WIRE_BYE,
    WIRE_TYPES,
};

/* The audit log comes first. */
extern const char *const wire_tails[3];

struct wire_frame {
    uint32_t type;
    int32_t value;
    size_t length;
    const char *body; /* until the next wire_pump */
};

struct wire {
    int in, out; /* -1 once it is closed */
    struct buf inbox, outbox;
    size_t taken; /* of the inbox */
    uint64_t heard_at, pulsed_at;
    struct wire_file {
        int fd, number;
    } * files; /* still to be sent, in order */
    size_t file_count;
};
#define WIRE_CLOSED         \
    {                       \
        .in = -1, .out = -1 \
    }

/* Takes over both descriptors. */
void wire_open(struct wire *wire, int in, int out);
void wire_close(struct wire *wire);
void wire_send(struct wire *wire, enum wire_type type, int32_t value, const void *body, size_t length);
/* Takes over `fd`, and sends it from its start, between the other frames. */
void wire_send_file(struct wire *wire, int32_t number, int fd);
/* Sends a WIRE_PULSE, if one is due. */
void wire_pulse(struct wire *wire, const void *body, size_t length);
/* Whether so much waits to be sent that whatever can wait should. */
bool wire_is_congested(const struct wire *wire);
void wire_watch(const struct wire *wire, struct pollfd watch[2]);
/* Reads and writes what it can. Returns false once the peer has gone, and all that it sent has been read. */
bool wire_pump(struct wire *wire);
/* Returns 1 with the next frame, 0 if there is no whole one yet, and -1 if it is malformed. */
int wire_next(struct wire *wire, struct wire_frame *frame);
