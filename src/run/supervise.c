/* The supervisor's loop. Nothing in it blocks on the sandbox or on the user's streams. */
#include "run/run.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/release.h"
#include "record/live.h"
#include "workspace/stage.h"

#include <signal.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

/* How long a run that was cut short waits for a reader of its output who takes nothing. */
#define READER_PATIENCE SECOND
#define TICK (200 * MILLISECOND)

enum {
    WATCH_SIGNALS,
    WATCH_SANDBOX,
    WATCH_GATEWAY,
    WATCH_CONSOLE,
};

struct loop {
    struct run *run;
    bool ready;
    bool sandbox_is_over; /* nothing runs in it any more */
    uint64_t delivered, delivered_at;
};

void run_end(struct run *run, enum outcome outcome, int status)
{
    if (run->ending.outcome != OUTCOME_RUNNING)
        return;
    run->ending = (struct ending){.outcome = outcome, .status = status, .why = *last_error()};
    if (run->container.init.pid)
        pidfd_signal(run->container.init.pidfd, SIGKILL);
}

void run_end_at_limit(struct run *run, enum limit limit)
{
    if (run->ending.outcome != OUTCOME_RUNNING)
        return;
    const struct limit_info *row = &limit_table[limit];
    fail("it reached its %s limit (%s)", row->name,
         units_format(row->unit, run->options->policy.role.limits.of[limit]).text);
    run_end(run, OUTCOME_LIMIT, 124);
    run->ending.limit = limit;
}

static void end_by_kill_switch(struct run *run)
{
    fail("it was ended with the kill switch");
    run_end(run, OUTCOME_KILLED, 128 + SIGKILL);
}

static void on_signal(struct run *run)
{
    struct signalfd_siginfo info;
    if (read(run->signals, &info, sizeof info) != sizeof info ||
        console_on_signal(&run->console, (int)info.ssi_signo))
        return;
    fail("cordon got SIG%s", sigabbrev_np((int)info.ssi_signo));
    run_end(run, OUTCOME_KILLED, 128 + (int)info.ssi_signo);
}

/* Init went without a word. It cannot be signalled from inside, so SIGKILL came from the host. */
static void on_sandbox_gone(struct run *run)
{
    int status = container_destroy(&run->container);
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
        end_by_kill_switch(run);
    } else {
        fail("the sandbox's first process failed, with status %d", shell_status(status));
        run_end(run, OUTCOME_CRASHED, STATUS_ERROR);
    }
}

static void on_sandbox(struct loop *loop)
{
    struct run *run = loop->run;
    AUTO_MESSAGE struct message message;
    if (message_receive(run->container.channel, &message) < 0 || message.type == MESSAGE_CLOSED) {
        on_sandbox_gone(run);
        loop->sandbox_is_over = true;
    } else if (message.type == CONTAINER_READY && !loop->ready && message.fd_count >= READY_LISTENER) {
        loop->ready = true;
        release_later(take_fd(&message.fds[READY_MOUNTS]));
        run->gateway.listener =
            message.fd_count > READY_LISTENER ? take_fd(&message.fds[READY_LISTENER]) : -1;
        stage_hold(run->record.dir);
        run_print_banner(run);
    } else if (message.type == JOB_EXITED) {
        run->command_status = message.value;
        loop->sandbox_is_over = true;
    } else if (message.type == JOB_EXPIRED) {
        run_end_at_limit(run, LIMIT_WALL_TIME);
    } else if (message.type == MESSAGE_ERROR) {
        message_adopt_error(&message);
        run_end(run, OUTCOME_ERROR, STATUS_ERROR);
    } else if (!console_on_message(&run->console, &message)) {
        fail("the sandbox sent a message that it has no right to");
        run_end(run, OUTCOME_CRASHED, STATUS_ERROR);
    }
}

static bool is_finished(struct loop *loop)
{
    const struct run *run = loop->run;
    uint64_t delivered = console_bytes(&run->console);
    if (delivered != loop->delivered || run->ending.outcome == OUTCOME_RUNNING) {
        loop->delivered = delivered;
        loop->delivered_at = clock_now();
    }
    return loop->sandbox_is_over &&
           (console_is_drained(&run->console) || clock_now() - loop->delivered_at > READER_PATIENCE);
}

static void turn(struct loop *loop)
{
    struct run *run = loop->run;
    struct pollfd watch[WATCH_CONSOLE + CONSOLE_WATCHES] = {
        [WATCH_SIGNALS] = {.fd = run->signals, .events = POLLIN},
        [WATCH_SANDBOX] = {.fd = loop->sandbox_is_over ? -1 : run->container.channel, .events = POLLIN},
        [WATCH_GATEWAY] = {.fd = loop->sandbox_is_over ? -1 : gateway_fd(&run->gateway), .events = POLLIN},
    };
    console_watch(&run->console, watch + WATCH_CONSOLE);
    uint64_t deadline = run->ending.outcome == OUTCOME_RUNNING ? run->job.settings.deadline : NEVER;
    uint64_t wake = MIN(MIN(deadline, clock_now() + TICK), console_deadline(&run->console));
    if (poll(watch, COUNT(watch), clock_timeout_ms(wake)) < 0)
        return;

    if (watch[WATCH_SIGNALS].revents)
        on_signal(run);
    if (watch[WATCH_GATEWAY].revents && gateway_react(&run->gateway) < 0)
        run_end(run, OUTCOME_CRASHED, STATUS_ERROR);
    if (watch[WATCH_SANDBOX].revents)
        on_sandbox(loop);
    console_react(&run->console, watch + WATCH_CONSOLE);

    if (console_check(&run->console) < 0)
        run_end(run, OUTCOME_ERROR, STATUS_ERROR);
    /* For a killer in another PID namespace, who can only ask. */
    if (live_read(run->note).kill_requested)
        end_by_kill_switch(run);
    /* Init keeps this deadline too, and a command that it saw finish in time has finished. */
    bool heard_all =
        !watch[WATCH_SANDBOX].revents && !(loop->sandbox_is_over && console_is_drained(&run->console));
    if (heard_all && clock_now() >= deadline)
        run_end_at_limit(run, LIMIT_WALL_TIME);
}

void run_supervise(struct run *run)
{
    struct loop loop = {.run = run};
    while (!is_finished(&loop))
        turn(&loop);
    if (run->ending.outcome == OUTCOME_RUNNING) {
        int status = shell_status(run->command_status);
        run->ending =
            (struct ending){.outcome = status ? OUTCOME_FAILED : OUTCOME_COMPLETED, .status = status};
    }
}
