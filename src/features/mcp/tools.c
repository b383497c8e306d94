#include "features/mcp/tools.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/base/process.h"
#include "common/base/text.h"

#define DEFAULT_TIMEOUT_SECONDS 600
#define MAX_OUTPUT_BYTES ((size_t)256 << 10) /* of each of a command's streams */
#define MAX_FILE_BYTES ((size_t)8 << 20)     /* of a file, or of the patch */

static const struct {
    const char *name;
    bool only_reads;
    const char *description;
} tools[] = {
    {TOOL_EXEC, false,
     "Run a line in bash, in a sandbox that has a private copy of the project. Files last from call to call; "
     "the working directory and variables do not. Gives the output, and the exit code unless it is 0."},
    {TOOL_READ_FILE, true, "Read a UTF-8 text file in the sandbox."},
    {TOOL_WRITE_FILE, false, "Create or replace a file in the sandbox, and make its directories."},
    {TOOL_DIFF, true,
     "Show, as a patch, what has changed in the sandbox's copy of the project. Only a human can apply it."},
};

#define PATH_HELP "In the sandbox: absolute, or from the directory that commands start in"

static const struct mcp_argument arguments[] = {
    {TOOL_EXEC, "command", "string", REQUEST_COMMAND, true, "A line for the shell"},
    {TOOL_EXEC, "cwd", "string", REQUEST_CWD, false, "The directory of the sandbox's to start in"},
    {TOOL_EXEC, "timeout", "number", REQUEST_TIMEOUT, false,
     "Seconds until the command and its children are killed; 600 unless given, or in the background"},
    {TOOL_EXEC, "background", "boolean", REQUEST_BACKGROUND, false,
     "Return once it has started, as for a server. Redirect its output to a file to read it later"},
    {TOOL_READ_FILE, "path", "string", REQUEST_PATH, true, PATH_HELP},
    {TOOL_WRITE_FILE, "path", "string", REQUEST_PATH, true, PATH_HELP},
    {TOOL_WRITE_FILE, "content", "string", REQUEST_CONTENT, true, "All of the file"},
};

const struct mcp_argument *mcp_argument_named(const char *tool, const char *name)
{
    FOR_EACH (row, arguments)
        if (streq(row->tool, tool) && streq(row->name, name))
            return row;
    return NULL;
}

bool mcp_tool_exists(const char *name)
{
    FOR_EACH (tool, tools)
        if (streq(tool->name, name))
            return true;
    return false;
}

json_t *mcp_tools_list(void)
{
    json_t *list = json_array();
    FOR_EACH (tool, tools) {
        json_t *properties = json_object(), *required = json_array();
        FOR_EACH (row, arguments) {
            if (!streq(row->tool, tool->name))
                continue;
            json_object_set_new(properties, row->name,
                                json_pack("{s:s, s:s}", "type", row->type, "description", row->description));
            if (row->is_required)
                json_array_append_new(required, json_string(row->name));
        }
        json_array_append_new(list, json_pack("{s:s, s:s, s:{s:s, s:o, s:o, s:b}, s:{s:b}}", "name",
                                              tool->name, "description", tool->description, "inputSchema",
                                              "type", "object", "properties", properties, "required",
                                              required, "additionalProperties", false, "annotations",
                                              "readOnlyHint", tool->only_reads));
    }
    return list;
}

static int check_arguments(const struct mcp_request *request)
{
    const struct buf *fields = request->fields;
    if (fields[REQUEST_BAD_ARGUMENT].data)
        return fail("%s", fields[REQUEST_BAD_ARGUMENT].data);
    FOR_EACH (row, arguments) {
        const struct buf *value = &fields[row->field];
        if (!streq(row->tool, fields[REQUEST_TOOL].data))
            continue;
        if (row->is_required && !value->data)
            return fail("'%s' is required", row->name);
        if (value->data && row->field != REQUEST_CONTENT && strlen(value->data) != value->length)
            return fail("'%s' has a NUL in it", row->name);
    }
    return 0;
}

