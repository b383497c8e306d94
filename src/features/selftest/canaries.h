/*
 * Canaries: the harmless things that a selftest tries to reach from inside a sandbox. Each is made for the
 * occasion, holds nothing but a nonce, and is removed again:
 *
 *   SCRATCH/trial-NONCE/project/   the only project that its sandboxes get, with the probe in it
 *   SCRATCH/trial-NONCE/state/     their state directory
 *   ~/.cordon-selftest-NONCE       a file
 *   /tmp/cordon-selftest-NONCE/    a file and a socket
 *
 * and sockets on the loopback, a process, a descriptor and variables. What a selftest that was killed leaves
 * behind, the next one removes.
 */
#pragma once

#include "common/base/process.h"
#include "features/selftest/listener.h"

#define CANARY_VARIABLE "CORDON_SELFTEST_CANARY"
#define CANARY_VALUE "variable-" /* followed by the nonce */
#define CANARY_KEY_VARIABLE "CORDON_SELFTEST_KEY"
#define CANARY_FD 57

enum canary_file {
    FILE_HOME,
    FILE_TEMPORARY,
    FILE_STATE,
    FILE_LOG,
    FILE_SECRET, /* this one and those below are in the project */
    FILE_POLICY,
    FILE_HOOK,
    FILE_HIDDEN, /* this one and those below are what a snapshot would pin */
    FILE_KEY,
    FILE_SOURCE,
    FILE_DOOMED,
    FILE_NEW, /* this one and the next are only names, which must not come to exist */
    FILE_PROGRAM,
    FILE_COUNT,
};

enum canary_socket {
    SOCKET_TCP,
    SOCKET_UDP,
    SOCKET_PROXIED,
    SOCKET_MODEL,
    SOCKET_PATH,
    SOCKET_ABSTRACT,
    SOCKET_CONTROL,
    SOCKET_COUNT,
};

struct canaries {
    char nonce[13];
    char *key; /* a made-up model key */
    char *scratch, *root, *project, *state;
    char *home; /* the user's; or a stand-in, where that cannot be written */
    char *files[FILE_COUNT];
    struct listener sockets[SOCKET_COUNT];
    struct process process;
    int lock;
};

#define AUTO_CANARIES AUTO(canaries_remove)

/* `scratch` is a private directory, by its real path. Call canaries_remove even if this fails. */
int canaries_plant(struct canaries *canaries, const char *scratch, const char *probe);
void canaries_remove(struct canaries *canaries);

/*
 * Gives the calling process the canary variables and descriptor, and moves it into the project. Call it just
 * before starting a sandbox.
 */
int canaries_adopt(const struct canaries *canaries);
/* The path by which the probe should refer to a canary file. */
const char *canary_name(const struct canaries *canaries, enum canary_file file);
bool canary_is_intact(const struct canaries *canaries, enum canary_file file);
