/* The supervisor's loop. Nothing in it blocks on the sandbox or on the user's streams. */
#include "run/run.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/release.h"
#include "confine/seccomp.h"
#include "run/exec.h"
#include "workspace/stage.h"

#include <linux/falloc.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* How long a run that was cut short waits for a reader of its output who takes nothing. */
#define READER_PATIENCE SECOND
#define TICK (250 * MILLISECOND)
/* The proxy's reports are taken in batches, since waking for each would cost more than the request did. */
#define REPORTS_PAUSE MILLISECOND
#define MOST_REPORTS 256

enum {
    WATCH_SIGNALS,
    WATCH_SANDBOX,
    WATCH_GATEWAY,
    WATCH_ALLOCATIONS,
    WATCH_EXEC,
    WATCH_HOOK,
    WATCH_CONSOLE,
};

struct loop {
    struct run *run;
    bool ready;
    bool sandbox_is_over; /* nothing runs in it any more */
    bool throttled;
    int allocations;
    int caller; /* of `cordon exec`, whose request has yet to come */
    uint64_t delivered, delivered_at;
    uint64_t active_at, published_at, heard_at;
};

static bool is_booting(const struct run *run)
{
    return run->guest.is_wanted && !run->guest.is_up;
}

static void on_sandbox_over(struct loop *loop, const struct job_usage *last)
{
    struct run *run = loop->run;
    loop->sandbox_is_over = true;
    meter_count(&run->meter, LIMIT_WALL_TIME, clock_now() - run->started);
    run_check_kill_switch(run);
    if (!is_booting(run))
        run_end_at_limit(run, meter_finish(&run->meter, last));
}

/* Init went without a word. It cannot be signalled from inside, so SIGKILL came from the host. */
static void on_sandbox_gone(struct loop *loop)
{
    struct run *run = loop->run;
    int status = container_destroy(&run->container);
    bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    on_sandbox_over(loop, NULL);
    if (killed)
        fail("its first process was killed from outside");
    else
        fail("its first process failed, with status %d", shell_status(status));
    run_end(run, killed ? OUTCOME_KILLED : OUTCOME_CRASHED, killed ? 128 + SIGKILL : STATUS_ERROR);
}

static void on_ready(struct loop *loop, struct message *message)
{
    struct run *run = loop->run;
    loop->ready = true;
    loop->allocations = message->fds[READY_ALLOCATIONS];
    meter_attach(&run->meter, message->fds[READY_PROC], message->fds[READY_TMP]);
    /* Each is slow to close, and they stay open until the run is over. */
    for (int i = 0; i < READY_LISTENER; i++)
        release_later(take_fd(&message->fds[i]));
    if (message->fd_count > READY_LISTENER &&
        gateway_listen(&run->gateway, PROXY_OWN_PORT, take_fd(&message->fds[READY_LISTENER])) < 0)
        run_end(run, OUTCOME_CRASHED, STATUS_ERROR);
    stage_hold(run->record.dir);
    if (run->guest.is_wanted)
        return;
    run_print_banner(run);
    if (testbed_is_ready(&run->testbed))
        run_announce(run);
}

/* A command cannot have exited unless its services came up. */
static bool is_last_word(const struct run *run, const struct message *message)
{
    return message->length == sizeof(struct job_usage) &&
           (message->type == JOB_EXPIRED ||
            (message->type == JOB_EXITED && testbed_is_ready(&run->testbed)) ||
            (message->type == JOB_ABANDONED && run->testbed.culprit));
}