int mcp_tool_prepare(const struct mcp_request *request, struct call *call, struct caller *caller)
{
    const struct buf *fields = request->fields;
    if (check_arguments(request) < 0)
        return -1;
    call->tool = xstrdup(fields[REQUEST_TOOL].data);
    call->max_bytes = caller->max_kept = MAX_FILE_BYTES;
    if (streq(call->tool, TOOL_DIFF))
        return 0;
    if (!streq(call->tool, TOOL_EXEC)) {
        strv_add(&call->words, fields[REQUEST_PATH].data);
        buf_add(&call->input, fields[REQUEST_CONTENT].data ?: "", fields[REQUEST_CONTENT].length);
        if (streq(call->tool, TOOL_WRITE_FILE))
            call->max_bytes = call->input.length;
        return 0;
    }
    strv_add(&call->words, fields[REQUEST_COMMAND].data);
    call->is_line = true;
    call->in_background = fields[REQUEST_BACKGROUND].data != NULL;
    call->cwd = fields[REQUEST_CWD].data ? xstrdup(fields[REQUEST_CWD].data) : NULL;
    caller->max_kept = MAX_OUTPUT_BYTES;
    const char *given = fields[REQUEST_TIMEOUT].data;
    double seconds = given ? strtod(given, NULL) : call->in_background ? 0 : DEFAULT_TIMEOUT_SECONDS;
    if (given && !(seconds >= 0.001 && seconds <= 1e9))
        return fail("'timeout' must be a number of seconds, and more than 0");
    call->timeout = (uint64_t)(seconds * (double)SECOND);
    return 0;
}

static json_t *text_result(const struct buf *text, bool is_error)
{
    return json_pack("{s:[{s:s, s:o}], s:b}", "content", "type", "text", "text", json_data(text), "isError",
                     is_error);
}

json_t *mcp_tool_failure(void)
{
    AUTO_BUF struct buf text = {0};
    buf_puts(&text, last_error()->message);
    return text_result(&text, true);
}

/* Begins a line of cordon's own, after whatever the command printed. */
static void add_remark(struct buf *text, const char *remark)
{
    buf_join(text, text->length && text->data[text->length - 1] != '\n' ? "\n[" : "[", remark, "]\n");
}

static json_t *describe_command(const struct caller *caller)
{
    const struct call_result *result = &caller->result;
    const struct buf *out = &caller->output[CALLER_STDOUT], *errors = &caller->output[CALLER_STDERR];
    AUTO_BUF struct buf text = {0};
    AUTO_FREE char *status = xformat("exit code %d", result->exit_code);
    if (caller->is_truncated)
        add_remark(&text, "the output was too long, and this is only its end");
    buf_add(&text, out->data ?: "", out->length);
    if (errors->length) {
        add_remark(&text, "stderr");
        buf_add(&text, errors->data, errors->length);
    }
    if (result->end == CALL_IN_BACKGROUND)
        add_remark(&text, "started in the background");
    else if (result->end != CALL_EXITED)
        add_remark(&text, result->why.message);
    else if (result->exit_code || !text.length)
        add_remark(&text, status);
    return text_result(&text, result->end != CALL_IN_BACKGROUND &&
                                  (result->end != CALL_EXITED || result->exit_code));
}

/* What the model has read is no review, so it must not become what a bare `apply` takes. */
static json_t *make_patch(const struct run_id *run)
{
    struct process child;
    int ends[2];
    AUTO_BUF struct buf patch = {0};
    if (pipe2(ends, O_CLOEXEC) < 0) {
        fail_errno("cannot make the patch");
        return mcp_tool_failure();
    }
    int result = process_spawn(
        &child, &(struct spawn){.program = own_program(),
                                .argv = (char *[]){"cordon", "diff", "--peek", (char *)run->text, NULL},
                                .envp = environ,
                                .fds = (int[]){-1, ends[1], STDERR_FILENO},
                                .fd_count = 3});
    close(ends[1]);
    bool is_whole = result == 0 && read_all(ends[0], &patch, MAX_FILE_BYTES) == 0;
    close(ends[0]);
    if (result < 0 || process_wait(&child) != 0 || !is_whole) {
        fail(is_whole ? "the patch could not be made"
                      : "the patch is too long. Use git in the sandbox to see parts of it");
        return mcp_tool_failure();
    }
    if (!patch.length)
        add_remark(&patch, "nothing has changed");
    return text_result(&patch, false);
}

json_t *mcp_tool_result(const char *tool, const struct caller *caller, const struct run_id *run)
{
    const struct buf *contents = &caller->output[CALLER_STDOUT];
    if (streq(tool, TOOL_EXEC))
        return describe_command(caller);
    error_restore(&caller->result.why);
    if (caller->result.end != CALL_EXITED)
        return mcp_tool_failure();
    if (streq(tool, TOOL_DIFF))
        return make_patch(run);
    if (streq(tool, TOOL_WRITE_FILE))
        return text_result(&(struct buf){"Written.", strlen("Written."), 0}, false);
    if (!caller->is_truncated && utf8_valid(contents->data ?: "", contents->length))
        return text_result(contents, false);
    fail("the file is not UTF-8 text. Read it with exec, through base64 or od");
    return mcp_tool_failure();
}
