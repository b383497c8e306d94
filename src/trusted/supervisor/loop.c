/*
 * The supervisor's loop. Each turn waits for the sandbox, the proxy, a caller, a hook or a deadline, passes
 * what came to its module, and then checks the limits. Nothing in it blocks on the sandbox or on the user's
 * streams, so the limits and the kill switch hold whatever those do.
 */
#include "trusted/supervisor/supervisor.h"

#include "common/base/clock.h"
#include "common/base/fd.h"

#include <signal.h>
#include <sys/param.h>

/* How long a run that was cut short waits for a reader of its output who takes nothing. */
#define READER_TIMEOUT SECOND
#define TICK (250 * MILLISECOND)
/* The proxy's reports are taken in batches, since waking for each would cost more than the request did. */
#define REPORTS_PAUSE MILLISECOND
#define MAX_REPORTS 256

enum {
    WATCH_SIGNALS,
    WATCH_SANDBOX,
    WATCH_GATEWAY,
    WATCH_HELD_CALLS,
    WATCH_CALLER,
    WATCH_EXEC_RELAY,
    WATCH_HOOK,
    WATCH_OWNER,
    WATCH_CONSOLE,
};

struct loop {
    struct run *run;
    bool is_paused;                   /* the sandbox is stopped, to keep it to its limit on cpus */
    uint64_t delivered, delivered_at; /* how much output has been passed on, and when that last grew */
    uint64_t published_at;            /* when the usage was last written to the live note */
    uint64_t heard_at;                /* when the proxy's messages were last taken */
};

static void on_gateway(struct run *run)
{
    if (gateway_serve(&run->gateway, MAX_REPORTS) == 0)
        return;
    struct error cause = *last_error();
    /* The kill switch kills the proxy too, and that must not be recorded as a crash. */
    run_check_kill_switch(&run->control);
    error_restore(&cause);
    run_end(&run->control, OUTCOME_CRASHED, STATUS_ERROR);
}

void run_check_limits(void *context)
{
    struct run *run = context;
    for (int i = 0; i < MAX_REPORTS && !run->progress.is_over && is_readable(run->sandbox.container.channel);
         i++)
        run_take_sandbox_message(run);
    if (run->progress.is_over || !run_is_going(&run->control))
        return;
    if (run->gateway.proxy.pid && is_readable(gateway_fd(&run->gateway)))
        on_gateway(run);
    gateway_check_limits(&run->gateway, !run->spec->command.count);
    if (run->console.account.bytes > run->limits.of[LIMIT_OUTPUT])
        run_end_at_limit(&run->control, LIMIT_OUTPUT);
    run_end_at_limit(&run->control, meter_sample_if_near(&run->meter));
}

/* Once it has closed the sandbox, the owner need not wait. */
static bool has_owner(const struct run *run)
{
    return run->spec->owner.pid && run_is_going(&run->control) && !run->exec_relay.is_closing;
}

static void on_owner_gone(struct run *run)
{
    fail("its owner, process %d, ended without closing it", run->spec->owner.pid);
    run_end_gently(&run->control, OUTCOME_KILLED, 128 + SIGHUP);
    run_log(&run->control, "orphaned", json_pack("{s:i}", "owner", run->spec->owner.pid));
}

void run_publish_usage(const struct run *run)
{
    struct note_progress progress = {.audit = run->control.audit.head};
    _Static_assert(sizeof progress.usage >= sizeof run->meter.usage, "the note has room for every limit");
    memcpy(progress.usage, &run->meter.usage, sizeof run->meter.usage);
    memcpy(progress.current, &run->meter.current, sizeof run->meter.current);
    live_write(run->control.note, progress, &progress);
}

static void on_caller(struct run *run)
{
    run_socket_serve(&run->socket, RUN_WITH_SANDBOX);
    run->progress.active_at = clock_now();
}

/* A sandbox or a proxy that was asked to end is killed when its time is up. */
static void kill_stragglers(const struct run *run, uint64_t now)
{
    const struct sandbox *sandbox = &run->sandbox;
    const struct gateway *gateway = &run->gateway;
    if (sandbox->stop_deadline && sandbox->container.init.pid &&
        (now > sandbox->stop_deadline || disk_free_space(run->record.dir) < run->meter.disk.reserve))
        pidfd_signal(sandbox->container.init.pidfd, SIGKILL);
    if (gateway->exit_deadline && now > gateway->exit_deadline && gateway->proxy.pid)
        pidfd_signal(gateway->proxy.pidfd, SIGKILL);
}

