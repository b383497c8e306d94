#include "run/run.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/release.h"
#include "run/settle.h"
#include "workspace/stage.h"

#include <signal.h>
#include <sys/signalfd.h>

void run_publish_usage(const struct run *run)
{
    struct note_progress progress = {.audit = run->audit.head};
    _Static_assert(sizeof progress.usage >= sizeof run->meter.usage, "the note has room for every limit");
    memcpy(progress.usage, &run->meter.usage, sizeof run->meter.usage);
    memcpy(progress.current, &run->meter.current, sizeof run->meter.current);
    live_write(run->note, progress, &progress);
}

static void record_ending(struct run *run)
{
    const struct ending *ending = &run->ending;
    json_t *json = run->record.json;
    record_set_outcome(&run->record, ending->outcome);
    json_set_text(json, "ended", clock_format(clock_wall()).text);
    json_set_text(json, "limit", ending->outcome == OUTCOME_LIMIT ? limit_table[ending->limit].name : NULL);
    json_set_text(json, "reason", *ending->why.message ? ending->why.message : NULL);
    json_set_number(json, "exit_code", (uint64_t)ending->status);
    if (run->command_status >= 0)
        json_set_number(json, "command_exit_code", (uint64_t)shell_status(run->command_status));
    json_object_set_new(json, "usage", usage_to_json(run->meter.usage.of));
    if (run->gateway.gauges && run->gateway.gauges->has_unpriced)
        json_object_set_new(json_object_get(json, "usage"), "cost", json_null());
    testbed_amend_record(run, json);
}

int run_hear_proxy(struct run *run, size_t most)
{
    struct gateway *gateway = &run->gateway;
    struct process_mark mark;
    int result = 1;
    for (struct traffic_event event; most && result > 0; most--) {
        bool was_started = gateway->proxy.pid;
        AUTO_MESSAGE struct message message;
        message.type = MESSAGE_CLOSED;
        message.fd_count = 0;
        result = gateway_react(gateway, &message, &event);
        if (result > 0 && (message.type == PROXY_QUESTION || message.type == PROXY_WITHDRAWAL) &&
            referee_take(run, &message) < 0)
            result = -1;
        if (!was_started && gateway->proxy.pid && process_mark_make(gateway->proxy.pid, &mark) == 0)
            live_write(run->note, proxy, &mark);
        if (event.name)
            run_log(run, event.name, event.fields);
        run_heed_proxy(run, false);
    }
    meter_count(&run->meter, LIMIT_REQUESTS, gateway->tally.requests);
    meter_count(&run->meter, LIMIT_UPLOAD, gateway_uploaded(gateway));
    if (gateway->gauges) {
        /* What was still reserved when the proxy died may have been spent. */
        meter_count(&run->meter, LIMIT_TOKENS,
                    result < 0 ? gateway->gauges->committed_tokens : gateway->gauges->tokens);
        meter_count(&run->meter, LIMIT_COST,
                    result < 0 ? gateway->gauges->committed_cost : gateway->gauges->cost);
    }
    return result < 0 ? -1 : 0;
}

/* An end that is not in the log, or not in the record, is no completion. */
static void demote(struct run *run)
{
    if (run->ending.outcome == OUTCOME_COMPLETED || run->ending.outcome == OUTCOME_FAILED)
        run->ending = (struct ending){.outcome = OUTCOME_ERROR, .status = STATUS_ERROR, .why = *last_error()};
}

/* Until they are done, a run that ended by itself can still be killed. */
static void run_last_hooks(struct run *run)
{
    struct ending ending = run->ending;
    bool was_chosen = ending.outcome == OUTCOME_COMPLETED || ending.outcome == OUTCOME_FAILED;
    if (!run->console_is_open || !role_has_hooks(&run->options->policy.role, HOOK_AFTER_RUN))
        return;
    record_ending(run);
    run->ending.outcome = was_chosen ? OUTCOME_RUNNING : ending.outcome;
    if (referee_hold(run, HOOK_AFTER_RUN) < 0) {
        if (!was_chosen)
            error_print();
        run_end(run, OUTCOME_ERROR, STATUS_ERROR);
    }
    if (run->ending.outcome == OUTCOME_RUNNING)
        run->ending = ending;
}

/* A disk can describe more than it holds, so the limit is judged again by what came off it. */
static void take_guests_changes(struct run *run)
{
    if (guest_salvage(&run->audit) != 0)
        demote(run);
    run->meter.disk.given = 0;
    meter_count(&run->meter, LIMIT_DISK, disk_meter_finish(&run->meter.disk) + run->meter.logs);
    bool was_chosen = run->ending.outcome == OUTCOME_COMPLETED || run->ending.outcome == OUTCOME_FAILED;
    if (was_chosen && run->meter.usage.of[LIMIT_DISK] > run->limits.of[LIMIT_DISK]) {
        run->ending.outcome = OUTCOME_RUNNING;
        run_end_at_limit(run, LIMIT_DISK);
    }
}

