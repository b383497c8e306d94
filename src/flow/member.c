/* A job's run. The policies were read when the flow began, so no later edit reaches a run. */
#include "flow/flow.h"

#include "base/fd.h"
#include "run/settle.h"
#include "snapshot/choice.h"

#include <sys/param.h>

struct assignment {
    struct flow *flow;
    struct stage *stage;
    const struct job *job; /* NULL for a rehearsal */
};

static json_t *overview_of(const struct flow *flow, const struct strv *names)
{
    json_t *runs = json_array(), *gaps = json_array();
    STRV_FOR_EACH (name, names) {
        const struct stage *source = flow_stage(flow, *name);
        JOBS_FOR_EACH (job, source)
            if (job->state == JOB_COMPLETE)
                json_array_append_new(runs, json_pack("{s:s, s:s, s:o}", "stage", *name, "run", job->run.text,
                                                      "item", json_text(job->item)));
        flow_list_gaps(source->json, gaps);
    }
    return json_pack("{s:i, s:o, s:o}", "format", 1, "runs", runs, "not_examined", gaps);
}

static void describe_membership(struct membership *member, const struct flow *flow, const struct job *job)
{
    const struct stage_definition *definition = job->stage->definition;
    uint64_t time = flow->limits.of[LIMIT_WALL_TIME];
    *member = (struct membership){
        .flow = flow->id,
        .run = job->run,
        .stage = definition->name,
        .overview = definition->inputs.count ? overview_of(flow, &definition->inputs) : NULL,
        .limits = flow->limits,
        .deadline = NEVER,
        .purse = flow->purse_file,
        .pocket = &flow->purse->pockets[job->pocket],
        .pocket_index = job->pocket};
    if (time != UNLIMITED) {
        member->deadline = flow->began + time - MIN(time, flow->earlier_time);
        member->limits.of[LIMIT_WALL_TIME] = MAX(time - MIN(time, flow_wall_time(flow)), MILLISECOND);
    }
    if (job->item)
        *APPEND(member->inputs, member->input_count) =
            (struct input){.run = job->source, .name = definition->each, .only = job->item};
    stage_list_inputs(flow, job->stage, &member->inputs, &member->input_count);
    strv_add_all(&member->sources, &definition->inputs);
    STRV_FOR_EACH (name, &definition->inputs)
        if (!stage_is_complete(flow_stage(flow, *name)))
            strv_add(&member->incomplete, *name);
}

/* On a finished policy, which it spoils. */
static int check_budget_can_bind(struct policy *policy, const struct flow *flow)
{
    static const enum limit budgets[] = {LIMIT_TOKENS, LIMIT_COST};
    FOR_EACH (limit, budgets) {
        policy->role.limits.of[*limit] = flow->limits.of[*limit];
        role_note(&policy->role, "limits", limit_table[*limit].name, "the flow's limits");
    }
    return policy_check_enforceable(policy);
}

static int supervise(void *context, json_t **record)
{
    static struct run_options options;
    static struct membership member;
    const struct assignment *assignment = context;
    const struct flow *flow = assignment->flow;
    options = (struct run_options){.policy = assignment->stage->policy,
                                   .project = {flow->project.path, ""},
                                   .command = assignment->stage->definition->command,
                                   .quiet = flow->quiet || assignment->job};
    if (snapshot_choose(&options, flow->current_files && options.policy.environment.is_set) < 0)
        return -1;
    AUTO_FREE char *title = xformat("stage %s", assignment->stage->definition->name);
    if (!assignment->job)
        return run_rehearse(&options, title) < 0 ? -1 : check_budget_can_bind(&options.policy, flow);
    describe_membership(&member, flow, assignment->job);
    options.member = &member;
    int status = run_execute(&options, record);
    if (*record) /* which says why it ended */
        *last_error() = options.trouble;
    return status;
}

/* A run keeps its own output, and its record says how it ended. */
static int start_silently(struct offspring *child, struct assignment *assignment)
{
    AUTO_CLOSE int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    return null < 0 ? fail_errno("cannot open /dev/null")
                    : offspring_start(child, null, supervise, assignment);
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

int stage_rehearse(struct flow *flow, struct stage *stage)
{
    struct offspring child;
    if (check_profile_applies(stage->definition) < 0 ||
        offspring_start(&child, STDERR_FILENO, supervise, &(struct assignment){flow, stage, NULL}) < 0)
        return -1;
    struct verdict verdict = offspring_wait(&child);
    *last_error() = verdict.why;
    return verdict.status ? fail_context("stage %s", stage->definition->name) : 0;
}

static uint32_t free_pocket(const struct flow *flow)
{
    bool is_taken[MOST_PARALLEL_RUNS] = {0};
    uint32_t pocket = 0;
    STAGES_FOR_EACH (stage, flow)
        JOBS_FOR_EACH (job, stage)
            is_taken[job->pocket] |= job->state == JOB_GOING;
    while (pocket + 1 < MOST_PARALLEL_RUNS && is_taken[pocket])
        pocket++;
    return pocket;
}

/* The record has the run's id before the run exists, so that no death can lose a run that completed. */
int job_start(struct flow *flow, struct job *job)
{
    job->pocket = free_pocket(flow);
    job_note_attempt(flow, job);
    flow->waiting--;
    if (flow_save(flow) < 0 || start_silently(&job->child, &(struct assignment){flow, job->stage, job}) < 0) {
        job->state = JOB_UNFINISHED;
        job_note_refusal(job, last_error());
        return -1;
    }
    job->state = JOB_GOING;
    flow->going++;
    return 0;
}

struct verdict job_collect(struct flow *flow, struct job *job)
{
    struct verdict verdict = offspring_wait(&job->child);
    AUTO_RECORD struct record record = RECORD_CLOSED;
    bool has_record = record_open(&record, &flow->state, &job->run) == 0;
    /* If its supervisor died, this makes sure that its proxy has too, before the pocket goes to another. */
    bool is_settled = has_record && settle_fully(&record, &flow->state) == 0;
    bool has_completed = has_record && record_has_outcome(&record, OUTCOME_COMPLETED);
    flow->going--;
    job->state = has_completed && is_settled ? JOB_COMPLETE : JOB_UNFINISHED;
    if (has_record)
        flow_note_run(job->entry, &record);
    if (!has_record || (has_completed && !is_settled))
        job_note_refusal(job, has_record ? last_error() : &verdict.why);
    job->wall_time = amount_from_json(LIMIT_WALL_TIME,
                                      json_object_get(json_object_get(record.json, "usage"), "wall_time"));
    return verdict;
}
