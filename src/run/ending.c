/* What decides a run's outcome. The first cause to be noticed stands, and the sandbox is killed at once. At a
 * limit or a signal, a guest first gets a moment to write out its disk. */
#include "run/run.h"

#include "base/clock.h"
#include "base/fd.h"
#include "run/halt.h"
#include "run/kill.h"

#include <signal.h>
#include <sys/signalfd.h>

/* When a budget is spent, the agent gets this long to hear it and to save its session. Nothing goes out
 * meanwhile. */
#define BUDGET_GRACE (3 * SECOND)

static void end(struct run *run, enum outcome outcome, int status, bool at_once)
{
    if (run->ending.outcome != OUTCOME_RUNNING)
        return;
    run->ending = (struct ending){.outcome = outcome, .status = status, .why = *last_error()};
    if (run->container.init.pid && (at_once || !guest_finish(run)))
        pidfd_signal(run->container.init.pidfd, SIGKILL);
}

void run_end(struct run *run, enum outcome outcome, int status)
{
    end(run, outcome, status, true);
}

int run_log(struct run *run, const char *event, json_t *fields)
{
    int result = audit_append(&run->audit, event, fields);
    if (result < 0)
        run_end(run, OUTCOME_ERROR, STATUS_ERROR);
    live_write(run->note, progress.audit, &run->audit.head);
    return result;
}

void run_end_at_limit(struct run *run, enum limit limit)
{
    if (limit == NO_LIMIT_REACHED || run->ending.outcome != OUTCOME_RUNNING)
        return;
    const struct limit_info *row = &limit_table[limit];
    uint64_t allowed = run->limits.of[limit];
    if (limit == LIMIT_DISK && run->meter.disk.nearly_full && run->meter.usage.of[limit] <= allowed) {
        fail("the disk that holds %s is nearly full", run->state.path);
        fail_remedy("Make room there first; 'cordon gc' removes old runs.");
    } else if (limit == LIMIT_WALL_TIME && membership_sets_limit(run, limit)) {
        fail("its flow reached its wall_time limit");
    } else if (membership_sets_limit(run, limit)) {
        fail("its flow reached its %s limit (%s)", row->name,
             units_format(row->unit, run->options->member->limits.of[limit]).text);
    } else {
        fail("it reached its %s limit (%s)", row->name, units_format(row->unit, allowed).text);
        if (limit == LIMIT_DISK && run->meter.disk.inferred)
            fail_remedy(
                "It held files that cannot be measured, so all that the disk lost meanwhile was counted.");
        if (limit == run->gateway.reached && *run->gateway.detail)
            fail_remedy("%s", run->gateway.detail);
    }
    end(run, OUTCOME_LIMIT, STATUS_LIMIT, false);
    run->ending.limit = limit;
    run_log(run, "limit",
            json_pack("{s:s, s:o, s:O?}", "limit", row->name, "allowed", amount_to_json(limit, allowed),
                      "enforced_by",
                      json_object_get(json_object_get(run->record.json, "enforced_by"), row->name)));
}

void run_heed_proxy(struct run *run, bool at_once)
{
    const struct gateway *gateway = &run->gateway;
    bool is_budget =
        gateway->has_given_up || gateway->reached == LIMIT_TOKENS || gateway->reached == LIMIT_COST;
    if (is_budget && !at_once && clock_now() < gateway->closed_at + BUDGET_GRACE)
        return;
    run_end_at_limit(run, gateway->reached);
    if (gateway->has_given_up && run->ending.outcome == OUTCOME_RUNNING) {
        fail("%s", gateway->detail);
        run_end(run, OUTCOME_ERROR, STATUS_ERROR);
    }
}

void run_check_kill_switch(struct run *run)
{
    struct kill_request request = live_read(run->note).kill;
    request = request.kind ? request : membership_kill_request(run);
    if (run->ending.outcome != OUTCOME_RUNNING || (!request.kind && halt_check(&run->state) == 0))
        return;
    if (request.kind)
        fail("it was ended with 'cordon %s'", kill_kind_name(request.kind));
    else /* root's halt, which writes in nobody's state */
        request = (struct kill_request){KILL_HALT, 0};
    run_end(run, OUTCOME_KILLED, 128 + SIGKILL);
    run_log(run, "kill", kill_request_to_json(&request));
}

void run_check_while_waiting(struct run *run)
{
    run_check_kill_switch(run);
    if (clock_now() >= membership_deadline(run))
        run_end_at_limit(run, LIMIT_WALL_TIME);
}

bool run_on_signal(struct run *run)
{
    struct signalfd_siginfo info;
    if (read(run->signals, &info, sizeof info) != sizeof info)
        return false;
    int number = (int)info.ssi_signo;
    if (number == SIGWINCH || number == SIGTSTP) {
        if (run->console_is_open)
            console_on_signal(&run->console, number);
        return false;
    }
    fail("cordon got SIG%s", sigabbrev_np(number));
    end(run, OUTCOME_KILLED, 128 + number, false);
    run_log(run, "signal",
            json_pack("{s:s, s:I}", "signal", sigabbrev_np(number), "user",
                      (json_int_t)(info.ssi_pid ? info.ssi_uid : getuid())));
    return true;
}
