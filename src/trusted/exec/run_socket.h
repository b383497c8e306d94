/*
 * The socket by which other cordon commands reach a live run's supervisor: to make a call, to decide
 * on an approval, to change its network rules, to attach to it, to pause it, or to log an action.
 *
 * It is in the run's directory, which no sandbox can see, so no agent can approve anything. A caller sends
 * one request. It gets an answer, or its connection passes to the exec relay or to init.
 */
#pragma once

#include "trusted/approvals/approvals.h"
#include "trusted/exec/exec_relay.h"
#include "trusted/gateway/gateway.h"

enum run_socket_state {
    RUN_WITHOUT_SANDBOX = 1 << 0, /* it waits for its hooks, before or after the command */
    RUN_WITH_SANDBOX = 1 << 1,
};

struct run_socket {
    struct approvals *approvals;
    struct gateway *gateway;
    struct strv *env; /* of the commands that `exec` starts */
    struct exec_relay *exec_relay;
    int listener;
    int caller; /* who has connected, and whose request has yet to come; or -1 */
};

/* Does nothing if it listens already. */
int run_socket_listen(struct run_socket *run_socket, int run);
/* The descriptor to poll, or -1. When it is readable, run_socket_serve has work. */
int run_socket_fd(const struct run_socket *run_socket);
/* Accepts a caller, and serves it if its request has come. */
void run_socket_serve(struct run_socket *run_socket, enum run_socket_state state);
void run_socket_close(struct run_socket *run_socket);