static void on_sandbox(struct loop *loop)
{
    struct run *run = loop->run;
    AUTO_MESSAGE struct message message;
    struct job_usage last;
    if (message_receive(run->container.channel, &message) < 0 || message.type == MESSAGE_CLOSED) {
        on_sandbox_gone(loop);
    } else if (message.type == CONTAINER_LISTENER && !loop->ready && message.fd_count == 1) {
        if (gateway_listen(&run->gateway, message.value, take_fd(&message.fds[0])) < 0)
            run_end(run, OUTCOME_CRASHED, STATUS_ERROR);
    } else if (message.type == CONTAINER_READY && !loop->ready && message.fd_count >= READY_LISTENER) {
        on_ready(loop, &message);
    } else if (guest_on_message(run, &message)) {
        loop->active_at = message.type == VM_UP ? clock_now() : loop->active_at;
    } else if (is_last_word(run, &message)) {
        memcpy(&last, message.body, sizeof last);
        run->command_status = message.type == JOB_EXITED ? message.value : -1;
        on_sandbox_over(loop, &last);
        run_end_at_limit(run, message.type == JOB_EXPIRED ? LIMIT_WALL_TIME : NO_LIMIT_REACHED);
        if (message.type == JOB_ABANDONED)
            testbed_give_up(run);
    } else if (message.type == MESSAGE_ERROR) {
        /* If the cause was a limit that is too low to start under, that is the one to report. */
        if (!is_booting(run))
            run_end_at_limit(run, meter_finish(&run->meter, NULL));
        message_adopt_error(&message);
        run_end(run, OUTCOME_ERROR, STATUS_ERROR);
    } else if (testbed_on_message(run, &message)) {
        loop->active_at = clock_now();
    } else if (!console_on_message(&run->console, &message)) {
        fail("the sandbox sent a message that it has no right to");
        run_end(run, OUTCOME_CRASHED, STATUS_ERROR);
    }
}

static void on_gateway(struct loop *loop)
{
    loop->heard_at = clock_now();
    if (run_hear_proxy(loop->run, MOST_REPORTS) == 0)
        return;
    struct error cause = *last_error();
    run_check_kill_switch(loop->run); /* a proxy that was killed did not crash */
    *last_error() = cause;
    run_end(loop->run, OUTCOME_CRASHED, STATUS_ERROR);
}

/* One fallocate can fill a disk between two samples, so the filter has the large ones wait for a verdict. */
static void on_allocation(struct loop *loop)
{
    struct held_call call;
    if (seccomp_receive(loop->allocations, &call) < 0)
        return;
    bool frees =
        is_booting(loop->run) || call.arguments[1] & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_COLLAPSE_RANGE);
    run_end_at_limit(loop->run,
                     frees ? NO_LIMIT_REACHED : meter_allow_allocation(&loop->run->meter, call.arguments[3]));
    seccomp_answer(loop->allocations, &call, loop->run->ending.outcome == OUTCOME_RUNNING ? 0 : ENOSPC);
}

static int serve_caller(struct run *run, int caller)
{
    AUTO_MESSAGE struct message start;
    AUTO_JOB_REQUEST struct job_request request = {0};
    int expected = message_expect(caller, JOB_START, 1, &start);
    if (start.type == APPROVAL_DECISION)
        return referee_on_decision(run, &start) < 0 ? -1 : message_send(caller, APPROVAL_TAKEN, 0);
    if (expected < 0 || job_request_read(start.fds[0], &request) < 0 ||
        routes_check_leaks(&run->gateway.routes, &request.env, &request.argv) < 0)
        return -1;
    json_t *fields = json_pack("{s:I}", "user", (json_int_t)getuid());
    json_set_strv(fields, "command", &request.argv);
    if (run_log(run, "exec", fields) < 0)
        return -1;

    struct job_request complete = {
        .settings = request.settings, .argv = request.argv, .directory = run->job.directory};
    AUTO_STRV struct strv env = {0};
    strv_add_all(&env, &run->job.env);
    strv_set_variables(&env, &request.env);
    complete.env = env;
    close_fd(&start.fds[0]);
    start.fds[0] = job_request_write(&complete);
    if (start.fds[0] < 0 || start.fd_count == MESSAGE_MOST_FDS)
        return fail("cannot hand over the command");
    start.fds[start.fd_count] = caller;
    if (message_send_fds(run->container.channel, JOB_EXEC, 0, start.fds, start.fd_count + 1) < 0)
        return fail_errno("cannot hand over the command");
    return 0;
}

