#include "common/base/subreaper.h"

#include "common/base/fd.h"
#include "common/base/message.h"

#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* A subreaper blocks every signal, and acts only on these and SIGCHLD. */
#define SIGNAL_KILL_ALL SIGRTMIN
#define SIGNAL_RELEASE (SIGRTMIN + 1)

enum {
    TIMEOUT_SECONDS = 5, /* for a killed process to die, and for a subreaper to report */
    INNER_CHANNEL_FD = 0,
};

enum {
    SUBREAPER_STARTED = MESSAGE_FIRST, /* value: the program's pid; descriptor: its pidfd */
    SUBREAPER_EXITED,                  /* value: a wait status; body: a bool, whether anything is left */
};

/* The outer subreapers that still have leftovers, and the process whose children they are. */
static struct {
    struct process *items;
    size_t count;
    pid_t owner;
} kept;

/*
 * The next functions run in a subreaper. It is a copy of a process whose other threads may hold locks, so it
 * must not allocate.
 */

/* Returns whether any child is left. */
static bool reap_children(void)
{
    pid_t pid;
    do
        pid = waitpid(-1, NULL, WNOHANG | __WALL);
    while (pid > 0);
    return pid == 0;
}

/*
 * Kills a child and its process group. That is safe by number: until a child is reaped, its number cannot
 * pass to another process or group.
 */
static bool kill_if_child(pid_t pid)
{
    siginfo_t info;
    if (pid <= 0 || waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0)
        return false;
    kill(-pid, SIGKILL);
    return kill(pid, SIGKILL) == 0;
}

/* Not every kernel lists a process's children, so each process is tried. Returns how many were killed. */
static size_t kill_children(void)
{
    _Alignas(struct dirent64) char records[8192];
    AUTO_CLOSE int proc = open_directory(AT_FDCWD, "/proc");
    size_t killed = 0;
    for (ssize_t length; (length = getdents64(proc, records, sizeof records)) > 0;) {
        for (ssize_t at = 0; at < length;) {
            const struct dirent64 *entry = (const struct dirent64 *)(records + at);
            killed += kill_if_child((pid_t)strtol(entry->d_name, NULL, 10));
            at += entry->d_reclen;
        }
    }
    return killed;
}

/* When a child dies, its own children become this process's, so this repeats until none is left. */
void subreaper_kill_descendants(void)
{
    sigset_t deaths;
    sigemptyset(&deaths);
    sigaddset(&deaths, SIGCHLD);
    while (reap_children()) {
        if (kill_children() == 0)
            break;
        if (sigtimedwait(&deaths, NULL, &(struct timespec){.tv_sec = TIMEOUT_SECONDS}) < 0 && errno == EAGAIN)
            break;
    }
}

static _Noreturn void kill_descendants_and_exit(void)
{
    subreaper_kill_descendants();
    _exit(0);
}

static int next_signal(void)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    sigaddset(&wanted, SIGNAL_KILL_ALL);
    sigaddset(&wanted, SIGNAL_RELEASE);
    return sigwaitinfo(&wanted, NULL);
}

static _Noreturn void exit_with_error(int channel)
{
    message_send_error(channel);
    _exit(STATUS_ERROR);
}

/* The process takes a name of its own, so that `killall cordon` does not kill it before it can clean up. */
static int become_subreaper(pid_t parent)
{
    sigset_t all;
    sigfillset(&all);
    signal(SIGCHLD, SIG_DFL);
    if (sigprocmask(SIG_SETMASK, &all, NULL) < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGNAL_KILL_ALL) < 0 || prctl(PR_SET_NAME, "keeper") < 0)
        return fail_errno("cannot watch over a program");
    return getppid() == parent ? 0 : fail("its parent has died");
}

/*
 * Once its child has inherited the caller's process group, a subreaper moves out of reach of signals to that
 * group. It leaves the session too: otherwise the child's exit could count as orphaning the group, and the
 * kernel would send it SIGHUP.
 */
static void leave_process_group(void)
{
    setsid();
}

/* Reaps the children that have died, except the program. Returns whether the program has died. */
static bool reap_all_but(pid_t program)
{
    for (;;) {
        siginfo_t info = {0};
        if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0 || info.si_pid == 0)
            return false;
        if (info.si_pid == program)
            return true;
        waitpid(info.si_pid, NULL, __WALL);
    }
}

