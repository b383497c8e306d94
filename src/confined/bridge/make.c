#include "confined/bridge/make.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/protocol/disk_seal.h"
#include "confined/bridge/monitor.h"

#include <poll.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/sendfile.h>

#define DRIVE_BYTES ((off_t)(FILE_SYSTEM_BYTES + SEAL_TABLE_BYTES))
/* Some hosts offer KVM, and then never get a kernel to boot on it. */
#define KVM_TIMEOUT (8 * SECOND)
#define BUSY_KVM_TIMEOUT (30 * SECOND) /* the same, with the time that a busy host took from it */
#define BOOT_TIMEOUT (180 * SECOND)

int make_copy(int from, const char *path, unsigned mode)
{
    AUTO_CLOSE int to = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
    if (to < 0)
        return fail_errno("cannot write %s", path);
    off_t at = 0;
    ssize_t sent;
    do
        sent = sendfile(to, from, &at, 1 << 30);
    while (sent > 0);
    return sent < 0 ? fail_errno("cannot write %s", path) : 0;
}

static int run_tool(const struct strv *argv)
{
    struct process child;
    char said[512] = "";
    AUTO_CLOSE int output = message_attachment("", 0);
    if (process_spawn(&child, &(struct spawn){.program = argv->items[0],
                                              .argv = argv->items,
                                              .envp = (char *[]){NULL},
                                              .fds = (int[]){-1, -1, output},
                                              .fd_count = 3}) < 0)
        return -1;
    int status = process_wait(&child);
    if (status == 0)
        return 0;
    if (shell_status(status) == 128 + SIGXFSZ) {
        fail("it is too large");
        return fail_remedy("An image may take a third of the free disk, and has sparse files in full. Hide "
                           "what the run does not need.");
    }
    ssize_t got = pread(output, said, sizeof said - 1, 0);
    return fail("%s failed: %.*s", argv->items[0], got > 0 ? (int)strcspn(said, "\n") : 0, said);
}

static int run_bounded(const struct strv *argv, uint64_t max_bytes)
{
    struct rlimit original = {0};
    signal(SIGXFSZ, SIG_DFL);
    if (getrlimit(RLIMIT_FSIZE, &original) < 0 ||
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIN(max_bytes, original.rlim_cur), original.rlim_max}) < 0)
        return fail_errno("cannot bound its size");
    int result = run_tool(argv);
    setrlimit(RLIMIT_FSIZE, &original);
    return result;
}

/* In a container, a file that the user may not read is only unreadable. Here it would fail the image. */
static void exclude_unreadable(int top, const char *path, struct strv *argv)
{
    AUTO_LISTING struct listing listing = {0};
    AUTO_CLOSE int dir = open_directory(top, *path ? path : ".");
    if (dir >= 0)
        listing_read(&listing, dir);
    for (const struct dirent64 *entry = listing_next(&listing); entry; entry = listing_next(&listing)) {
        AUTO_FREE char *inner = xformat("%s%s%s", path, *path ? "/" : "", entry->d_name);
        if (entry->d_type != DT_LNK &&
            faccessat(dir, entry->d_name, entry->d_type == DT_DIR ? R_OK | X_OK : R_OK, 0) < 0)
            strv_take(argv, xformat("--exclude-path=%s", inner));
        else if (entry->d_type == DT_DIR)
            exclude_unreadable(top, inner, argv);
    }
}

int make_image(const struct vm_plan *plan, const char *name)
{
    AUTO_STRV struct strv argv = {0};
    AUTO_FREE char *source = xformat(JAIL_SOURCES "/%s", name);
    unsigned owner = plan->setup.is_setup ? 0 : getuid();
    strv_split(&argv, EROFS_PROGRAM " --quiet -x-1 -Enosbcrc",
               " "); /* the cache may erase a file in the first block */
    strv_take(&argv, xformat("--force-uid=%u", owner));
    strv_take(&argv, xformat("--force-gid=%u", owner));
    strv_take(&argv, xformat(JAIL_STAGE "/%s", name));
    strv_add(&argv, source);
    size_t fixed_count = argv.count;
    int result = run_bounded(&argv, plan->max_image_bytes);
    AUTO_CLOSE int top = result < 0 ? open_directory(AT_FDCWD, source) : -1;
    if (top >= 0)
        exclude_unreadable(top, "", &argv);
    result = argv.count > fixed_count ? run_bounded(&argv, plan->max_image_bytes) : result;
    return result < 0 ? fail_context("cannot make the image of the %s", name) : 0;
}

static int make_sparse(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (fd < 0 || ftruncate(fd, DRIVE_BYTES) < 0)
        return fail_errno("cannot make a disk");
    return 0;
}

/* The features are those that cordon-disk reads. The journal is small, since it counts as the run's disk. */
static int make_disks(void)
{
    AUTO_STRV struct strv argv = {0};
    strv_split(&argv,
               EXT4_PROGRAM " -q -F -t ext4 -b 4096 -I 256 -m 0 -J size=16 "
                            "-O "
                            "none,sparse_super,sparse_super2,large_file,huge_file,filetype,dir_index,dir_"
                            "nlink,ext_attr,extent,flex_bg,extra_isize,uninit_bg,has_journal "
                            "-E lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0",
               " ");
    strv_take(&argv, xformat("-i%d", BYTES_PER_INODE));
    strv_add(&argv, SAVED "/" DRIVE_DISK);
    strv_take(&argv, xformat("%juk", (uintmax_t)FILE_SYSTEM_BYTES >> 10));
    unlink(SAVED "/" SAVED_MEMORY);
    if (make_sparse(SAVED "/blank") < 0 || make_sparse(SAVED "/" DRIVE_DISK) < 0)
        return -1;
    return run_tool(&argv);
}

