/* Requests for a model. One that is named NAME is at /NAME/ on the proxy. */
#pragma once

#include "proxy/client.h"

/* Takes the client over. */
enum step route_start(struct client *client, const char *path);
