#include "cli/run.h"

#include "common/base/fd.h"

#include "features/mcp/server.h"

#include <signal.h>
#include <sys/wait.h>

static const struct option_row options[] = {RUN_OPTIONS, OPTIONS_END};

static int start_creation(const struct arguments *arguments, int output, pid_t *child)
{
    static struct sandbox_spec spec = {.detach = true};
    spec.owner.pid = getpid();
    signal(SIGCHLD, SIG_DFL);
    *child = fork();
    if (*child != 0)
        return *child < 0 ? fail_errno("cannot start the sandbox") : 0;
    int status = dup2(output, STDOUT_FILENO) < 0 ? fail_errno("cannot start the sandbox")
                                                 : run_from_arguments(&spec, arguments);
    if (status < 0)
        error_print();
    exit(status < 0 ? STATUS_ERROR : status);
}

/*
 * A process of its own makes the sandbox, so that this one never holds a key. There is no default idle time,
 * since a person may leave a conversation for hours, and the sandbox ends with this process in any case.
 */
static int mcp(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_CLOSE int printed = message_attachment("", 0);
    pid_t child;
    int status;
    struct run_id id = {0};
    if (printed < 0 || start_creation(arguments, printed, &child) < 0)
        return printed < 0 ? fail_errno("cannot start the sandbox") : -1;
    if (waitpid(child, &status, 0) < 0 || status != 0 ||
        read_exactly_at(printed, id.text, RUN_ID_LENGTH, 0) < 0)
        return STATUS_ERROR;
    if (state_open(&state) < 0)
        return -1;
    if (mcp_serve(&state, &id))
        return close_run(arguments, &state, &id);
    return fail("the client left in the middle of a call, so run %s is not complete", id.text);
}

static const struct example examples[] = {
    {"Serve a sandbox to the client that starts this line", "cordon mcp --name chat --limit tool_calls=500"},
    EXAMPLES_END,
};

const struct command command_mcp = {
    .name = "mcp",
    .operands = "",
    .summary = "Serve a new sandbox's shell and files over MCP, on stdin and stdout",
    .options = options,
    .run = mcp,
    .examples = examples,
};
