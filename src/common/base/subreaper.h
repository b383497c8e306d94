/*
 * Running a user's program on the host so that nothing it starts can outlive this process.
 *
 * A copy of this process stands between it and the program, as a subreaper: whatever the program leaves
 * behind becomes its child, even after setsid or a double fork. The kernel tells the subreaper when this
 * process dies, however that happens, and it then kills them all. There are two subreapers, one below the
 * other, so that killing either one still ends everything. This needs no cgroup and no namespace, so the
 * program keeps the user's ids, files, network and set-id tools. What runs as another user cannot be killed,
 * and is left.
 */
#pragma once

#include "common/base/process.h"

struct subreaper {
    struct process outer;
    int channel; /* to the inner subreaper */
};

/* What becomes of the processes that a program leaves behind. */
enum leftovers {
    LEFTOVERS_KILL,
    LEFTOVERS_KEEP,    /* let them run until this process ends */
    LEFTOVERS_RELEASE, /* let them outlive it */
};

/* Like process_spawn, but `program` is no child of this process: only subreaper_finish may wait for it. */
int subreaper_spawn(struct subreaper *subreaper, struct process *program, const struct spawn *spawn);
/*
 * Kills the program if it is still going, and returns its status as waitpid does. If it had a session of its
 * own, its process group is killed in any case.
 */
int subreaper_finish(struct subreaper *subreaper, struct process *program, enum leftovers leftovers);
/* Kills the processes that LEFTOVERS_KEEP spared, and waits for them. exit calls this, and _exit does not. */
void subreaper_kill_kept(void);

/* For a process that is a subreaper itself, and has SIGCHLD blocked: kills and reaps all below it. */
void subreaper_kill_descendants(void);
