#include "confined/guest/guest.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/process.h"
#include "common/protocol/loopback.h"
#include "confined/guest/seal.h"

#include <linux/random.h>
#include <linux/vm_sockets.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#define MODULES "/modules"

static struct {
    char serial[24], device[16];
} drives[4];

static int mount_at(const char *type, const char *path, const char *options)
{
    if (make_path(path, 0755) < 0 || mount(type, path, type, MS_NOSUID, options) < 0)
        return fail_errno("cannot mount %s", path);
    return 0;
}

/* The console's driver is a module too, so no error can be shown before this is done. */
static int load_modules(void)
{
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int dir = open_directory(AT_FDCWD, MODULES);
    int result = 0;
    list_names(dir, &names);
    STRV_FOR_EACH (name, &names) {
        AUTO_CLOSE int fd = openat(dir, *name, O_RDONLY | O_CLOEXEC);
        bool is_wanted = getenv(DRIVES_VARIABLE) || !strstr(*name, "vsock");
        if (is_wanted && syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST && errno != ENODEV)
            result = fail_errno("cannot load the module %s", *name);
        unlinkat(dir, *name, 0);
    }
    return result;
}

static int listener = -1;

static int listen_for_host(void)
{
    struct sockaddr_vm address = {.svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = VSOCK_PORT};
    listener = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, 8) < 0)
        return fail_errno("this kernel has no vsock, which Firecracker needs");
    return 0;
}

/*
 * Connections do not outlast a snapshot, and listeners do. So the host connects to hear that the guest has
 * booted, and again to each restored copy. The connection that counts is the one that it writes to.
 */
static int await_host(void)
{
    for (bool has_greeted = false;; has_greeted = true) {
        AUTO_CLOSE int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0 && errno != EINTR && errno != ECONNABORTED)
            return fail_errno("cannot hear from the host");
        if (!has_greeted)
            write_all(fd, &(struct frame){.type = FRAME_HELLO}, sizeof(struct frame));
        if (recv(fd, &(char){0}, 1, MSG_PEEK) == 1) {
            close_fd(&listener);
            fcntl(fd, F_SETFL, O_NONBLOCK);
            return take_fd(&fd);
        }
    }
}

static int open_port(void)
{
    for (int tries = 0; tries < 5000; tries++) {
        for (int device = 0; device < 8; device++) {
            char path[32];
            snprintf(path, sizeof path, "/dev/vport%dp" CHANNEL_PORT, device);
            int fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
            if (fd >= 0)
                return fd;
        }
        clock_sleep(2 * MILLISECOND);
    }
    return fail("the channel to the host did not appear");
}

int guest_greet_host(void)
{
    if (getenv(DRIVES_VARIABLE))
        return listen_for_host() < 0 ? -1 : await_host();
    AUTO_CLOSE int fd = open_port();
    if (fd >= 0 && write_all(fd, &(struct frame){.type = FRAME_HELLO}, sizeof(struct frame)) < 0)
        return fail_errno("cannot reach the host");
    return take_fd(&fd);
}

static void find_drives(void)
{
    AUTO_STRV struct strv listed = {0};
    strv_split(&listed, getenv(DRIVES_VARIABLE) ?: "", ",");
    FOR_EACH (drive, drives) {
        char path[32], letter = (char)('a' + (drive - drives));
        snprintf(path, sizeof path, "/sys/block/vd%c/serial", letter);
        snprintf(drive->device, sizeof drive->device, "/dev/vd%c", letter);
        if ((size_t)(drive - drives) < listed.count)
            snprintf(drive->serial, sizeof drive->serial, "%s", listed.items[drive - drives]);
        else
            read_short_file(AT_FDCWD, path, drive->serial, sizeof drive->serial);
    }
}

const char *guest_drive(const char *serial)
{
    FOR_EACH (drive, drives)
        if (streq(drive->serial, serial))
            return drive->device;
    return serial;
}

static void *run_work(void *work)
{
    ((void (*)(void))work)();
    return NULL;
}

int guest_start_thread(void (*work)(void))
{
    pthread_t thread;
    errno = pthread_create(&thread, NULL, run_work, (void *)work);
    return errno ? fail_errno("cannot start a thread") : 0;
}

