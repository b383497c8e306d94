/*
 * The first process of a sandbox, in either tier. It starts the services and then the command, reaps
 * children, and reports to the supervisor. When it exits, the kernel kills all the other processes.
 *
 * It has no signal handlers and cannot be traced, so the command can neither signal it nor reach its channel.
 *
 * For `cordon exec` it forks. The copy leads a session of its own, and does for that one command, on a
 * channel of its own, what init does for the whole sandbox. It is a subreaper, so it can kill all that the
 * command has started. What a command leaves behind when it exits goes on, and becomes init's.
 */
#include "confined/init/serve.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/base/subreaper.h"
#include "confined/init/forwarder.h"
#include "confined/init/freezer.h"
#include "confined/init/job.h"
#include "confined/init/resolver.h"
#include "confined/init/service_manager.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

static struct service_manager service_manager = {.channel = INIT_CHANNEL_FD};
static struct freezer freezer = {.channel = -1};
static int resolver = -1;
static struct message start_request; /* the JOB_START, which is kept until the services are ready */

/* The states in which init takes messages, as bits. */
enum {
    AWAITING_START = 1 << 0, /* until JOB_START */
    SERVING_SANDBOX = 1 << 1,
    SERVING_EXEC = 1 << 2, /* in a forked copy, which looks after one `cordon exec` */
};

enum {
    WATCH_CHANNEL,
    WATCH_SIGNALS,
    WATCH_SOCKETS,
    WATCH_FREEZER,
    WATCH_RESOLVER,
    WATCH_FORWARDER,
    WATCH_SERVICES, /* and on */
};

static void signal_all(const struct job *job, int signal_number)
{
    kill(getpid() == 1 ? -1 : -job->pid, signal_number);
}

static uint64_t duration_of(struct timeval time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_usec * 1000;
}

/*
 * Kills and reaps every other process. The supervisor reads the workspace as soon as it hears that the job
 * has ended, so nothing may be left that could write there.
 */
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
    service_manager_flush(&service_manager);
    close_fd(&job->terminal);
    usage.sent = job->transfer ? job->transfer->sent : 0;
    if (job->transfer && WIFEXITED(value) && value != 0)
        message_send_body(job->channel, MESSAGE_ERROR, 0, &job->transfer->error, sizeof(struct error));
    else
        message_send_body(job->channel, type, value, &usage, sizeof usage);
    _exit(0);
}

static void on_signal(struct job *job, int signals)
{
    struct signalfd_siginfo info;
    /* While the job is in the background, the terminal sends SIGWINCH to init, so pass it on. */
    if (read(signals, &info, sizeof info) == sizeof info && info.ssi_signo == SIGWINCH && job->pid)
        kill(-job->pid, SIGWINCH);

    int status, exited = -1;
    for (;;) {
        pid_t pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL);
        if (pid <= 0)
            break;
        if (pid != job->pid && !WIFSTOPPED(status))
            service_manager_on_exit(&service_manager, pid, status);
        else if (!WIFSTOPPED(status))
            exited = status;
        else if (pid == job->pid && !job->paused && freezer.channel < 0)
            message_send(job->channel, JOB_STOPPED, WSTOPSIG(status));
    }
    /* The command's exit is reported last, since a service's crash may be what ended it. */
    if (exited >= 0)
        finish(job, JOB_EXITED, exited);
}

static int on_service(void *job, struct message *message)
{
    (void)job;
    return service_manager_add(&service_manager, message);
}

static int on_start(void *job, struct message *message)
{
    start_request = *message;
    message->fd_count = 0; /* start_request owns the descriptors now */
    if (job_prepare(job, &start_request) < 0)
        return -1;
    resolver = resolver_open(((struct job *)job)->targets);
    return resolver < 0 ? -1 : 0;
}

static int on_target(void *job, struct message *message)
{
    (void)job;
    resolver_add_target(message->body);
    return 0;
}

