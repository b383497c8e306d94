/*
 * Sealing each file as soon as its writer has closed it. Events are only hints, since seal_file looks for
 * itself, and confined/guest/sweep.c finds what they miss.
 */
#include "confined/guest/guest.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/path.h"
#include "common/protocol/sandbox_paths.h"
#include "confined/guest/seal.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/fanotify.h>
#include <sys/vfs.h>

#define MAX_SMALL_BYTES \
    ((uint64_t)256 << 10) /* a larger file goes to a thread of its own, and delays no other */
#define RETRY_MS 2
/* The first few files of a burst are sealed at once. The rest are taken in batches, which costs far less. */
#define BATCH_PAUSE (100 * MILLISECOND)
#define PROMPT_ROUNDS 16

enum {
    MAX_HINTS = 1024,
    MAX_TRIES = 8, /* the kernel tells of a close before it stops counting the writer */
    EVENTS_AT_ONCE = 128,
    MAX_READS = 16,
};

/* Where the sandbox sees each part of the disk. The first that fits a path is the one. */
static struct {
    const char *path, *part;
} parts_in_sandbox[] = {{SANDBOX_PROJECT_LINK, "workspace"},
                        {SANDBOX_GIT, "git"},
                        {SANDBOX_OUT, "out"},
                        {SANDBOX_HOME_LINK, "home"},
                        {"/", "root"}};

static struct {
    int of_disk;     /* its events name an inode */
    int of_overlays; /* an older kernel tells only these of a close through an overlay, with a descriptor */
    int large[2];    /* a pipe of struct seal_hint */
    struct hint {
        struct seal_hint file;
        unsigned tries;
    } hints[MAX_HINTS];
    size_t count;
} watch;

/* `handle` is the body of a file handle: the inode's number, and its generation. */
static void add_hint(const void *handle, bool was_closed)
{
    uint32_t numbers[2];
    memcpy(numbers, handle, sizeof numbers);
    struct hint *hint = watch.hints, *end = watch.hints + watch.count;
    while (hint < end && (hint->file.inode != numbers[0] || hint->file.generation != numbers[1]))
        hint++;
    if (hint < end)
        was_closed |= hint->file.was_closed;
    else if (watch.count == MAX_HINTS)
        return;
    else
        watch.count++;
    *hint = (struct hint){{numbers[0], numbers[1], was_closed}, 0};
}

/* An overlay shows a file that it has copied up with the number of the original. */
static void add_hint_for_overlay(int fd)
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    AUTO_FREE char *path = read_link(AT_FDCWD, link);
    FOR_EACH (entry, parts_in_sandbox) {
        const char *below = path ? path_below(path, entry->path) : NULL;
        if (!below)
            continue;
        int mount_id;
        struct {
            unsigned length;
            int type;
            uint32_t body[2];
        } handle = {.length = sizeof handle.body};
        AUTO_FREE char *upper = xformat(GUEST_DISK "/%s/%s", entry->part, below);
        if (name_to_handle_at(AT_FDCWD, upper, (struct file_handle *)&handle, &mount_id, 0) == 0)
            add_hint(handle.body, true);
        return;
    }
}

/* Returns whether there were any. */
static bool read_events(int group)
{
    struct fanotify_event_metadata events[EVENTS_AT_ONCE];
    ssize_t got = read(group, events, sizeof events), left = got;
    /* Events that name an inode are aligned to four bytes only. */
    for (const char *at = (const char *)events; left >= (ssize_t)sizeof *events;) {
        struct fanotify_event_metadata event;
        memcpy(&event, at, sizeof event);
        size_t handle = sizeof event + sizeof(struct fanotify_event_info_fid) + sizeof(struct file_handle);
        if (event.fd >= 0) {
            add_hint_for_overlay(event.fd);
            close(event.fd);
        } else if (event.event_len >= handle + 2 * sizeof(uint32_t)) {
            add_hint(at + handle, event.mask & FAN_CLOSE_WRITE);
        }
        at += event.event_len;
        left -= event.event_len;
    }
    return got > 0;
}

