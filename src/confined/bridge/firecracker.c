/*
 * Firecracker, over its HTTP API. Its guest has block devices, vsock for the channel, and a UART.
 *
 * A snapshot names each disk by its path, so those are links, which lead to a blank while the guest boots.
 */
#include "confined/bridge/monitor.h"

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/fd.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#define API_SOCKET "/tmp/api"
#define VSOCK_SOCKET "/tmp/vsock"
#define DRIVE_LINK "/tmp/drive-%s"
#define TIMEOUT (120 * SECOND)
#define ANY_4 "xxxx"
#define ANY_24 ANY_4 ANY_4 ANY_4 ANY_4 ANY_4 ANY_4
#define WITHOUT_BIT(leaf, low_8_bits)                                                              \
    "{\"leaf\":\"" leaf "\",\"subleaf\":\"0x0\",\"flags\":0,\"modifiers\":[{\"register\":\"ecx\"," \
    "\"bitmap\":\"0b" ANY_24 low_8_bits "\"}]}"

static const struct {
    const char *name;
    int fd; /* that has its image, or -1 for one in JAIL_STAGE */
} drives[] = {{DRIVE_DISK, -1},
              {DRIVE_EXTRAS, -1},
              {DRIVE_WORKSPACE, MONITOR_WORKSPACE_FD},
              {DRIVE_SYSTEM, MONITOR_SYSTEM_FD}};

static int call(struct monitor *monitor, const char *what, const char *format, ...) PRINTF(3, 4);

static int call(struct monitor *monitor, const char *what, const char *format, ...)
{
    AUTO_BUF struct buf body = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&body, format, arguments);
    va_end(arguments);
    AUTO_FREE char *request =
        xformat("%s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", what, body.length, body.data);
    buf_resize(&monitor->heard, 0);
    return monitor_ask(monitor, request, "HTTP/1.1 204", (const char *[]){"\"fault_message\"", NULL});
}

static int connect_to(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    return connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : take_fd(&fd);
}

/* The answer is read a byte at a time, since the guest's first words follow it. */
static void connect_channel(struct monitor *monitor)
{
    AUTO_CLOSE int fd = connect_to(VSOCK_SOCKET);
    char byte = 0;
    if (fd < 0 || dprintf(fd, "CONNECT %d\n", VSOCK_PORT) < 0)
        return;
    while (byte != '\n' && poll(&(struct pollfd){fd, POLLIN, 0}, 1, 1000) > 0 && read(fd, &byte, 1) == 1)
        ;
    if (byte == '\n')
        monitor->channel = take_fd(&fd);
}

/* Returns false once it is no use to try again. */
static bool pause_for(struct monitor *monitor, uint64_t deadline)
{
    if (poll(&(struct pollfd){monitor->console, POLLIN, 0}, 1, 1) > 0)
        monitor_listen(monitor);
    return clock_now() < deadline && !pidfd_exited(monitor->process.pidfd, 0);
}

static int link_drives(size_t count, bool boots)
{
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *link = xformat(DRIVE_LINK, drives[i].name);
        AUTO_FREE char *target = boots              ? xformat(SAVED "/%s", i ? "blank" : DRIVE_DISK)
                                 : drives[i].fd < 0 ? xformat(JAIL_STAGE "/%s", drives[i].name)
                                                    : xformat("/proc/self/fd/%d", drives[i].fd);
        unlink(link);
        if (symlink(target, link) < 0)
            return fail_errno("cannot make %s", link);
    }
    return 0;
}

/* Dirty pages are tracked so that the snapshot has only the memory that booting has touched. */
static int boot(struct monitor *monitor, const struct vm_plan *plan, size_t drive_count)
{
    AUTO_BUF struct buf order = {0};
    for (size_t i = 0; i < drive_count; i++) {
        const char *name = drives[i].name;
        AUTO_FREE char *what = xformat("PUT /drives/%s", name);
        buf_join(&order, i ? "," : "", name);
        if (call(monitor, what,
                 "{\"drive_id\":\"%s\",\"path_on_host\":\"" DRIVE_LINK
                 "\",\"is_root_device\":false,\"is_read_only\":%s}",
                 name, name, i ? "true" : "false") < 0)
            return -1;
    }
    /* As under QEMU, the guest gets no virtualisation of its own: neither VMX nor SVM. */
    if (call(monitor, "PUT /machine-config",
             "{\"vcpu_count\":%u,\"mem_size_mib\":%ju,\"track_dirty_pages\":true}", plan->processors,
             (uintmax_t)(plan->memory >> 20)) < 0 ||
        call(monitor, "PUT /cpu-config",
             "{\"cpuid_modifiers\":[" WITHOUT_BIT("0x1", "xx0xxxxx") "," WITHOUT_BIT("0x80000001",
                                                                                     "xxxxx0xx") "]}") < 0 ||
        call(monitor, "PUT /vsock", "{\"guest_cid\":3,\"uds_path\":\"" VSOCK_SOCKET "\"}") < 0 ||
        call(monitor, "PUT /boot-source",
             "{\"kernel_image_path\":\"" SAVED "/kernel\",\"initrd_path\":\"" SAVED "/initramfs\","
             "\"boot_args\":\"console=ttyS0 reboot=k " KERNEL_ARGUMENTS " " DRIVES_VARIABLE "=%s\"}",
             order.data) < 0)
        return -1;
    return call(monitor, "PUT /actions", "{\"action_type\":\"InstanceStart\"}");
}

