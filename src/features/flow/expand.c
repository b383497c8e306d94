/* Turning stages into jobs. Unless the user asks for more, only a completed run's results are handed on. */
#include "features/flow/flow.h"

#include "common/base/fd.h"
#include "common/base/path.h"
#include "trusted/workspace/stage.h"

enum {
    MAX_GAPS_NAMED = 500 /* in one stage; the others are only counted */
};

struct stage *flow_stage(const struct flow *flow, const struct stage *beside, const char *name)
{
    size_t first = (size_t)(beside->project - flow->projects) * flow->definition->stage_count;
    return &flow->stages[first + (size_t)flow_stage_named(flow->definition, name)];
}

void job_set_state(struct flow *flow, struct job *job, enum job_state state)
{
    struct stage *stage = job->stage;
    if (job->state == JOB_GOING || state == JOB_GOING)
        flow->budget_slots[job->budget_slot] = state == JOB_GOING ? job : NULL;
    flow->waiting -= job->state == JOB_WAITING;
    flow->going -= job->state == JOB_GOING;
    flow->going += state == JOB_GOING;
    flow->waiting += state == JOB_WAITING;
    stage->counts[job->state]--;
    stage->counts[state]++;
    if (job->hands_on && state >= JOB_COMPLETE)
        *APPEND(stage->handing_on, stage->handing_count) = job;
    job->state = state;
}

bool job_has_handed_on(const struct job *job)
{
    return job->hands_on && job->state >= JOB_COMPLETE;
}

bool stage_is_complete(const struct stage *stage)
{
    return stage->is_expanded && !stage->left_out && stage->counts[JOB_COMPLETE] == stage->job_count;
}

void stage_list_inputs(const struct flow *flow, const struct stage *stage, struct input **inputs,
                       size_t *count)
{
    STRV_FOR_EACH (name, &stage->definition->inputs) {
        const struct stage *source = flow_stage(flow, stage, *name);
        JOBS_FOR_EACH (job, source)
            if (job_has_handed_on(job))
                *APPEND(*inputs, *count) =
                    (struct input){.run = job->run,
                                   .name = path_join(*name, json_get_text(source->json, "each") &&
                                                                    !source->definition->reproduces
                                                                ? job->run.text
                                                                : "")};
    }
}

void stage_leave_out(struct stage *stage, const char *item, const char *why)
{
    json_t *list = json_object_get(stage->json, "left_out");
    stage->left_out++;
    if (stage->left_out <= MAX_GAPS_NAMED) {
        json_array_append_new(
            list, json_pack("{s:o, s:o, s:i}", "item", json_text(item), "why", json_text(why), "count", 1));
        return;
    }
    size_t unnamed = stage->left_out - MAX_GAPS_NAMED;
    json_array_remove(list, MAX_GAPS_NAMED);
    json_array_append_new(list,
                          json_pack("{s:n, s:o, s:I}", "item", "why",
                                    json_sprintf(FLOW_UNNAMED_GAPS, unnamed), "count", (json_int_t)unnamed));
}

static void hash_text(struct hasher *hasher, const char *text)
{
    hasher_add(hasher, text, strlen(text) + 1);
}

static struct digest stage_key(const struct flow *flow, const struct stage *stage)
{
    AUTO_FREE struct input *inputs = NULL;
    AUTO_STRV struct strv names = {0};
    size_t count = 0;
    struct hasher hasher;
    hasher_start(&hasher);
    hash_text(&hasher, stage->definition->name);
    if (stage->project->label)
        hash_text(&hasher, stage->project->path);
    hash_text(&hasher, stage->definition->role);
    STRV_FOR_EACH (word, &stage->definition->command)
        hash_text(&hasher, *word);
    STRV_FOR_EACH (name, &stage->definition->inputs)
        hash_text(&hasher, stage_is_complete(flow_stage(flow, stage, *name)) ? *name : "");
    if (stage->definition->reproduces) {
        const struct stage *source = flow_stage(flow, stage, stage->definition->each);
        hash_text(&hasher, stage->definition->pattern);
        AUTO_BUF struct buf targets = {0};
        json_add(&targets, stage->policy.role.targets, 0);
        hash_text(&hasher, targets.data);
        strv_add_all(&names, &stage->definition->targets);
        for (size_t i = 0; i < source->handing_count; i++)
            strv_add(&names, source->handing_on[i]->run.text);
    }
    stage_list_inputs(flow, stage, &inputs, &count);
    for (size_t i = 0; i < count; i++) {
        strv_add(&names, inputs[i].run.text);
        free((char *)inputs[i].name);
    }
    strv_sort(&names); /* the order in which runs complete is chance */
    STRV_FOR_EACH (name, &names)
        hash_text(&hasher, *name);
    return hasher_finish(&hasher);
}

