/* The flow's loop, and what ends it. */
#include "features/flow/flow.h"

#include "common/base/clock.h"
#include "common/base/text.h"
#include "trusted/kill_switch/halt.h"
#include "trusted/kill_switch/kill.h"
#include "trusted/terminal/console.h"

#include <poll.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/signalfd.h>

#define TICK_MS 200
/*
 * How long a run that is still being planned gets to notice that the flow is over. It may not notice, since a
 * command that fetches a key can hang.
 */
#define PLANNING_GRACE (2 * SECOND)

/* No more runs start. The first cause stands, and the last error is its reason. */
static void stop(struct flow *flow, enum outcome outcome, int status)
{
    if (flow->ending.outcome == OUTCOME_RUNNING)
        flow->ending = (struct ending){.outcome = outcome, .status = status, .why = *last_error()};
}

static void stop_at_limit(struct flow *flow, enum limit limit)
{
    if (flow->ending.outcome != OUTCOME_RUNNING)
        return;
    const struct limit_info *row = &limit_table[limit];
    fail("it reached its %s limit (%s)", row->name, units_format(row->unit, flow->limits.of[limit]).text);
    stop(flow, OUTCOME_LIMIT, STATUS_LIMIT);
    flow->ending.limit = limit;
}

static void end_runs(struct flow *flow, bool begun_too)
{
    FOR_EACH (budget_slot, flow->budget_slots) {
        struct job *job = *budget_slot;
        if (job && !job->was_signalled && (begun_too || !live_is_supervised(&flow->state, &job->run)))
            job->was_signalled = pidfd_signal(job->child.process.pidfd, SIGTERM) == 0;
    }
}

/* Runs that have begun heed the kill switch and the time by themselves, and record which it was. */
static void check_kill_and_deadline(struct flow *flow)
{
    struct signalfd_siginfo info;
    struct kill_request request = live_read(flow->note).kill;
    uint64_t time = flow_wall_time(flow), allowed = flow->limits.of[LIMIT_WALL_TIME];
    if (request.kind)
        fail("it was ended with 'cordon %s'", kill_kind_name(request.kind));
    bool is_killed = request.kind || halt_check(&flow->state) < 0;
    if (is_killed)
        stop(flow, OUTCOME_KILLED, 128 + SIGKILL);
    while (read(flow->signals, &info, sizeof info) == sizeof info) {
        if (info.ssi_signo == SIGTSTP) {
            progress_clear(flow);
            raise(SIGSTOP);
        } else if (info.ssi_signo != SIGWINCH) {
            fail("cordon got SIG%s", sigabbrev_np((int)info.ssi_signo));
            stop(flow, OUTCOME_KILLED, 128 + (int)info.ssi_signo);
            end_runs(flow, true);
        }
    }
    if (time >= allowed)
        stop_at_limit(flow, LIMIT_WALL_TIME);
    if (!flow->over_since && (is_killed || time >= allowed))
        flow->over_since = clock_now();
    if (flow->over_since && clock_now() - flow->over_since >= PLANNING_GRACE)
        end_runs(flow, false);
}

/* Checks and replays spend nothing on a model, so a budget that has run out does not stop them. */
static bool may_start(const struct flow *flow, const struct job *job)
{
    const struct ending *ending = &flow->ending;
    return ending->outcome == OUTCOME_RUNNING || (ending->outcome == OUTCOME_LIMIT && !flow->over_since &&
                                                  (job->is_checking || job->stage->definition->reproduces));
}

static void start_jobs(struct flow *flow)
{
    STAGES_FOR_EACH (stage, flow) {
        for (; stage->next_to_start < stage->job_count; stage->next_to_start++) {
            struct job *job = stage->jobs[stage->next_to_start];
            if (flow->going >= flow->limits.of[LIMIT_PARALLEL_RUNS])
                return;
            if (job->state != JOB_WAITING || !may_start(flow, job))
                continue;
            if (job_start(flow, job) < 0)
                stop(flow, OUTCOME_ERROR, STATUS_ERROR);
            progress_job(flow, job);
        }
    }
}

