/* Letting a command that takes one run take a flow, and so each of its runs in turn. */
#include "cli/cli.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/path.h"
#include "common/base/process.h"
#include "features/flow/summary.h"
#include "trusted/record/flow.h"

#include <stdio.h>
#include <sys/param.h>
#include <sys/wait.h>

struct walk {
    const struct arguments *arguments;
    int (*command)(const struct arguments *arguments);
    enum flow_runs which;
    const struct state *state;
    struct strv seen;
    size_t count;
    bool is_list; /* each prints one JSON value, and together they must be one too */
    int status;
};

/* In a process of its own, since a command may keep state. */
static void visit(struct walk *walk, const json_t *stage, const json_t *run, const char *id)
{
    struct arguments own = {.options = walk->arguments->options};
    AUTO_FREE char *title =
        flow_title(json_get_text(stage, "name") ?: "superseded", json_get_text(run, "item"));
    int status = -1;
    if (walk->is_list)
        fputs(walk->count ? "," : "[", stdout);
    else if (!argument(walk->arguments, "json"))
        say("run %s, %s:", id, title);
    walk->count++;
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        strv_add(&own.operands, id);
        if (walk->which == RUNS_WITH_RESULTS)
            strv_take(&own.operands,
                      xformat("%s/%s/%s", walk->arguments->operands.items[1], json_get_text(stage, "name"),
                              json_get_text(stage, "each") && !json_object_get(stage, "verdicts") ? id : ""));
        status = walk->command(&own);
        if (status < 0 && walk->is_list)
            json_print(json_pack("{s:s, s:o}", "run", id, "error", json_text(last_error()->message)));
        if (status < 0)
            error_print();
        _exit(fflush(stdout) != 0 || status < 0 ? STATUS_ERROR : status);
    }
    status = child > 0 && waitpid(child, &status, 0) > 0 ? shell_status(status) : STATUS_ERROR;
    walk->status = MAX(walk->status, status);
}

static void consider(struct walk *walk, const json_t *stage, const json_t *run, const char *text,
                     bool is_current)
{
    AUTO_RECORD struct record record = RECORD_CLOSED;
    struct run_id id;
    if (!run_id_parse(text ?: "", &id) || strv_contains(&walk->seen, id.text))
        return;
    bool is_there = record_open(&record, walk->state, &id) == 0;
    /* One that is only starting has no record yet. */
    if (!is_there && streq(json_get_text_or_empty(run, "outcome"), outcome_name(OUTCOME_RUNNING)) &&
        is_current)
        return;
    strv_add(&walk->seen, id.text);
    bool is_pending = is_there && record.changeset.state == CHANGES_PENDING;
    if (walk->which == RUNS_WITH_RESULTS   ? is_current && json_is_true(json_object_get(run, "has_results"))
        : walk->which == RUNS_TO_REVIEW    ? is_current && is_pending && record.gate != GATE_NONE
        : walk->which == RUNS_WITH_CHANGES ? is_pending
                                           : true)
        visit(walk, stage, run, id.text);
}

static void walk_flow(struct walk *walk, const json_t *flow)
{
    const json_t *stage, *run, *other;
    size_t i, j, k;
    json_array_foreach (json_object_get(flow, "superseded"), i, other)
        consider(walk, NULL, NULL, json_string_value(other), false);
    json_array_foreach (json_object_get(flow, "stages"), i, stage) {
        json_array_foreach (json_object_get(stage, "verdicts"), j, other)
            consider(walk, stage, NULL, json_get_text(other, "run"), false);
        json_array_foreach (json_object_get(stage, "runs"), j, run) {
            json_array_foreach (json_object_get(run, "earlier"), k, other)
                consider(walk, stage, run, json_string_value(other), false);
            consider(walk, stage, run, json_get_text(run, "id"), true);
        }
    }
}

static int check_is_empty(const char *path)
{
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (!*path || (dir >= 0 && list_names(dir, &names) == 0 && names.count)) {
        fail("'%s' is not an empty directory", path);
        return fail_remedy("Name a new one.");
    }
    return 0;
}

int for_run_or_flow(const struct arguments *arguments, int (*command)(const struct arguments *arguments),
                    enum flow_runs which)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    struct run_id id;
    int is_flow = find_run_or_flow(arguments, &state, &id);
    if (is_flow <= 0)
        return command(arguments);
    struct walk walk = {arguments, command, which, &state,
                        .is_list = argument(arguments, "json") && which != RUNS_AS_LINES};
    json_auto_t *flow = NULL;
    if (which == RUNS_WITH_RESULTS && check_is_empty(arguments->operands.items[1]) < 0)
        return -1;
    for (bool goes_on = true; goes_on; clock_sleep(goes_on ? 200 * MILLISECOND : 0)) {
        json_decref(flow);
        flow = flow_load(&state, &id);
        walk_flow(&walk, flow);
        goes_on = argument(arguments, "follow") &&
                  streq(json_get_text_or_empty(flow, "outcome"), outcome_name(OUTCOME_RUNNING));
    }
    strv_free(&walk.seen);
    if (!flow)
        return -1;
    AUTO_STRV struct strv projects = {0};
    flow_list_projects(flow, &projects);
    /* A bare `apply` must not take just the last of them. */
    for (size_t i = 0; which == RUNS_TO_REVIEW && walk.count > 1 && i < projects.count; i += 2)
        state_forget_shown(&state, projects.items[i]);
    if (walk.is_list)
        puts(walk.count ? "]" : "[]");
    if (!walk.count)
        say("flow %s has no run%s", id.text,
            which == RUNS_WITH_RESULTS ? " with results"
            : which >= RUNS_TO_REVIEW  ? " with changes that wait"
                                       : "s");
    if (!streq(json_get_text_or_empty(flow, "outcome"), outcome_name(OUTCOME_COMPLETED)))
        say("flow %s is %s", id.text, json_get_text_or_empty(flow, "outcome"));
    return walk.status;
}
