/*
 * Usage, and the limits on memory, processes, processor time and disk.
 *
 * Where a cgroup enforces a limit, the meter only has to notice that it did: a command may swallow a failed
 * fork or a killed child, and exit 0. Where none does, the meter samples, more often as a limit comes near.
 */
#pragma once

#include "channel/wire.h"
#include "container/cgroup.h"
#include "init/protocol.h"
#include "run/census.h"
#include "run/disk.h"

struct meter {
    const struct amounts *limits;
    const struct cgroup *cgroup;
    struct amounts usage;   /* totals, and peaks */
    struct amounts current; /* the same, but memory, processes and disk as they are now */
    struct disk_meter disk;
    struct cpu_ledger ledger;
    uint64_t logs; /* the audit log counts as disk, since the sandbox can make it grow */
    bool was_away; /* the supervisor went a long time without sampling */
    uint64_t next_processes, next_disk;

    /* In a guest's jail, the memory and the processes that are sampled are QEMU's. They are bounded, and not
     * shown. */
    bool is_jails;
    struct amounts jail;
    uint64_t cpu_at_start;

    bool throttling; /* the sandbox should be paused, to keep it to `cpus` */
    uint64_t sampled_at;
    int64_t cpu_credit;
};

#define NO_LIMIT_REACHED LIMIT_COUNT

/* Replaces LIMIT_AUTOMATIC with what suits this host. `state` is the state directory. */
void limits_resolve(struct amounts *limits, int state);
/* {limit: what enforces it}, for each limit that is set. */
json_t *limits_enforcers(const struct amounts *limits, const struct cgroup *cgroup);

void meter_start(struct meter *meter, const struct amounts *limits, const struct cgroup *cgroup, int run);
/* Takes the sandbox's /proc and /tmp, which stay the caller's, and begins to sample. */
void meter_attach(struct meter *meter, int proc, int tmp);
/* Forgets what it took to start a guest. */
void meter_restart(struct meter *meter);
uint64_t meter_deadline(const struct meter *meter);
/* For what the supervisor measures itself. */
void meter_count(struct meter *meter, enum limit limit, uint64_t now);

/* These return the limit that has been reached, or NO_LIMIT_REACHED. */
enum limit meter_sample(struct meter *meter);
/* The guest may lie, so this only adds to what the host measures. `limits` are the run's. */
enum limit meter_hear_guest(struct meter *meter, const struct guest_usage *usage,
                            const struct amounts *limits);
/* For a request to allocate `bytes` at once. */
enum limit meter_allow_allocation(struct meter *meter, uint64_t bytes);
/* Once nothing runs. `last` is what init reported, or NULL. */
enum limit meter_finish(struct meter *meter, const struct job_usage *last);