static int status_for(const char *outcome)
{
    bool is_cordons =
        streq(outcome, outcome_name(OUTCOME_ERROR)) || streq(outcome, outcome_name(OUTCOME_CRASHED));
    return is_cordons                                    ? STATUS_ERROR
           : streq(outcome, outcome_name(OUTCOME_LIMIT)) ? STATUS_LIMIT
                                                         : STATUS_INCOMPLETE;
}

static void collect(struct flow *flow, struct job *job)
{
    struct budget_slot *budget_slot = &flow->shared_budget->budget_slots[job->budget_slot];
    struct verdict verdict = job_collect(flow, job);
    if (budget_slot->spent_limit && budget_slot->spent_limit < LIMIT_COUNT)
        stop_at_limit(flow, budget_slot->spent_limit);
    budget_slot_close(budget_slot);
    job->was_signalled = false;
    if (job->state == JOB_UNFINISHED)
        flow->worst_status =
            MAX(flow->worst_status, status_for(json_get_text_or_empty(job->entry, "outcome")));
    if (!json_get_text(job->entry, "id") && *verdict.why.remedy)
        job->remedy = xstrdup(verdict.why.remedy);
    progress_job(flow, job);
    if (json_get_text(job->entry, "id") && *verdict.why.message) {
        json_set_text(job->entry, "warning", verdict.why.message);
        progress_warn(flow, job, verdict.why.message);
    }
}

/* Returns whether any job has ended. */
static bool await_jobs(struct flow *flow)
{
    struct pollfd watch[1 + MAX_PARALLEL_RUNS] = {{.fd = flow->signals, .events = POLLIN}};
    struct job *watched[COUNT(watch)] = {0};
    size_t count = 1, going = flow->going;
    FOR_EACH (job, flow->budget_slots) {
        if (!*job)
            continue;
        watched[count] = *job;
        watch[count++] = (struct pollfd){.fd = (*job)->child.process.pidfd, .events = POLLIN};
    }
    if (poll(watch, count, TICK_MS) > 0)
        for (size_t i = 1; i < count; i++)
            if (watch[i].revents)
                collect(flow, watched[i]);
    return flow->going != going;
}

static void run_jobs(struct flow *flow)
{
    for (bool has_news = false;;) {
        check_kill_and_deadline(flow);
        if (has_news)
            flow_expand(flow);
        flow->has_unsaved_news |= has_news;
        if (flow_save_if_due(flow) < 0)
            stop(flow, OUTCOME_ERROR, STATUS_ERROR);
        start_jobs(flow);
        if (flow->going == 0)
            return;
        progress_tick(flow);
        has_news = await_jobs(flow);
    }
}

/* Only the work decides: a flow that has done it all is complete, and no other is. */
static void decide_outcome(struct flow *flow)
{
    bool is_complete = flow->ending.outcome != OUTCOME_ERROR;
    STAGES_FOR_EACH (stage, flow)
        is_complete &= stage_is_complete(stage);
    if (is_complete)
        flow->ending = (struct ending){.outcome = OUTCOME_COMPLETED};
    fail("not all of its work was done");
    stop(flow, OUTCOME_FAILED, MAX(flow->worst_status, STATUS_INCOMPLETE));
}

static int go_through(struct flow *flow)
{
    STAGES_FOR_EACH (stage, flow)
        if (!live_read(flow->note).kill.kind && !stage->project->problem && stage_dry_run(flow, stage) < 0 &&
            flow_drop_project(flow, stage->project) < 0)
            return -1;
    if (flow_begin(flow) < 0)
        return -1;
    flow->signals = console_take_signals();
    if (flow->signals < 0)
        return -1;
    flow_expand(flow);
    if (flow_save(flow) < 0)
        return -1;
    progress_begin(flow);
    if (flow->on_begun)
        flow->on_begun(flow);
    run_jobs(flow);
    progress_clear(flow);
    decide_outcome(flow);
    if (flow_end(flow) < 0)
        return -1;
    return flow->ending.status;
}

int flow_execute(struct flow *flow, const struct run_id *resumed)
{
    flow->dir = flow->note = flow->shared_budget_file = flow->starts = flow->signals = -1;
    if (halt_check(&flow->state) < 0 || flow_claim(flow, resumed) < 0)
        return -1;
    int status = go_through(flow);
    live_remove(&flow->state, &flow->id);
    return status;
}