static void add_job(struct flow *flow, struct stage *stage, const struct job *source, const char *item)
{
    uint64_t parallel = flow->limits.of[LIMIT_PARALLEL_RUNS], taken = flow->going + flow->waiting;
    /* A finding is the same, whichever run hands it on. */
    AUTO_FREE char *identity =
        xformat("%s %s %s", stage->key.text,
                source && !source->stage->definition->reproduces ? source->run.text : "", item ?: "");
    struct job job = {.stage = stage, .key = digest_of(identity, strlen(identity))};
    job.source = source ? source->run : job.source;
    job.entry = json_pack("{s:o, s:s?, s:n, s:s, s:n, s:i, s:b, s:[]}", "item", json_text(item), "source",
                          source ? source->run.text : NULL, "id", "outcome", outcome_name(OUTCOME_QUEUED),
                          "reason", "pending_files", 0, "has_results", false, "earlier");
    enum job_state state = job_recall(flow, &job);
    bool is_full = taken >= parallel && taken - parallel >= flow->limits.of[LIMIT_QUEUED_RUNS];
    if (!*job.run.text && (is_full || stage->project->problem)) {
        AUTO_FREE char *why = xformat("too many were waiting: queued_runs is %ju",
                                      (uintmax_t)flow->limits.of[LIMIT_QUEUED_RUNS]);
        stage_leave_out(stage, item, stage->project->problem ?: why);
        json_decref(job.entry);
        return;
    }
    job.item = item ? xstrdup(item) : NULL;
    job.place = stage->job_count;
    struct job *added = memcpy(xcalloc(1, sizeof job), &job, sizeof job);
    json_array_append_new(json_object_get(stage->json, "runs"), job.entry);
    *APPEND(stage->jobs, stage->job_count) = added;
    stage->counts[JOB_WAITING]++;
    flow->waiting++;
    job_set_state(flow, added, state);
}

int stage_search_items(const struct flow *flow, const struct stage *stage, const struct run_id *source,
                       struct tree_search *search)
{
    AUTO_CLOSE int dir = state_open_run(&flow->state, source);
    *search = (struct tree_search){.pattern = stage->definition->pattern,
                                   .wants_directories = stage->definition->takes_directories,
                                   .max = SIZE_MAX};
    return dir < 0 ? -1 : tree_search(search, dir, STAGE_OUT);
}

static void fan_out(struct flow *flow, struct stage *stage, const struct job *source)
{
    struct tree_search search;
    if (stage_search_items(flow, stage, &source->run, &search) < 0) {
        AUTO_FREE char *why =
            xformat("the results of run %s could not all be listed: %s", source->run.text, strerror(errno));
        stage_leave_out(stage, NULL, why);
    }
    /* What its stage must leave is passed over on purpose. */
    STRV_FOR_EACH (output, &source->stage->definition->outputs)
        search.unmatched -=
            search.unmatched && !strpbrk(*output, "*?[/") && !path_matches(search.pattern, *output);
    if (!source->stage->definition->reproduces)
        json_set_number(stage->json, "unmatched",
                        json_get_number(stage->json, "unmatched") + search.unmatched);
    for (size_t i = 0; !stage->definition->reproduces && i < search.found.count; i++)
        add_job(flow, stage, source, search.found.items[i]);
    STRV_FOR_EACH (path, &search.left_out)
        stage_leave_out(stage, *path, "it is a link or a special file, or its path is too long");
    strv_free(&search.found);
    strv_free(&search.left_out);
}

/* The first of its inputs that it cannot start without, or NULL. */
static const char *missing_input(const struct flow *flow, const struct stage *stage)
{
    STRV_FOR_EACH (name, &stage->definition->inputs) {
        const struct stage *source = flow_stage(flow, stage, *name);
        if (!stage_is_complete(source) &&
            !((stage->definition->is_partial || flow->takes_unfinished) && source->is_settled))
            return *name;
    }
    return NULL;
}

static bool are_sources_settled(const struct flow *flow, const struct stage *stage)
{
    const struct stage_definition *definition = stage->definition;
    STRV_FOR_EACH (name, &definition->inputs)
        if (!flow_stage(flow, stage, *name)->is_settled)
            return false;
    const char *source = definition->each ?: definition->from;
    return !source || flow_stage(flow, stage, source)->is_settled;
}

static void expand_stage(struct flow *flow, struct stage *stage)
{
    const struct stage_definition *definition = stage->definition;
    const char *name = definition->each ?: definition->from;
    const struct stage *source = name ? flow_stage(flow, stage, name) : NULL;
    /* All inputs are replayed together, so that one build serves them and no finding is handed on twice. */
    const char *awaited =
        source && definition->reproduces &&
                !(source->is_settled && (source->handing_count || stage_is_complete(source)))
            ? name
            : missing_input(flow, stage);
    if (!awaited && !*stage->key.text) {
        stage->key = stage_key(flow, stage);
        if (!source || definition->reproduces)
            add_job(flow, stage, NULL, NULL);
    }
    if (!awaited && source) {
        for (; stage->fanned_out < source->handing_count; stage->fanned_out++) {
            if (definition->from)
                add_job(flow, stage, source->handing_on[stage->fanned_out], NULL);
            else
                fan_out(flow, stage, source->handing_on[stage->fanned_out]);
        }
        awaited = stage_is_complete(source) ? NULL : name;
    }
    stage->is_expanded = !awaited;
    stage->is_settled =
        are_sources_settled(flow, stage) && stage->counts[JOB_WAITING] + stage->counts[JOB_GOING] == 0;
    json_set_text(stage->json, "waits_for", awaited ? flow_stage(flow, stage, awaited)->name : NULL);
}

/* A stage draws only on those above it, so one pass is enough. */
void flow_expand(struct flow *flow)
{
    STAGES_FOR_EACH (stage, flow)
        expand_stage(flow, stage);
}
