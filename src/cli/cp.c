#include "cli/cli.h"

#include "trusted/exec/copy.h"
#include "trusted/record/index.h"

static const struct option_row options[] = {OPTION_JSON, OPTIONS_END};

/* What follows RUN:, or NULL for a path on this machine. One that has a colon can begin with "./". */
static const char *path_inside(const char *operand)
{
    size_t length = strcspn(operand, ":/");
    return length && operand[length] == ':' ? operand + length + 1 : NULL;
}

static int copy(const struct arguments *arguments, struct copy_report *report)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_RECORD struct record record = RECORD_CLOSED;
    struct run_id id;
    const char *source = arguments->operands.items[0], *destination = arguments->operands.items[1];
    bool goes_in = path_inside(destination);
    if (goes_in == (path_inside(source) != NULL)) {
        fail("exactly one of the two must be RUN:PATH");
        return fail_remedy("For a file of yours whose name has a colon, begin with ./");
    }
    if (check_is_file_name(goes_in ? source : destination) < 0)
        return -1;
    const char *operand = goes_in ? destination : source,
               *path = *path_inside(operand) ? path_inside(operand) : ".";
    AUTO_FREE char *run = xstrndup(operand, strcspn(operand, ":"));
    if (state_open(&state) < 0 || index_resolve(&state, run, &id) < 0 ||
        record_open(&record, &state, &id) < 0)
        return -1;
    if (record_is_over(&record)) {
        fail("run %s is over: its outcome is '%s'", id.text, outcome_name(record.outcome));
        return fail_remedy(
            "Take its results with 'cordon out', or bring its files back with: cordon create --from %s",
            id.text);
    }
    if ((goes_in ? copy_into_run(&record, &state, source, path, report)
                 : copy_from_run(&record, path, destination, report)) < 0)
        return -1;
    if (argument(arguments, "json")) {
        json_auto_t *json = json_pack("{s:s, s:I}", "run", id.text, "files", (json_int_t)report->files);
        json_set_strv(json, "left_out", &report->left_out);
        json_set_strv(json, "scrubbed", &report->scrubbed);
        json_print(json);
        return 0;
    }
    say_paths(goes_in ? "left out, as credentials, hidden paths, special files or git's own files"
                      : "left out, as links, special files or git's own files",
              &report->left_out);
    say_paths("copied without the credentials in them", &report->scrubbed);
    return 0;
}

static int cp(const struct arguments *arguments)
{
    struct copy_report report = {0};
    int result = copy(arguments, &report);
    strv_free(&report.left_out);
    strv_free(&report.scrubbed);
    return result;
}

static const struct example examples[] = {
    {"Give the sandbox named work a directory", "cordon cp corpus work:/tmp/corpus"},
    {"Take a file out of it", "cordon cp work:build/report.txt report.txt"},
    EXAMPLES_END,
};

const struct command command_cp = {
    .name = "cp",
    .operands = "SOURCE DESTINATION",
    .summary = "Copy a file or a tree to or from RUN:PATH, in a live sandbox",
    .options = options,
    .min_operands = 2,
    .max_operands = 2,
    .run = cp,
    .examples = examples,
};
