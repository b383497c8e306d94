/* Starting a command inside the sandbox. The caller leads the session that the command joins. */
#pragma once

#include "init/protocol.h"

#include <sys/types.h>

struct job {
    int channel;
    pid_t pid;
    int terminal;       /* the slave side, or -1 */
    int twin, git_twin; /* see INIT_TWIN_FD; or -1 */
    int sockets;        /* see JOB_SOCKETS; or -1 */
    uint64_t deadline;
    bool paused;
};

/* Acts on a JOB_START. Describes its error; a command that cannot be executed exits with 126 or 127. */
int job_start(struct job *job, struct message *start);
void job_bring_to_foreground(const struct job *job);
