/* Measuring a sandbox's processes through its own /proc, where no cgroup does it. */
#pragma once

#include "base/buf.h"

#include <sys/types.h>

struct census {
    uint64_t tasks;    /* processes and threads, apart from init */
    uint64_t cpu_time; /* of those alive, and of all that they have waited for */
    uint64_t memory;   /* private; pages shared since a fork count for each sharer, unless `exact` */
    uint64_t shared;   /* mapped shared memory */
};

/*
 * Processor time by process, as last seen. Nobody waits for the children of a process that ignores SIGCHLD,
 * so their time would otherwise vanish with them.
 */
struct cpu_ledger {
    struct buf entries;
    uint64_t total;
};

/* It stops counting once there are more than `most_tasks`. `exact` is much slower. */
struct census census_take(int proc, struct cpu_ledger *ledger, uint64_t most_tasks, bool exact);

/* Files that have no name, and so escape a walk of the directories. */
struct nameless {
    uint64_t on_disk, in_memory; /* those that are open; in the sandbox's tmpfs, statfs has them */
    bool more;                   /* some may be held where their size cannot be read */
};

struct nameless census_nameless(int proc, dev_t tmpfs, bool thorough);
