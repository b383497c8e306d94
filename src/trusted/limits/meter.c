#include "trusted/limits/meter.h"

#include "common/base/clock.h"

#include <sys/param.h>
#include <sys/sysinfo.h>

#define MIN_PAUSE (10 * MILLISECOND)
#define MAX_PAUSE (250 * MILLISECOND)
#define KERNEL_CHECK_PAUSE (50 * MILLISECOND)

/* Roughly the most that one processor can take in a millisecond. They decide only how often to look. */
#define BYTES_PER_MS ((uint64_t)4 << 20)
#define TASKS_PER_MS 20

/* How far ahead of `cpus` a sandbox may get, and how far behind before pausing has plainly failed. */
#define MAX_CREDIT ((int64_t)(100 * MILLISECOND))
#define MAX_DEBT_PER_PROCESSOR ((int64_t)(5 * SECOND))

void limits_resolve(struct amounts *limits, int state)
{
    const uint64_t mebibyte = 1 << 20;
    struct sysinfo host;
    if (limits->of[LIMIT_MEMORY] == LIMIT_AUTOMATIC)
        limits->of[LIMIT_MEMORY] =
            sysinfo(&host) < 0 ? UNLIMITED
                               : (uint64_t)host.totalram * host.mem_unit / 4 * 3 / mebibyte * mebibyte;
    /* The default is a third of the free space, since making the changeset briefly takes as much again. */
    if (limits->of[LIMIT_DISK] == LIMIT_AUTOMATIC)
        limits->of[LIMIT_DISK] = MAX(disk_free_space(state) / 3 / mebibyte, 1) * mebibyte;
}

static enum controller controller_for(enum limit limit)
{
    return limit == LIMIT_MEMORY      ? CONTROLLER_MEMORY
           : limit == LIMIT_PROCESSES ? CONTROLLER_PIDS
           : limit == LIMIT_CPUS      ? CONTROLLER_CPU
           : limit == LIMIT_CPU_TIME  ? CONTROLLER_CPU_TIME
                                      : CONTROLLER_COUNT;
}

static bool by_cgroup(const struct cgroup *cgroup, enum limit limit)
{
    return controller_for(limit) != CONTROLLER_COUNT && cgroup_has(cgroup, controller_for(limit));
}

void limits_name_enforcers(const struct amounts *limits, const struct cgroup *cgroup,
                           char *names[LIMIT_COUNT])
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        if (limits->of[limit] != UNLIMITED)
            names[limit] = xstrdup(by_cgroup(cgroup, limit)      ? cgroup_version(cgroup)
                                   : limit_table[limit].by_proxy ? "proxy"
                                                                 : "supervisor");
}

void meter_start(struct meter *meter, const struct amounts *limits, const struct cgroup *cgroup, int run)
{
    *meter = (struct meter){.limits = limits, .cgroup = cgroup, .next_processes = NEVER, .next_disk = NEVER};
    disk_meter_start(&meter->disk, run);
}

void meter_attach(struct meter *meter, int proc, int tmp)
{
    meter->disk.proc = proc;
    meter->disk.tmp = tmp;
    meter->sampled_at = clock_now();
    meter->next_processes = meter->next_disk = meter->sampled_at + MIN_PAUSE;
}

uint64_t meter_deadline(const struct meter *meter)
{
    return MIN(meter->next_processes, meter->next_disk);
}

static bool is_self_reported(const struct meter *meter, enum limit limit)
{
    return meter->self_reported & LIMIT_BIT(limit);
}

static void observe(struct meter *meter, enum limit limit, uint64_t now, uint64_t peak)
{
    if (is_self_reported(meter, limit)) {
        meter->host_peaks.of[limit] = MAX(meter->host_peaks.of[limit], peak);
        return;
    }
    peak -= limit == LIMIT_CPU_TIME ? MIN(peak, meter->cpu_at_start) : 0;
    meter->usage.of[limit] = MAX(meter->usage.of[limit], peak);
    meter->current.of[limit] = limit == LIMIT_CPU_TIME ? meter->usage.of[limit] : now;
}

void meter_count(struct meter *meter, enum limit limit, uint64_t now)
{
    observe(meter, limit, now, now);
}

bool meter_is_over(const struct meter *meter, enum limit limit)
{
    return (is_self_reported(meter, limit) ? &meter->host_peaks : &meter->usage)->of[limit] >
           meter->limits->of[limit];
}

/* How long until the limit could be reached, if `per_ms` is what one processor can add. */
static uint64_t time_to_reach(const struct meter *meter, enum limit limit, uint64_t per_ms)
{
    static uint64_t processors;
    processors = processors ?: (uint64_t)get_nprocs();
    uint64_t allowed = meter->limits->of[limit], left = allowed - MIN(allowed, meter->current.of[limit]);
    return MIN(left / per_ms / processors, MAX_PAUSE / MILLISECOND) * MILLISECOND;
}

