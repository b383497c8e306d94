/* Keeping a flow's record, and taking it up again. */
#include "features/flow/flow.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "trusted/cluster/job.h"
#include "trusted/cluster/parcels.h"
#include "trusted/finalize/finalize.h"
#include "trusted/record/terms.h"
#include "trusted/workspace/stage.h"

#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>

/* How long the runs of a flow whose process died get to finish their records. */
#define ORPHAN_TIMEOUT (20 * SECOND)

/* Between changes the record is saved only for its wall time, which a death must not give back. */
#define SAVE_INTERVAL (5 * SECOND)
/* A save takes time in proportion to the record's entries, and so does the pause before the next. */
#define SAVE_PAUSE_PER_ENTRY (MILLISECOND / 2)
#define MAX_ENTRIES_SAVED_AT_ONCE 50

uint64_t flow_wall_time(const struct flow *flow)
{
    return flow->earlier_time + clock_now() - flow->began;
}

static int create(struct flow *flow)
{
    AUTO_CLOSE int flows = state_subdirectory(&flow->state, "flows");
    uint64_t now = clock_wall();
    if (flows < 0)
        return -1;
    if (mkdirat(flows, flow->id.text, 0700) < 0)
        flow->dir = -1;
    else
        flow->dir = open_directory(flows, flow->id.text);
    if (flow->dir < 0 || flock(flow->dir, LOCK_EX) < 0)
        return fail_errno("cannot write in %s/flows", flow->state.path);
    flow->json = json_pack("{s:i, s:s, s:s, s:s, s:I, s:b, s:{}}", "format", FLOW_FORMAT, "id", flow->id.text,
                           "name", flow->definition->name, "started", clock_format(now).text, "started_ns",
                           (json_int_t)now, "code_changed", false, "attempts");
    json_set_bytes(flow->json, "project", flow->project.path);
    flow->shared_budget_file = shared_budget_create(flow->dir);
    return flow->shared_budget_file < 0 ? -1 : 0;
}

/* Every supervisor inherits the lock, so whoever gets it knows that none is left. */
static int take_over(struct flow *flow)
{
    for (uint64_t until = clock_now() + ORPHAN_TIMEOUT; flock(flow->dir, LOCK_EX | LOCK_NB) < 0;
         clock_sleep(10 * MILLISECOND)) {
        if (live_is_supervised(&flow->state, &flow->id) || clock_now() > until) {
            fail("flow %s is still going", flow->id.text);
            return fail_remedy("Wait for it, or end it with: cordon kill %s", flow->id.text);
        }
    }
    live_remove(&flow->state, &flow->id);
    return 0;
}

int flow_claim(struct flow *flow, const struct run_id *resumed)
{
    flow->is_resumed = resumed != NULL;
    if (resumed)
        flow->id = *resumed;
    else
        random_hex(flow->id.text, RUN_ID_LENGTH);
    if (resumed) {
        flow->dir = flow_open_directory(&flow->state, resumed);
        if (flow->dir < 0 || take_over(flow) < 0)
            return -1;
    }
    flow->note = live_create(&flow->state, &flow->id, &flow->id, false);
    return flow->note < 0 ? -1 : 0;
}

static void keep_warnings(struct flow *flow)
{
    size_t index, place;
    json_t *stage, *run;
    flow->warnings = json_object();
    json_array_foreach (json_object_get(flow->json, "stages"), index, stage)
        json_array_foreach (json_object_get(stage, "runs"), place, run)
            if (json_get_text(run, "warning"))
                json_set_text(flow->warnings, json_get_text_or_empty(run, "id"),
                              json_get_text(run, "warning"));
}

/* Its last process may have died with Jobs in the cluster, even if this one runs none. */
static void sweep_earlier_jobs(const struct flow *flow)
{
    const json_t *json = json_object_get(flow->json, "cluster");
    AUTO(cluster_free)
    struct cluster cluster = {.context = json_get_bytes(json, "context"),
                              .namespace = json_get_bytes(json, "namespace")};
    if (json && cluster_sweep(&cluster, &flow->id) < 0)
        error_print();
    json_object_del(flow->json, "cluster");
}

static int reopen(struct flow *flow)
{
    flow->json = flow_read(flow->dir, &flow->id);
    if (!flow->json)
        return -1;
    sweep_earlier_jobs(flow);
    keep_warnings(flow);
    flow->earlier_time =
        amount_from_json(LIMIT_WALL_TIME, json_object_get(json_object_get(flow->json, "usage"), "wall_time"));
    flow->shared_budget_file = openat(flow->dir, SHARED_BUDGET_FILE, O_RDWR | O_CLOEXEC);
    return 0;
}

