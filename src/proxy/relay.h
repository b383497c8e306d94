/* One HTTP request on its way to a server, and the reply on its way back. Bodies stream, a piece at a time.
 */
#pragma once

#include "proxy/client.h"
#include "proxy/egress/download.h"
#include "proxy/model/inference.h"
#include "proxy/net/dial.h"

struct relay_order {
    struct destination to;
    const char *target;          /* the path and the query */
    const struct buf *headers;   /* whole lines, without those that belong to the connection */
    bool has_secret;             /* so the reply is searched for secrets, and refused if it cannot be */
    bool ask;                    /* a human must approve it */
    struct inference *inference; /* for a call to a model; it is taken over */
    struct download *download;   /* likewise, for one that is to be cached */
};

/* Takes the client over. What there is of its request's body goes first, and then the rest. */
enum step relay_start(struct client *client, const struct relay_order *order);
/* Whether a header of the request may go on to a server. */
bool relay_passes(const struct http_message *request, const char *name, bool has_secret);