static enum limit read_cgroups(struct meter *meter)
{
    static const enum limit limits[] = {LIMIT_MEMORY, LIMIT_PROCESSES, LIMIT_CPU_TIME};
    enum limit reached = NO_LIMIT_REACHED;
    FOR_EACH (limit, limits) {
        if (!by_cgroup(meter->cgroup, *limit))
            continue;
        struct cgroup_reading reading = cgroup_read(meter->cgroup, controller_for(*limit));
        uint64_t init = *limit == LIMIT_PROCESSES;
        observe(meter, *limit, reading.now - MIN(reading.now, init), reading.peak - MIN(reading.peak, init));
        if (reached == NO_LIMIT_REACHED &&
            (reading.refused || (*limit == LIMIT_CPU_TIME && meter_is_over(meter, *limit))))
            reached = *limit;
    }
    return reached;
}

static uint64_t memory_of(const struct meter *meter, const struct proc_usage *proc_usage)
{
    /*
     * A mapped file in /dev/shm is both shared memory and a temporary file, so only the larger figure counts.
     */
    return proc_usage->memory + MAX(proc_usage->shared, meter->disk.temporary + meter->disk.anonymous);
}

static void take_proc_usage(struct meter *meter)
{
    uint64_t max_tasks =
        by_cgroup(meter->cgroup, LIMIT_PROCESSES) ? UNLIMITED : meter->limits->of[LIMIT_PROCESSES];
    struct proc_usage proc_usage = proc_usage_take(meter->disk.proc, &meter->history, max_tasks, false);
    if (!by_cgroup(meter->cgroup, LIMIT_PROCESSES))
        observe(meter, LIMIT_PROCESSES, proc_usage.tasks, proc_usage.tasks);
    if (!by_cgroup(meter->cgroup, LIMIT_CPU_TIME))
        observe(meter, LIMIT_CPU_TIME, proc_usage.cpu_time, proc_usage.cpu_time);
    if (by_cgroup(meter->cgroup, LIMIT_MEMORY) || proc_usage.tasks > max_tasks)
        return;
    if (memory_of(meter, &proc_usage) > meter->limits->of[LIMIT_MEMORY])
        proc_usage = proc_usage_take(meter->disk.proc, &meter->history, max_tasks, true);
    observe(meter, LIMIT_MEMORY, memory_of(meter, &proc_usage), memory_of(meter, &proc_usage));
}

static enum limit find_excess(const struct meter *meter)
{
    static const enum limit limits[] = {LIMIT_PROCESSES, LIMIT_DISK, LIMIT_MEMORY, LIMIT_CPU_TIME};
    FOR_EACH (limit, limits)
        if (!by_cgroup(meter->cgroup, *limit) && meter_is_over(meter, *limit))
            return *limit;
    return meter->disk.nearly_full ? LIMIT_DISK : NO_LIMIT_REACHED;
}

/* Returns false if the sandbox runs on although it is paused. */
static bool throttle(struct meter *meter, uint64_t elapsed, uint64_t spent)
{
    int64_t earned = (int64_t)(MIN(elapsed, SECOND) / 1000 * MIN(meter->limits->of[LIMIT_CPUS], 1000000));
    meter->cpu_credit = MIN(meter->cpu_credit + earned - (int64_t)spent, MAX_CREDIT);
    meter->throttling = meter->cpu_credit < -MAX_CREDIT / 4;
    return meter->cpu_credit > -MAX_DEBT_PER_PROCESSOR * get_nprocs();
}

static enum limit sample_processes(struct meter *meter)
{
    const struct cgroup *cgroup = meter->cgroup;
    uint64_t began = clock_now(), cpu_before = meter->usage.of[LIMIT_CPU_TIME];
    enum limit reached = read_cgroups(meter);
    if (!by_cgroup(cgroup, LIMIT_MEMORY) || !by_cgroup(cgroup, LIMIT_PROCESSES) ||
        !by_cgroup(cgroup, LIMIT_CPU_TIME))
        take_proc_usage(meter);
    bool throttled = meter->limits->of[LIMIT_CPUS] != UNLIMITED && !by_cgroup(cgroup, LIMIT_CPUS);
    if (throttled &&
        !throttle(meter, began - meter->sampled_at, meter->usage.of[LIMIT_CPU_TIME] - cpu_before))
        reached = LIMIT_CPUS;
    meter->was_away |= began - meter->sampled_at > 3 * MAX_PAUSE;
    meter->sampled_at = began;

    uint64_t pause = throttled ? 2 * MIN_PAUSE : MAX_PAUSE;
    pause = MIN(pause, time_to_reach(meter, LIMIT_CPU_TIME, MILLISECOND));
    pause = MIN(pause, by_cgroup(cgroup, LIMIT_MEMORY)
                           ? MAX(KERNEL_CHECK_PAUSE, time_to_reach(meter, LIMIT_MEMORY, BYTES_PER_MS))
                           : time_to_reach(meter, LIMIT_MEMORY, BYTES_PER_MS));
    pause = MIN(pause, by_cgroup(cgroup, LIMIT_PROCESSES)
                           ? MAX(KERNEL_CHECK_PAUSE, time_to_reach(meter, LIMIT_PROCESSES, TASKS_PER_MS))
                           : time_to_reach(meter, LIMIT_PROCESSES, TASKS_PER_MS));
    uint64_t now = clock_now();
    meter->next_processes = now + MAX(MAX(pause, MIN_PAUSE), MIN(2 * (now - began), MAX_PAUSE));
    return reached;
}