static int make_scratch(void)
{
    static const struct {
        const char *name;
        unsigned major, minor;
    } devices[] = {{"null", 1, 3},   {"zero", 1, 5},    {"full", 1, 7},
                   {"random", 1, 8}, {"urandom", 1, 9}, {"tty", 5, 0}};
    static const char *const links[][2] = {{"ptmx", "pts/ptmx"},
                                           {"fd", "/proc/self/fd"},
                                           {"stdin", "/proc/self/fd/0"},
                                           {"stdout", "/proc/self/fd/1"},
                                           {"stderr", "/proc/self/fd/2"}};
    static const char *const temporary[] = {"tmp", "var-tmp", "dev/shm"};
    if (mount_at("tmpfs", GUEST_SCRATCH, "size=100%,mode=755") < 0 || chdir(GUEST_SCRATCH) < 0 ||
        mount_at("devpts", GUEST_SCRATCH "/dev/pts", "ptmxmode=0666,mode=0620,max=256") < 0)
        return -1;
    AUTO_CLOSE int dev = open_directory(AT_FDCWD, "dev");
    int result = 0;
    FOR_EACH (device, devices)
        result |= mknodat(dev, device->name, S_IFCHR | 0666, makedev(device->major, device->minor));
    FOR_EACH (link, links)
        result |= symlinkat((*link)[1], dev, (*link)[0]);
    FOR_EACH (path, temporary)
        result |= mkdir(*path, 01777);
    return result < 0 ? fail_errno("cannot make the sandbox's devices") : 0;
}

static int mount_disk(void)
{
    static const char *const parts[] = {"workspace", "git", "home", "out", "root"};
    static const char *const mount_points[] = {"share", "system", "extras", "workspace", "root"};
    int result = make_path(GUEST_DISK, 0755);
    /* A write that the monitor has completed is with the host's kernel, so barriers would add nothing. */
    if (mount(guest_drive(DRIVE_DISK), GUEST_DISK, "ext4", MS_NOSUID | MS_NODEV | MS_NOATIME,
              "noinit_itable,discard,no_prefetch_block_bitmaps,data=ordered,barrier=0") < 0)
        return fail_errno("cannot mount the disk");
    FOR_EACH (part, parts) {
        AUTO_FREE char *work = xformat(GUEST_DISK "/work-%s", *part);
        result |= mkdir(work, 0755);
    }
    FOR_EACH (mount_point, mount_points) {
        AUTO_FREE char *path = xformat(MOUNTS "/%s", *mount_point);
        result |= mkdir(path, 0755);
    }
    return result < 0 ? fail_errno("cannot write on the disk") : 0;
}

static int configure(void)
{
    static const char *const settings[][2] = {
        /* Little is left to write out at the end, or to lose with the power. */
        {"/proc/sys/vm/dirty_bytes", "67108864"},
        /* Or else a large allocation would fail quietly, and the run would not end at its memory limit. */
        {"/proc/sys/vm/overcommit_memory", "1"},
        {"/proc/sys/kernel/hostname", "cordon"},
        {"/proc/sys/kernel/panic_on_oops", "1"},
        {"/proc/self/oom_score_adj", "-1000"},
        {"/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids"},
    };
    FOR_EACH (setting, settings)
        if (write_setting(AT_FDCWD, (*setting)[0], (*setting)[1]) < 0)
            return fail_errno("cannot set %s", (*setting)[0]);
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (loopback_bring_up(fd, true) < 0 || loopback_open_low_ports("/proc") < 0 ||
        mkdir(GUEST_CGROUP, 0755) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){MAX_FILES, MAX_FILES}) < 0 ||
        setrlimit(RLIMIT_NPROC, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) < 0)
        return fail_errno("cannot set up the guest");
    return 0;
}

int guest_boot(void)
{
    umask(0);
    if (mount_at("devtmpfs", "/dev", NULL) < 0 || mount_at("proc", "/proc", NULL) < 0 ||
        mount_at("sysfs", "/sys", NULL) < 0 || mount_at("cgroup2", "/sys/fs/cgroup", "favordynmods") < 0 ||
        load_modules() < 0)
        return -1;
    find_drives();
    if (make_scratch() < 0 || mount_disk() < 0 || configure() < 0 || seal_open() < 0 || usage_open() < 0)
        return -1;
    sync();
    return 0;
}

static int set_limit(const char *file, uint64_t value)
{
    AUTO_FREE char *text = xformat("%ju", (uintmax_t)value);
    if (value != UINT64_MAX && write_setting(AT_FDCWD, file, text) < 0)
        return fail_errno("cannot set %s", file);
    return 0;
}

int guest_awake(const struct guest_setup *setup)
{
    struct {
        int bits, length;
        uint8_t bytes[sizeof setup->seed];
    } entropy = {8 * sizeof setup->seed, sizeof setup->seed, {0}};
    memcpy(entropy.bytes, setup->seed, sizeof setup->seed);
    AUTO_CLOSE int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (ioctl(fd, RNDADDENTROPY, &entropy) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0)
        return fail_errno("cannot reseed the guest");
    if (clock_settime(CLOCK_REALTIME,
                      &(struct timespec){(time_t)(setup->time / SECOND), (long)(setup->time % SECOND)}) < 0)
        return fail_errno("cannot set the guest's clock");
    /* Init counts in the cgroup, but is not one of the command's processes, so allow one more. */
    uint64_t tasks = setup->processes == UINT64_MAX ? UINT64_MAX : setup->processes + 1;
    if (set_limit(GUEST_CGROUP "/memory.max", setup->memory) < 0)
        return -1;
    return set_limit(GUEST_CGROUP "/pids.max", tasks);
}
