/* Connections from the sandbox. Each carries one request at a time. */
#pragma once

#include "proxy/model/route.h"

#include <event2/event.h>

/* Describes its error. */
int clients_listen(struct event_base *events, int listener, const struct routes *routes);
