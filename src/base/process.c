#include "base/process.h"

#include "base/error.h"
#include "base/fd.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

int process_clone(struct process *child, uint64_t flags)
{
    int pidfd = -1;
    long pid = syscall(SYS_clone, flags | CLONE_PIDFD | SIGCHLD, NULL, &pidfd, NULL, NULL);
    if (pid <= 0)
        return (int)pid;
    *child = (struct process){.pid = (pid_t)pid, .pidfd = pidfd};
    return 1;
}

int process_spawn(struct process *child, const char *program, char *const *argv, char *const *envp,
                  const int *fds, size_t fd_count)
{
    if (access(program, X_OK) < 0)
        return fail_errno("cannot run %s", program);
    pid_t parent = getpid();
    int side = process_clone(child, 0);
    if (side != 0)
        return side < 0 ? fail_errno("cannot start %s", program) : 0;

    /* Other threads may hold locks, so only system calls from here. */
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && keep_only_fds(fds, fd_count) == 0 &&
        sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        execve(program, argv, envp);
    _exit(127);
}

int pidfd_of(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

int pidfd_signal(int pidfd, int signal_number)
{
    return (int)syscall(SYS_pidfd_send_signal, pidfd, signal_number, NULL, 0);
}

bool pidfd_exited(int pidfd, int timeout_ms)
{
    struct pollfd watch = {.fd = pidfd, .events = POLLIN};
    return TEMP_FAILURE_RETRY(poll(&watch, 1, timeout_ms)) > 0;
}

int process_wait(struct process *child)
{
    if (child->pid == 0)
        return -1;
    int status = -1;
    (void)TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0));
    close_fd(&child->pidfd);
    child->pid = 0;
    return status;
}

int process_kill_and_wait(struct process *child)
{
    if (child->pid)
        pidfd_signal(child->pidfd, SIGKILL);
    return process_wait(child);
}

int shell_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}
