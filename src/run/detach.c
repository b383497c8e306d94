/* --detach: the supervisor goes on in the background, and its parent returns once the run has begun. */
#include "run/run.h"

#include "base/fd.h"

#include <stdio.h>
#include <sys/wait.h>

enum {
    RUN_HAS_BEGUN = MESSAGE_FIRST
};

static _Noreturn void wait_in_foreground(const struct run *run, int channel)
{
    AUTO_MESSAGE struct message message;
    if (message_expect(channel, RUN_HAS_BEGUN, 0, &message) < 0) {
        if (message.type == MESSAGE_CLOSED)
            fail("the supervisor died before the run began");
        wait(NULL); /* for its record */
        error_print();
        _exit(STATUS_ERROR);
    }
    const char *id = run->record.id.text;
    run_print_banner(run);
    if (!run->options->quiet)
        say("it goes on in the background. Follow it with: cordon log --follow --output %s", id);
    _exit(printf("%s\n", id) < 0 || fflush(stdout) != 0 ? STATUS_ERROR : 0);
}

int run_detach(struct run *run)
{
    int ends[2];
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    pid_t child = null < 0 || message_pair(ends) < 0 ? -1 : fork();
    if (child < 0)
        return fail_errno("cannot detach");
    close(ends[child == 0 ? 0 : 1]);
    if (child > 0)
        wait_in_foreground(run, ends[0]);
    run->parent = ends[1];
    if (setsid() < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0 ||
        dup2(null, STDERR_FILENO) < 0)
        return fail_errno("cannot detach");
    return 0;
}

void run_announce(struct run *run)
{
    if (run->parent >= 0 && run->ending.outcome == OUTCOME_RUNNING) {
        message_send(run->parent, RUN_HAS_BEGUN, 0);
    } else if (run->parent >= 0) {
        message_send_body(run->parent, MESSAGE_ERROR, 0, &run->ending.why, sizeof run->ending.why);
    }
    close_fd(&run->parent);
}
