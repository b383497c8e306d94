/*
 * The first process of a sandbox, in either tier. When it exits, the kernel kills all the others.
 *
 * It has no signal handlers and cannot be traced, so the command can
 * neither signal it nor reach its channel.
 *
 * For `cordon exec` it forks. The copy leads a session of its own, and does for that one command, on the
 * caller's channel, what init does for the whole sandbox.
 */
#include "init/serve.h"

#include "base/clock.h"
#include "base/fd.h"
#include "init/crew.h"
#include "init/job.h"

#include <poll.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

static struct crew crew = {.channel = INIT_CHANNEL_FD};
static struct message waiting; /* the JOB_START, until the services are ready */

static void signal_all(const struct job *job, int signal_number)
{
    kill(getpid() == 1 ? -1 : -job->pid, signal_number);
}

static uint64_t duration_of(struct timeval time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_usec * 1000;
}

/* The supervisor reads the workspace as soon as it hears, so nothing may be left to write there. */
static struct job_usage end_all_processes(void)
{
    struct job_usage usage = {.processes = 1};
    struct rusage children;
    while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
        ;
    kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) >= 0)
        usage.processes++;
    if (getrusage(RUSAGE_CHILDREN, &children) == 0) {
        usage.cpu_time = duration_of(children.ru_utime) + duration_of(children.ru_stime);
        usage.largest_resident = (uint64_t)children.ru_maxrss * 1024;
    }
    return usage;
}

static _Noreturn void finish(struct job *job, uint32_t type, int value)
{
    struct job_usage usage = getpid() == 1 ? end_all_processes() : (struct job_usage){0};
    usage.processes -= type != JOB_EXITED; /* then the command was among those killed, or never ran */
    crew_flush(&crew);
    close_fd(&job->terminal);
    message_send_body(job->channel, type, value, &usage, sizeof usage);
    _exit(0);
}

static void on_signal(struct job *job, int signals)
{
    struct signalfd_siginfo info;
    if (read(signals, &info, sizeof info) == sizeof info && info.ssi_signo == SIGWINCH && job->pid)
        kill(-job->pid,
             SIGWINCH); /* the terminal tells its session's leader while the job is in the background */

    int status, exited = -1;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
        if (pid != job->pid && !WIFSTOPPED(status))
            crew_on_exit(&crew, pid, status);
        else if (!WIFSTOPPED(status))
            exited = status;
        else if (pid == job->pid && !job->paused)
            message_send(job->channel, JOB_STOPPED, WSTOPSIG(status));
    }
    /* Only now, since a service's crash may be what ended the command. */
    if (exited >= 0)
        finish(job, JOB_EXITED, exited);
}

/* In the copy, this returns with `job` as the new command. */
static void on_exec(struct job *job, struct message *request)
{
    if (request->fd_count < 2)
        return;
    AUTO_CLOSE int caller = take_fd(&request->fds[--request->fd_count]);
    pid_t copy = fork();
    if (copy < 0) {
        fail_errno("cannot start a process in the sandbox");
        message_send_error(caller);
    }
    if (copy != 0)
        return;
    close_fd(&job->channel);
    close_fd(&job->terminal);
    close_fd(&job->sockets);
    crew_forget(&crew);
    message_close(&waiting);
    *job = (struct job){.channel = take_fd(&caller), .twin = -1, .git_twin = -1, .sockets = -1};
    if (setsid() < 0 || job_prepare(job, request) < 0 || job_start(job, request) < 0) {
        message_send_error(job->channel);
        _exit(STATUS_ERROR);
    }
}

/* The proxy is outside this network namespace, so it needs a socket from here to reach a forwarded port. */
static void on_socket_wanted(struct job *job)
{
    AUTO_MESSAGE struct message message;
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (message_receive(job->sockets, &message) < 0 || message.type != JOB_SOCKET ||
        message_send_fds(job->sockets, JOB_SOCKET, 0, &fd, fd >= 0) < 0)
        close_fd(&job->sockets);
}

static void on_message(struct job *job)
{
    AUTO_MESSAGE struct message message;
    switch (message_receive(job->channel, &message) < 0 ? MESSAGE_CLOSED : message.type) {
    case JOB_FOREGROUND:
        job_bring_to_foreground(job);
        break;
    case JOB_PAUSE:
    case JOB_RESUME:
        job->paused = message.type == JOB_PAUSE;
        crew_pause(&crew, job->paused);
        signal_all(job, job->paused ? SIGSTOP : SIGCONT);
        break;
    case JOB_EXEC:
        on_exec(job, &message);
        break;
    case JOB_SOCKETS:
        job->sockets = message.fd_count ? take_fd(&message.fds[0]) : -1;
        break;
    default: /* including the death of whoever was at the other end */
        signal_all(job, SIGKILL);
        _exit(STATUS_ERROR);
    }
}

static int start(struct job *job, int *signals)
{
    sigset_t all, watched;
    sigfillset(&all);
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    sigaddset(&watched, SIGWINCH);
    sigprocmask(SIG_SETMASK, &all, NULL);
    signal(SIGCHLD, SIG_DFL);
    *signals = signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK);
    if (*signals < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return fail_errno("cannot set up the sandbox's first process");

    while (message_expect(job->channel, JOB_START, 1, &waiting) < 0) {
        if (waiting.type != JOB_SERVICE || crew_add(&crew, &waiting) < 0)
            return -1;
        message_close(&waiting);
    }
    return job_prepare(job, &waiting);
}

/* The terminal too is made only now, so that until then Ctrl-C reaches the supervisor. */
static void start_when_ready(struct job *job)
{
    if (crew.has_failed)
        finish(job, JOB_ABANDONED, 0);
    if (job->pid || job->paused || !crew_is_ready(&crew))
        return;
    if (job_start(job, &waiting) < 0) {
        message_send_error(job->channel);
        _exit(STATUS_ERROR);
    }
    message_close(&waiting);
}

int init_serve(void)
{
    struct job job = {
        .channel = INIT_CHANNEL_FD, .twin = INIT_TWIN_FD, .git_twin = INIT_GIT_TWIN_FD, .sockets = -1};
    int signals;
    if (start(&job, &signals) < 0) {
        message_send_error(job.channel);
        return STATUS_ERROR;
    }
    for (;;) {
        start_when_ready(&job);
        struct pollfd watch[3 + CREW_MOST_WATCHES] = {{.fd = job.channel, .events = POLLIN},
                                                      {.fd = signals, .events = POLLIN},
                                                      {.fd = job.sockets, .events = POLLIN}};
        size_t count = 3 + crew_watch(&crew, watch + 3);
        if (poll(watch, count, clock_timeout_ms(MIN(job.deadline, crew_deadline(&crew)))) < 0 &&
            errno != EINTR)
            return STATUS_ERROR;
        if (watch[2].revents)
            on_socket_wanted(&job);
        if (watch[0].revents)
            on_message(&job);
        if (watch[1].revents)
            on_signal(&job, signals);
        crew_advance(&crew, watch + 3);
        if (clock_now() >= job.deadline)
            finish(&job, JOB_EXPIRED, 0);
    }
}