static void start_record(struct flow *flow)
{
    json_t *stages = json_array(), *limits = json_object();
    STAGES_FOR_EACH (stage, flow) {
        const char *source = stage->definition->each ?: stage->definition->from;
        stage->json = json_pack("{s:o, s:s, s:o, s:i, s:n, s:[], s:[]}", "name", json_text(stage->name),
                                "role", stage->definition->role, "each",
                                json_text(source ? flow_stage(flow, stage, source)->name : NULL), "unmatched",
                                0, "waits_for", "runs", "left_out");
        if (stage->project->label)
            json_set_bytes(stage->json, "project", stage->project->path);
        json_array_append_new(stages, stage->json);
    }
    FOR_EACH (limit, flow_limits)
        json_object_set_new(limits, limit_table[*limit].name,
                            amount_to_json(*limit, flow->limits.of[*limit]));
    json_object_update_new(flow->json, json_pack("{s:s, s:n, s:n, s:n, s:n, s:o, s:o}", "outcome",
                                                 outcome_name(OUTCOME_RUNNING), "limit", "reason",
                                                 "exit_code", "ended", "limits", limits, "stages", stages));
    json_set_strv(flow->json, "flags", &flow->flags);
    if (flow->cluster)
        json_object_set_new(flow->json, "cluster",
                            json_pack("{s:o, s:o}", "context", json_text(flow->cluster->context), "namespace",
                                      json_text(flow->cluster->namespace)));
}

