#include "trusted/container/cgroup.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>

#define PREFIX "cordon-"
#define CPU_PERIOD_US 100000U

bool cgroup_comes_first(void)
{
    struct statfs system;
    return statfs("/sys/fs/cgroup", &system) == 0 && system.f_type == CGROUP2_SUPER_MAGIC;
}

bool cgroup_is_users_own(void)
{
    struct hierarchy hierarchy = {0};
    bool writable = false;
    hierarchy_find(&hierarchy);
    FOR_EACH (parent, hierarchy.parents)
        writable |= *parent && access(*parent, W_OK) == 0;
    hierarchy_leave(&hierarchy);
    return writable && geteuid() != 0;
}

void cgroup_plan(struct cgroup *cgroup, const char *run, const struct amounts *limits, struct strv *paths)
{
    AUTO_FREE char *name = xformat(PREFIX "%s", run);
    hierarchy_find(&cgroup->hierarchy);
    hierarchy_delegate(&cgroup->hierarchy);
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++) {
        const char *parent = cgroup->hierarchy.parents[controller];
        if (!parent || (controller == CONTROLLER_CPU && limits->of[LIMIT_CPUS] == UNLIMITED) ||
            access(parent, W_OK) < 0)
            continue;
        cgroup->paths[controller] = path_join(parent, name);
        strv_add_once(paths, cgroup->paths[controller]);
    }
}

static int set_number(int dir, const char *file, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    return write_setting(dir, file, text);
}

static int limit_memory(int dir, bool unified, uint64_t bytes)
{
    if (set_number(dir, unified ? "memory.max" : "memory.limit_in_bytes", bytes) < 0)
        return -1;
    /* Swap must not stretch the limit. These files are missing where the kernel does not count it. */
    if (unified)
        return set_number(dir, "memory.swap.max", 0) < 0 && errno != ENOENT ? -1 : 0;
    if (set_number(dir, "memory.memsw.limit_in_bytes", bytes) == 0)
        return 0;
    return set_number(dir, "memory.swappiness", 0);
}

static int set_limit(int dir, bool unified, enum controller controller, const struct amounts *limits)
{
    uint64_t memory = limits->of[LIMIT_MEMORY], processes = limits->of[LIMIT_PROCESSES];
    if (controller == CONTROLLER_MEMORY && memory != UNLIMITED)
        return limit_memory(dir, unified, memory);
    if (controller == CONTROLLER_PIDS && processes != UNLIMITED)
        return set_number(dir, "pids.max", processes + 1); /* one more, for init */
    if (controller == CONTROLLER_CPU)
        return set_number(dir, unified ? "cpu.max" : "cpu.cfs_quota_us",
                          limits->of[LIMIT_CPUS] * CPU_PERIOD_US / 1000);
    return 0;
}

void cgroup_create(struct cgroup *cgroup, const struct amounts *limits)
{
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++) {
        const char *path = cgroup->paths[controller];
        if (!path || (mkdir(path, 0755) < 0 && errno != EEXIST))
            continue;
        cgroup->dirs[controller] = open_directory(AT_FDCWD, path);
        if (set_limit(cgroup->dirs[controller], cgroup->hierarchy.unified, controller, limits) < 0)
            close_fd(&cgroup->dirs[controller]);
    }
}

bool cgroup_has(const struct cgroup *cgroup, enum controller controller)
{
    return cgroup->dirs[controller] >= 0;
}

const char *cgroup_version(const struct cgroup *cgroup)
{
    return cgroup->hierarchy.unified ? "cgroup v2" : "cgroup v1";
}

int cgroup_clone_target(const struct cgroup *cgroup)
{
    FOR_EACH (dir, cgroup->dirs)
        if (cgroup->hierarchy.unified && *dir >= 0)
            return *dir;
    return -1;
}

int cgroup_open_task_files(const struct cgroup *cgroup, int fds[CONTROLLER_COUNT], size_t *count)
{
    FOR_EACH (dir, cgroup->dirs) {
        if (*dir < 0)
            continue;
        int fd = openat(*dir, cgroup->hierarchy.unified ? "cgroup.procs" : "tasks", O_WRONLY | O_CLOEXEC);
        if (fd < 0)
            return fail_errno("cannot open the sandbox's cgroup");
        fds[(*count)++] = fd;
    }
    return 0;
}

