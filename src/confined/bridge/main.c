/*
 * cordon-bridge: the first process of a virtual machine's jail; see common/protocol/vm.h. It starts as
 * confined as cordon-init does. When it exits, or is killed, the machine loses its power.
 */
#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/confine/landlock.h"
#include "common/protocol/probe.h"
#include "confined/bridge/make.h"
#include "confined/bridge/monitor.h"
#include "confined/bridge/session.h"

#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define SUPERVISOR INIT_CHANNEL_FD
/* The guest reports four times a second, ahead of all else that it runs. */
#define MAX_SILENCE (60 * SECOND)
#define TERMINAL_TICK (50 * MILLISECOND)

enum {
    WATCH_CONSOLE,
    WATCH_SOCKETS,
    WATCH_LISTENERS,
};

static struct vm_plan plan;
static struct monitor monitor = MONITOR_NONE;
static struct session session;

static int make_what_is_missing(const struct message *files)
{
    AUTO_MESSAGE struct message taken = {0};
    int found = plan.needs_boot ? make_saved_guest(&plan, files->fds) : 0;
    if (plan.needs_boot && (found < 0 || message_send(SUPERVISOR, VM_SAVED, found) < 0 ||
                            message_expect(SUPERVISOR, VM_TAKEN, 0, &taken) < 0))
        return -1;
    if ((plan.needs_system && make_image(&plan, DRIVE_SYSTEM) < 0) ||
        (plan.needs_workspace && make_image(&plan, DRIVE_WORKSPACE) < 0))
        return -1;
    if (plan.needs_boot || plan.needs_workspace || plan.needs_system)
        message_send(SUPERVISOR, VM_MADE, 0);
    return 0;
}

static int send_setup(const struct buf *text)
{
    AUTO_BUF struct buf body = {0};
    if (getrandom(plan.setup.seed, sizeof plan.setup.seed, 0) != sizeof plan.setup.seed)
        return fail_errno("cannot seed the guest");
    plan.setup.time = clock_wall();
    plan.setup.rehearses = plan.accelerator == ACCELERATOR_EMULATION && plan.processors > 1;
    buf_add(&body, &plan.setup, sizeof plan.setup);
    buf_add(&body, text->data + sizeof plan, text->length - sizeof plan);
    if (body.length > FRAME_MAX_BYTES)
        return fail("there are too many grants for a guest");
    link_send(&session.link, FRAME_SETUP, 0, body.data, body.length);
    return 0;
}

/*
 * Notes the ignored signals and resource limits that the command would inherit in a container, for the guest
 * to apply. Then it sets those that the bridge itself needs.
 */
static void take_over_settings(struct guest_setup *setup)
{
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            setup->ignored_signals |= (uint64_t)1 << (number - 1);
    }
    getrlimit(RLIMIT_NOFILE, &setup->files);
    getrlimit(RLIMIT_STACK, &setup->stack);
    getrlimit(RLIMIT_CORE, &setup->core);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    raise_descriptor_limit();
    umask(022);
}

/* Firecracker reopens its descriptors, so its jail begins with a right to read the directories that they are
 * in. */
static int keep_to_own_files(const int *files)
{
    struct landlock ruleset;
    if (landlock_start(&ruleset, false) < 0 || landlock_allow(&ruleset, "/", LANDLOCK_EVERYTHING) < 0)
        return -1;
    for (size_t i = 0; i <= RUN_SYSTEM; i++)
        if (files[i] >= 0 && landlock_allow_fd(&ruleset, files[i], LANDLOCK_READ) < 0)
            return -1;
    return landlock_enforce(&ruleset);
}

static int start(void)
{
    AUTO_MESSAGE struct message first = {0};
    AUTO_MESSAGE struct message second = {0};
    AUTO_BUF struct buf text = {0};
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return fail_errno("cannot shield the bridge");
    if (message_expect(SUPERVISOR, VM_PLAN, PLAN_FILES, &first) < 0)
        return -1;
    if (read_all(first.fds[PLAN_ITSELF], &text, 1 << 20) < 0 || text.length < sizeof plan)
        return fail("the plan of the machine is malformed");
    memcpy(&plan, text.data, sizeof plan);
    take_over_settings(&plan.setup);
    bool has_lent_directories = plan.monitor == MONITOR_FIRECRACKER;
    if (make_copy(first.fds[PLAN_PRELOAD], PRELOAD_PATH, 0555) < 0 ||
        (plan.monitor == MONITOR_FIRECRACKER &&
         make_copy(first.fds[PLAN_FIRECRACKER], FIRECRACKER_PATH, 0555) < 0) ||
        make_what_is_missing(&first) < 0 || message_expect(SUPERVISOR, VM_FILES, RUN_SYSTEM, &second) < 0)
        return -1;
    second.fds[RUN_SYSTEM] = plan.setup.has_system ? second.fds[RUN_SYSTEM] : -1;
    if (make_image(&plan, DRIVE_EXTRAS) < 0 || (has_lent_directories && keep_to_own_files(second.fds) < 0) ||
        monitor_start(&monitor, &plan, first.fds[PLAN_KVM], second.fds) < 0)
        return -1;
    if (monitor_restore(&monitor) < 0) {
        message_send(SUPERVISOR, VM_UNRESTORED, 0);
        return -1;
    }
    close_fd(&monitor.control);
    session_open(&session, &plan, SUPERVISOR, monitor.channel);
    return send_setup(&text);
}

