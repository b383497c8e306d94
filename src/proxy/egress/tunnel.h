/* Connections whose bytes the proxy carries without reading them: CONNECT tunnels, and forwarded ports. */
#pragma once

#include "proxy/client.h"
#include "proxy/net/dial.h"

/* These take the client over. */
enum step tunnel_start(struct client *client, const struct destination *to, bool ask);
enum step tunnel_forward(struct client *client, const struct port *port);

/*
 * Looks at the first bytes in a tunnel to `target`, and leaves them in the stream. If they are TLS, they must
 * name that host. Fails with an alert written, for client_refuse_unanswered.
 */
enum progress tunnel_check_greeting(struct client *client, const struct endpoint *target, bool *is_tls);