static void sample_disk(struct meter *meter, uint64_t wanted)
{
    uint64_t allowed = meter->limits->of[LIMIT_DISK];
    uint64_t used = disk_meter_read(&meter->disk, allowed - MIN(allowed, meter->logs), wanted) + meter->logs;
    observe(meter, LIMIT_DISK, used, used);
    /* Temporary files are memory too, and the disk itself may run out before the limit does. */
    uint64_t pause =
        MIN(time_to_reach(meter, LIMIT_DISK, BYTES_PER_MS), time_to_reach(meter, LIMIT_MEMORY, BYTES_PER_MS));
    pause = MIN(pause, meter->disk.free_at_walk / 2 / BYTES_PER_MS * MILLISECOND);
    meter->next_disk = clock_now() + MAX(pause, MIN_PAUSE);
}

enum limit meter_sample(struct meter *meter)
{
    if (clock_now() >= meter->next_disk)
        sample_disk(meter, 0);
    enum limit reached = clock_now() >= meter->next_processes ? sample_processes(meter) : NO_LIMIT_REACHED;
    return reached != NO_LIMIT_REACHED ? reached : find_excess(meter);
}

enum limit meter_sample_if_near(struct meter *meter)
{
    uint64_t elapsed = clock_now() - meter->sampled_at;
    bool is_memory_near = time_to_reach(meter, LIMIT_MEMORY, BYTES_PER_MS) <= elapsed;
    if (is_memory_near || time_to_reach(meter, LIMIT_PROCESSES, TASKS_PER_MS) <= elapsed ||
        time_to_reach(meter, LIMIT_CPU_TIME, MILLISECOND) <= elapsed)
        meter->next_processes = 0;
    if (is_memory_near || time_to_reach(meter, LIMIT_DISK, BYTES_PER_MS) <= MAX_PAUSE - MILLISECOND)
        sample_disk(meter, 1);
    return meter_sample(meter);
}

void meter_restart(struct meter *meter)
{
    if (by_cgroup(meter->cgroup, LIMIT_CPU_TIME))
        read_cgroups(meter);
    else
        take_proc_usage(meter);
    meter->cpu_at_start = meter->usage.of[LIMIT_CPU_TIME];
    meter->usage.of[LIMIT_CPU_TIME] = meter->current.of[LIMIT_CPU_TIME] = 0;
    disk_meter_restart(&meter->disk);
    meter_attach(meter, meter->disk.proc, meter->disk.tmp);
}

void meter_take_report(struct meter *meter, enum limit limit, uint64_t now, uint64_t peak)
{
    const uint64_t max = (uint64_t)1 << 50; /* so that a lie cannot make a sum overflow */
    meter->current.of[limit] = MIN(now, max);
    meter->usage.of[limit] = MAX(meter->usage.of[limit], MIN(peak, max));
}

enum limit meter_allow_allocation(struct meter *meter, uint64_t bytes)
{
    sample_disk(meter, bytes);
    uint64_t allowed = meter->limits->of[LIMIT_DISK], space = disk_free_space(meter->disk.run);
    meter->disk.nearly_full |= bytes > space - MIN(space, meter->disk.reserve) && bytes <= allowed;
    return bytes > allowed - MIN(allowed, meter->current.of[LIMIT_DISK]) ? LIMIT_DISK : find_excess(meter);
}

enum limit meter_finish(struct meter *meter, const struct job_usage *last)
{
    enum limit reached = read_cgroups(meter);
    if (last && !by_cgroup(meter->cgroup, LIMIT_CPU_TIME))
        observe(meter, LIMIT_CPU_TIME, 0, last->cpu_time);
    if (last && !by_cgroup(meter->cgroup, LIMIT_PROCESSES))
        observe(meter, LIMIT_PROCESSES, 0, last->processes);
    /* The kernel's figure includes mapped files, so it stands in only where there were no samples. */
    meter->was_away |= clock_now() - meter->sampled_at > 3 * MAX_PAUSE;
    if (last && meter->was_away && !by_cgroup(meter->cgroup, LIMIT_MEMORY))
        observe(meter, LIMIT_MEMORY, 0, last->largest_resident);
    if (last && meter->usage.of[LIMIT_MEMORY] == 0)
        observe(meter, LIMIT_MEMORY, 0, MIN(last->largest_resident, meter->limits->of[LIMIT_MEMORY]));
    observe(meter, LIMIT_DISK, 0, disk_meter_finish(&meter->disk) + meter->logs);
    meter->throttling = false;
    meter->next_processes = meter->next_disk = NEVER;
    return reached != NO_LIMIT_REACHED ? reached : find_excess(meter);
}
