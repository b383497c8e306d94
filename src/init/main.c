/*
 * cordon-init: the first process of a sandbox. When it exits, the kernel kills all the others.
 *
 * It is a program of its own so that nothing of the supervisor's memory, keys included, is ever in the
 * sandbox. It starts fully confined. It has no signal handlers and cannot be traced, so the command can
 * neither signal it nor reach its channel.
 */
#include "base/clock.h"
#include "base/fd.h"
#include "init/job.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

static _Noreturn void finish(struct job *job, uint32_t type, int value)
{
    /* The supervisor reads the workspace as soon as it hears, so nothing may be left to write there. */
    kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) >= 0 || errno == EINTR)
        ;
    close_fd(&job->terminal);
    message_send(job->channel, type, value);
    _exit(0);
}

static void on_signal(struct job *job, int signals)
{
    struct signalfd_siginfo info;
    if (read(signals, &info, sizeof info) == sizeof info && info.ssi_signo == SIGWINCH)
        kill(-job->pid, SIGWINCH); /* the terminal tells init while the job is in the background */

    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
        if (pid == job->pid && WIFSTOPPED(status))
            message_send(job->channel, JOB_STOPPED, WSTOPSIG(status));
        else if (pid == job->pid)
            finish(job, JOB_EXITED, status);
    }
}

static void on_message(const struct job *job)
{
    AUTO_MESSAGE struct message message;
    if (message_receive(job->channel, &message) < 0)
        _exit(STATUS_ERROR);
    switch (message.type) {
    case JOB_FOREGROUND:
        job_bring_to_foreground(job);
        break;
    case JOB_PAUSE:
        kill(-1, SIGSTOP);
        break;
    case JOB_RESUME:
        kill(-1, SIGCONT);
        break;
    default: /* including the supervisor's death */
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

    AUTO_MESSAGE struct message message;
    return message_expect(job->channel, JOB_START, 1, &message) < 0 ? -1 : job_start(job, &message);
}

int main(void)
{
    if (getpid() != 1) {
        say("%s is a part of cordon, and is not run by hand", INIT_PROGRAM);
        return STATUS_ERROR;
    }
    struct job job = {.channel = INIT_CHANNEL_FD};
    int signals;
    if (start(&job, &signals) < 0) {
        message_send_error(job.channel);
        return STATUS_ERROR;
    }
    for (;;) {
        struct pollfd watch[] = {{.fd = job.channel, .events = POLLIN}, {.fd = signals, .events = POLLIN}};
        if (poll(watch, COUNT(watch), clock_timeout_ms(job.deadline)) < 0 && errno != EINTR)
            return STATUS_ERROR;
        if (watch[0].revents)
            on_message(&job);
        if (watch[1].revents)
            on_signal(&job, signals);
        if (clock_now() >= job.deadline)
            finish(&job, JOB_EXPIRED, 0);
    }
}