static int on_foreground(void *job, struct message *message)
{
    (void)message;
    job_bring_to_foreground(job);
    return 0;
}

static int on_pause_or_resume(void *context, struct message *message)
{
    struct job *job = context;
    job->paused = message->type == JOB_PAUSE;
    if (freezer.channel >= 0) {
        freezer.stopped_count = 0; /* They may have been stopped by the pause alone. */
        return 0;
    }
    service_manager_pause(&service_manager, job->paused);
    signal_all(job, job->paused ? SIGSTOP : SIGCONT);
    return 0;
}

static int on_freeze(void *job, struct message *message)
{
    (void)job;
    service_manager_pause(&service_manager, true);
    freezer_begin(&freezer, message);
    return 0;
}

static void on_freezer(const struct job *job)
{
    freezer_serve(&freezer, job->paused);
    if (freezer.channel < 0)
        service_manager_pause(&service_manager, job->paused);
}

static int on_kill(void *job, struct message *message)
{
    (void)message;
    subreaper_kill_descendants();
    finish(job, JOB_EXITED, SIGKILL);
}

static int on_close(void *job, struct message *message)
{
    (void)message;
    finish(job, JOB_EXITED, 0);
}

static int on_socket_channel(void *context, struct message *message)
{
    struct job *job = context;
    job->sockets = take_fd(&message->fds[0]);
    return 0;
}

/* Forks. Init goes on as before, and the copy returns with its job replaced by the new command. */
static int on_exec(void *context, struct message *request)
{
    struct job *job = context;
    request->fd_count--;
    AUTO_CLOSE int caller = take_fd(&request->fds[request->fd_count]);
    pid_t copy = fork();
    if (copy < 0) {
        fail_errno("cannot start a process in the sandbox");
        message_send_error(caller);
    }
    if (copy != 0)
        return 0;
    close_fd(&job->channel);
    close_fd(&job->terminal);
    close_fd(&job->sockets);
    close_fd(&freezer.channel);
    close_fd(&resolver);
    forwarder_forget();
    service_manager_forget(&service_manager);
    message_close(&start_request);
    *job = (struct job){
        .channel = take_fd(&caller), .writable_mount = -1, .git_writable_mount = -1, .sockets = -1};
    if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0 || job_prepare(job, request) < 0 ||
        job_start(job, request) < 0) {
        message_send_error(job->channel);
        _exit(STATUS_ERROR);
    }
    return 0;
}

/* All that the supervisor may send to init. Anything else ends the sandbox, as the supervisor's death does.
 */
static const struct message_rule supervisor_messages[] = {
    {JOB_SERVICE, AWAITING_START, NO_BODY, FDS(2, 2), on_service},
    {JOB_START, AWAITING_START, NO_BODY, FDS(1, 4), on_start},
    {JOB_SOCKETS, SERVING_SANDBOX, NO_BODY, FDS(1, 1), on_socket_channel},
    {JOB_EXEC, SERVING_SANDBOX, NO_BODY, FDS(2, 5), on_exec},
    {JOB_FREEZE, SERVING_SANDBOX, NO_BODY, FDS(1, 1), on_freeze},
    {JOB_TARGET, SERVING_SANDBOX, BODY_UP_TO(MAX_TARGET_BYTES), NO_FDS, on_target},
    {JOB_CLOSE, SERVING_SANDBOX, NO_BODY, NO_FDS, on_close},
    {JOB_KILL, SERVING_EXEC, NO_BODY, NO_FDS, on_kill},
    {JOB_FOREGROUND, SERVING_SANDBOX | SERVING_EXEC, NO_BODY, NO_FDS, on_foreground},
    {JOB_PAUSE, SERVING_SANDBOX | SERVING_EXEC, NO_BODY, NO_FDS, on_pause_or_resume},
    {JOB_RESUME, SERVING_SANDBOX | SERVING_EXEC, NO_BODY, NO_FDS, on_pause_or_resume},
};

