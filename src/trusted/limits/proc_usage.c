#include "trusted/limits/proc_usage.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/path.h"

#include <ctype.h>
#include <errno.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

static ssize_t read_about(int proc, const char *pid, const char *file, char *text, size_t size)
{
    char path[320];
    snprintf(path, sizeof path, "%s/%s", pid, file);
    return read_short_file(proc, path, text, size);
}

static uint64_t kilobytes(const char *text, const char *label)
{
    const char *line = strstr(text, label);
    return line ? strtoull(line + strlen(label), NULL, 10) * 1024 : 0;
}

/* A process whose first thread has exited shows its memory and descriptors only under the others. */
static char *living_thread(int proc, const char *pid)
{
    AUTO_FREE char *path = path_join(pid, "task");
    AUTO_CLOSE int dir = open_directory(proc, path);
    AUTO_LISTING struct listing listing = {0};
    if (dir >= 0 && listing_read(&listing, dir) == 0)
        for (const struct dirent64 *entry; (entry = listing_next(&listing));)
            if (!streq(entry->d_name, pid))
                return xstrdup(entry->d_name);
    return xstrdup(pid);
}

struct process_time {
    uint64_t pid, own_time;
};

static int compare_pids(const void *a, const void *b)
{
    uint64_t left = ((const struct process_time *)a)->pid, right = ((const struct process_time *)b)->pid;
    return (left > right) - (left < right);
}

/* Takes over `seen`, which is in order of pid, as /proc lists them. */
static void update_history(struct cpu_history *history, struct buf *seen)
{
    for (size_t at = 0; at < seen->length; at += sizeof(struct process_time)) {
        const struct process_time *now = (const void *)(seen->data + at);
        const struct process_time *before =
            bsearch(now, buf_text(&history->entries), history->entries.length / sizeof *now, sizeof *now,
                    compare_pids);
        history->total +=
            now->own_time - (before && before->own_time <= now->own_time ? before->own_time : 0);
    }
    buf_free(&history->entries);
    history->entries = *seen;
}

static void count_process(struct proc_usage *proc_usage, struct buf *seen, int proc, const char *pid,
                          bool exact)
{
    enum {
        STATE = 3,
        FIRST_TIME = 14,
        LAST_TIME = 17,
        THREADS = 20
    };
    char text[4096];
    const char *field = read_about(proc, pid, "stat", text, sizeof text) > 0 ? strrchr(text, ')') : NULL;
    uint64_t ticks = 0, own_ticks = 0, threads = 0, tick = SECOND / (uint64_t)sysconf(_SC_CLK_TCK);
    bool leader_gone = false;
    for (int number = STATE; field && number <= THREADS && (field = strchr(field + 1, ' ')); number++) {
        leader_gone |= number == STATE && field[1] == 'Z';
        ticks += number >= FIRST_TIME && number <= LAST_TIME ? strtoull(field, NULL, 10) : 0;
        own_ticks = number == FIRST_TIME + 1 ? ticks : own_ticks;
        threads = number == THREADS ? strtoull(field, NULL, 10) : 0;
    }
    proc_usage->cpu_time += ticks * tick;
    buf_add(seen, &(struct process_time){strtoull(pid, NULL, 10), own_ticks * tick},
            sizeof(struct process_time));
    proc_usage->tasks += streq(pid, "1") ? 0 : threads;

    AUTO_FREE char *other = leader_gone && threads > 1 ? living_thread(proc, pid) : NULL;
    if (exact && read_about(proc, other ?: pid, "smaps_rollup", text, sizeof text) > 0) {
        proc_usage->memory += kilobytes(text, "\nPss_Anon:") + kilobytes(text, "\nSwapPss:");
        proc_usage->shared += kilobytes(text, "\nPss_Shmem:");
    } else if (read_about(proc, other ?: pid, "status", text, sizeof text) > 0) {
        proc_usage->memory +=
            kilobytes(text, "\nRssAnon:") + kilobytes(text, "\nVmSwap:") + kilobytes(text, "\nVmPTE:");
        proc_usage->shared += kilobytes(text, "\nRssShmem:");
    }
}

static const char *next_pid(struct listing *listing)
{
    const struct dirent64 *entry;
    do
        entry = listing_next(listing);
    while (entry && !isdigit((unsigned char)entry->d_name[0]));
    return entry ? entry->d_name : NULL;
}

struct proc_usage proc_usage_take(int proc, struct cpu_history *history, uint64_t max_tasks, bool exact)
{
    struct proc_usage proc_usage = {0};
    AUTO_LISTING struct listing listing = {0};
    listing_read(&listing, proc);
    /*
     * The number of entries alone may show that the limit is passed. That is quick, which matters while a
     * fork bomb has the processors.
     */
    uint64_t processes = 0;
    while (next_pid(&listing))
        processes++;
    if (processes && processes - 1 > max_tasks)
        return (struct proc_usage){.tasks = processes - 1};
    listing.next = 0;
    struct buf seen = {0};
    for (const char *pid; proc_usage.tasks <= max_tasks && (pid = next_pid(&listing));)
        count_process(&proc_usage, &seen, proc, pid, exact);
    update_history(history, &seen);
    proc_usage.cpu_time = proc_usage.cpu_time > history->total ? proc_usage.cpu_time : history->total;
    return proc_usage;
}

struct search {
    struct unlinked_files found;
    struct strv seen;   /* "device:inode" */
    struct strv inodes; /* of the same files, as /proc/PID/maps spells them */
    dev_t tmpfs;
    bool thorough;
};

