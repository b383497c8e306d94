/*
 * What keeps the disk close behind the sandbox. One thread writes it out twice a second. Another walks it,
 * and seals what no event told of: a copy of the project, a mapping that has ended, a log that has gone
 * quiet.
 *
 * Whoever sees output that followed a `sync` may count on the files. So a sync in the sandbox starts a walk,
 * and the output waits for that.
 */
#include "confined/guest/guest.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "confined/guest/seal.h"

#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/param.h>

#define WRITE_OUT_PAUSE (500 * MILLISECOND)
#define MIN_SWEEP_PAUSE (500 * MILLISECOND)
#define MAX_SWEEP_PAUSE (30 * SECOND)
#define SWEEP_PAUSE_FACTOR 20 /* against the time that the last walk took */
#define EMPTIED_PAUSE (5 * MILLISECOND)
#define MAX_OUTPUT_DELAY (10 * SECOND)
#define MAX_HOST_DELAY (1500 * MILLISECOND) /* it may be asking the guest to finish */
#define MAX_DEPTH 260                       /* as much as the host takes */
#define TRACING "/sys/kernel/tracing"

static struct {
    int disk, device_counters, wake, wake_writer;
    _Atomic uint64_t asked, answered; /* these count requests for a walk */
    _Atomic pid_t writer;
    _Atomic bool has_started;
} sweep;

static void pause_until_woken(int wake, uint64_t at_most)
{
    poll(&(struct pollfd){wake, POLLIN, 0}, 1, (int)(at_most / MILLISECOND));
    eventfd_read(wake, &(eventfd_t){0});
}

static _Noreturn void write_out_often(void)
{
    sweep.writer = gettid();
    for (;;) {
        pause_until_woken(sweep.wake_writer, WRITE_OUT_PAUSE);
        if (sweep.has_started)
            syncfs(sweep.disk);
    }
}

/* Returns whether the file is still being written. `emptied` is a list of struct seal_hint. */
static bool seal_inode(ino_t inode, struct buf *emptied)
{
    const struct seal_hint file = {.inode = (uint32_t)inode};
    enum seal_result result = seal_file(file, UINT64_MAX);
    if (result == SEAL_JUST_EMPTIED)
        buf_add(emptied, &file, sizeof file);
    return result != SEAL_SETTLED;
}

/* A sync covers these too. The news of their closing usually settles them at once, and else the time does. */
static void await_emptied(const struct buf *emptied)
{
    uint64_t deadline = clock_now() + QUIET_TIME + 10 * EMPTIED_PAUSE;
    for (size_t at = 0; at < emptied->length; at += sizeof(struct seal_hint)) {
        struct seal_hint file;
        memcpy(&file, emptied->data + at, sizeof file);
        while (seal_file(file, UINT64_MAX) == SEAL_JUST_EMPTIED && clock_now() < deadline)
            clock_sleep(EMPTIED_PAUSE);
    }
}

/* Returns whether some file is still being written. */
static bool seal_tree(int dir, int depth, struct buf *emptied)
{
    AUTO_LISTING struct listing listing = {0};
    bool is_busy = false;
    listing_read(&listing, dir);
    for (const struct dirent64 *entry = listing_next(&listing); entry; entry = listing_next(&listing)) {
        struct stat status;
        AUTO_CLOSE int inner =
            entry->d_type == DT_DIR && depth <= MAX_DEPTH ? open_directory(dir, entry->d_name) : -1;
        if (inner >= 0)
            is_busy |= seal_tree(inner, depth + 1, emptied);
        else if (entry->d_type == DT_REG && fstatat(dir, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                 !seal_is_current(&status))
            is_busy |= seal_inode(status.st_ino, emptied);
    }
    return is_busy;
}

/* The device's first counters are four about reading, and then the number of writes. */
static uint64_t count_writes(void)
{
    char text[256] = "", *at = text;
    uint64_t value = 0;
    if (pread(sweep.device_counters, text, sizeof text - 1, 0) < 0)
        return clock_now();
    for (int field = 0; field < 5; field++)
        value = strtoull(at, &at, 10);
    return value;
}

static _Noreturn void sweep_often(void)
{
    uint64_t pause = MIN_SWEEP_PAUSE, writes_seen = 0;
    for (bool is_busy = false;;) {
        pause_until_woken(sweep.wake, pause);
        if (!sweep.has_started)
            continue;
        uint64_t asked = sweep.asked, writes = count_writes(), began = clock_now();
        AUTO_BUF struct buf emptied = {0};
        if (asked != sweep.answered || is_busy || writes != writes_seen) {
            AUTO_CLOSE int top = open_directory(sweep.disk, ".");
            is_busy = seal_tree(top, 0, &emptied);
            seal_flush();
        }
        pause = MIN(MIN_SWEEP_PAUSE + SWEEP_PAUSE_FACTOR * (clock_now() - began), MAX_SWEEP_PAUSE);
        if (asked != sweep.answered && emptied.length) {
            await_emptied(&emptied);
            seal_flush();
        }
        writes_seen = writes;
        sweep.answered = asked;
    }
}

/* Returns -1 on a kernel without tracing. There, what was synced at the last moment may be listed as lost. */
static int trace_syncs(void)
{
    AUTO_FREE char *filter = xformat("wait == 1 && common_pid != 1 && common_pid != %d", sweep.writer);
    const char *const settings[][2] = {
        {TRACING "/buffer_size_kb", "4"},
        {TRACING "/buffer_percent", "0"},
        {TRACING "/options/record-cmd", "0"},
        {TRACING "/events/ext4/ext4_sync_fs/filter", filter},
        {TRACING "/events/ext4/ext4_sync_fs/enable", "1"},
    };
    if (mount("tracefs", TRACING, "tracefs", MS_NOSUID, NULL) < 0)
        return -1;
    FOR_EACH (setting, settings)
        if (write_setting(AT_FDCWD, (*setting)[0], (*setting)[1]) < 0)
            return -1;
    return open(TRACING "/trace_pipe", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

int sweep_open(int *syncs)
{
    AUTO_FREE char *counters = xformat("/sys/block/%s/stat", guest_drive(DRIVE_DISK) + strlen("/dev/"));
    sweep.disk = open_directory(AT_FDCWD, GUEST_DISK);
    sweep.device_counters = open(counters, O_RDONLY | O_CLOEXEC);
    sweep.wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    sweep.wake_writer = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (sweep.disk < 0 || sweep.device_counters < 0 || sweep.wake < 0 || sweep.wake_writer < 0)
        return fail_errno("cannot look after the disk");
    if (guest_start_thread(write_out_often) < 0 || guest_start_thread(sweep_often) < 0)
        return -1;
    while (!sweep.writer)
        clock_sleep(MILLISECOND);
    *syncs = trace_syncs();
    return 0;
}

void sweep_start(void)
{
    sweep.has_started = true;
    /* What building the sandbox wrote goes out beside the command, and not after it. */
    eventfd_write(sweep.wake_writer, 1);
}

void sweep_after_sync(int syncs, int host)
{
    char events[4096];
    while (read(syncs, events, sizeof events) > 0)
        ;
    if (!sweep.has_started)
        return;
    uint64_t ticket = ++sweep.asked, began = clock_now();
    eventfd_write(sweep.wake, 1);
    while (sweep.answered < ticket) {
        bool is_host_waiting = is_readable(host);
        if (clock_now() - began > (is_host_waiting ? MAX_HOST_DELAY : MAX_OUTPUT_DELAY))
            return;
        clock_sleep(2 * MILLISECOND);
    }
}
