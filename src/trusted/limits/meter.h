/*
 * Usage, and the limits on memory, processes, processor time and disk.
 *
 * Where a cgroup enforces a limit, the meter only has to notice that it did: a command may swallow a failed
 * fork or a killed child, and exit 0. Where none does, the meter samples, more often as a limit comes near.
 */
#pragma once

#include "common/protocol/init.h"
#include "trusted/container/cgroup.h"
#include "trusted/limits/disk_usage.h"
#include "trusted/limits/proc_usage.h"

struct meter {
    const struct amounts *limits;
    const struct cgroup *cgroup;
    struct amounts usage;   /* totals, and peaks */
    struct amounts current; /* the same, but memory, processes and disk as they are now */
    struct disk_meter disk;
    struct cpu_history history;
    uint64_t logs; /* the audit log counts as disk, since the sandbox can make it grow */
    bool was_away; /* the supervisor went a long time without sampling */
    uint64_t next_processes, next_disk;

    /*
     * A LIMIT_BIT for each limit whose usage the sandbox reports itself, because the host cannot see inside
     * it. What the host measures for such a limit is still enforced, but goes into `host_peaks`, and is not
     * shown.
     */
    unsigned self_reported;
    struct amounts host_peaks;
    uint64_t cpu_at_start; /* see meter_restart */

    bool throttling; /* the sandbox should be paused, to keep it to `cpus` */
    uint64_t sampled_at;
    int64_t cpu_credit;
};

#define NO_LIMIT_REACHED LIMIT_COUNT
#define LIMIT_BIT(limit) (1U << (limit))

/* Replaces LIMIT_AUTOMATIC with what suits this host. `state` is the state directory. */
void limits_resolve(struct amounts *limits, int state);
/* Names what enforces each limit that is set. */
void limits_name_enforcers(const struct amounts *limits, const struct cgroup *cgroup,
                           char *names[LIMIT_COUNT]);

void meter_start(struct meter *meter, const struct amounts *limits, const struct cgroup *cgroup, int run);
/* Takes the sandbox's /proc and /tmp, which stay the caller's, and begins to sample. */
void meter_attach(struct meter *meter, int proc, int tmp);
/* Counts processor time and disk from now, so that booting the sandbox is not charged to the run. */
void meter_restart(struct meter *meter);
uint64_t meter_deadline(const struct meter *meter);
/* For what the supervisor measures itself. */
void meter_count(struct meter *meter, enum limit limit, uint64_t now);
/* For what the sandbox says of itself. It may lie, so this cannot lower a peak that the host has measured. */
void meter_take_report(struct meter *meter, enum limit limit, uint64_t now, uint64_t peak);
/* Whether what the host has measured is past the limit. */
bool meter_is_over(const struct meter *meter, enum limit limit);

/* These return the limit that has been reached, or NO_LIMIT_REACHED. */
enum limit meter_sample(struct meter *meter);
/* The same, and ahead of its time if a limit can have been reached since the last. */
enum limit meter_sample_if_near(struct meter *meter);
/* For a request to allocate `bytes` at once. */
enum limit meter_allow_allocation(struct meter *meter, uint64_t bytes);
/* Once nothing runs. `last` is what init reported, or NULL. */
enum limit meter_finish(struct meter *meter, const struct job_usage *last);