static int finish_record(struct run *run)
{
    json_auto_t *output = run->console_is_open ? console_seal_output(&run->console) : NULL;
    json_t *transcript = gateway_seal_transcript(&run->gateway);
    if (transcript)
        json_object_set_new(output, TRANSCRIPT_FILE, transcript);
    testbed_seal(run, output);
    if (run->guest.is_up)
        take_guests_changes(run);
    run_last_hooks(run);
    if (run->options->is_step && ground_harvest(run) < 0)
        demote(run);
    record_ending(run);
    if (record_lock(&run->record) < 0 || settle_log_end(&run->audit, json_incref(output)) < 0) {
        demote(run);
        record_ending(run);
        if (settle_log_end(&run->audit, json_incref(output)) < 0) {
            record_save(&run->record);
            return -1;
        }
    }
    return settle_changes(&run->audit);
}

/* The kill switch waits for no report. */
static void stop_proxy(struct run *run)
{
    bool is_switched_off = run->ending.outcome == OUTCOME_KILLED && run->ending.status == 128 + SIGKILL;
    gateway_dismiss(&run->gateway);
    while (!is_switched_off && gateway_await(&run->gateway))
        run_hear_proxy(run, 1);
    gateway_stop(&run->gateway);
    run_hear_proxy(run, SIZE_MAX);
}

static void stop_everything(struct run *run)
{
    /* When init has reported, all else is dead, and its own slow exit can overlap with the rest. */
    if (run->command_status < 0)
        container_destroy(&run->container);
    close_fd(&run->exec_listener);
    stop_proxy(run); /* the command may have exited 0 just after a limit refused it */
    run_heed_proxy(run, true);
    referee_stop(run);
    if (run->console_is_open)
        console_close(&run->console, !run->options->quiet);
    /* The command's own status passes through, unless that would make an interrupted run look finished. */
    if (run->console.keyboard.interrupted && (run->command_status == 0 || run->command_status == SIGINT)) {
        fail("it was interrupted with Ctrl-C");
        run_end(run, OUTCOME_KILLED, 128 + SIGINT);
        run_log(run, "signal", json_pack("{s:s, s:I}", "signal", "INT", "user", (json_int_t)getuid()));
        run->options->interrupted = true;
    }
    if (run->ending.outcome == OUTCOME_RUNNING) {
        int status = shell_status(run->command_status);
        run->ending =
            (struct ending){.outcome = status ? OUTCOME_FAILED : OUTCOME_COMPLETED, .status = status};
    }
}

/* With nothing left to supervise, a signal may end a write to a stream that nobody reads. */
static void release_signals(const struct run *run)
{
    sigset_t none;
    sigemptyset(&none);
    while (read(run->signals, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)) > 0)
        ;
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static void finish(struct run *run)
{
    struct error troubles[2] = {{0}};
    stop_everything(run);
    if (run->record.json && finish_record(run) < 0) {
        troubles[0] = *last_error();
        run->ending.status = run->ending.status ?: STATUS_ERROR;
    }
    container_destroy(&run->container);
    cgroup_remove(&run->cgroup);
    /* If the record could not be finished, the note stays, and the next command tries again. */
    if (run->note >= 0 && !*troubles[0].message)
        live_remove(&run->state, &run->record.id);
    release_later(take_fd(&run->note));
    release_now();
    run->has_results = run->record.dir >= 0 && faccessat(run->record.dir, STAGE_OUT, F_OK, 0) == 0;
    close_fd(&run->record.dir);
    if (audit_close(&run->audit) < 0)
        troubles[1] = *last_error();

    release_signals(run);
    run_announce(run);
    run_print_summary(run);
    run->options->trouble = troubles[*troubles[0].message ? 0 : 1];
    FOR_EACH (trouble, troubles) {
        *last_error() = *trouble;
        if (*trouble->message && !streq(trouble->message, run->ending.why.message))
            error_print();
    }
}

static struct run *new_run(struct run_options *options)
{
    /* Static, because a pump that is stuck in a write may use it until the process exits. */
    static struct run run;
    run = (struct run){
        .options = options,
        .state = STATE_CLOSED,
        .gateway = GATEWAY_NONE,
        .earlier = RECORD_CLOSED,
        .earlier_changes = CHANGESET_EMPTY,
        .record = RECORD_CLOSED,
        .audit = AUDIT_CLOSED,
        .note = -1,
        .parent = -1,
        .exec_listener = -1,
        .cgroup = CGROUP_NONE,
        .container = CONTAINER_NONE,
        .guest.machine = MACHINE_NONE,
        .command_status = -1,
    };
    random_hex(run.record.id.text, RUN_ID_LENGTH);
    if (options->member)
        run.record.id = options->member->run;
    signal(SIGCHLD, SIG_DFL);
    return &run;
}

int run_rehearse(struct run_options *options, const char *title)
{
    struct run *run = new_run(options);
    /* Only the key is tried, since a collector would be started. */
    if (run_plan(run) < 0 ||
        audit_prepare(&run->audit,
                      &(struct audit_settings){.signing_key = options->policy.audit.signing_key}) < 0)
        return -1;
    run_print_terms(run, title);
    return 0;
}

int run_execute(struct run_options *options, json_t **record)
{
    struct run *run = new_run(options);
    if (run_plan(run) < 0 || (options->detach && run_detach(run) < 0))
        return -1;
    run->signals = console_take_signals();
    if (run->signals < 0 || run_launch(run) < 0)
        run_end(run, OUTCOME_ERROR, STATUS_ERROR);
    else
        run_supervise(run);
    finish(run);
    *record = run->record.json;
    *last_error() = run->ending.why;
    return run->ending.status;
}
