#include "run/run.h"

#include "base/dir.h"
#include "base/path.h"
#include "record/index.h"
#include "run/settle.h"
#include "workspace/stage.h"

static int add_input(struct run *run, const struct input *input)
{
    AUTO_RECORD struct record record = RECORD_CLOSED;
    if (record_open(&record, &run->state, &input->run) < 0 || settle_lock(&record, &run->state) < 0)
        return -1;
    struct input *added = APPEND(run->inputs, run->input_count);
    *added = *input;
    added->record = json_incref(record.json);
    if (!record_has_outcome(&record, OUTCOME_COMPLETED))
        say("the input from run %s may be partial: its outcome is '%s'", input->run.text,
            json_get_text_or_empty(record.json, "outcome"));
    return 0;
}

static int add_named(struct run *run, const char *text)
{
    struct run_id id;
    if (index_resolve(&run->state, text, &id) < 0)
        return -1;
    for (size_t i = 0; i < run->input_count; i++)
        if (streq(run->inputs[i].run.text, id.text))
            return fail("run %s is given twice", id.text);
    if (add_input(run, &(struct input){.run = id}) < 0)
        return -1;
    /* A name may have moved on, so it is used only where it was the way to the run. */
    struct input *input = &run->inputs[run->input_count - 1];
    const char *name = json_get_text(input->record, "name");
    input->name = name && streq(name, text) ? text : json_get_text_or_empty(input->record, "id");
    return 0;
}

int inputs_plan(struct run *run)
{
    const struct membership *member = run->options->member;
    STRV_FOR_EACH (text, &run->options->inputs)
        if (add_named(run, *text) < 0)
            return fail_context("--input");
    for (size_t i = 0; member && i < member->input_count; i++)
        if (add_input(run, &member->inputs[i]) < 0)
            return -1;
    return 0;
}

bool inputs_are_mounted(const struct run *run)
{
    return run->input_count || (run->options->member && run->options->member->sources.count);
}

int inputs_hand_over(const struct run *run)
{
    const struct membership *member = run->options->member;
    uint64_t room = run->limits.of[LIMIT_DISK];
    for (size_t i = 0; member && i < member->sources.count; i++) {
        AUTO_FREE char *path = path_join(STAGE_IN, member->sources.items[i]);
        AUTO_CLOSE int made = make_beneath(run->record.dir, path, 0755);
        if (made < 0)
            return fail_errno("cannot make the run's %s directory", path);
    }
    AUTO_BUF struct buf overview = {0};
    if (member && member->overview)
        json_add_line(&overview, member->overview);
    if (overview.length &&
        create_file(run->record.dir, STAGE_IN "/" OVERVIEW_FILE, 0644, overview.data, overview.length) < 0)
        return fail_errno("cannot write the run's " OVERVIEW_FILE);
    for (const struct input *input = run->inputs; input < run->inputs + run->input_count; input++) {
        AUTO_RECORD struct record other = {.id = input->run, .dir = state_open_run(&run->state, &input->run)};
        /* An agent decides how many inputs a flow's run has, so they share one limit. */
        struct tree_copy copy = {.use = TREE_FOR_ROLE,
                                 .owner = run->container.owner,
                                 .budget = member ? room : run->limits.of[LIMIT_DISK],
                                 .only = input->only};
        if (other.dir < 0 || record_lock(&other) < 0 ||
            stage_add_input(run->record.dir, other.dir, input->name, &copy) < 0)
            return fail_context("cannot take the results of run %s", input->run.text);
        room = copy.budget;
    }
    return 0;
}

char *input_path(const struct input *input)
{
    return xformat(SANDBOX_IN "/%s%s%s", input->name, input->only ? "/" : "", input->only ?: "");
}

json_t *inputs_to_json(const struct run *run)
{
    json_t *list = json_array();
    for (const struct input *input = run->inputs; input < run->inputs + run->input_count; input++) {
        AUTO_FREE char *path = input_path(input);
        json_array_append_new(list,
                              json_pack("{s:s, s:O?, s:O?, s:o}", "run", input->run.text, "principal",
                                        json_object_get(input->record, "principal"), "outcome",
                                        json_object_get(input->record, "outcome"), "path", json_text(path)));
    }
    return list;
}
