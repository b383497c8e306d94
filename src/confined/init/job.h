/* Starting a command inside the sandbox. The caller leads the session that the command joins. */
#pragma once

#include "common/protocol/git_merge.h"
#include "common/protocol/init.h"
#include "confined/init/transfer.h"

#include <sys/types.h>

struct job {
    int channel;
    pid_t pid;                              /* 0 until it starts */
    int terminal;                           /* the slave side, or -1 */
    int writable_mount, git_writable_mount; /* see INIT_WRITABLE_MOUNT_FD; or -1 */
    int sockets;                            /* see JOB_SOCKETS; or -1 */
    const struct strv *targets;             /* as in its request */
    uint64_t deadline;
    bool paused;
    bool is_write;             /* it ends with its input, and clears up if that was cut off */
    bool is_idle;              /* it has started, and has no command */
    struct transfer *transfer; /* or NULL */
    enum git_merge git_merge;  /* what became of the user's commits before it started */
};

/*
 * These two act on a JOB_START. Services start between them. A command that cannot be executed is no failure
 * here: it exits with 126 or 127.
 */
int job_prepare(struct job *job, const struct message *start);
int job_start(struct job *job, const struct message *start);
void job_bring_to_foreground(const struct job *job);