static void check_output(struct run *run)
{
    if (console_check(&run->console) < 0 || service_monitor_check(&run->services) < 0)
        run_end(&run->control, OUTCOME_ERROR, STATUS_ERROR);
}

/*
 * Output that waits for its reader, a request that waits for its answer, a service on its way up, and a
 * call are not idleness. In a sandbox from `create` only the last two count, so that what a harness left
 * running cannot keep it alive.
 */
static uint64_t measure_idleness(struct run *run)
{
    uint64_t now = clock_now();
    bool is_busy = run->progress.is_over || !run->progress.is_built ||
                   service_monitor_is_starting(&run->services) || exec_relay_has_caller(&run->exec_relay);
    if (run->spec->command.count) {
        run->progress.active_at =
            MAX(run->progress.active_at, MAX(run->console.account.last_at, gateway_active_at(&run->gateway)));
        is_busy |= run->gateway.tally.in_flight || run->approvals.pending_actions ||
                   console_is_writing(&run->console);
    }
    if (is_busy)
        run->progress.active_at = now;
    return now - MIN(now, run->progress.active_at);
}

static void measure(struct loop *loop)
{
    struct run *run = loop->run;
    struct meter *meter = &run->meter;
    uint64_t now = clock_now();
    meter->logs = run->control.audit.head.bytes + gateway_stored(&run->gateway);
    gateway_check_limits(&run->gateway, false);
    if (run->sandbox.is_booting) { /* booting is cordon's work, and counts against no limit */
        run_check_kill_switch(&run->control);
        return;
    }
    kill_stragglers(run, now);
    if (!run->progress.is_over)
        meter_count(meter, LIMIT_WALL_TIME, now - run->progress.started_at);
    meter_count(meter, LIMIT_OUTPUT, MIN(run->console.account.bytes, run->limits.of[LIMIT_OUTPUT]));
    meter_count(meter, LIMIT_UPLOAD, gateway_uploaded(&run->gateway));
    meter_count(meter, LIMIT_IDLE_TIME, measure_idleness(run));

    if (run->console.account.bytes > run->limits.of[LIMIT_OUTPUT])
        run_end_at_limit(&run->control, LIMIT_OUTPUT);
    if (!run->progress.is_over && run_is_going(&run->control))
        run_end_at_limit(&run->control, meter_sample(meter));
    if (meter->current.of[LIMIT_IDLE_TIME] >= run->limits.of[LIMIT_IDLE_TIME])
        run_end_at_limit(&run->control, LIMIT_IDLE_TIME);
    /* The pause is repeated after each sample, since processes can wake each other while it is applied. */
    if (!run->progress.is_over && (meter->throttling || loop->is_paused) && meter->sampled_at >= now) {
        loop->is_paused = meter->throttling;
        message_send(run->sandbox.container.channel, loop->is_paused ? JOB_PAUSE : JOB_RESUME, 0);
    }

    if (now - loop->published_at >= TICK) {
        loop->published_at = now;
        run_publish_usage(run);
        run_check_kill_switch(&run->control); /* from another PID namespace, a kill is only a request */
    }
}

static bool is_finished(struct loop *loop)
{
    const struct run *run = loop->run;
    uint64_t delivered = run->console.account.bytes;
    bool is_drained = console_is_drained(&run->console) && service_monitor_is_drained(&run->services);
    /* A run that ended by itself waits for its own reader for ever, but not for that of a `cordon exec`. */
    if (delivered != loop->delivered ||
        (run_is_going(&run->control) && !(run->progress.is_over && is_drained))) {
        loop->delivered = delivered;
        loop->delivered_at = clock_now();
    }
    return run->progress.is_over && ((is_drained && !run->exec_relay.sessions) || run->sandbox.is_booting ||
                                     clock_now() - loop->delivered_at > READER_TIMEOUT);
}

