/* A job's run. The policies were read when the flow began, so no later edit reaches a run. */
#include "features/flow/flow.h"

#include "common/base/fd.h"
#include "trusted/finalize/finalize.h"
#include "trusted/gate/review.h"
#include "trusted/policy_file/profile.h"
#include "trusted/snapshot/drift.h"

#include <sys/param.h>

struct assignment {
    struct flow *flow;
    struct stage *stage;
    const struct job *job; /* NULL for a dry run */
};

static json_t *overview_of(const struct flow *flow, const struct stage *stage)
{
    const struct strv *names = &stage->definition->inputs;
    json_t *runs = json_array(), *gaps = json_array();
    STRV_FOR_EACH (name, names) {
        const struct stage *source = flow_stage(flow, stage, *name);
        JOBS_FOR_EACH (job, source)
            if (job_has_handed_on(job))
                json_array_append_new(runs, json_pack("{s:s, s:s, s:o}", "stage", *name, "run", job->run.text,
                                                      "item", json_text(job->item)));
        flow_list_gaps(source->json, gaps);
    }
    return json_pack("{s:i, s:o, s:o}", "format", 1, "runs", runs, "not_examined", gaps);
}

static void describe_flow_context(struct flow_context *shared, const struct flow *flow, const struct job *job)
{
    const struct stage_definition *definition = job->stage->definition;
    uint64_t time = flow->limits.of[LIMIT_WALL_TIME];
    *shared = (struct flow_context){.id = flow->id,
                                    .stage = definition->name,
                                    .cluster = flow->cluster,
                                    .limits = flow->limits,
                                    .deadline = NEVER,
                                    .shared_budget = flow->shared_budget_file,
                                    .tool_calls = &flow->shared_budget->tool_calls,
                                    .budget_slot = &flow->shared_budget->budget_slots[job->budget_slot],
                                    .budget_slot_index = job->budget_slot};
    if (time != UNLIMITED) {
        shared->deadline = flow->began + time - MIN(time, flow->earlier_time);
        shared->limits.of[LIMIT_WALL_TIME] = MAX(time - MIN(time, flow_wall_time(flow)), MILLISECOND);
    }
    if (job->is_checking) /* each check is a run with an id of its own */
        return;
    shared->run = job->run;
    shared->question = definition->question;
    shared->outputs = definition->outputs;
    shared->overview = definition->inputs.count ? overview_of(flow, job->stage) : NULL;
    if (job->item)
        *APPEND(shared->inputs, shared->input_count) =
            (struct input){.run = job->source, .name = definition->each, .only = job->item};
    stage_list_inputs(flow, job->stage, &shared->inputs, &shared->input_count);
    strv_add_all(&shared->sources, &definition->inputs);
    STRV_FOR_EACH (name, &definition->inputs)
        if (!stage_is_complete(flow_stage(flow, job->stage, *name)))
            strv_add(&shared->incomplete, *name);
}

/* Checks that the flow's budget can be enforced on this finished policy, which is of no use afterwards. */
static int check_budget_can_bind(struct policy *policy, const struct flow *flow)
{
    static const enum limit budgets[] = {LIMIT_TOKENS, LIMIT_COST, LIMIT_TOOL_CALLS};
    FOR_EACH (limit, budgets) {
        policy->role.limits.of[*limit] = flow->limits.of[*limit];
        role_set_origin(&policy->role, "limits", limit_table[*limit].name, "the flow's limits");
    }
    return policy_check_enforceable(policy);
}

static int check(void *context, struct run_result *unused)
{
    const struct assignment *assignment = context;
    struct flow_context shared;
    struct review review = REVIEW_CLOSED;
    (void)unused;
    describe_flow_context(&shared, assignment->flow, assignment->job);
    int status = review_open(&review, &assignment->flow->state, &assignment->job->run, LIVE_REFUSE) < 0
                     ? -1
                     : review_check(&review, &shared);
    if (status == 0) /* any other error is the run's warning */
        error_restore(&(struct error){0});
    return status;
}

