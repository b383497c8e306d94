/* A line for each run that starts or ends and, on a terminal, a table below them that is kept up to date. */
#include "features/flow/flow.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/base/text.h"
#include "features/flow/summary.h"
#include "trusted/record/approval.h"

#include <sys/ioctl.h>

void progress_clear(struct flow *flow)
{
    AUTO_FREE char *escape = xformat("\033[%uA\r\033[J", flow->lines_drawn);
    if (flow->lines_drawn)
        (void)write_all(STDERR_FILENO, escape, strlen(escape));
    flow->lines_drawn = 0;
}

void progress_begin(const struct flow *flow)
{
    size_t finished = 0;
    STAGES_FOR_EACH (stage, flow)
        finished += stage->counts[JOB_COMPLETE];
    if (!flow->quiet && flow->is_resumed)
        say("flow %s (%s) goes on from %zu finished run%s", flow->id.text, flow->definition->name, finished,
            plural(finished));
    else if (!flow->quiet)
        say("flow %s (%s) has begun", flow->id.text, flow->definition->name);
}

void progress_warn(struct flow *flow, const struct job *job, const char *warning)
{
    progress_clear(flow);
    say("run %s: %s", job->run.text, warning);
}

void progress_job(struct flow *flow, const struct job *job)
{
    if (flow->quiet)
        return;
    AUTO_FREE char *title = flow_title(job->stage->name, job->item);
    AUTO_FREE char *reason = flow_one_line(json_get_text_or_empty(job->entry, "reason"));
    progress_clear(flow);
    if (job->state == JOB_WAITING)
        return;
    if (job->state == JOB_GOING && job->stage->definition->reproduces)
        say("%s: replaying", title);
    else if (job->state == JOB_GOING)
        say(job->is_checking ? "%s: run %s completed, and is being checked" : "%s: run %s started", title,
            job->run.text);
    else if (job->state == JOB_COMPLETE && json_get_text(job->entry, "checks"))
        say("%s: run %s %s its checks", title, job->run.text, json_get_text(job->entry, "checks"));
    else if (job->state == JOB_COMPLETE)
        say("%s: run %s completed in %s", title, job->run.text,
            units_format(UNIT_DURATION, job->wall_time).text);
    else if (json_get_text(job->entry, "id"))
        say("%s: run %s did not complete: %s\nSee: cordon log --output %s", title, job->run.text, reason,
            job->run.text);
    else
        say("%s: no run started: %s%s%s", title, reason, job->remedy ? "\n" : "", job->remedy ?: "");
}

static void announce_approvals(struct flow *flow, struct job *job)
{
    json_auto_t *waiting = json_array();
    approvals_of_run(&flow->state, &job->run, waiting);
    size_t index;
    const json_t *approval;
    json_array_foreach (waiting, index, approval) {
        const char *id = json_get_text_or_empty(approval, "id");
        if (strv_contains(&job->approvals, id))
            continue;
        strv_add(&job->approvals, id);
        progress_clear(flow);
        say("%s: run %s waits for your approval, %s. See: cordon approvals", job->stage->name, job->run.text,
            id);
    }
}

static char *describe_stage(const struct stage *stage)
{
    static const char *const words[] = {[JOB_WAITING] = "queued",
                                        [JOB_GOING] = "running",
                                        [JOB_COMPLETE] = "completed",
                                        [JOB_UNFINISHED] = "unfinished"};
    AUTO_STRV struct strv parts = {0};
    for (enum job_state state = 0; state < COUNT(words); state++)
        if (stage->counts[state])
            strv_take(&parts, xformat("%zu %s", stage->counts[state], words[state]));
    if (stage->left_out)
        strv_take(&parts, xformat("%zu left out", stage->left_out));
    if (!parts.count)
        strv_add(&parts, stage->is_expanded  ? "nothing to do"
                         : stage->is_settled ? "cannot start"
                                             : "waiting");
    AUTO_FREE char *list = strv_join(&parts, ", ");
    return xformat("%-16s %s", stage->name, list);
}

static void draw(struct flow *flow, const struct winsize *size)
{
    AUTO_STRV struct strv lines = {0};
    AUTO_BUF struct buf text = {0};
    STAGES_FOR_EACH (stage, flow)
        strv_take(&lines, describe_stage(stage));
    json_object_set_new(flow->json, "usage", flow_usage(flow->shared_budget, false, flow_wall_time(flow)));
    strv_take(&lines, flow_describe_usage(flow->json));
    if (flow->lines_drawn)
        buf_printf(&text, "\033[%uA", flow->lines_drawn);
    flow->lines_drawn = 0;
    for (size_t i = 0; i < lines.count && i + 1 < size->ws_row; i++, flow->lines_drawn++)
        buf_printf(&text, "\r\033[K  %.*s\n", size->ws_col - 3, lines.items[i]);
    (void)write_all(STDERR_FILENO, text.data, text.length);
}

void progress_tick(struct flow *flow)
{
    struct winsize size;
    FOR_EACH (job, flow->budget_slots)
        if (*job)
            announce_approvals(flow, *job);
    if (!flow->quiet && tcgetpgrp(STDERR_FILENO) == getpgrp() && !streq(getenv("TERM") ?: "dumb", "dumb") &&
        ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 3)
        draw(flow, &size);
}
