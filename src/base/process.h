/* Child processes, held by pidfd so that a signal can never reach a recycled process id. */
#pragma once

#include "base/mem.h"

#include <sys/types.h>

struct process {
    pid_t pid; /* 0 if there is none */
    int pidfd;
};

/*
 * Like fork, with CLONE_NEW* `flags`, and into the version 2 `cgroup` unless that is -1. Returns 0 in the
 * child, 1 in the parent, -1 with errno.
 */
int process_clone(struct process *child, uint64_t flags, int cgroup);

struct spawn {
    const char *program;
    char *const *argv, *const *envp;
    const int
        *fds; /* its descriptors 0, 1, 2, ...; where one is -1 or missing, /dev/null. It gets no others */
    size_t fd_count;
    const char
        *directory;   /* NULL for "/". Never the project, where `python3 -m` and its like would find code */
    bool own_session; /* out of reach of the terminal's signals */
};

/* Starts a program that dies with the calling thread. If it cannot be executed, it exits with 127. */
int process_spawn(struct process *child, const struct spawn *spawn);
/* For a process that will hold descriptors for many runs, or for a deep tree. */
void raise_descriptor_limit(void);

int pidfd_of(pid_t pid);
int pidfd_signal(int pidfd, int signal_number);
/* Whether the process has exited, waiting up to `timeout_ms`, or for ever if that is -1. */
bool pidfd_exited(int pidfd, int timeout_ms);

/* Waits for a child and forgets it. Returns its status as waitpid does, or -1 if there was none. */
int process_wait(struct process *child);
int process_kill_and_wait(struct process *child);

/* The status that a shell would report: the exit code, or 128 plus the signal. */
int shell_status(int wait_status);
