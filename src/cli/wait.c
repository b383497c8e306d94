/* `wait` and `close`, which both return once a run's record is final. */
#include "cli/cli.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/base/process.h"
#include "trusted/exec/caller.h"
#include "trusted/finalize/finalize.h"
#include "trusted/record/flow.h"
#include "trusted/record/live.h"
#include "trusted/record/record_json.h"

#define POLL_MS 100

static const struct option_row options[] = {{"json", NULL, "Print the final record", false}, OPTIONS_END};

static void await_supervisor(const struct state *state, const struct run_id *id)
{
    AUTO_CLOSE int note = live_open(state, id);
    for (pid_t pid = 0; note >= 0 && live_supervisor(note, &pid);) {
        AUTO_CLOSE int pidfd = pid ? pidfd_of(pid) : -1;
        poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, POLL_MS);
    }
}

static int wait_for_flow(const struct arguments *arguments, const struct state *state,
                         const struct run_id *id)
{
    await_supervisor(state, id);
    json_auto_t *flow = flow_load(state, id);
    if (!flow)
        return -1;
    if (argument(arguments, "json"))
        json_print(flow);
    const json_t *status = json_object_get(flow, "exit_code");
    return json_is_integer(status) ? (int)json_integer_value(status) : STATUS_ERROR;
}

static int wait_for_run(const struct arguments *arguments, const struct state *state, struct record *record)
{
    await_supervisor(state, &record->id);
    if (finalize_fully(record, state) < 0)
        return -1;
    if (argument(arguments, "json")) {
        json_auto_t *json = record_to_json(record);
        json_print(json);
    }
    if (!record_ran_to_its_end(record))
        say("run %s stopped: %s. The work is not complete.", record->id.text,
            record->reason ?: outcome_name(record->outcome));
    return record->exit_code.is_known ? record->exit_code.value : STATUS_ERROR;
}

static int wait_command(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_RECORD struct record record = RECORD_CLOSED;
    struct run_id id;
    int is_flow = find_run_or_flow(arguments, &state, &id);
    if (is_flow)
        return is_flow < 0 ? -1 : wait_for_flow(arguments, &state, &id);
    return record_open(&record, &state, &id) < 0 ? -1 : wait_for_run(arguments, &state, &record);
}

int close_run(const struct arguments *arguments, const struct state *state, const struct run_id *id)
{
    AUTO_RECORD struct record record = RECORD_CLOSED;
    if (record_open(&record, state, id) < 0)
        return -1;
    /* One that cannot be reached is starting, or ending. */
    while (!record_is_over(&record)) {
        AUTO_CALL struct call call = {.tool = xstrdup(TOOL_CLOSE)};
        AUTO_CALLER struct caller caller = {CALLER_NEW};
        if (caller_start(&caller, &record, &call) == 0 && caller_finish(&caller) == 0)
            break;
        if (caller.result.end == CALL_REFUSED || record_reread(&record, state) < 0)
            return -1;
        clock_sleep(10 * MILLISECOND);
    }
    return wait_for_run(arguments, state, &record);
}

static int close_command(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    struct run_id id;
    return find_run(arguments, &state, &id) < 0 ? -1 : close_run(arguments, &state, &id);
}

static const struct example wait_examples[] = {
    {"Wait for the run named fix, and exit as it did", "cordon wait fix"},
    EXAMPLES_END,
};

const struct command command_wait = {
    .name = "wait",
    .operands = "[RUN]",
    .summary = "Wait for a run or a flow to end, and exit with its status",
    .options = options,
    .max_operands = 1,
    .run = wait_command,
    .examples = wait_examples,
};

static const struct example close_examples[] = {
    {"End the sandbox named work, whose changes then wait at the gate", "cordon close work"},
    EXAMPLES_END,
};

const struct command command_close = {
    .name = "close",
    .operands = "RUN",
    .summary = "End a sandbox from create, as completed",
    .options = options,
    .min_operands = 1,
    .max_operands = 1,
    .run = close_command,
    .examples = close_examples,
};