static uint64_t next_deadline(const struct loop *loop)
{
    const struct run *run = loop->run;
    uint64_t wake =
        MIN(clock_now() + (run->sandbox.stop_deadline ? TICK / 25 : TICK), console_deadline(&run->console));
    wake = MIN(wake, exec_relay_deadline(&run->exec_relay));
    if (!run_is_going(&run->control) || run->progress.is_over || run->sandbox.is_booting)
        return wake;
    uint64_t idle = run->limits.of[LIMIT_IDLE_TIME];
    wake = MIN(wake, idle == UNLIMITED ? NEVER : run->progress.active_at + idle);
    wake = MIN(wake, approvals_deadline(&run->approvals));
    return MIN(wake, MIN(run->job.settings.deadline, meter_deadline(&run->meter)));
}

static void turn(struct loop *loop)
{
    struct run *run = loop->run;
    bool is_up = run->progress.is_built && !run->sandbox.is_booting;
    bool pausing = clock_now() < loop->heard_at + REPORTS_PAUSE;
    uint64_t deadline = MIN(next_deadline(loop), pausing ? loop->heard_at + REPORTS_PAUSE : NEVER);
    struct pollfd watch[WATCH_CONSOLE + CONSOLE_WATCHES] = {
        [WATCH_SIGNALS] = {.fd = run->control.signals},
        [WATCH_SANDBOX] = {.fd = run->sandbox.container.channel},
        [WATCH_GATEWAY] = {.fd = pausing ? -1 : gateway_fd(&run->gateway)},
        [WATCH_HELD_CALLS] = {.fd = run->progress.held_calls},
        [WATCH_CALLER] = {.fd = is_up ? run_socket_fd(&run->socket) : -1},
        [WATCH_HOOK] = {.fd = approvals_fd(&run->approvals)},
        [WATCH_OWNER] = {.fd = has_owner(run) ? run->spec->owner.pidfd : -1},
    };
    for (int i = 0; i < WATCH_CONSOLE; i++)
        watch[i] = (struct pollfd){.fd = run->progress.is_over && i != WATCH_SIGNALS ? -1 : watch[i].fd,
                                   .events = POLLIN};
    /* An exec session may report its end after the sandbox has reported its own. */
    watch[WATCH_EXEC_RELAY].fd = run->exec_relay.epoll;
    console_watch(&run->console, watch + WATCH_CONSOLE);
    if (poll(watch, COUNT(watch), clock_timeout_ms(deadline)) < 0)
        return;

    if (watch[WATCH_SIGNALS].revents)
        run_take_signal(&run->control);
    if (watch[WATCH_SANDBOX].revents)
        run_take_sandbox_message(run);
    if (watch[WATCH_GATEWAY].revents && !run->progress.is_over) {
        loop->heard_at = clock_now();
        on_gateway(run);
    }
    if (watch[WATCH_HELD_CALLS].revents & POLLIN)
        run_take_held_call(run);
    else if (watch[WATCH_HELD_CALLS].revents)
        run->progress.held_calls = -1;
    if (watch[WATCH_CALLER].revents && !run->progress.is_over)
        on_caller(run);
    if (watch[WATCH_OWNER].revents && has_owner(run))
        on_owner_gone(run);
    if (run->progress.is_over || !run_is_going(&run->control))
        approvals_stop(&run->approvals);
    approvals_advance(&run->approvals);
    console_react(&run->console, watch + WATCH_CONSOLE);
    measure(loop);
    exec_relay_advance(&run->exec_relay);

    /*
     * Init keeps this deadline too. While it has a message waiting, that comes first: a command that it saw
     * finish in time has finished, however slow the supervisor was.
     */
    if (!watch[WATCH_SANDBOX].revents && !run->progress.is_over && clock_now() >= run->job.settings.deadline)
        run_end_at_limit(&run->control, LIMIT_WALL_TIME);
    check_output(run);
}

void run_supervise(struct run *run)
{
    struct loop loop = {.run = run, .published_at = clock_now()};
    run->progress.active_at = clock_now();
    while (!is_finished(&loop))
        turn(&loop);
    /* A pump may have finished, or failed, since the loop last looked. */
    measure(&loop);
    check_output(run);
    /* A kill that came after the command had ended may still have cut its output short. */
    if (run->sandbox.backend->buffers_output)
        run_check_kill_switch(&run->control);
    exec_relay_close(&run->exec_relay);
}
