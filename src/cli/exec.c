#include "cli/cli.h"

#include "common/base/fd.h"
#include "common/base/units.h"
#include "trusted/control/ending.h"
#include "trusted/exec/caller.h"
#include "trusted/exec/exec.h"
#include "trusted/policy/policy.h"

#include <stdio.h>

#define MAX_JSON_OUTPUT ((size_t)10 << 20)

static const struct option_row options[] = {
    {"cwd", "DIR", "Start in this directory of the sandbox's", false},
    {"env", "NAME[=VALUE]", "Set a variable for this command, or pass one in", true},
    {"timeout", "DURATION", "Kill the command and all that it started after this long, and exit with 124",
     false},
    {"background", NULL, "Return once it has started, and print its number for log --exec", false},
    {"json", NULL, "Print its status and output as JSON, and exit with 0 if it ran", false},
    OPTIONS_END,
};

static int read_options(const struct arguments *arguments, struct call *call)
{
    const char *timeout = argument(arguments, "timeout"), *cwd = argument(arguments, "cwd");
    for (size_t i = 1 + streq(arguments->operands.items[1], "--"); i < arguments->operands.count; i++)
        strv_add(&call->words, arguments->operands.items[i]);
    if (!call->words.count)
        return fail("'cordon exec' needs a command after --");
    if (timeout && units_parse(UNIT_DURATION, timeout, &call->timeout) < 0)
        return fail_context("--timeout");
    if (timeout && !call->timeout)
        return fail("--timeout: it must be more than 0");
    call->cwd = cwd ? xstrdup(cwd) : NULL;
    call->in_background = argument(arguments, "background") != NULL;
    if (getenv("TERM") && !call->in_background && !argument(arguments, "json"))
        strv_set_variable(&call->env, "TERM", getenv("TERM"));
    for (size_t i = 0; i < arguments->options.count; i += 2)
        if (streq(arguments->options.items[i], "env") &&
            take_variable(&call->env, arguments->options.items[i + 1]) < 0)
            return fail_context("--env");
    return 0;
}

static void print_result(const struct caller *caller)
{
    const struct call_result *result = &caller->result;
    json_auto_t *json = json_pack(
        "{s:o}", "exit_code", result->end <= CALL_TIMED_OUT ? json_integer(result->exit_code) : json_null());
    json_set_data(json, "stdout", &caller->output[CALLER_STDOUT]);
    json_set_data(json, "stderr", &caller->output[CALLER_STDERR]);
    json_object_update_new(
        json,
        json_pack("{s:b, s:b, s:o, s:b, s:s?, s:o}", "timed_out", result->end == CALL_TIMED_OUT, "truncated",
                  caller->is_truncated, "exec", result->number ? json_integer(result->number) : json_null(),
                  "refused", result->end == CALL_REFUSED, "limit", *result->limit ? result->limit : NULL,
                  "error", json_text(result->end >= CALL_REFUSED ? result->why.message : NULL)));
    json_print(json);
}

static bool has_input(void)
{
    struct stat status;
    return fstat(STDIN_FILENO, &status) == 0 && !S_ISCHR(status.st_mode);
}

static int collect(const struct state *state, const struct record *record, struct call *call, bool as_json)
{
    AUTO_CALLER struct caller caller = {CALLER_NEW, .max_kept = MAX_JSON_OUTPUT};
    struct call_result *result = &caller.result;
    caller.passes_stdin = !call->in_background && has_input();
    if (caller_start(&caller, record, call) < 0) {
        *result = (struct call_result){.end = result->end ?: CALL_FAILED, .why = *last_error()};
    } else if (caller_finish(&caller) == 0 && call->in_background && result->launch_error) {
        errno = result->launch_error;
        fail_errno("cannot run %s", call->words.items[0]);
        *result = (struct call_result){.end = CALL_FAILED, .number = result->number, .why = *last_error()};
    }
    call_explain_end(state, &record->id, result);
    if (as_json)
        print_result(&caller);
    else if (result->end == CALL_IN_BACKGROUND)
        printf("%u\n", result->number);
    if (result->end < CALL_REFUSED)
        return 0;
    error_restore(&result->why);
    error_print();
    return *result->limit ? STATUS_LIMIT : STATUS_ERROR;
}

static int exec(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_RECORD struct record record = RECORD_CLOSED;
    AUTO_CALL struct call call = {.tool = xstrdup(TOOL_EXEC)};
    struct run_id id;
    bool as_json = argument(arguments, "json");
    if (read_options(arguments, &call) < 0 || find_run(arguments, &state, &id) < 0 ||
        record_open(&record, &state, &id) < 0) {
        if (as_json)
            print_result(&(struct caller){.result = {.end = CALL_FAILED, .why = *last_error()}});
        return -1;
    }
    return as_json || call.in_background ? collect(&state, &record, &call, as_json)
                                         : exec_in_run(&record, &call);
}

static const struct example examples[] = {
    {"Open a shell beside the agent of the run named fix", "cordon exec fix -- bash"},
    {"Run the tests for a script, for five minutes at most",
     "cordon exec --json --timeout 5m work -- make test"},
    EXAMPLES_END,
};

const struct command command_exec = {
    .name = "exec",
    .operands = "RUN [--] COMMAND...",
    .summary = "Run a command in a live sandbox, under the same policy",
    .options = options,
    .min_operands = 2,
    .max_operands = SIZE_MAX,
    .run = exec,
    .examples = examples,
};