static void look_at_descriptor(struct search *search, int proc, const char *pid, int fds, const char *number)
{
    struct stat status;
    if (fstatat(fds, number, &status, 0) < 0)
        return;
    char text[256];
    if (S_ISSOCK(status.st_mode) && search->thorough) { /* a descriptor can be parked in a socket's queue */
        AUTO_FREE char *info = path_join("fdinfo", number);
        search->found.more |=
            read_about(proc, pid, info, text, sizeof text) > 0 && kilobytes(text, "scm_fds:");
    }
    if (!S_ISREG(status.st_mode) || status.st_nlink > 0 || status.st_dev == search->tmpfs)
        return;
    snprintf(text, sizeof text, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    if (strv_contains(&search->seen, text))
        return;
    if (search->seen.count < 1024) {
        strv_add(&search->seen, text);
        strv_add(&search->inodes, strchr(text, ':') + 1);
    }
    struct statfs system;
    AUTO_CLOSE int file = openat(fds, number, O_PATH | O_CLOEXEC);
    bool in_memory = fstatfs(file, &system) == 0 && system.f_type == TMPFS_MAGIC;
    *(in_memory ? &search->found.in_memory : &search->found.on_disk) += (uint64_t)status.st_blocks * 512;
}

/* `fields` are those of a line of /proc/PID/maps. The kernel's own names are of shared memory. */
static bool is_on_disk(const struct search *search, const struct strv *fields)
{
    static const char *const kernel_names[] = {"/memfd:", "/SYSV", "/dev/zero", "/[aio]", "/anon_hugepage"};
    AUTO_FREE char *tmpfs = xformat("%02x:%02x", major(search->tmpfs), minor(search->tmpfs));
    FOR_EACH (name, kernel_names)
        if (after_prefix(fields->items[5], *name))
            return false;
    return !streq(fields->items[3], tmpfs);
}

static void read_maps(int proc, const char *pid, struct buf *text)
{
    AUTO_FREE char *path = path_join(pid, "maps");
    read_file(proc, path, text, 32 << 20);
}

static bool maps_an_unmeasured_file(const struct search *search, int proc, const char *pid)
{
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv lines = {0};
    read_maps(proc, pid, &text);
    strv_split(&lines, buf_text(&text), "\n");
    STRV_FOR_EACH (line, &lines) {
        AUTO_STRV struct strv fields = {0};
        if (has_suffix(*line, " (deleted)"))
            strv_split(&fields, *line, " ");
        if (fields.count > 5 && is_on_disk(search, &fields) &&
            !strv_contains(&search->inodes, fields.items[4]))
            return true;
    }
    return false;
}

/*
 * Init's forks, which look after commands and copies, cannot be inspected either. They are known by a shared
 * mapping of init's, whose inode no other process can map. Only those of a copy open files, and they have a
 * writable one too. Such a one could be stopped, to hold a file for good.
 */
static bool is_inits_own(int proc, const char *pid)
{
    char status[1024];
    AUTO_BUF struct buf inits = {0};
    AUTO_BUF struct buf own = {0};
    AUTO_STRV struct strv lines = {0};
    read_maps(proc, pid, &own);
    const char *state =
        read_about(proc, pid, "stat", status, sizeof status) > 0 ? strrchr(status, ')') : NULL;
    if (!state || (after_prefix(state, ") T") && strstr(buf_text(&own), " rw-s ")))
        return false;
    read_maps(proc, "1", &inits);
    strv_split(&lines, buf_text(&inits), "\n");
    const char *mark = NULL;
    STRV_FOR_EACH (line, &lines)
        mark = strstr(*line, " ---s ") ? *line : mark;
    /* Only a whole line counts, since a file's name could spell it. */
    AUTO_FREE char *whole = xformat("\n%s\n", mark ?: "");
    return mark && strstr(buf_text(&own), whole);
}

static void look_at_task(struct search *search, int proc, const char *pid)
{
    AUTO_FREE char *path = path_join(pid, "fd");
    AUTO_CLOSE int fds = open_directory(proc, path);
    /* A process can make its maps long, so they are read only while the answer matters. */
    if (fds < 0 && errno == EACCES && search->thorough && !search->found.more) {
        if (is_inits_own(proc, pid))
            return;
        fds = open_directory(proc, path); /* it may have been one, and have become the command since */
    }
    AUTO_LISTING struct listing listing = {0};
    if (fds < 0 || listing_read(&listing, fds) < 0) {
        /* A process that is exiting cannot be inspected either, but that one has no memory left. */
        char size[32];
        search->found.more |=
            errno == EACCES && read_about(proc, pid, "statm", size, sizeof size) > 0 && *size != '0';
        return;
    }
    for (const struct dirent64 *entry; (entry = listing_next(&listing));)
        look_at_descriptor(search, proc, pid, fds, entry->d_name);
    look_at_descriptor(search, proc, pid, fds, "../exe"); /* a program that was rebuilt while it runs */
}

static void look_at_threads(struct search *search, int proc, const char *pid)
{
    AUTO_FREE char *path = path_join(pid, "task");
    AUTO_CLOSE int dir = open_directory(proc, path);
    AUTO_LISTING struct listing listing = {0};
    if (dir < 0 || listing_read(&listing, dir) < 0)
        return;
    const char *last = pid;
    for (const char *thread; (thread = next_pid(&listing)); last = thread)
        look_at_task(search, proc, thread);
    search->found.more |= maps_an_unmeasured_file(search, proc, last);
}

struct unlinked_files proc_usage_nameless(int proc, dev_t tmpfs, bool thorough)
{
    struct search search = {.tmpfs = tmpfs, .thorough = thorough};
    AUTO_LISTING struct listing listing = {0};
    listing_read(&listing, proc);
    for (const char *pid; (pid = next_pid(&listing));)
        if (!streq(pid, "1"))
            (thorough ? look_at_threads : look_at_task)(&search, proc, pid);
    strv_free(&search.seen);
    strv_free(&search.inodes);
    return search.found;
}
