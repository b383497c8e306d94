/*
 * The table of all that a sandbox's first process may send to the supervisor, and the handlers for it. That
 * process is the container while it is being built, and then cordon-init, or a back end's stand-in for init.
 * A back end adds rows of its own. Any other message, or one out of turn, ends the run.
 */
#include "trusted/supervisor/supervisor.h"

#include "common/base/clock.h"
#include "common/base/deferred_close.h"
#include "common/base/fd.h"
#include "trusted/control/detach.h"
#include "trusted/wording/wording.h"
#include "trusted/workspace/stage.h"

#include <signal.h>
#include <sys/wait.h>

static void announce_start(struct run *run)
{
    AUTO_FREE char *banner = banner_make(&run->sandbox, &run->agent_home, NULL);
    if (banner)
        say("%s", banner);
    banner_print_ports(&run->gateway, run->spec->quiet);
    detach_tell_parent(&run->control, banner, run->gateway.host_ports);
    if (service_monitor_is_ready(&run->services))
        detach_release_parent(&run->control);
}

/* `usage` is init's last report, or NULL. A kill or a limit takes precedence over whatever init says. */
static void note_sandbox_over(struct run *run, const struct job_usage *usage)
{
    run->progress.is_over = true;
    meter_count(&run->meter, LIMIT_WALL_TIME, clock_now() - run->progress.started_at);
    run_check_kill_switch(&run->control);
    if (!run->sandbox.is_booting)
        run_end_at_limit(&run->control, meter_finish(&run->meter, usage));
}

static void take_final_usage(struct run *run, const struct message *message)
{
    struct job_usage usage;
    memcpy(&usage, message->body, sizeof usage);
    note_sandbox_over(run, &usage);
}

/* Init ended without reporting. It cannot be signalled from inside, so a SIGKILL came from the host. */
static int on_closed(void *context, struct message *message)
{
    struct run *run = context;
    int status = container_destroy(&run->sandbox.container);
    (void)message;
    note_sandbox_over(run, NULL);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        return fail("its first process failed, with status %d", shell_status(status));
    fail("its first process was killed from outside");
    run_end(&run->control, OUTCOME_KILLED, 128 + SIGKILL);
    return 0;
}

static int on_error(void *context, struct message *message)
{
    struct run *run = context;
    /* If the cause was a limit that is too low to start under, that is the one to report. */
    if (!run->sandbox.is_booting)
        run_end_at_limit(&run->control, meter_finish(&run->meter, NULL));
    message_adopt_error(message);
    run_end(&run->control, OUTCOME_ERROR, STATUS_ERROR);
    return 0;
}

static int on_listener(void *context, struct message *message)
{
    struct run *run = context;
    return gateway_listen(&run->gateway, message->value, take_fd(&message->fds[0]));
}

static int on_built(void *context, struct message *message)
{
    struct run *run = context;
    run->progress.is_built = true;
    run->progress.held_calls = message->fds[READY_HELD_CALLS];
    meter_attach(&run->meter, message->fds[READY_PROC], message->fds[READY_TMP]);
    /* These stay open until the run is over, and each is slow to close. */
    for (int i = 0; i < READY_LISTENER; i++)
        close_later(take_fd(&message->fds[i]));
    if (message->fd_count > READY_LISTENER &&
        gateway_listen(&run->gateway, PROXY_OWN_PORT, take_fd(&message->fds[READY_LISTENER])) < 0)
        run_end(&run->control, OUTCOME_CRASHED, STATUS_ERROR);
    stage_hold(run->record.dir);
    if (!run->sandbox.is_booting)
        announce_start(run);
    return 0;
}

static int on_service_news(void *context, struct message *message)
{
    struct run *run = context;
    run->progress.active_at = clock_now();
    return service_monitor_on_news(&run->services, message);
}

static int on_unknown_name(void *context, struct message *message)
{
    struct run *run = context;
    struct traffic_event event;
    if (tally_take_name(&run->gateway.tally, message->body, &event))
        run_log(&run->control, event.name, event.fields);
    return 0;
}

static int on_terminal(void *context, struct message *message)
{
    struct run *run = context;
    if (!console_awaits_terminal(&run->console))
        return fail("the sandbox sent a message that it has no right to");
    int master = take_fd(&message->fds[0]);
    console_attach_terminal(&run->console, master, master);
    return 0;
}

static int on_stopped(void *context, struct message *message)
{
    struct run *run = context;
    console_on_job_stopped(&run->console, message->value);
    return 0;
}

