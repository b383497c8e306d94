#include "confined/bridge/monitor.h"

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/fd.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define LOG_BYTES ((size_t)16 << 10)
#define TIMEOUT (120 * SECOND)

int monitor_start(struct monitor *monitor, const struct vm_plan *plan, int kvm, const int *files)
{
    *monitor = (struct monitor)MONITOR_NONE;
    monitor->driver = plan->monitor == MONITOR_FIRECRACKER ? &firecracker_driver : &qemu_driver;
    return monitor->driver->start(monitor, plan, kvm, files);
}

int monitor_restore(struct monitor *monitor)
{
    return monitor->driver->restore(monitor);
}

int monitor_make_pair(int *own)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot start the monitor");
    *own = ends[0];
    fcntl(*own, F_SETFL, O_NONBLOCK);
    return ends[1];
}

/* This happens only before the guest has run anything of the agent's. Answers are searched, and never parsed.
 */
int monitor_ask(struct monitor *monitor, const char *request, const char *words, const char *const *refusals)
{
    struct buf *heard = &monitor->heard;
    uint64_t deadline = clock_now() + TIMEOUT;
    if (write_all(monitor->control, request, strlen(request)) < 0)
        return fail("the monitor ended");
    while (!strstr(buf_text(heard), words)) {
        for (const char *const *mark = refusals; *mark; mark++) {
            const char *error = strstr(heard->data, *mark);
            if (error)
                return fail("the monitor refused: %.*s", (int)strcspn(error, "\r\n"), error);
        }
        struct pollfd watch[] = {{monitor->control, POLLIN, 0}, {monitor->console, POLLIN, 0}};
        if (poll(watch, COUNT(watch), clock_timeout_ms(deadline)) == 0)
            return fail("the monitor does not answer");
        if (!watch[0].revents) {
            monitor_listen(monitor);
            continue;
        }
        ssize_t got = read(monitor->control, buf_reserve(heard, 4096), 4096);
        if (got <= 0 || heard->length > 1 << 20)
            return fail("the monitor ended");
        buf_resize(heard, heard->length + (size_t)got);
    }
    return 0;
}

void monitor_listen(struct monitor *monitor)
{
    ssize_t got = read(monitor->console, buf_reserve(&monitor->log, LOG_BYTES), LOG_BYTES);
    if (got == 0)
        close_fd(&monitor->console);
    buf_resize(&monitor->log, monitor->log.length + (got > 0 ? (size_t)got : 0));
    if (monitor->log.length > 2 * LOG_BYTES)
        buf_consume(&monitor->log, monitor->log.length - LOG_BYTES);
}

void monitor_stop(struct monitor *monitor)
{
    kill(-1, SIGKILL);
    process_wait(&monitor->process);
    while (waitpid(-1, NULL, __WALL) >= 0)
        ;
    for (int reads = 0; monitor->console >= 0 && reads < 64; reads++)
        monitor_listen(monitor);
    close_fd(&monitor->control);
    close_fd(&monitor->channel);
    close_fd(&monitor->console);
}

int monitor_explain(const struct monitor *monitor)
{
    static const char *const marks[] = {"cordon-guest: ", "Kernel panic - ", "qemu-system-", "Error"};
    FOR_EACH (mark, marks) {
        const char *line =
            monitor->log.length ? memmem(monitor->log.data, monitor->log.length, *mark, strlen(*mark)) : NULL;
        size_t length = line ? strcspn(line, "\r\n") : 0;
        if (line)
            return fail_remedy("Its last words: %.*s", (int)(length < 300 ? length : 300), line);
    }
    size_t end = monitor->log.length, start;
    while (end && strchr("\r\n", monitor->log.data[end - 1]))
        end--;
    for (start = end; start && end - start < 300 && monitor->log.data[start - 1] != '\n';)
        start--;
    return end ? fail_remedy("Its last words: %.*s", (int)(end - start), monitor->log.data + start) : -1;
}
