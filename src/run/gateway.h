/*
 * The supervisor's side of the proxy. It starts when the sandbox first connects, unless there is a
 * certificate to make or a port to forward. Functions describe their errors.
 */
#pragma once

#include "base/process.h"
#include "run/routes.h"
#include "run/traffic.h"

struct gateway {
    struct routes routes;
    int listener, channel;
    int sockets; /* for init, if ports are forwarded into the sandbox */
    struct process proxy;
    const struct proxy_gauges *gauges;
    struct tally tally;
    uint64_t active_at;
    uint64_t gone_by; /* once the proxy is dismissed: when it is to be killed */
    int directory;    /* the run's, and the caller's */
    int transcript;   /* -1 until the sandbox first connects */

    enum limit reached; /* LIMIT_COUNT until the proxy reports one */
    bool has_given_up;
    char *detail;       /* of either */
    uint64_t closed_at; /* when either was reported */
};

#define GATEWAY_NONE                                                                     \
    {                                                                                    \
        .listener = -1, .channel = -1, .sockets = -1, .directory = -1, .transcript = -1, \
        .reached = LIMIT_COUNT                                                           \
    }

/* Before the sandbox starts. */
int gateway_open(struct gateway *gateway, const struct ports *ports);
/* Takes over a socket that listens in the sandbox. `port` is as in PROXY_LISTEN. */
int gateway_listen(struct gateway *gateway, int port, int listener);

/* The descriptor to poll, or -1. */
int gateway_fd(const struct gateway *gateway);
/*
 * For when it is readable. Returns 1 if it did something, 0 if there was no more to do, and -1 if the proxy
 * is down. If `message` is then a PROXY_QUESTION or a PROXY_WITHDRAWAL, it is for the caller to act on.
 */
int gateway_react(struct gateway *gateway, struct message *message, struct traffic_event *event);
/* Tells the proxy to begin nothing more, report what is still open, and exit. It does not wait. */
void gateway_dismiss(struct gateway *gateway);
/* Then: whether there is something for gateway_react before `gone_by`. */
bool gateway_await(const struct gateway *gateway);
/* Kills the dismissed proxy. Afterwards gateway_react yields its last reports. */
void gateway_stop(struct gateway *gateway);

/* What the proxy has written to the disk. */
uint64_t gateway_stored(const struct gateway *gateway);
/* Once the proxy is dead: {bytes, kept, digest}, or NULL if there is no transcript. */
json_t *gateway_seal_transcript(struct gateway *gateway);
uint64_t gateway_uploaded(const struct gateway *gateway);
uint64_t gateway_active_at(const struct gateway *gateway);