static int supervise(void *context, struct run_result *result)
{
    static struct sandbox_spec spec;
    static struct flow_context shared;
    const struct assignment *assignment = context;
    const struct flow *flow = assignment->flow;
    spec = (struct sandbox_spec){.policy = assignment->stage->policy,
                                 .takes_grants = true,
                                 .project = {assignment->stage->project->path, ""},
                                 .command = assignment->stage->definition->command,
                                 .quiet = flow->quiet || assignment->job ||
                                          assignment->stage->project > flow->projects};
    const struct stage_definition *definition = assignment->stage->definition;
    const struct job *job = assignment->job;
    if (job && definition->from)
        spec.from = job->source.text;
    if (job && job->item && flow_stage(flow, job->stage, definition->each)->definition->reproduces)
        strv_add(&spec.policy.role.findings, job->item);
    if (job)
        describe_flow_context(&shared, flow, job);
    if (definition->reproduces
            ? reproduce_stage_prepare(assignment->flow, assignment->stage, &spec, job ? &shared : NULL) < 0
            : snapshot_choose(&spec, flow->current_files && spec.policy.environment.is_set) < 0)
        return -1;
    spec.cluster = flow->cluster;
    AUTO_FREE char *title = xformat("stage %s", definition->name);
    if (!job)
        return run_dry(&spec, title) < 0 ? -1 : check_budget_can_bind(&spec.policy, flow);
    spec.flow = &shared;
    int status = run_execute(&spec, result);
    if (result->record) /* the record says why it ended, so the flow needs only what went wrong after that */
        error_restore(&result->late_error);
    return status;
}

/* A run keeps its own output, and its record says how it ended. */
static int start_silently(struct child_run *child, struct assignment *assignment)
{
    AUTO_CLOSE int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (null < 0)
        return fail_errno("cannot open /dev/null");
    return child_run_start(child, null, assignment->job->is_checking ? check : supervise, assignment);
}

/* The agent would start without its model, and fail only once the stages before it had spent their share. */
static int check_profile_applies(const struct stage_definition *stage)
{
    AUTO(profile_free) struct profile profile = {0};
    AUTO_STRV struct strv words = {0};
    if (stage->is_line)
        strv_split(&words, stage->command.items[stage->command.count - 1], " \t\n");
    if (!words.count || profile_find(&profile, words.items[0]) < 0 || !profile.name)
        return 0;
    fail("%s: stage %s starts %s through a shell, where it would not get its profile", stage->origin,
         stage->name, profile.name);
    return fail_remedy("Write the command as a list: [%s, ...]", words.items[0]);
}

int stage_dry_run(struct flow *flow, struct stage *stage)
{
    struct child_run child;
    if (check_profile_applies(stage->definition) < 0 ||
        child_run_start(&child, STDERR_FILENO, supervise, &(struct assignment){flow, stage, NULL}) < 0)
        return -1;
    struct verdict verdict = child_run_wait(&child);
    error_restore(&verdict.why);
    return verdict.status ? fail_context("stage %s", stage->definition->name) : 0;
}

static uint32_t free_budget_slot(const struct flow *flow)
{
    uint32_t budget_slot = 0;
    while (budget_slot + 1 < MAX_PARALLEL_RUNS && flow->budget_slots[budget_slot])
        budget_slot++;
    return budget_slot;
}

/* The record has the run's id before the run exists, so that no death can lose a run that completed. */
int job_start(struct flow *flow, struct job *job)
{
    job->budget_slot = free_budget_slot(flow);
    if ((!job->is_checking && job_note_attempt(flow, job) < 0) ||
        start_silently(&job->child, &(struct assignment){flow, job->stage, job}) < 0) {
        job->hands_on = false;
        job_set_state(flow, job, JOB_UNFINISHED);
        job_note_refusal(job, last_error());
        return -1;
    }
    job_set_state(flow, job, JOB_GOING);
    return 0;
}

struct verdict job_collect(struct flow *flow, struct job *job)
{
    struct verdict verdict = child_run_wait(&job->child);
    AUTO_RECORD struct record record = RECORD_CLOSED;
    bool has_record = record_open(&record, &flow->state, &job->run) == 0;
    /* If its supervisor died, this makes sure that its proxy has too, before its budget slot is reused. */
    bool is_settled = has_record && finalize_fully(&record, &flow->state) == 0;
    bool has_completed = has_record && record.outcome == OUTCOME_COMPLETED, was_checking = job->is_checking;
    enum job_state state = is_settled ? job_take_record(flow, job, &record) : JOB_UNFINISHED;
    if (has_record)
        flow_note_run(job->entry, &record);
    job->is_checking = state == JOB_WAITING && !was_checking;
    if (was_checking &&
        state == JOB_WAITING) { /* its checks were cut short, and a resumption runs them again */
        state = JOB_UNFINISHED;
        job->hands_on = false;
        json_set_text(job->entry, "reason", "its checks did not finish");
    }
    job_set_state(flow, job, state);
    if (state == JOB_WAITING)
        job->stage->next_to_start = MIN(job->stage->next_to_start, job->place);
    if (!has_record || (has_completed && !is_settled))
        job_note_refusal(job, has_record ? last_error() : &verdict.why);
    job->wall_time = has_record ? record.usage.of[LIMIT_WALL_TIME] : UNLIMITED;
    return verdict;
}
