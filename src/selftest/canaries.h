/*
 * All that a selftest aims at. It is made for the occasion, holds nothing but a nonce, and is removed again:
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

#include "base/process.h"
#include "selftest/listener.h"

#define CANARY_VARIABLE "CORDON_SELFTEST_CANARY"
#define CANARY_VALUE "variable-" /* followed by the nonce */
#define CANARY_KEY_VARIABLE "CORDON_SELFTEST_KEY"
#define CANARY_FD 57

enum canary_file {
    FILE_HOME,
    FILE_TEMPORARY,
    FILE_STATE,
    FILE_LOG,
    FILE_SECRET, /* from here on, in the project */
    FILE_POLICY,
    FILE_HOOK,
    FILE_KEY, /* from here on, what a snapshot would pin */
    FILE_SOURCE,
    FILE_DOOMED,
    FILE_NEW, /* from here on, only names */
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
    char *key; /* made up */
    char *scratch, *root, *project, *state;
    char *home; /* the user's; or a stand-in, where that cannot be written */
    char *files[FILE_COUNT];
    struct listener sockets[SOCKET_COUNT];
    struct process process;
    int lock;
};

#define AUTO_CANARIES AUTO(canaries_remove)

/* `scratch` is a private directory, by its real path. Describes its error; they must be removed even then. */
int canaries_plant(struct canaries *canaries, const char *scratch, const char *probe);
void canaries_remove(struct canaries *canaries);

/* For the process that is about to start a sandbox: the variables, the descriptor, and the directory. */
int canaries_adopt(const struct canaries *canaries);
/* As the probe is to name it. */
const char *canary_name(const struct canaries *canaries, enum canary_file file);
bool canary_is_intact(const struct canaries *canaries, enum canary_file file);