static int on_exited(void *context, struct message *message)
{
    struct run *run = context;
    run->progress.command_status = message->value;
    take_final_usage(run, message);
    if (!run->spec->command.count && !run->exec_relay.is_closing)
        return fail("the sandbox ended, though nobody had closed it");
    return 0;
}

static int on_expired(void *context, struct message *message)
{
    struct run *run = context;
    take_final_usage(run, message);
    run_end_at_limit(&run->control, LIMIT_WALL_TIME);
    return 0;
}

static int on_abandoned(void *context, struct message *message)
{
    struct run *run = context;
    take_final_usage(run, message);
    run->services.ended_the_run = run_is_going(&run->control);
    service_report_failure(&run->services);
    run_end(&run->control, OUTCOME_ERROR, STATUS_ERROR);
    return 0;
}

/* If one of these handlers fails, the run ends as crashed. */
static const struct message_rule init_messages[] = {
    {MESSAGE_CLOSED, ANY_STATE, NO_BODY, NO_FDS, on_closed},
    {MESSAGE_ERROR, ANY_STATE, BODY_UP_TO(sizeof(struct error)), NO_FDS, on_error},
    {CONTAINER_LISTENER, SANDBOX_BUILDING, NO_BODY, FDS(1, 1), on_listener},
    {CONTAINER_READY, SANDBOX_BUILDING, NO_BODY, FDS(READY_LISTENER, READY_LISTENER + 1), on_built},
    {JOB_SERVICE_NEWS, SANDBOX_UP, BODY(struct service_news), NO_FDS, on_service_news},
    {JOB_UNKNOWN_NAME, SANDBOX_UP, BODY_UP_TO(MAX_HOST_NAME_BYTES), NO_FDS, on_unknown_name},
    {JOB_TERMINAL, SANDBOX_UP, NO_BODY, FDS(1, 1), on_terminal},
    {JOB_STOPPED, SANDBOX_UP, NO_BODY, NO_FDS, on_stopped},
    {JOB_EXITED, SANDBOX_RUNNING, BODY(struct job_usage), NO_FDS, on_exited},
    {JOB_EXPIRED, SANDBOX_BOOTING | SANDBOX_UP, BODY(struct job_usage), NO_FDS, on_expired},
    {JOB_ABANDONED, SANDBOX_SERVICE_FAILED, BODY(struct job_usage), NO_FDS, on_abandoned},
};

static enum sandbox_state state_of(const struct run *run)
{
    if (!run->progress.is_built)
        return SANDBOX_BUILDING;
    if (run->sandbox.is_booting)
        return SANDBOX_BOOTING;
    if (run->services.failed)
        return SANDBOX_SERVICE_FAILED;
    return service_monitor_is_ready(&run->services) ? SANDBOX_RUNNING : SANDBOX_STARTING_SERVICES;
}

/* If the message says that the sandbox has booted, the run's time starts, and it gets its command. */
static int pass_to_backend(struct run *run, const struct message_rule *rule, struct message *message)
{
    bool was_booting = run->sandbox.is_booting;
    if (rule->handle(&run->sandbox, message) < 0)
        return -1;
    if (!was_booting || run->sandbox.is_booting)
        return 0;
    if (run_check_selftest(run) < 0)
        return -1;
    run->progress.started_at = run->progress.active_at = clock_now();
    announce_start(run);
    return run_start_job(run);
}

void run_take_sandbox_message(struct run *run)
{
    const struct backend *backend = run->sandbox.backend;
    enum sandbox_state state = state_of(run);
    AUTO_MESSAGE struct message message;
    if (message_receive(run->sandbox.container.channel, &message) < 0)
        message.type = MESSAGE_CLOSED;
    const struct message_rule *rule = message_find_rule(init_messages, COUNT(init_messages), state, &message);
    const struct message_rule *backend_rule =
        backend->messages ? message_find_rule(backend->messages, backend->message_count, state, &message)
                          : NULL;
    if (rule) {
        if (rule->handle(run, &message) < 0)
            run_end(&run->control, OUTCOME_CRASHED, STATUS_ERROR);
    } else if (backend_rule) {
        if (pass_to_backend(run, backend_rule, &message) < 0)
            run_end(&run->control, OUTCOME_ERROR, STATUS_ERROR);
    } else {
        fail("the sandbox sent a message that it has no right to");
        run_end(&run->control, OUTCOME_CRASHED, STATUS_ERROR);
    }
}
