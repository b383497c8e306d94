/*
 * The end of a run: everything is stopped, the outcome is settled and logged, the changeset is made, and the
 * user is told. A run counts as completed only if all of its record could be written.
 */
#include "trusted/supervisor/supervisor.h"

#include "common/base/deferred_close.h"
#include "common/base/fd.h"
#include "trusted/control/detach.h"
#include "trusted/control/notice.h"
#include "trusted/finalize/finalize.h"
#include "trusted/finalize/keep_layer.h"
#include "trusted/gateway/trust_stores.h"
#include "trusted/wording/wording.h"
#include "trusted/workspace/stage.h"

#include <signal.h>
#include <sys/signalfd.h>

/* The command's own status passes through, unless that would make an interrupted run look finished. */
static void decide_outcome(struct run *run, struct run_result *result)
{
    struct run_control *control = &run->control;
    int command_status = run->progress.command_status;
    if (run->console.keyboard.interrupted && (command_status == 0 || command_status == SIGINT)) {
        fail("it was interrupted with Ctrl-C");
        run_end(control, OUTCOME_KILLED, 128 + SIGINT);
        run_log(control, "signal", json_pack("{s:s, s:I}", "signal", "INT", "user", (json_int_t)getuid()));
        result->was_interrupted = true;
    }
    if (run_is_going(control)) {
        int status = shell_status(command_status);
        control->ending =
            (struct ending){.outcome = status ? OUTCOME_FAILED : OUTCOME_COMPLETED, .status = status};
    }
}

static void stop_everything(struct run *run)
{
    const struct ending *ending = &run->control.ending;
    /*
     * If init has reported the command's exit, all else is dead, and its own slow exit need not be awaited
     * yet.
     */
    if (run->progress.command_status < 0)
        container_destroy(&run->sandbox.container);
    run_socket_close(&run->socket);
    process_kill_and_wait(&run->sync_watcher);
    bool is_switched_off = ending->outcome == OUTCOME_KILLED && ending->status == 128 + SIGKILL;
    gateway_stop(&run->gateway, is_switched_off);
    /* The command may have exited with 0 just after the proxy refused it at a limit. */
    gateway_check_limits(&run->gateway, true);
    approvals_stop(&run->approvals);
    if (run->control.console)
        console_close(&run->console, !run->spec->quiet);
}

/* Until these hooks are done, a run that ended by itself can still be killed, so its outcome is reopened. */
static void run_last_hooks(struct run *run)
{
    struct run_control *control = &run->control;
    const struct ending ending = control->ending;
    if ((!control->console && !run->remote.is_ordered) ||
        !role_has_hooks(&run->spec->policy.role, HOOK_AFTER_RUN))
        return;
    run_record_set_ending(run);
    if (ending_is_natural(&ending))
        control->ending.outcome = OUTCOME_RUNNING;
    if (run_hooks(run, HOOK_AFTER_RUN) < 0) {
        if (!ending_is_natural(&ending))
            error_print();
        run_end(control, OUTCOME_ERROR, STATUS_ERROR);
    }
    if (run_is_going(control))
        control->ending = ending;
}

/* Returns {file: {bytes, kept, digest}} for the log, or NULL if the run never had any output. */
static json_t *seal_output(struct run *run)
{
    if (run->spec->cluster)
        return run->remote.output;
    json_t *output = run->control.console ? console_seal_output(&run->console) : NULL;
    json_t *transcript = gateway_seal_transcript(&run->gateway);
    if (transcript)
        json_object_set_new(output, TRANSCRIPT_FILE, transcript);
    service_monitor_seal(&run->services, output);
    service_report_add_log(&run->services, &run->control.ending.why);
    return output;
}

static int finish_record(struct run *run)
{
    struct run_control *control = &run->control;
    json_auto_t *output = seal_output(run);
    run->sandbox.backend->finish(&run->sandbox);
    if (control->ending.outcome == OUTCOME_COMPLETED &&
        flow_context_check_outputs(run->spec->flow, run->record.dir) < 0)
        control->ending = (struct ending){.outcome = OUTCOME_FAILED, .status = 1, .why = *last_error()};
    AUTO_STRV struct strv places = {0};
    layout_list_places(&run->mount_plan.layout, run->mount_plan.layout.home, &places);
    stage_clear_places(run->record.dir, run->mount_plan.layout.home, &places);
    if (run->gateway.routes.nss_store.length)
        stage_remove_from_home(run->record.dir, TRUST_NSS_DIRECTORY);
    run_last_hooks(run);
    if (run->spec->keep != KEEP_CHANGESET && keep_layer(&run->sandbox) < 0)
        run_revoke_completion(control);
    run_record_set_ending(run);
    /* A run whose end cannot be logged has not completed. That in turn is logged, if it can be. */
    if (record_lock(&run->record) < 0 || finalize_log_end(&control->audit, json_incref(output)) < 0) {
        run_revoke_completion(control);
        run_record_set_ending(run);
        if (finalize_log_end(&control->audit, json_incref(output)) < 0) {
            record_save(&run->record);
            return -1;
        }
    }
    return finalize_changes(&control->audit);
}

/* With nothing left to supervise, signals act as usual again, so one can end a write that nobody reads. */
static void release_signals(const struct run *run)
{
    sigset_t none;
    sigemptyset(&none);
    while (read(run->control.signals, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)) > 0)
        ;
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static void print_summary(const struct run *run, bool has_results)
{
    summary_print(&(struct run_summary){
        .spec = run->spec,
        .control = &run->control,
        .usage = &run->meter.usage,
        .gateway = &run->gateway,
        .services = &run->services,
        .refused_calls = run->approvals.refused_calls,
        .foreign_program = run->progress.foreign_calls ? run->progress.foreign_program : NULL,
        .wrote_to_grant = run->sandbox.wrote_to_grant,
        .is_agent = run->profile.name != NULL,
        .has_results = has_results});
}

/* The summary has given the reason for the run's end already. */
static void print_late_error(const struct error *error, const struct ending *ending)
{
    error_restore(error);
    if (*error->message && !streq(error->message, ending->why.message))
        error_print();
}

void run_finish(struct run *run, struct run_result *result)
{
    struct run_control *control = &run->control;
    struct error record_error = {0}, audit_error = {0};
    stop_everything(run);
    decide_outcome(run, result);
    if (run->record.is_filled && finish_record(run) < 0) {
        record_error = *last_error();
        control->ending.status = control->ending.status ?: STATUS_ERROR;
    }
    container_destroy(&run->sandbox.container);
    cgroup_remove(&run->sandbox.cgroup);
    if (run->spec->on_recorded && run->record.is_filled)
        run->spec->on_recorded(&run->record);
    /* If the record could not be finished, the note stays, and the next command tries again. */
    if (control->note >= 0 && !*record_error.message)
        live_remove(&run->state, &run->record.id);
    exec_relay_answer_closers(&run->exec_relay);
    close_later(take_fd(&control->note));
    close_deferred();
    bool has_results = run->record.dir >= 0 && stage_has_results(run->record.dir);
    close_fd(&run->record.dir);
    if (audit_close(&control->audit) < 0)
        audit_error = *last_error();

    release_signals(run);
    detach_release_parent(control);
    notice_flush(control);
    print_summary(run, has_results);
    print_late_error(&record_error, &control->ending);
    print_late_error(&audit_error, &control->ending);
    result->record = run->record.is_filled ? &run->record : NULL;
    result->late_error = *record_error.message ? record_error : audit_error;
}
