/* What the supervisor and the proxy say to each other. */
#pragma once

#include "base/message.h"

#define PROXY_PROGRAM "cordon-proxy"

/* A shorter key is a stand-in for a local server, and looking for it would match ordinary words. */
#define SHORTEST_SECRET 12

/*
 * The proxy starts with these descriptors. The configuration is JSON:
 * {"token": ..., "models": [{"name": ..., "api": ..., "url": ..., "ca": ..., "key": ...}]}
 */
enum {
    PROXY_CHANNEL_FD = 3,
    PROXY_LISTENER_FD,
    PROXY_CONFIG_FD,
};

/* From the proxy, each with a struct proxy_report as its body. */
enum {
    PROXY_REQUEST = MESSAGE_FIRST, /* a request is about to go to its model */
    PROXY_ANSWER,                  /* that request is over */
    PROXY_REFUSAL,
};

struct proxy_report {
    uint32_t status; /* of the reply that the sandbox got */
    char model[68];
    char method[16];
    char path[256];   /* without the query */
    char reason[384]; /* why it was refused, or failed; else empty */
};
