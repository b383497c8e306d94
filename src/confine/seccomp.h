/* System call filters. They are compiled when cordon is built, by seccomp_rules.c. */
#pragma once

#include <stdint.h>

enum seccomp_profile {
    SECCOMP_SANDBOX,
    SECCOMP_NESTING, /* a sandbox that may make namespaces and mounts of its own */
    SECCOMP_PROXY,
    SECCOMP_ARCHIVE, /* files and directories, and no programs or sockets */
    SECCOMP_DISK,    /* the same, with renames and what an overlay's layer needs */
    SECCOMP_COMPUTE, /* memory, and the descriptors that it already has */
};

/*
 * Binds this thread and its future children. Needs no_new_privs. Describes its error. For a sandbox it
 * returns a descriptor, on which each large fallocate waits for an answer.
 */
int seccomp_enforce(enum seccomp_profile profile);

/* For a set-up, before its filter: changes of owner and of user succeed, and do nothing. */
int seccomp_pretend_ownership(void);
/* For a guest's jail, which holds the cache's files for reading, and may be their owner: it cannot alter
 * them. */
int seccomp_protect_borrowed_files(void);

struct held_call {
    uint64_t id;
    uint64_t arguments[6];
};

/* Fails, with errno, if the caller has gone meanwhile. */
int seccomp_receive(int listener, struct held_call *call);
/* Lets the call go ahead if `error` is 0. Only its registers may be judged: its memory can still change. */
void seccomp_answer(int listener, const struct held_call *call, int error);