static int start(struct monitor *monitor, const struct vm_plan *plan, int kvm, const int *files)
{
    char *const argv[] = {FIRECRACKER_PROGRAM, "--api-sock", API_SOCKET, "--level", "Error", NULL};
    size_t drive_count = COUNT(drives) - !plan->setup.has_system;
    AUTO_CLOSE int console = monitor_make_pair(&monitor->console);
    int fds[MONITOR_FDS] = {-1, console, console, -1, -1, -1, -1};
    (void)kvm; /* it is a static program, which can only open the device itself */
    for (size_t i = 0; i <= RUN_SYSTEM; i++)
        fds[MONITOR_MEMORY_FD + i] = files ? files[i] : -1;
    unlink(API_SOCKET);
    unlink(VSOCK_SOCKET);
    if (console < 0 || link_drives(drive_count, !files) < 0 ||
        process_spawn(&monitor->process, &(struct spawn){.program = FIRECRACKER_PATH,
                                                         .argv = argv,
                                                         .envp = (char *[]){NULL},
                                                         .fds = fds,
                                                         .fd_count = COUNT(fds)}) < 0)
        return -1;
    for (uint64_t deadline = clock_now() + TIMEOUT; (monitor->control = connect_to(API_SOCKET)) < 0;)
        if (!pause_for(monitor, deadline))
            return pidfd_exited(monitor->process.pidfd, 0)
                       ? fail("it ended at once, with status %d",
                              shell_status(process_wait(&monitor->process)))
                       : fail("it did not start in time");
    return files ? 0 : boot(monitor, plan, drive_count);
}

static int save(struct monitor *monitor)
{
    if (call(monitor, "PATCH /vm", "{\"state\":\"Paused\"}") < 0 ||
        call(monitor, "PUT /snapshot/create",
             "{\"snapshot_type\":\"Diff\",\"snapshot_path\":\"" SAVED "/" SAVED_STATE
             "\",\"mem_file_path\":\"" SAVED "/" SAVED_MEMORY "\"}") < 0)
        return fail_context("cannot save the guest");
    return 0;
}

static long count_filters(pid_t pid)
{
    static const char field[] = "\nSeccomp_filters:";
    char text[8192];
    AUTO_FREE char *path = xformat("/proc/%d/status", pid);
    const char *line = read_short_file(AT_FDCWD, path, text, sizeof text) < 0 ? NULL : strstr(text, field);
    return line ? strtol(line + strlen(field), NULL, 10) : -1;
}

static int restore(struct monitor *monitor)
{
    if (call(monitor, "PUT /snapshot/load",
             "{\"snapshot_path\":\"/proc/self/fd/%d\",\"resume_vm\":true,"
             "\"mem_backend\":{\"backend_type\":\"File\",\"backend_path\":\"/proc/self/fd/%d\"}}",
             MONITOR_STATE_FD, MONITOR_MEMORY_FD) < 0)
        return fail_context("cannot restore the guest");
    for (uint64_t deadline = clock_now() + TIMEOUT; connect_channel(monitor), monitor->channel < 0;)
        if (!pause_for(monitor, deadline))
            return fail("the restored guest does not answer");
    unlink(API_SOCKET);
    /* It is the filtered thread that has just answered. */
    if (count_filters(monitor->process.pid) > count_filters(getpid()))
        return 0;
    fail("this Firecracker has no system call filter of its own");
    return fail_remedy("Only its release builds for musl have one. Use such a build, or 'monitor: qemu'.");
}

const struct monitor_driver firecracker_driver = {start, connect_channel, save, restore};
