#include "cli/cli.h"

#include "common/base/text.h"
#include "trusted/gate/out.h"

#include <stdio.h>

static const struct option_row options[] = {OPTION_JSON, OPTIONS_END};

static void report(const struct arguments *arguments, const char *run, const char *outcome,
                   const struct tree_copy *copy)
{
    if (streq(outcome, "running"))
        say("run %s is still going, so this is only what it has left so far", run);
    else if (!streq(outcome, "completed"))
        say("run %s did not complete: its outcome is '%s'", run, outcome);
    if (argument(arguments, "json")) {
        json_auto_t *json =
            json_pack("{s:s, s:s, s:I}", "run", run, "outcome", outcome, "files", (json_int_t)copy->files);
        json_set_strv(json, "left_out", &copy->left_out);
        json_print(json);
        return;
    }
    say_paths("left out, as links, special files, git's own files, too deep or not in the run's bundle",
              &copy->left_out);
    printf("Copied %ju file%s from run %s.\n", (uintmax_t)copy->files, plural(copy->files), run);
}

static int out(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_FREE char *outcome = NULL;
    struct tree_copy copy = {0};
    struct run_id id;
    int result = find_run(arguments, &state, &id);
    if (result == 0)
        result = out_copy(&state, &id, arguments->operands.items[1], &copy, &outcome);
    if (result == 0)
        report(arguments, id.text, outcome, &copy);
    strv_free(&copy.left_out);
    return result;
}

static int out_each(const struct arguments *arguments)
{
    if (check_is_file_name(arguments->operands.items[1]) < 0)
        return -1;
    return for_run_or_flow(arguments, out, RUNS_WITH_RESULTS);
}

static const struct example examples[] = {
    {"Copy the results of the run named scan to findings/", "cordon out scan findings"},
    EXAMPLES_END,
};

const struct command command_out = {
    .name = "out",
    .operands = "RUN DIR",
    .summary = "Copy what a run left in /out into a new directory",
    .options = options,
    .min_operands = 2,
    .max_operands = 2,
    .run = out_each,
    .examples = examples,
};
