/*
 * The one place where the proxy connects to anything. A name is resolved once, the addresses are checked, and
 * the connection goes to those very addresses.
 */
#pragma once

#include "proxy/http/message.h"
#include "proxy/net/resolve.h"
#include "proxy/net/stream.h"
#include "proxy/net/tls.h"

struct destination {
    struct endpoint endpoint;
    const struct host *address; /* that the policy names for it, or NULL */
    struct trust *trust;        /* NULL for no TLS of the proxy's own */
    bool is_users_choice;       /* not the sandbox's, so it may be anywhere */
    bool is_tunnel;
    bool in_sandbox;
};

struct dial {
    enum {
        DIAL_RESOLVE,
        DIAL_RESOLVE_PROXY,
        DIAL_CONNECT,
        DIAL_ASK_PROXY,
        DIAL_HANDSHAKE,
        DIAL_DONE,
    } stage;
    struct addresses addresses;
    size_t tried;
    uint64_t deadline, attempt_deadline;
    struct stream *stream; /* to be taken when it is done */
    struct host peer;
    struct http_message proxy_reply;
    bool forbidden; /* it failed because the address is not public */
    bool untrusted; /* or on the server's certificate */
};

/* A zeroed dial is ready to start. */
enum progress dial_advance(struct dial *dial, const struct destination *to, struct task *task);
void dial_free(struct dial *dial);

/* Whether requests for it are handed to the outer proxy as they are, with the whole URL. */
bool dial_hands_over(const struct destination *to);
/* Takes over the channel on which init makes sockets in the sandbox. */
void dial_use_sandbox_sockets(int channel);