int flow_begin(struct flow *flow)
{
    if ((flow->is_resumed ? reopen(flow) : create(flow)) < 0 || flow_begin_projects(flow) < 0 ||
        !(flow->shared_budget = shared_budget_map(flow->shared_budget_file, true)))
        return -1;
    flow->starts = openat(flow->dir, FLOW_STARTS_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (flow->starts < 0)
        return fail_errno("cannot write the record of flow %s", flow->id.text);
    FOR_EACH (budget_slot, flow->shared_budget->budget_slots)
        budget_slot_close(budget_slot);
    flow->shared_budget->limits = (struct amount){flow->limits.of[LIMIT_TOKENS], flow->limits.of[LIMIT_COST]};
    flow->shared_budget->requests.limit = flow->limits.of[LIMIT_REQUESTS];
    flow->shared_budget->tool_calls.limit = flow->limits.of[LIMIT_TOOL_CALLS];
    start_record(flow);
    flow->began = clock_now();
    return 0;
}

/* The runs of jobs that the flow had before it was resumed, and does not have now. */
static json_t *list_superseded(const struct flow *flow)
{
    json_auto_t *others = json_copy(json_object_get(flow->json, "attempts"));
    json_t *runs = json_array(), *attempts;
    const char *key;
    STAGES_FOR_EACH (stage, flow)
        JOBS_FOR_EACH (job, stage)
            json_object_del(others, job->key.text);
    json_object_foreach (others, key, attempts)
        json_array_extend(runs, attempts);
    return runs;
}

int flow_save(struct flow *flow)
{
    AUTO_BUF struct buf text = {0};
    json_object_set_new(flow->json, "superseded", list_superseded(flow));
    flow_summarize(flow->json, flow->shared_budget, flow_wall_time(flow));
    json_add_line(&text, flow->json);
    flow->saved_at = clock_now();
    if (msync(flow->shared_budget, sizeof *flow->shared_budget, MS_SYNC) < 0 ||
        replace_file_durably(flow->dir, FLOW_FILE, text.data, text.length) < 0 ||
        ftruncate(flow->starts, 0) < 0)
        return fail_errno("cannot write the record of flow %s", flow->id.text);
    flow->has_unsaved_news = false;
    STAGES_FOR_EACH (stage, flow)
        stage->saved_jobs = stage->job_count;
    return 0;
}

int flow_save_if_due(struct flow *flow)
{
    uint64_t entries = 0;
    STAGES_FOR_EACH (stage, flow)
        entries += stage->job_count;
    uint64_t pause = entries <= MAX_ENTRIES_SAVED_AT_ONCE ? 0 : entries * SAVE_PAUSE_PER_ENTRY;
    if (!flow->has_unsaved_news)
        pause = MAX(pause, SAVE_INTERVAL);
    return clock_now() - flow->saved_at >= pause ? flow_save(flow) : 0;
}

int flow_end(struct flow *flow)
{
    const struct ending *ending = &flow->ending;
    bool has_completed = ending->outcome == OUTCOME_COMPLETED;
    if (ending->outcome != OUTCOME_KILLED)
        flow_end_projects(flow);
    parcels_remove(flow->dir);
    if (flow->cluster && cluster_sweep(flow->cluster, &flow->id) < 0)
        error_print();
    json_set_text(flow->json, "outcome", has_completed ? outcome_name(OUTCOME_COMPLETED) : FLOW_INCOMPLETE);
    json_set_text(flow->json, "limit",
                  ending->outcome == OUTCOME_LIMIT ? limit_table[ending->limit].name : NULL);
    json_set_text(flow->json, "reason", has_completed ? NULL : ending->why.message);
    json_set_number(flow->json, "exit_code", (uint64_t)ending->status);
    json_set_text(flow->json, "ended", clock_format(clock_wall()).text);
    int result = flow_save(flow);
    json_object_del(flow->json, "attempts");
    return result;
}

static json_t *attempts_at(const struct flow *flow, const struct job *job)
{
    return json_object_get(json_object_get(flow->json, "attempts"), job->key.text);
}

int job_note_attempt(struct flow *flow, struct job *job)
{
    random_hex(job->run.text, RUN_ID_LENGTH);
    json_auto_t *start =
        json_pack("{s:I, s:I, s:s, s:s, s:o}", "stage", (json_int_t)(job->stage - flow->stages), "place",
                  (json_int_t)job->place, "key", job->key.text, "id", job->run.text, "wall_time",
                  amount_to_json(LIMIT_WALL_TIME, flow_wall_time(flow)));
    flow_note_start(flow->json, start);
    if (job->place >= job->stage->saved_jobs)
        return flow_save(flow);
    AUTO_BUF struct buf line = {0};
    json_add_line(&line, start);
    if (msync(flow->shared_budget, sizeof *flow->shared_budget, MS_SYNC) < 0 ||
        write_all(flow->starts, line.data, line.length) < 0 || fdatasync(flow->starts) < 0)
        return fail_errno("cannot write the record of flow %s", flow->id.text);
    return 0;
}

void job_note_refusal(struct job *job, const struct error *why)
{
    json_set_text(job->entry, "id", NULL);
    json_set_text(job->entry, "outcome", outcome_name(OUTCOME_ERROR));
    json_set_text(job->entry, "reason", why->message);
}

static bool awaits_checks(const struct record *record)
{
    AUTO_ROLE struct role terms;
    role_init(&terms, "");
    bool has_patch = record->changeset.state == CHANGES_PENDING && record->changeset.files;
    if (record->checks || record->gate == GATE_NONE || terms_load(record, &terms) < 0)
        return false;
    return has_patch ? terms.checks.count || terms.findings.count
                     : terms.findings.count && record->changeset.state == CHANGES_EMPTY;
}

static bool is_worth_examining(const struct job *job, const struct record *record)
{
    return !record_ran_to_its_end(record) && !job->stage->definition->reproduces &&
           stage_has_results(record->dir);
}

enum job_state job_take_record(struct flow *flow, struct job *job, const struct record *record)
{
    bool has_completed = record->outcome == OUTCOME_COMPLETED;
    job->run = record->id;
    job->hands_on = has_completed || (flow->takes_unfinished && is_worth_examining(job, record));
    job->is_checking = has_completed && awaits_checks(record);
    flow_note_run(job->entry, record);
    if (has_completed && job->stage->definition->reproduces)
        reproduce_stage_note(flow, job);
    return job->is_checking ? JOB_WAITING : has_completed ? JOB_COMPLETE : JOB_UNFINISHED;
}

enum job_state job_recall(struct flow *flow, struct job *job)
{
    size_t index;
    json_t *attempts = attempts_at(flow, job), *attempt;
    json_array_foreach (attempts, index, attempt) {
        AUTO_RECORD struct record record = RECORD_CLOSED;
        struct run_id id;
        if (!run_id_parse(json_string_value(attempt) ?: "", &id) ||
            record_open(&record, &flow->state, &id) < 0)
            continue;
        if (finalize_fully(&record, &flow->state) == 0 &&
            (record.outcome == OUTCOME_COMPLETED ||
             (flow->takes_unfinished && index + 1 == json_array_size(attempts) &&
              is_worth_examining(job, &record)))) {
            if (json_get_text(flow->warnings, id.text))
                json_set_text(job->entry, "warning", json_get_text(flow->warnings, id.text));
            return job_take_record(flow, job, &record);
        }
        json_array_append(json_object_get(job->entry, "earlier"), attempt);
    }
    return JOB_WAITING;
}