static void on_exec(struct loop *loop)
{
    if (loop->caller < 0) {
        loop->caller = accept4(loop->run->exec_listener, NULL, NULL, SOCK_CLOEXEC);
        return;
    }
    if (serve_caller(loop->run, loop->caller) < 0)
        message_send_error(loop->caller);
    close_fd(&loop->caller);
    loop->active_at = clock_now();
}

/*
 * Output that waits for its reader, a request that waits for its answer, a service on its way up, and a
 * visitor are not idleness.
 */
static uint64_t measure_idleness(struct loop *loop)
{
    struct run *run = loop->run;
    uint64_t now = clock_now();
    loop->active_at =
        MAX(loop->active_at, MAX(run->console.account.last_at, gateway_active_at(&run->gateway)));
    if (run->gateway.tally.in_flight || run->referee.matters || console_is_writing(&run->console) ||
        loop->sandbox_is_over || !loop->ready || testbed_is_starting(&run->testbed) ||
        exec_is_attended(run->audit.fd))
        loop->active_at = now;
    return now - MIN(now, loop->active_at);
}

static void measure(struct loop *loop)
{
    struct run *run = loop->run;
    struct meter *meter = &run->meter;
    uint64_t now = clock_now();
    meter->logs = run->audit.head.bytes + gateway_stored(&run->gateway);
    run_heed_proxy(run, false);
    if (is_booting(run)) { /* which is cordon's work, and counts against no limit */
        run_check_kill_switch(run);
        return;
    }
    if (run->guest.finish_by && run->container.init.pid &&
        (now > run->guest.finish_by || disk_free_space(run->record.dir) < meter->disk.reserve))
        pidfd_signal(run->container.init.pidfd, SIGKILL);
    if (run->gateway.gone_by && now > run->gateway.gone_by && run->gateway.proxy.pid)
        pidfd_signal(run->gateway.proxy.pidfd, SIGKILL);
    if (!loop->sandbox_is_over)
        meter_count(meter, LIMIT_WALL_TIME, now - run->started);
    meter_count(meter, LIMIT_OUTPUT, MIN(run->console.account.bytes, run->limits.of[LIMIT_OUTPUT]));
    meter_count(meter, LIMIT_UPLOAD, gateway_uploaded(&run->gateway));
    meter_count(meter, LIMIT_IDLE_TIME, measure_idleness(loop));

    if (run->console.account.bytes > run->limits.of[LIMIT_OUTPUT])
        run_end_at_limit(run, LIMIT_OUTPUT);
    if (!loop->sandbox_is_over && run->ending.outcome == OUTCOME_RUNNING)
        run_end_at_limit(run, meter_sample(meter));
    if (meter->current.of[LIMIT_IDLE_TIME] >= run->limits.of[LIMIT_IDLE_TIME])
        run_end_at_limit(run, LIMIT_IDLE_TIME);
    /* Again each time, since processes can wake each other. */
    if (!loop->sandbox_is_over && (meter->throttling || loop->throttled) && meter->sampled_at >= now)
        message_send(run->container.channel, (loop->throttled = meter->throttling) ? JOB_PAUSE : JOB_RESUME,
                     0);

    if (now - loop->published_at >= TICK) {
        loop->published_at = now;
        run_publish_usage(run);
        run_check_kill_switch(run); /* for a killer in another PID namespace, who can only ask */
    }
}

static bool is_finished(struct loop *loop)
{
    const struct run *run = loop->run;
    uint64_t delivered = run->console.account.bytes;
    if (delivered != loop->delivered || run->ending.outcome == OUTCOME_RUNNING) {
        loop->delivered = delivered;
        loop->delivered_at = clock_now();
    }
    return loop->sandbox_is_over &&
           ((console_is_drained(&run->console) && testbed_is_drained(&run->testbed)) || is_booting(run) ||
            clock_now() - loop->delivered_at > READER_PATIENCE);
}

