/* A stage that replays what another left, and hands on only the findings that are confirmed and new. */
#include "features/flow/flow.h"

#include "common/base/dir.h"
#include "common/base/path.h"
#include "features/findings/reproduce.h"
#include "trusted/proof/targets.h"
#include "trusted/proof/verdict.h"
#include "trusted/workspace/stage.h"

#define HANDED_DIRECTORY "handed-%s" /* in the flow's; takes the id of the job's run */
#define VERDICTS_FILE "verdicts.json"

/* All of this runs in the job's own process, which frees nothing. */
struct gathering {
    struct flow *flow;
    const struct stage *stage;
    struct reproduction reproduction;
    struct strv targets;
    json_t *verdicts;
    int out;
};

/* An item below a directory that is named for a target is for that one alone. */
static bool is_for(const struct gathering *gathering, const char *item, const char *target)
{
    AUTO_STRV struct strv parts = {0};
    strv_split(&parts, item, "/");
    strv_drop_last(&parts);
    STRV_FOR_EACH (part, &parts)
        if (strv_contains(&gathering->targets, *part))
            return streq(*part, target);
    return true;
}

static int hand_on(const struct gathering *gathering, const char *signature)
{
    AUTO_FREE char *path = finding_path(&gathering->reproduction.findings, signature);
    return remove_tree(gathering->out, signature) < 0
               ? fail_errno("cannot hand on %s", signature)
               : stage_add_directory(gathering->out, signature, path, (uid_t)-1, UNLIMITED);
}

/* Without a build or a sandbox nothing was examined, and the flow must not pass for complete. */
static int replay_batch(struct gathering *gathering, const char *target, struct replay_inputs *inputs)
{
    static const char *const kept[] = {"input", "source",    "target", "verdict", "reason",
                                       "kind",  "signature", "new",    "run"};
    json_t *results = reproduce(&gathering->reproduction, target, inputs), *result;
    size_t index;
    replay_inputs_free(inputs);
    json_array_foreach (results, index, result) {
        json_t *verdict = json_object();
        if (after_prefix(json_get_text_or_empty(result, "reason"), "the build "))
            return fail("target %s: %s. See: cordon log --output %s", target, json_get_text(result, "reason"),
                        json_get_text(result, "run"));
        FOR_EACH (key, kept)
            json_object_set(verdict, *key, json_object_get(result, *key));
        json_array_append_new(gathering->verdicts, verdict);
        if (json_is_true(json_object_get(result, "new")) &&
            hand_on(gathering, json_get_text_or_empty(result, "signature")) < 0)
            return -1;
    }
    return results ? 0 : -1;
}

static int replay_on(struct gathering *gathering, const char *target)
{
    const struct stage *source =
        flow_stage(gathering->flow, gathering->stage, gathering->stage->definition->each);
    struct replay_inputs inputs = {0};
    for (size_t i = 0; i < source->handing_count; i++) {
        const struct run_id *run = &source->handing_on[i]->run;
        AUTO_CLOSE int dir = state_open_run(&gathering->flow->state, run);
        struct tree_search search;
        if (stage_search_items(gathering->flow, gathering->stage, run, &search) < 0)
            return fail_errno("cannot list the results of run %s", run->text);
        STRV_FOR_EACH (item, &search.found) {
            AUTO_FREE char *path = path_join(STAGE_OUT, *item);
            AUTO_CLOSE int file = open_beneath(dir, path, O_RDONLY | O_NONBLOCK);
            if (is_for(gathering, *item, target) && replay_inputs_add(&inputs, *item, file, run) < 0)
                json_array_append_new(gathering->verdicts,
                                      json_pack("{s:o, s:s, s:s, s:s, s:o}", "input", json_text(*item),
                                                "source", run->text, "target", target, "verdict",
                                                "inconclusive", "reason", json_text(last_error()->message)));
            if ((inputs.count == MAX_INPUTS || inputs.bytes + MAX_INPUT_BYTES > MAX_INPUTS_BYTES) &&
                replay_batch(gathering, target, &inputs) < 0)
                return -1;
        }
    }
    return replay_batch(gathering, target, &inputs);
}

static int list_targets(const struct stage *stage, struct strv *names)
{
    const char *name;
    json_t *target;
    strv_add_all(names, &stage->definition->targets);
    json_object_foreach (stage->definition->targets.count ? NULL : stage->policy.role.targets, name, target)
        strv_add(names, name);
    STRV_FOR_EACH (one, names)
        if (!target_find(stage->policy.role.targets, *one))
            return -1;
    return names->count ? 0 : fail("the policy has no targets to replay on");
}

int reproduce_stage_prepare(struct flow *flow, struct stage *stage, struct sandbox_spec *spec,
                            const struct flow_context *shared)
{
    struct gathering gathering = {flow, stage, .verdicts = json_array(),
                                  .reproduction = {{&flow->state, stage->project->path},
                                                   &stage->policy,
                                                   .current_files = flow->current_files,
                                                   .quiet = true}};
    bool quiet = spec->quiet;
    if (list_targets(stage, &gathering.targets) < 0 ||
        reproduction_make_spec(spec, &gathering.reproduction) < 0)
        return -1;
    replay_confine(spec);
    strv_add(&spec->command, "true");
    spec->quiet = quiet;
    if (!shared)
        return 0;
    struct flow_context for_replays = *shared;
    for_replays.run = (struct run_id){""};
    gathering.reproduction.flow = &for_replays;
    char *name = xformat(HANDED_DIRECTORY, shared->run.text);
    struct buf text = {0};
    gathering.out = make_owned(flow->dir, name, (uid_t)-1);
    STRV_FOR_EACH (target, &gathering.targets)
        if (replay_on(&gathering, *target) < 0)
            return -1;
    json_add_line(&text, gathering.verdicts);
    if (replace_file_durably(gathering.out, VERDICTS_FILE, text.data, text.length) < 0)
        return fail_errno("cannot write the record of flow %s", flow->id.text);
    spec->initial_out = xformat("%s/flows/%s/%s", flow->state.path, flow->id.text, name);
    /* This last run starts nothing of anyone's. */
    role_choose(&spec->policy.role, CHOICE_CAPABILITY, "read", "the flow");
    role_choose(&spec->policy.role, CHOICE_NESTED, "false", "the flow");
    return 0;
}

void reproduce_stage_note(const struct flow *flow, const struct job *job)
{
    AUTO_FREE char *path = xformat(HANDED_DIRECTORY "/" VERDICTS_FILE, job->run.text);
    AUTO_BUF struct buf text = {0};
    if (read_file(flow->dir, path, &text, SIZE_MAX) == 0)
        json_object_set_new(job->stage->json, "verdicts", json_read(buf_text(&text), text.length, NULL));
    else
        stage_leave_out(job->stage, NULL, "its verdicts cannot be read");
    const json_t *verdict;
    size_t index;
    json_array_foreach (json_object_get(job->stage->json, "verdicts"), index, verdict)
        if (verdict_is(verdict, "inconclusive"))
            stage_leave_out(job->stage, json_get_text(verdict, "input"),
                            json_get_text_or_empty(verdict, "reason"));
}
