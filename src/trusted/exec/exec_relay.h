/*
 * The supervisor's side of calls; see call.h.
 *
 * A call is checked, and in a sandbox from `create` judged as a tool call. Then the relay hands it to init,
 * which starts it as it did the first command, so it is born under every layer and limit. The relay stands
 * between the caller and that copy of init. It keeps the timeout, logs how the call ended, and carries a
 * command's output through pumps of its own, so that it is counted and kept like the run's. Files and
 * streamed input pass directly.
 *
 * Nothing here waits for a caller or for the sandbox.
 */
#pragma once

#include "trusted/approvals/approvals.h"
#include "trusted/container/container.h"
#include "trusted/control/run_control.h"
#include "trusted/exec/call.h"
#include "trusted/gateway/routes.h"

struct exec_relay {
    /* The supervisor sets these. */
    struct run_control *control;
    const struct container *container;
    const struct job_request *job; /* the run's command, whose variables and directory each session gets */
    const struct routes *routes;
    struct approvals *approvals;
    const bool *is_sandbox_over;
    /* Ends the run if it has reached a limit by now. It gets the control's context. */
    void (*check_limits)(void *context);

    struct exec_session *sessions;
    uint32_t started; /* how many commands there have been */
    int epoll;        /* over their sockets; -1 until the first */
    /* In a sandbox from `create`. */
    bool is_closing;
    int *closers; /* the callers who wait for that */
    size_t closer_count;
};

/* Acts on a RUN_CALL, and takes over `*caller`. */
void exec_relay_start(struct exec_relay *relay, int *caller, struct message *request);
/* Call it on each turn of the supervisor's loop, which must watch `epoll` and keep the deadline. */
void exec_relay_advance(struct exec_relay *relay);
uint64_t exec_relay_deadline(const struct exec_relay *relay);
/* Whether anyone waits for a call. */
bool exec_relay_has_caller(const struct exec_relay *relay);
/* Once the sandbox is over: ends the sessions that are left, whatever their callers have read. */
void exec_relay_close(struct exec_relay *relay);
/* Once the record is final: tells those who closed the run how it ended. */
void exec_relay_answer_closers(struct exec_relay *relay);