/* A try counts only if time has passed, since an empty file has to wait for the clock's next tick. */
static void follow_hints(void)
{
    static uint64_t counted_at;
    size_t kept = 0;
    bool counts = clock_now() - counted_at >= RETRY_MS * MILLISECOND;
    counted_at = counts ? clock_now() : counted_at;
    for (size_t i = 0; i < watch.count; i++) {
        struct hint hint = watch.hints[i];
        enum seal_result result = seal_file(hint.file, MAX_SMALL_BYTES);
        /* If the pipe is full, the sweep finds the file. */
        if (result == SEAL_TOO_LARGE && write(watch.large[1], &hint.file, sizeof hint.file) < 0)
            continue;
        hint.tries += counts;
        if ((result == SEAL_BUSY || result == SEAL_JUST_EMPTIED) && hint.tries < MAX_TRIES)
            watch.hints[kept++] = hint;
    }
    watch.count = kept;
}

static _Noreturn void seal_small_files(void)
{
    bool has_more = false;
    for (unsigned rounds = 0;; rounds++) {
        uint64_t waited_from = clock_now();
        struct pollfd groups[] = {{watch.of_disk, POLLIN, 0}, {watch.of_overlays, POLLIN, 0}};
        poll(groups, COUNT(groups), watch.count ? RETRY_MS : -1);
        if (clock_now() - waited_from > BATCH_PAUSE / 4)
            rounds = 0;
        if (rounds >= PROMPT_ROUNDS && !has_more)
            clock_sleep(BATCH_PAUSE);
        has_more = true;
        for (unsigned reads = 0; has_more && reads < MAX_READS && watch.count < MAX_HINTS / 2; reads++) {
            has_more = read_events(watch.of_disk);
            has_more |= read_events(watch.of_overlays);
        }
        follow_hints();
        seal_flush();
    }
}

static _Noreturn void seal_large_files(void)
{
    for (struct seal_hint file;;) {
        if (read(watch.large[0], &file, sizeof file) != sizeof file)
            continue;
        seal_file(file, UINT64_MAX);
        seal_flush();
    }
}

int watch_open(void)
{
    const unsigned flags = FAN_CLASS_NOTIF | FAN_CLOEXEC | FAN_NONBLOCK;
    watch.of_disk = fanotify_init(flags | FAN_REPORT_FID, O_RDONLY);
    watch.of_overlays = fanotify_init(flags, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (watch.of_disk < 0 || watch.of_overlays < 0 || pipe2(watch.large, O_CLOEXEC) < 0 ||
        fcntl(watch.large[1], F_SETFL, O_NONBLOCK) < 0)
        return fail_errno("cannot watch the disk with fanotify");
    if (guest_start_thread(seal_small_files) < 0)
        return -1;
    return guest_start_thread(seal_large_files);
}

int watch_start(pid_t init)
{
    const unsigned flags = FAN_MARK_ADD | FAN_MARK_FILESYSTEM;
    FOR_EACH (entry, parts_in_sandbox) {
        AUTO_FREE char *link = xformat("/proc/%d/root%s", init, entry->path);
        entry->path = read_link(AT_FDCWD, link) ?: entry->path;
    }
    if (fanotify_mark(watch.of_disk, flags, FAN_CLOSE_WRITE | FAN_ATTRIB, AT_FDCWD, GUEST_DISK) < 0)
        return fail_errno("cannot watch the disk");
    FOR_EACH (entry, parts_in_sandbox) {
        struct statfs system;
        AUTO_FREE char *path = xformat("/proc/%d/root%s", init, entry->path);
        AUTO_FREE char *part = xformat(GUEST_DISK "/%s", entry->part);
        if (access(part, F_OK) == 0 && statfs(path, &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC &&
            fanotify_mark(watch.of_overlays, flags, FAN_CLOSE_WRITE, AT_FDCWD, path) < 0)
            return fail_errno("cannot watch %s", entry->path);
    }
    return 0;
}
