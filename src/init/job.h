/* Starting a command inside the sandbox. The caller leads the session that the command joins. */
#pragma once

#include "init/protocol.h"

#include <sys/types.h>

struct job {
    int channel;
    pid_t pid;          /* 0 until it starts */
    int terminal;       /* the slave side, or -1 */
    int twin, git_twin; /* see INIT_TWIN_FD; or -1 */
    int sockets;        /* see JOB_SOCKETS; or -1 */
    uint64_t deadline;
    bool paused;
};

/*
 * These act on a JOB_START, in two steps, so that services can come between. They describe their errors; a
 * command that cannot be executed exits with 126 or 127.
 */
int job_prepare(struct job *job, const struct message *start);
int job_start(struct job *job, const struct message *start);
void job_bring_to_foreground(const struct job *job);