/* The longest that any of the monitor's threads has waited for a processor. */
static uint64_t time_in_queue(pid_t pid)
{
    AUTO_STRV struct strv tasks = {0};
    AUTO_FREE char *path = xformat("/proc/%d/task", pid);
    AUTO_CLOSE int dir = open_directory(AT_FDCWD, path);
    uint64_t longest = 0;
    list_names(dir, &tasks);
    STRV_FOR_EACH (task, &tasks) {
        char text[128];
        AUTO_FREE char *name = xformat("%s/schedstat", *task);
        const char *second = read_short_file(dir, name, text, sizeof text) < 0 ? NULL : strchr(text, ' ');
        longest = MAX(longest, second ? strtoull(second, NULL, 10) : 0);
    }
    return longest;
}

/* Whether it is stopped, or waits for the disk. */
static bool is_held_up(pid_t pid)
{
    char text[256];
    AUTO_FREE char *path = xformat("/proc/%d/stat", pid);
    const char *name_end = read_short_file(AT_FDCWD, path, text, sizeof text) < 0 ? NULL : strrchr(text, ')');
    return name_end && (after_prefix(name_end, ") D") || after_prefix(name_end, ") T"));
}

/* A probe's time counts only while the monitor could run. If it never got that much, the code is ETIME. */
static int await_hello(struct monitor *monitor, bool is_probe)
{
    enum {
        TICK_MS = 20
    };
    struct frame frame;
    uint64_t began = clock_now(), offered = 0;
    for (uint64_t now = began; now - began < (is_probe ? BUSY_KVM_TIMEOUT : BOOT_TIMEOUT);) {
        if (monitor->channel < 0)
            monitor->driver->connect(monitor);
        struct pollfd watch[] = {{monitor->channel, POLLIN, 0},
                                 {monitor->console, POLLIN, 0},
                                 {monitor->process.pidfd, POLLIN, 0}};
        poll(watch, COUNT(watch), TICK_MS);
        if (watch[1].revents)
            monitor_listen(monitor);
        if (watch[0].revents || watch[2].revents)
            return read(monitor->channel, &frame, sizeof frame) == sizeof frame && frame.type == FRAME_HELLO
                       ? 0
                       : fail("the guest did not boot");
        uint64_t elapsed = clock_now() - now;
        now += elapsed;
        offered += is_held_up(monitor->process.pid) ? 0 : MIN(elapsed, 2 * SECOND);
        if (is_probe && offered > KVM_TIMEOUT && offered - KVM_TIMEOUT > time_in_queue(monitor->process.pid))
            return fail("the guest did not boot in time");
    }
    fail("the guest did not boot in time");
    last_error()->code = ETIME;
    return -1;
}

static int boot(const struct vm_plan *plan, int kvm, bool is_probe)
{
    struct monitor monitor = MONITOR_NONE;
    if (make_disks() < 0)
        return -1;
    bool is_saved = monitor_start(&monitor, plan, kvm, NULL) == 0 && await_hello(&monitor, is_probe) == 0 &&
                    monitor.driver->save(&monitor) == 0;
    monitor_stop(&monitor);
    int result = is_saved ? 0 : monitor_explain(&monitor);
    buf_free(&monitor.log);
    buf_free(&monitor.heard);
    return result;
}

/* A Firecracker that fails may be at fault itself, so then QEMU is asked about KVM. */
static enum kvm_probe probe_kvm(const struct vm_plan *plan, int kvm, bool *is_saved)
{
    struct vm_plan trial = *plan;
    trial.accelerator = ACCELERATOR_KVM;
    *is_saved = boot(&trial, kvm, true) == 0;
    trial.monitor = MONITOR_QEMU;
    bool asks_qemu = !*is_saved && plan->monitor != MONITOR_QEMU && last_error()->code != ETIME;
    if (*is_saved || (asks_qemu && boot(&trial, kvm, true) == 0))
        return KVM_WORKS;
    return last_error()->code == ETIME ? KVM_UNDECIDED : KVM_FAILS;
}

int make_saved_guest(struct vm_plan *plan, const int *files)
{
    static const char *const leftovers[] = {SAVED "/kernel", SAVED "/initramfs", SAVED "/blank"};
    if (mkdir(SAVED, 0755) < 0)
        return fail_errno("cannot write in the run's directory");
    if (make_copy(files[PLAN_KERNEL], SAVED "/kernel", 0644) < 0 ||
        make_copy(files[PLAN_INITRAMFS], SAVED "/initramfs", 0644) < 0)
        return -1;
    bool is_saved = false;
    enum kvm_probe found = KVM_WORKS;
    if (plan->accelerator == ACCELERATOR_UNKNOWN) {
        found = probe_kvm(plan, files[PLAN_KVM], &is_saved);
        vm_plan_settle(plan, found);
    }
    int result = is_saved ? 0 : boot(plan, files[PLAN_KVM], false);
    FOR_EACH (path, leftovers)
        unlink(*path);
    if (result < 0 && plan->monitor == MONITOR_FIRECRACKER)
        return fail_context("cannot boot a guest in Firecracker ('monitor: qemu' avoids it)");
    return result < 0 ? -1 : (int)found;
}
