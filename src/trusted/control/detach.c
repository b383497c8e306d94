#include "trusted/control/detach.h"

#include "common/base/fd.h"
#include "trusted/control/screen.h"

#include <limits.h>
#include <sys/wait.h>

static void wait_until_begun(int channel, uint16_t host_ports[MAX_PORTS])
{
    AUTO_MESSAGE struct message message;
    int result = message_expect(channel, RUN_HAS_BEGUN, 0, &message);
    if (message.type == RUN_HAS_PORTS) {
        memcpy(host_ports, message.body, MAX_PORTS * sizeof *host_ports);
        AUTO_BUF struct buf banner = {0};
        if (message.fd_count && read_all(message.fds[0], &banner, SSIZE_MAX) == 0)
            say("%s", buf_text(&banner));
        message_close(&message);
        result = message_expect(channel, RUN_HAS_BEGUN, 0, &message);
    }
    if (result == 0)
        return;
    if (message.type == MESSAGE_CLOSED)
        fail("the supervisor died before the run began");
    wait(NULL); /* so that the record is complete when this process exits */
    error_print();
    _exit(STATUS_ERROR);
}

/* Returns as fork does, with one end of a new channel in `*channel` on each side. */
static pid_t fork_with_channel(int *channel)
{
    int ends[2];
    pid_t child = message_pair(ends) < 0 ? -1 : fork();
    if (child < 0)
        return fail_errno("cannot detach");
    close(ends[child == 0 ? 0 : 1]);
    *channel = ends[child == 0 ? 1 : 0];
    return child;
}

static int leave_terminal(struct run_control *control, bool has_screen)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0 || setsid() < 0)
        return fail_errno("cannot detach");
    if (has_screen) {
        control->screen = screen_start(isatty(STDERR_FILENO) ? STDERR_FILENO : STDIN_FILENO);
        return control->screen < 0 ? -1 : 0;
    }
    if (dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0 || dup2(null, STDERR_FILENO) < 0)
        return fail_errno("cannot detach");
    return 0;
}

int detach_fork(struct run_control *control, bool has_screen, uint16_t host_ports[MAX_PORTS])
{
    pid_t child = fork_with_channel(&control->parent);
    if (child == 0 && leave_terminal(control, has_screen) < 0) {
        message_send_error(control->parent);
        _exit(STATUS_ERROR);
    }
    if (child <= 0)
        return child;
    wait_until_begun(control->parent, host_ports);
    return 1;
}

int detach_fork_attached(struct run_control *control, int *viewer)
{
    pid_t child = fork_with_channel(viewer);
    if (child < 0)
        return -1;
    if (child > 0) {
        wait_until_begun(*viewer, (uint16_t[MAX_PORTS]){0});
        return 1;
    }
    AUTO_CLOSE int first = take_fd(viewer);
    if (leave_terminal(control, true) == 0 && message_send(first, RUN_HAS_BEGUN, 0) == 0)
        return screen_add_viewer(control->screen, first);
    message_send_error(first);
    _exit(STATUS_ERROR);
}

void detach_tell_parent(const struct run_control *control, const char *banner,
                        const uint16_t host_ports[MAX_PORTS])
{
    if (control->parent < 0)
        return;
    AUTO_MESSAGE struct message message = {.type = RUN_HAS_PORTS,
                                           .length = MAX_PORTS * sizeof *host_ports,
                                           .fds = {banner ? message_attachment(banner, strlen(banner)) : -1}};
    message.fd_count = message.fds[0] >= 0;
    memcpy(message.body, host_ports, message.length);
    message_send_whole(control->parent, &message);
}

void detach_release_parent(struct run_control *control)
{
    const struct error *why = &control->ending.why;
    if (control->parent < 0)
        return;
    if (run_is_going(control))
        message_send(control->parent, RUN_HAS_BEGUN, 0);
    else
        message_send_body(control->parent, MESSAGE_ERROR, 0, why, sizeof *why);
    close_fd(&control->parent);
}