static _Noreturn void run_inner_subreaper(pid_t parent, int channel, const struct spawn *spawn)
{
    struct process program;
    if (become_subreaper(parent) < 0 || process_spawn(&program, spawn) < 0)
        exit_with_error(channel);
    leave_process_group();
    if (message_send_fds(channel, SUBREAPER_STARTED, program.pid, &program.pidfd, 1) < 0 ||
        keep_only_fds(&channel, 1) < 0)
        kill_descendants_and_exit();
    while (!reap_all_but(program.pid))
        if (next_signal() == SIGNAL_KILL_ALL)
            kill_descendants_and_exit();

    int status = SIGKILL;
    if (spawn->own_session)
        kill(-program.pid, SIGKILL);
    waitpid(program.pid, &status, 0);
    bool has_leftovers = reap_children();
    message_send_body(INNER_CHANNEL_FD, SUBREAPER_EXITED, status, &has_leftovers, sizeof has_leftovers);
    while (reap_children())
        if (next_signal() == SIGNAL_KILL_ALL)
            break;
    kill_descendants_and_exit();
}

static _Noreturn void run_outer_subreaper(pid_t parent, int channel, const struct spawn *spawn)
{
    struct process inner;
    pid_t self = getpid();
    if (become_subreaper(parent) < 0)
        exit_with_error(channel);
    if (spawn->own_session)
        setsid();
    int side = process_clone(&inner, 0, -1);
    if (side == 0)
        run_inner_subreaper(self, channel, spawn);
    if (side < 0) {
        fail_errno("cannot start %s", spawn->program);
        exit_with_error(channel);
    }
    leave_process_group();
    close_range(0, ~0U, 0);
    for (;;) {
        int number = next_signal();
        if (number == SIGNAL_RELEASE) {
            kill(inner.pid, SIGKILL);
            waitpid(inner.pid, NULL, 0);
            _exit(0);
        }
        if (number == SIGNAL_KILL_ALL || reap_all_but(inner.pid))
            kill_descendants_and_exit();
    }
}

/* The rest runs in the caller. */

static void signal_and_wait(struct process *outer, int signal_number)
{
    pidfd_signal(outer->pidfd, signal_number);
    pidfd_signal(outer->pidfd, SIGCONT);
    process_wait(outer);
}

int subreaper_spawn(struct subreaper *subreaper, struct process *program, const struct spawn *spawn)
{
    int ends[2];
    if (message_pair(ends) < 0)
        return fail_errno("cannot start %s", spawn->program);
    AUTO_CLOSE int channel = ends[0];
    pid_t self = getpid();
    int side = process_clone(&subreaper->outer, 0, -1);
    if (side == 0)
        run_outer_subreaper(self, ends[1], spawn);
    close_fd(&ends[1]);
    if (side < 0)
        return fail_errno("cannot start %s", spawn->program);
    AUTO_MESSAGE struct message started;
    if (message_expect(channel, SUBREAPER_STARTED, 1, &started) < 0) {
        signal_and_wait(&subreaper->outer, SIGNAL_KILL_ALL);
        return -1;
    }
    *program = (struct process){.pid = started.value, .pidfd = take_fd(&started.fds[0])};
    subreaper->channel = take_fd(&channel);
    return 0;
}

static void keep_until_exit(const struct process *outer)
{
    if (!kept.owner)
        atexit(subreaper_kill_kept);
    size_t running = 0;
    for (size_t i = 0; kept.owner == getpid() && i < kept.count; i++) {
        if (pidfd_exited(kept.items[i].pidfd, 0))
            process_wait(&kept.items[i]);
        else
            kept.items[running++] = kept.items[i];
    }
    kept.owner = getpid();
    kept.count = running;
    *APPEND(kept.items, kept.count) = *outer;
}

int subreaper_finish(struct subreaper *subreaper, struct process *program, enum leftovers leftovers)
{
    AUTO_CLOSE int channel = take_fd(&subreaper->channel);
    AUTO_MESSAGE struct message exited = {0};
    pidfd_signal(program->pidfd, SIGKILL);
    close_fd(&program->pidfd);
    program->pid = 0;
    if (poll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, TIMEOUT_SECONDS * 1000) > 0)
        message_receive(channel, &exited);
    /* A subreaper that did not report was killed, and the program was killed with it. */
    bool has_reported = exited.type == SUBREAPER_EXITED, has_leftovers = has_reported && exited.body[0];
    if (has_leftovers && leftovers == LEFTOVERS_KEEP)
        keep_until_exit(&subreaper->outer);
    else
        signal_and_wait(&subreaper->outer,
                        has_leftovers && leftovers == LEFTOVERS_RELEASE ? SIGNAL_RELEASE : SIGNAL_KILL_ALL);
    return has_reported ? exited.value : SIGKILL;
}

void subreaper_kill_kept(void)
{
    while (kept.owner == getpid() && kept.count) {
        kept.count--;
        signal_and_wait(&kept.items[kept.count], SIGNAL_KILL_ALL);
    }
}
