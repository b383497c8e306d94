/*
 * The supervisor's side of the model route: it fetches the keys, makes the run's token, and starts the
 * proxy when the sandbox first connects. Functions describe their errors.
 */
#pragma once

#include "base/process.h"
#include "policy/policy.h"
#include "proxy/protocol.h"

struct gateway {
    char *token; /* NULL if the role has no model */
    json_t *config;
    struct strv keys;
    int listener, channel;
    struct process proxy;

    uint64_t requests, refusals, in_flight;
    uint64_t active_at;
    struct proxy_report last_trouble;
};

#define GATEWAY_NONE                  \
    {                                 \
        .listener = -1, .channel = -1 \
    }

/* Fetches the role's keys, and sets each API's variables in `env`. */
int gateway_prepare(struct gateway *gateway, const struct policy *policy, struct strv *env);
/* Fails if a key would enter the sandbox through these variables, or these arguments. */
int gateway_check_leaks(const struct gateway *gateway, const struct strv *env, const struct strv *arguments);

/* For the audit log. `name` is NULL if there is nothing to log. */
struct gateway_event {
    const char *name;
    json_t *fields;
};

/* The descriptor to poll, or -1, and what to do when it is readable. A failure means that the route is down.
 */
int gateway_fd(const struct gateway *gateway);
int gateway_react(struct gateway *gateway, struct gateway_event *event);
void gateway_stop(struct gateway *gateway);
/* After the stop: yields the proxy's last reports. */
bool gateway_drain(struct gateway *gateway, struct gateway_event *event);

/* Returns the key, to be freed, or NULL. */
char *key_fetch(const struct model *model);
