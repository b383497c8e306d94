/* Deciding, by the role's rules, what becomes of a request whose head has been read. */
#pragma once

#include "proxy/client.h"

enum step egress_dispatch(struct client *client);
