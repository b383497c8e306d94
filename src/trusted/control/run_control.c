#include "trusted/control/run_control.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "trusted/kill_switch/halt.h"
#include "trusted/kill_switch/kill.h"

#include <signal.h>
#include <sys/signalfd.h>

bool run_is_going(const struct run_control *control)
{
    return control->ending.outcome == OUTCOME_RUNNING;
}

bool ending_is_natural(const struct ending *ending)
{
    return ending->outcome == OUTCOME_COMPLETED || ending->outcome == OUTCOME_FAILED;
}

static void end(struct run_control *control, enum outcome outcome, int status, bool at_once)
{
    if (!run_is_going(control))
        return;
    control->ending = (struct ending){.outcome = outcome, .status = status, .why = *last_error()};
    control->stop_sandbox(control->context, at_once);
}

void run_end(struct run_control *control, enum outcome outcome, int status)
{
    end(control, outcome, status, true);
}

void run_end_gently(struct run_control *control, enum outcome outcome, int status)
{
    end(control, outcome, status, false);
}

void run_end_at_limit(struct run_control *control, enum limit limit)
{
    if (limit == NO_LIMIT_REACHED || !run_is_going(control))
        return;
    const char *name = limit_table[limit].name;
    control->describe_limit(control->context, limit);
    end(control, OUTCOME_LIMIT, STATUS_LIMIT, false);
    control->ending.limit = limit;
    run_log(control, "limit",
            json_pack("{s:s, s:o, s:s?}", "limit", name, "allowed",
                      amount_to_json(limit, control->limits->of[limit]), "enforced_by",
                      control->record->enforced_by[limit]));
}

void run_revoke_completion(struct run_control *control)
{
    if (ending_is_natural(&control->ending))
        control->ending =
            (struct ending){.outcome = OUTCOME_ERROR, .status = STATUS_ERROR, .why = *last_error()};
}

static int note_logged(struct run_control *control, int result)
{
    if (result < 0)
        run_end(control, OUTCOME_ERROR, STATUS_ERROR);
    live_write(control->note, progress.audit, &control->audit.head);
    return result;
}

int run_log(struct run_control *control, const char *event, json_t *fields)
{
    return note_logged(control, audit_append(&control->audit, event, fields));
}

void run_log_later(struct run_control *control, const char *event, json_t *fields)
{
    int result = audit_hold(&control->audit, event, fields);
    if (result < 0 || !control->audit.held.length)
        note_logged(control, result);
}

void run_flush_log(struct run_control *control)
{
    if (control->audit.held.length)
        note_logged(control, audit_flush(&control->audit));
}

void run_check_kill_switch(struct run_control *control)
{
    struct kill_request request = live_read(control->note).kill;
    if (!request.kind)
        request = flow_context_kill_request(control->flow, control->state);
    if (!run_is_going(control))
        return;
    if (request.kind)
        fail("it was ended with 'cordon %s'", kill_kind_name(request.kind));
    else if (halt_check(control->state) < 0) /* root's halt leaves no request in other users' notes */
        request = (struct kill_request){KILL_HALT, 0};
    else
        return;
    run_end(control, OUTCOME_KILLED, 128 + SIGKILL);
    run_log(control, "kill", kill_request_to_json(&request));
}

bool run_take_signal(struct run_control *control)
{
    struct signalfd_siginfo info;
    if (read(control->signals, &info, sizeof info) != sizeof info)
        return false;
    int number = (int)info.ssi_signo;
    if (number == SIGWINCH || number == SIGTSTP) {
        if (control->console)
            console_on_signal(control->console, number);
        return false;
    }
    fail("cordon got SIG%s", sigabbrev_np(number));
    run_end_gently(control, OUTCOME_KILLED, 128 + number);
    run_log(control, "signal",
            json_pack("{s:s, s:I}", "signal", sigabbrev_np(number), "user",
                      (json_int_t)(info.ssi_pid ? info.ssi_uid : getuid())));
    return true;
}

void run_check_while_waiting(struct run_control *control)
{
    run_check_kill_switch(control);
    if (clock_now() >= flow_context_deadline(control->flow))
        run_end_at_limit(control, LIMIT_WALL_TIME);
}

void run_sleep(struct run_control *control, int milliseconds)
{
    if (poll(&(struct pollfd){.fd = control->signals, .events = POLLIN}, 1, milliseconds) > 0)
        run_take_signal(control);
    run_check_while_waiting(control);
}