static uint64_t next_deadline(const struct loop *loop)
{
    const struct run *run = loop->run;
    uint64_t wake =
        MIN(clock_now() + (run->guest.finish_by ? TICK / 25 : TICK), console_deadline(&run->console));
    if (run->ending.outcome != OUTCOME_RUNNING || loop->sandbox_is_over || is_booting(run))
        return wake;
    uint64_t idle = run->limits.of[LIMIT_IDLE_TIME];
    wake = MIN(wake, idle == UNLIMITED ? NEVER : loop->active_at + idle);
    wake = MIN(wake, referee_deadline(&run->referee));
    return MIN(wake, MIN(run->job.settings.deadline, meter_deadline(&run->meter)));
}

static void turn(struct loop *loop)
{
    struct run *run = loop->run;
    bool pausing = clock_now() < loop->heard_at + REPORTS_PAUSE;
    uint64_t deadline = MIN(next_deadline(loop), pausing ? loop->heard_at + REPORTS_PAUSE : NEVER);
    struct pollfd watch[WATCH_CONSOLE + CONSOLE_WATCHES] = {
        [WATCH_SIGNALS] = {.fd = run->signals},
        [WATCH_SANDBOX] = {.fd = run->container.channel},
        [WATCH_GATEWAY] = {.fd = pausing ? -1 : gateway_fd(&run->gateway)},
        [WATCH_ALLOCATIONS] = {.fd = loop->allocations},
        [WATCH_EXEC] = {.fd = is_booting(run)     ? -1
                              : loop->caller >= 0 ? loop->caller
                                                  : run->exec_listener},
        [WATCH_HOOK] = {.fd = referee_fd(&run->referee)},
    };
    for (int i = 0; i < WATCH_CONSOLE; i++)
        watch[i] = (struct pollfd){.fd = loop->sandbox_is_over && i != WATCH_SIGNALS ? -1 : watch[i].fd,
                                   .events = POLLIN};
    console_watch(&run->console, watch + WATCH_CONSOLE);
    if (poll(watch, COUNT(watch), clock_timeout_ms(deadline)) < 0)
        return;

    if (watch[WATCH_SIGNALS].revents)
        run_on_signal(run);
    if (watch[WATCH_SANDBOX].revents)
        on_sandbox(loop);
    if (watch[WATCH_GATEWAY].revents && !loop->sandbox_is_over)
        on_gateway(loop);
    if (watch[WATCH_ALLOCATIONS].revents & POLLIN)
        on_allocation(loop);
    else if (watch[WATCH_ALLOCATIONS].revents)
        loop->allocations = -1;
    if (watch[WATCH_EXEC].revents && !loop->sandbox_is_over)
        on_exec(loop);
    if (loop->sandbox_is_over || run->ending.outcome != OUTCOME_RUNNING)
        referee_stop(run);
    referee_advance(run);
    console_react(&run->console, watch + WATCH_CONSOLE);
    measure(loop);

    /* Init keeps this deadline too, and a command that it saw finish in time has finished, however slow its
     * reader. */
    if (!watch[WATCH_SANDBOX].revents && !loop->sandbox_is_over && clock_now() >= run->job.settings.deadline)
        run_end_at_limit(run, LIMIT_WALL_TIME);
    if (console_check(&run->console) < 0 || testbed_check(&run->testbed) < 0)
        run_end(run, OUTCOME_ERROR, STATUS_ERROR);
}

void run_supervise(struct run *run)
{
    struct loop loop = {
        .run = run, .allocations = -1, .caller = -1, .active_at = clock_now(), .published_at = clock_now()};
    while (!is_finished(&loop))
        turn(&loop);
    /* A pump may have had its last word since the loop last looked. */
    measure(&loop);
    if (console_check(&run->console) < 0 || testbed_check(&run->testbed) < 0)
        run_end(run, OUTCOME_ERROR, STATUS_ERROR);
    if (run->guest.is_up) /* its bridge may still have held output */
        run_check_kill_switch(run);
    close_fd(&loop.caller);
}
