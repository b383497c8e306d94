#include "run/offspring.h"

#include "base/fd.h"
#include "base/message.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

static int become_child(pid_t parent, int output)
{
    sigset_t none;
    sigemptyset(&none);
    AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != parent || null < 0 ||
                   dup2(null, STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0 ||
                   dup2(output, STDERR_FILENO) < 0 || sigprocmask(SIG_SETMASK, &none, NULL) < 0
               ? fail_errno("cannot start a sandbox")
               : 0;
}

int offspring_start(struct offspring *child, int output, int (*supervise)(void *context, json_t **record),
                    void *context)
{
    AUTO_CLOSE int report = message_attachment("", 0);
    pid_t parent = getpid();
    fflush(stdout);
    signal(SIGCHLD, SIG_DFL);
    pid_t pid = report < 0 ? -1 : fork();
    if (pid == 0) {
        json_t *record = NULL;
        struct verdict verdict = {.status =
                                      become_child(parent, output) < 0 ? -1 : supervise(context, &record)};
        verdict.why = *last_error();
        run_id_parse(json_get_text_or_empty(record, "id"), &verdict.id);
        _exit(write_all(report, &verdict, sizeof verdict) < 0 || verdict.status < 0 ? STATUS_ERROR
                                                                                    : verdict.status);
    }
    int pidfd = pid < 0 ? -1 : pidfd_of(pid);
    if (pidfd < 0) {
        fail_errno("cannot start a sandbox");
        if (pid > 0)
            kill(pid, SIGKILL);
        return -1;
    }
    *child = (struct offspring){{pid, pidfd}, take_fd(&report)};
    return 0;
}

struct verdict offspring_wait(struct offspring *child)
{
    struct verdict verdict = {0};
    int status = process_wait(&child->process);
    if (read_exactly_at(child->report, &verdict, sizeof verdict, 0) < 0)
        verdict = (struct verdict){.why.message = "its supervisor died"};
    verdict.status = status < 0 ? STATUS_ERROR : shell_status(status);
    close_fd(&child->report);
    return verdict;
}