static void on_socket_wanted(void)
{
    AUTO_MESSAGE struct message message;
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (message_receive(session.sockets, &message) < 0 || message.type != JOB_SOCKET ||
        message_send_fds(session.sockets, JOB_SOCKET, 0, &fd, fd >= 0) < 0)
        close_fd(&session.sockets);
}

static int poll_once(struct pollfd *watch, uint64_t deadline)
{
    bool was_paused = session.is_paused;
    uint64_t wake = MIN(clock_now() + (session_watch_terminals(&session) ? TERMINAL_TICK : SECOND),
                        MIN(deadline, session.finish_by));
    watch[WATCH_CONSOLE].fd = monitor.console;
    watch[WATCH_SOCKETS].fd = session.sockets;
    if (link_poll(&session.link, watch, WATCH_LISTENERS + GUEST_MAX_PORTS, clock_timeout_ms(wake)) < 0)
        return fail_context("the guest broke the rules of its channel");
    if (watch[WATCH_CONSOLE].revents)
        monitor_listen(&monitor);
    if (watch[WATCH_SOCKETS].revents)
        on_socket_wanted();
    for (size_t i = 0; i < GUEST_MAX_PORTS; i++)
        if (watch[WATCH_LISTENERS + i].revents)
            link_forward_connection(&session.link, watch[WATCH_LISTENERS + i].fd, plan.inward_ports[i]);
    if (clock_now() >= deadline)
        session_finish(&session);
    if (was_paused != session.is_paused)
        pidfd_signal(monitor.process.pidfd, session.is_paused ? SIGSTOP : SIGCONT);
    session.heard_at = was_paused ? clock_now() : session.heard_at;
    return clock_now() - session.heard_at > MAX_SILENCE ? fail("the guest stopped answering") : 0;
}

/* Quotes the guest's error in one short line, so that it cannot pass for cordon's own words or advice. */
static void adopt_guests_error(void)
{
    message_adopt_error(&session.last);
    struct error said = *last_error();
    fail("the guest says: %.*s", (int)MIN(strcspn(said.message, "\n"), 300), said.message);
}

/*
 * Runs until the guest is done, and returns the type of the message that tells the supervisor how it ended.
 */
static uint32_t serve_guest(void)
{
    struct pollfd watch[WATCH_LISTENERS + GUEST_MAX_PORTS];
    FOR_EACH (one, watch)
        *one = (struct pollfd){.fd = -1, .events = POLLIN};
    for (size_t i = 0; i < GUEST_MAX_PORTS && plan.inward_ports[i]; i++) {
        watch[WATCH_LISTENERS + i].fd = port_listen(plan.inward_ports[i]);
        if (watch[WATCH_LISTENERS + i].fd < 0)
            return MESSAGE_ERROR;
    }
    /* As in a container, building the sandbox takes none of the run's time. */
    while (!session.is_up && !session_is_over(&session))
        if (poll_once(watch, NEVER) < 0)
            return VM_CRASHED;
    uint64_t deadline = plan.wall_time == NEVER ? NEVER : clock_now() + plan.wall_time;
    if (session.is_up)
        message_send(SUPERVISOR, VM_UP, plan.reports_landlock ? landlock_room() : 0);
    while (!session_is_over(&session) && clock_now() < session.finish_by)
        if (poll_once(watch, session.finish_by == NEVER ? deadline : NEVER) < 0)
            return VM_CRASHED;
    if (session.finish_by != NEVER)
        return JOB_EXPIRED;
    if (session.last.type == MESSAGE_ERROR)
        adopt_guests_error();
    else
        fail(session.link.has_ended ? "the guest's kernel, or its machine, failed"
                                    : "the sandbox's first process failed, in the guest");
    return session.last.type ?: VM_CRASHED;
}

int main(void)
{
    struct rusage children = {0};
    if (getpid() != 1) {
        say("%s is a part of cordon, and is not run by hand", BRIDGE_PROGRAM);
        return STATUS_ERROR;
    }
    uint32_t type = MESSAGE_ERROR;
    if (start() == 0)
        type = serve_guest();
    /* The supervisor reads the disk as soon as it hears of the end, so the monitor is killed first. */
    monitor_stop(&monitor);
    link_abandon(&session.link);
    getrusage(RUSAGE_CHILDREN, &children);
    struct job_usage usage = {.cpu_time =
                                  (uint64_t)(children.ru_utime.tv_sec + children.ru_stime.tv_sec) * SECOND +
                                  (uint64_t)(children.ru_utime.tv_usec + children.ru_stime.tv_usec) * 1000};
    message_send_body(SUPERVISOR, VM_USAGE, 0, &session.usage, sizeof session.usage);
    if (type == MESSAGE_ERROR || type == VM_CRASHED) {
        monitor_explain(&monitor);
        message_send_body(SUPERVISOR, type, 0, last_error(), sizeof(struct error));
    } else {
        message_send_body(SUPERVISOR, type, session.last.value, &usage, sizeof usage);
    }
    while (link_holds_output(&session.link) && link_poll(&session.link, NULL, 0, -1) == 0)
        ;
    return 0;
}
