/* Making a call, and collecting what it prints; see call.h. Only caller_finish waits. */
#pragma once

#include "trusted/exec/call.h"
#include "trusted/record/record.h"
#include "trusted/terminal/pump.h"

#include <poll.h>

/* Returns a channel to the supervisor of a run that is going. */
int call_connect(const struct record *record);
/* Makes a result of the supervisor's last message, or of its going away. */
void call_take_result(const struct message *message, struct call_result *result);
/* For a call that was cut short, or could not start: waits a little for the run's record, and gives its
 * reason. */
void call_explain_end(const struct state *state, const struct run_id *id, struct call_result *result);

enum {
    CALLER_STDIN,
    CALLER_STDOUT,
    CALLER_STDERR,
    CALLER_CHANNEL,
    CALLER_FDS,
};

struct caller {
    /* Set these before it starts. */
    size_t max_kept;    /* of each stream, from its end */
    bool streams_input; /* fds[CALLER_STDIN] is to be a pipe, for the owner to write to */
    bool passes_stdin;  /* the input is this process's, and no more of it is taken than the command reads */

    struct input_pump pump;
    int fds[CALLER_FDS];
    struct buf unsent;
    size_t unsent_at;
    struct buf output[3]; /* at the index of its stream */
    uint64_t received;    /* on stdout */
    bool is_truncated;
    struct call_result result;
};

#define AUTO_CALLER AUTO(caller_close)
#define CALLER_NEW .fds = {-1, -1, -1, -1}

/* Takes over the call's input, if that is too long to go with it. */
int caller_start(struct caller *caller, const struct record *record, struct call *call);
/* Fills in CALLER_FDS entries for poll. The next acts on the result, and returns whether the call is over. */
void caller_watch(const struct caller *caller, struct pollfd *watch);
bool caller_advance(struct caller *caller, const struct pollfd *watch);
/* Waits for the end. Fails unless the call has exited, timed out or gone to the background. */
int caller_finish(struct caller *caller);
/* It kills a command that is still going. */
void caller_close(struct caller *caller);