/* The number that follows `key` at the start of a line, or that starts the file if `key` is "". */
static uint64_t read_number(int dir, const char *file, const char *key)
{
    char text[1024];
    if (!file || read_short_file(dir, file, text, sizeof text) < 0)
        return 0;
    for (const char *line = text; line; line = strchr(line, '\n') ? strchr(line, '\n') + 1 : NULL)
        if (after_prefix(line, key))
            return strtoull(line + strlen(key), NULL, 10);
    return 0;
}

struct cgroup_reading cgroup_read(const struct cgroup *cgroup, enum controller controller)
{
    static const struct files {
        const char *now, *now_key, *peak, *events, *event_key;
        uint64_t scale;
    } files[CONTROLLER_COUNT][2] = {
        [CONTROLLER_MEMORY] = {{"memory.usage_in_bytes", "", "memory.max_usage_in_bytes",
                                "memory.oom_control", "oom_kill ", 1},
                               {"memory.current", "", "memory.peak", "memory.events", "oom_kill ", 1}},
        [CONTROLLER_PIDS] = {{"pids.current", "", "pids.peak", "pids.events", "max ", 1},
                             {"pids.current", "", "pids.peak", "pids.events", "max ", 1}},
        [CONTROLLER_CPU_TIME] = {{"cpuacct.usage", "", NULL, NULL, NULL, 1},
                                 {"cpu.stat", "usage_usec ", NULL, NULL, NULL, 1000}},
    };
    const struct files *row = &files[controller][cgroup->hierarchy.unified];
    int dir = cgroup->dirs[controller];
    uint64_t now = read_number(dir, row->now, row->now_key) * row->scale,
             peak = read_number(dir, row->peak, "");
    return (struct cgroup_reading){now, peak > now ? peak : now,
                                   read_number(dir, row->events, row->event_key) > 0};
}

/* A process that has been reaped may hold on to its group for a moment longer. */
static bool remove_group(const char *path)
{
    for (int tries = 0; rmdir(path) < 0 && errno != ENOENT; tries++) {
        if (errno != EBUSY || tries == 200)
            return false;
        clock_sleep(MILLISECOND);
    }
    return true;
}

void cgroup_remove(struct cgroup *cgroup)
{
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++) {
        close_fd(&cgroup->dirs[controller]);
        if (cgroup->paths[controller])
            remove_group(cgroup->paths[controller]);
        free(TAKE(cgroup->paths[controller]));
    }
    hierarchy_leave(&cgroup->hierarchy);
}

bool cgroup_remove_path(const char *path, const char *run)
{
    const char *name = after_prefix(path_name(path), PREFIX);
    return !name || !streq(name, run) || remove_group(path);
}

size_t cgroup_remove_strays(void)
{
    struct hierarchy hierarchy = {0};
    size_t removed = 0;
    hierarchy_find(&hierarchy);
    if (hierarchy.unified) { /* where all the parents are one */
        free(hierarchy.parents[0]);
        hierarchy.parents[0] = hierarchy_shared_group();
    }
    FOR_EACH (parent, hierarchy.parents) {
        AUTO_CLOSE int dir = *parent ? open_directory(AT_FDCWD, *parent) : -1;
        AUTO_STRV struct strv groups = {0};
        if (dir < 0 || list_names(dir, &groups) < 0)
            continue;
        STRV_FOR_EACH (group, &groups) {
            /*
             * The kernel refuses to remove a group that has processes. A new group is spared, since its run
             * may be about to enter it.
             */
            struct stat status;
            const char *run = after_prefix(*group, PREFIX);
            removed += run && *run && !run[strspn(run, "0123456789abcdef")] &&
                       fstatat(dir, *group, &status, 0) == 0 &&
                       nanoseconds(status.st_mtim) + 3600 * SECOND < clock_wall() &&
                       unlinkat(dir, *group, AT_REMOVEDIR) == 0;
        }
    }
    hierarchy_leave(&hierarchy);
    return removed;
}