static int take_message(struct job *job, unsigned state)
{
    AUTO_MESSAGE struct message message;
    if (message_receive(job->channel, &message) < 0)
        return fail_errno("cannot hear from the supervisor");
    const struct message_rule *rule =
        message_find_rule(supervisor_messages, COUNT(supervisor_messages), state, &message);
    if (!rule)
        return fail("the supervisor has gone, or sent a message that is not allowed (%u)", message.type);
    return rule->handle(job, &message);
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
    if (take_message(job, getpid() == 1 ? SERVING_SANDBOX : SERVING_EXEC) < 0) {
        if (job->is_write)
            _exit(STATUS_ERROR);
        signal_all(job, SIGKILL);
        if (getpid() != 1)
            subreaper_kill_descendants();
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
    /* By this mapping, which a fork keeps and an exec drops, the supervisor's disk meter knows init's copies.
     */
    void *mark = mmap(NULL, 1, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (*signals < 0 || mark == MAP_FAILED || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return fail_errno("cannot set up the sandbox's first process");

    while (start_request.type != JOB_START)
        if (take_message(job, AWAITING_START) < 0)
            return -1;
    return 0;
}

/*
 * Starts the command once the services are ready. Its terminal is made only then, so that until then Ctrl-C
 * reaches the supervisor.
 */
static void start_when_ready(struct job *job)
{
    if (service_manager.has_failed)
        finish(job, JOB_ABANDONED, 0);
    if (job->pid || job->is_idle || job->paused || freezer.channel >= 0 ||
        !service_manager_is_ready(&service_manager))
        return;
    if (job_start(job, &start_request) < 0) {
        message_send_error(job->channel);
        _exit(STATUS_ERROR);
    }
    message_close(&start_request);
}

int init_serve(void)
{
    struct job job = {.channel = INIT_CHANNEL_FD,
                      .writable_mount = INIT_WRITABLE_MOUNT_FD,
                      .git_writable_mount = INIT_GIT_WRITABLE_MOUNT_FD,
                      .sockets = -1};
    int signals;
    if (start(&job, &signals) < 0) {
        message_send_error(job.channel);
        return STATUS_ERROR;
    }
    for (;;) {
        start_when_ready(&job);
        struct pollfd watch[WATCH_SERVICES + SERVICE_MANAGER_MAX_WATCHES] = {
            [WATCH_CHANNEL] = {.fd = job.channel, .events = POLLIN},
            [WATCH_SIGNALS] = {.fd = signals, .events = POLLIN},
            [WATCH_SOCKETS] = {.fd = job.sockets, .events = POLLIN},
            [WATCH_FREEZER] = {.fd = freezer.channel, .events = POLLIN},
            [WATCH_RESOLVER] = {.fd = resolver, .events = POLLIN},
            [WATCH_FORWARDER] = {.fd = forwarder_fd(), .events = POLLIN},
        };
        size_t count = WATCH_SERVICES + service_manager_watch(&service_manager, watch + WATCH_SERVICES);
        if (poll(watch, count,
                 clock_timeout_ms(MIN(job.deadline, service_manager_deadline(&service_manager)))) < 0 &&
            errno != EINTR)
            return STATUS_ERROR;
        if (watch[WATCH_SOCKETS].revents)
            on_socket_wanted(&job);
        if (watch[WATCH_FREEZER].revents)
            on_freezer(&job);
        if (watch[WATCH_RESOLVER].revents)
            resolver_serve(resolver, job.channel);
        if (watch[WATCH_FORWARDER].revents)
            forwarder_serve();
        if (watch[WATCH_CHANNEL].revents)
            on_message(&job);
        if (watch[WATCH_SIGNALS].revents)
            on_signal(&job, signals);
        service_manager_advance(&service_manager, watch + WATCH_SERVICES);
        if (clock_now() >= job.deadline)
            finish(&job, JOB_EXPIRED, 0);
    }
}
