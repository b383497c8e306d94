/* One call, in the supervisor. Only the relay's own files see this. */
#pragma once

#include "trusted/exec/exec_relay.h"

enum session_state {
    SESSION_JUDGED = 1 << 0, /* it waits for a hook or a human */
    SESSION_ALLOWED = 1 << 1,
    SESSION_AWAITS_TERMINAL = 1 << 2, /* the caller asked for one, and init has not sent it yet */
    SESSION_RUNNING = 1 << 3,
    SESSION_KILLED = 1 << 4, /* its time is up, and init has been told */
    SESSION_LOST = 1 << 5,   /* its copy of init has gone, perhaps with the whole sandbox */
    SESSION_ENDED = 1 << 6,  /* only its output may be left */
};

struct exec_session {
    struct exec_relay *relay;
    struct exec_session *next;
    enum session_state state;
    uint64_t deadline; /* of that state */
    struct call call;
    struct job_settings settings;
    struct message streams; /* the caller's pipes, until init gets them */
    int caller, job;        /* their channels; -1 once closed */
    bool is_logged;
    bool may_repeat; /* it has a stream for input, and counts as a repeat unless something comes */
    struct call_result result;

    /* session_streams.c */
    struct input_pump input;
    struct output_pump outputs[3]; /* as in a console */
    char *file_names[3];
    int stop; /* an eventfd, for the pumps */
    uint64_t bytes, quiet_since;
    uint64_t bytes_at_end, tended_at,
        lingered; /* the last is the time since the end, less that spent on a slow caller */
};

/* What a command left running in the background may keep its streams open, so this much quiet ends them. */
#define DRAIN_TIMEOUT (200 * MILLISECOND)
/* If it is never quiet, these do. They are far more than the command's own last output can need. */
#define MAX_LINGER (2 * SECOND)
#define MAX_LINGER_BYTES ((uint64_t)16 << 20)

/* Has the relay's epoll watch a descriptor, which becomes non-blocking. */
int session_watch(struct exec_session *session, int fd);
void session_unwatch(const struct exec_session *session, int fd);

/* Takes over the pipes in a RUN_CALL, and sets `settings` by it. */
int session_take_streams(struct exec_session *session, struct message *request);
/* Adds to `start` the pipes that init is to have. */
int session_open_streams(struct exec_session *session, struct message *start);
/* Carries a terminal's output to the caller. Takes over both descriptors. */
int session_pump_terminal(struct exec_session *session, int master, int to);
/* Starts the pumps that have something to do, and stops those of an ended command that are quiet. */
void session_tend_streams(struct exec_session *session);
bool session_is_drained(const struct exec_session *session);
/* Why the caller has not been given all that the command printed, or NULL. */
const char *session_why_incomplete(const struct exec_session *session);
/* Returns false if a pump is stuck in a write. That goes on using the session, which must then stay. */
bool session_close_streams(struct exec_session *session);
