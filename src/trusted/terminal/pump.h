/*
 * Pumps carry bytes between cordon's own streams and the sandbox's. The sandbox never gets one of the
 * host's descriptors: it could reopen it, write back through it, or change the file behind it.
 *
 * Each pump has a thread, because a write to the user's stream can block for ever, and the supervisor
 * must go on enforcing limits meanwhile.
 */
#pragma once

#include "common/base/digest.h"
#include "common/base/json.h"
#include "common/terminal/escape_filter.h"

#include <pthread.h>
#include <stdatomic.h>

enum pump_state {
    PUMP_UNUSED,
    PUMP_WAITING, /* for its first byte; until then it needs no thread */
    PUMP_RUNNING,
    PUMP_DONE,
};

/* What a job's output pumps share. */
struct output_account {
    uint64_t limit; /* bytes past this are counted, and neither kept nor delivered */
    _Atomic uint64_t bytes, last_at;
    int directory; /* where the output is kept, or -1 */
    pthread_mutex_t keeping;
};

struct output_pump {
    struct output_account *account;
    const char *kept_name;
    int kept_fd;
    uint64_t kept;
    _Atomic uint64_t seen;
    struct hasher hasher;
    atomic_bool writing;
    atomic_bool is_cut;      /* it is to end, whatever else comes */
    atomic_bool was_limited; /* the account's limit held some of its bytes back */
    atomic_int keep_error;

    _Atomic enum pump_state state;
    int from, to;    /* it owns `from`; with `to` at -1, the bytes are only kept */
    int finished;    /* an eventfd, written when the state becomes PUMP_DONE */
    const int *stop; /* NULL, or an eventfd that ends the pump once a non-blocking `from` has nothing more */
    bool filtered;
    bool is_background;         /* its bytes are no sign that the job is active */
    atomic_bool plain_newlines; /* the user's terminal adds carriage returns by itself */
    struct escape_filter filter;
    atomic_bool mid_line;
    atomic_bool is_on_alternate_screen;
    atomic_int error;
};

/* Acts on poll's verdict on `from`, while the pump is waiting. */
void output_pump_wake(struct output_pump *pump, short events);
/* Fails if its output could not be delivered, or kept. */
int output_pump_check(const struct output_pump *pump);
/* Keeps no more, and adds {bytes, kept, digest} to `files`, if the pump kept anything. */
void output_pump_seal(struct output_pump *pump, json_t *files);

struct input_pump {
    bool running;
    pthread_t thread;
    int from, to;
    int unread; /* the sandbox's end of the pipe, to see what it has left there; -1 for a terminal */
    int stop;   /* an eventfd */
    _Atomic uint64_t suspend_key_at;
    atomic_bool has_carried;
    atomic_bool interrupted; /* the last key was Ctrl-C, and the job's terminal made a signal of it */
};

/*
 * With a pipe, the pump owns `to` and `unread`. From a file or a pipe it takes no more than the sandbox
 * reads, so that a later reader of the same stream finds the rest.
 */
int input_pump_start(struct input_pump *pump);
void input_pump_stop(struct input_pump *pump);
