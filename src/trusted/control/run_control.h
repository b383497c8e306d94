/*
 * How a run ends, and its audit log. This is all of the supervisor that the other modules of a run can reach.
 *
 * Any module may end the run. The first cause to be noticed decides the outcome, and later ones change
 * nothing. The sandbox is then killed at once, except at a limit or a signal, where its back end may first
 * take a moment to save the work.
 */
#pragma once

#include "trusted/control/ending.h"
#include "trusted/limits/meter.h"
#include "trusted/record/audit.h"
#include "trusted/spec/flow_context.h"
#include "trusted/terminal/console.h"

struct run_control {
    const struct state *state;
    struct record *record;
    const struct amounts *limits;
    const struct flow_context *flow; /* or NULL */
    bool quiet;

    struct ending ending;
    struct audit audit;
    int note;                 /* see trusted/record/live.h */
    int signals;              /* a signalfd */
    int parent;               /* the channel to the foreground process of a detached run, or -1 */
    int screen;               /* the channel to its screen, with --tty; else -1 */
    struct console *console;  /* NULL until it is open */
    struct strv held_notices; /* see notice.h */
    bool has_set_title;

    /* The supervisor's part in ending a run. Each gets `context`. */
    void (*stop_sandbox)(void *context, bool at_once);
    void (*describe_limit)(void *context, enum limit limit); /* sets the last error */
    void *context;
};

/* Whether nothing has decided the outcome yet. */
bool run_is_going(const struct run_control *control);
/* Whether the command ended by itself, with success or not, and nothing cut it short. */
bool ending_is_natural(const struct ending *ending);

/* Ends the run, with the last error as the reason. */
void run_end(struct run_control *control, enum outcome outcome, int status);
/* The same, but its back end may save the work first. */
void run_end_gently(struct run_control *control, enum outcome outcome, int status);
/* Does nothing for NO_LIMIT_REACHED. */
void run_end_at_limit(struct run_control *control, enum limit limit);
/* Turns a natural end into an error, with the last error as the reason. Any other outcome stands. */
void run_revoke_completion(struct run_control *control);

/* Appends to the audit log, and takes over `fields`. If the event cannot be logged, the run ends. */
int run_log(struct run_control *control, const char *event, json_t *fields);
/* The same, but the event is written only with the next, or by run_flush_log. */
void run_log_later(struct run_control *control, const char *event, json_t *fields);
void run_flush_log(struct run_control *control);

/* Ends the run if it, or its flow, has been killed, or if cordon is halted. */
void run_check_kill_switch(struct run_control *control);
/* Reads one signal from `signals`, and acts on it. Returns whether it was one that ends a run. */
bool run_take_signal(struct run_control *control);
/* For waits outside the supervisor's loop: checks the kill switch, and the flow's deadline. */
void run_check_while_waiting(struct run_control *control);
/* Sleeps until a signal comes, or the time is up, and then makes those checks. */
void run_sleep(struct run_control *control, int milliseconds);
