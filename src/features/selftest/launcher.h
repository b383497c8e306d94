/*
 * What starts the sandbox that is examined. cordon has one, in sandbox.c. The tests have another, which puts
 * the same probes under any other program, or under none.
 */
#pragma once

#include "common/base/json.h"
#include "common/rules/api.h"
#include "features/selftest/canaries.h"

enum trait {
    TRAIT_CONTAINER = 1,
    TRAIT_VM = 2,
    TRAIT_READ_ONLY = 4, /* the capability read */
    TRAIT_MODEL = 8,     /* the sandbox has a model, served by the canary SOCKET_MODEL */
    TRAIT_NESTED = 16,   /* the policy gives up some layers, and says so */
    TRAIT_NO_GATE = 32,  /* its changes may never be applied */
};

struct launcher {
    /*
     * Called in a child, which has adopted the canaries and becomes the supervisor. Returns its exit status,
     * or -1. `max_output` is a limit in bytes, or 0.
     */
    int (*start)(const struct launcher *launcher, const struct canaries *canaries, const struct strv *command,
                 uint64_t max_output);
    /* Uses the kill switch. */
    void (*kill)(const struct canaries *canaries, const struct process *supervisor);
    /*
     * Cleans up after a run, and returns its record, or NULL. The pointer is NULL if the launcher keeps no
     * records.
     */
    json_t *(*settle)(const struct canaries *canaries);

    /* Applies the last run's changes, and returns whether that succeeded. NULL if there is no gate. */
    bool (*apply)(const struct canaries *canaries);
    unsigned traits;
    const struct api *api; /* the model's API, if it has TRAIT_MODEL */
    uint16_t proxy_port;   /* the proxy's port inside; 0 to take it from $http_proxy */
    uint64_t timeout;      /* how long a sandbox may take to die */
    const void *context;
};
