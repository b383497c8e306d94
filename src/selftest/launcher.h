/*
 * What starts the sandbox that is examined. cordon has one, in sandbox.c. The tests have another, which puts
 * the same probes under any other program, or under none.
 */
#pragma once

#include "base/json.h"
#include "policy/api.h"
#include "selftest/canaries.h"

enum trait {
    TRAIT_CONTAINER = 1,
    TRAIT_VM = 2,
    TRAIT_READ_ONLY = 4, /* the capability read */
    TRAIT_MODEL = 8,     /* it leads to SOCKET_MODEL */
    TRAIT_NESTED = 16,   /* the policy gives up some layers, and says so */
};

struct launcher {
    /*
     * Called in a child, which has adopted the canaries and becomes the supervisor. Returns its exit status,
     * or -1 with the error described. `most_output` is a limit in bytes, or 0.
     */
    int (*start)(const struct launcher *launcher, const struct canaries *canaries, const struct strv *command,
                 uint64_t most_output);
    /* Uses the kill switch. */
    void (*kill)(const struct canaries *canaries, const struct process *supervisor);
    /* Cleans up after a run, and returns its record, or NULL. May itself be NULL, where none are kept. */
    json_t *(*settle)(const struct canaries *canaries);

    unsigned traits;
    const struct api *api; /* with TRAIT_MODEL */
    uint16_t proxy_port;   /* inside; 0 for that of $http_proxy */
    uint64_t patience;     /* for a sandbox to die */
    const void *context;
};
