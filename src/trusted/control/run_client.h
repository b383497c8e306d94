/* The caller's side of a live run's socket. trusted/exec/run_socket.h has the supervisor's. */
#pragma once

#include <sys/un.h>

#include "common/base/message.h"
#include "trusted/record/state.h"

/* These share the socket with init's messages and the approvals', so their numbers start far above those. */
enum {
    RUN_LOG = 2000, /* body: the event's name. Descriptors: a file with its fields, as JSON */
    RUN_LOGGED,
    RUN_ALLOW, /* the body of each of these is [*.]HOST[:PORT] */
    RUN_REVOKE,
    RUN_RULES_CHANGED, /* the answer. Value: for RUN_ALLOW, GRANT_* bits */
    RUN_ATTACH,        /* descriptor: one end of a new channel, which goes to the run's screen */
    RUN_ATTACHED,
    RUN_CALL, /* see trusted/exec/call.h */
    CALL_ENDED,
};

enum {
    GRANT_IS_NEW = 1 << 0,
    GRANT_IS_TUNNEL = 1 << 1,
    GRANT_STILL_ASKS = 1 << 2, /* another rule for the host says ask */
};

/* `run` is the run's directory. */
struct sockaddr_un run_socket_address(int run);
/* Returns a channel to the supervisor. */
int run_socket_connect(int run);
/* Sends a human's decision to the run's supervisor, and waits for the answer of this type. Returns its value.
 */
int run_socket_decide(const struct state *state, const struct run_id *id, const struct message *request,
                      uint32_t answer_type);
