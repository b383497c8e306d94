#include "trusted/exec/call_rules.h"

#include "common/base/path.h"
#include "common/base/text.h"
#include "common/yaml/document.h"

static int check_variable(const char *assignment, const struct policy *policy)
{
    AUTO_FREE char *name = variable_name(assignment);
    if (!strchr(assignment, '='))
        return fail("the variable %s has no value", name);
    const char *fixed = strv_variable(&policy->ceiling.env, name);
    if (fixed && !streq(fixed, strchr(assignment, '=') + 1))
        return fail("%s cannot be set: the ceiling fixes it", name);
    return check_variable_name(name) < 0 ? -1 : check_variable_is_settable(name);
}

int call_check(const struct call *call, const struct policy *policy, const struct routes *routes)
{
    enum job_kind kind = call_job_kind(call);
    if (kind == JOB_KIND_IDLE)
        return streq(call->tool, TOOL_DIFF) ? 0 : fail("there is no tool named %s", call->tool);
    if (!call->words.count || (!*call->words.items[0] && kind != JOB_KIND_SHELL_LINE))
        return fail("the %s is empty", kind >= JOB_KIND_READ ? "path" : "command");
    if ((kind == JOB_KIND_SHELL_LINE && call->words.count > 1) ||
        (kind >= JOB_KIND_READ && call->in_background))
        return fail("the call is malformed");
    STRV_FOR_EACH (assignment, &call->env)
        if (check_variable(*assignment, policy) < 0)
            return -1;
    STRV_FOR_EACH (key, &routes->secrets)
        if (call->input.length && memmem(call->input.data, call->input.length, *key, strlen(*key)))
            return fail("the input holds a real key, which must not enter the sandbox");
    return routes_check_leaks(routes, &call->env, &call->words);
}

/* A hook reads one line for the shell, however the command was given. */
static char *command_line(const struct call *call)
{
    char *const *words = call->words.items;
    const char *program = path_name(words[0]);
    bool is_shell = call->words.count == 3 && streq(words[1], "-c") && *words[2] != '-' &&
                    (streq(program, "sh") || streq(program, "bash"));
    return call->is_line ? xstrdup(words[0])
           : is_shell    ? xstrdup(words[2])
                         : text_shell_command(&call->words);
}

void call_describe(const struct call *call, bool has_stream, struct outside_call *described)
{
    enum job_kind kind = call_job_kind(call);
    json_auto_t *input = json_object();
    AUTO_STRV struct strv names = {0};
    if (kind >= JOB_KIND_READ) {
        json_set_bytes(input, "path", call->words.items[0]);
    } else if (kind != JOB_KIND_IDLE) {
        AUTO_FREE char *line = command_line(call);
        json_set_bytes(input, "command", line);
    }
    if (kind == JOB_KIND_PROGRAM)
        json_set_strv(input, "argv", &call->words);
    if (kind == JOB_KIND_WRITE_TREE && call->words.count > 1)
        json_set_bytes(input, "name", call->words.items[1]);
    if (call->cwd)
        json_set_bytes(input, "cwd", call->cwd);
    if (call->in_background)
        json_object_set_new(input, "background", json_true());
    if (call->is_tree)
        json_object_set_new(input, "recursive", json_true());
    if (has_stream)
        json_object_set_new(input, "streamed_input", json_true());
    if (call->input.length)
        json_set_data(input, kind == JOB_KIND_WRITE ? "content" : "input", &call->input);
    described->name = call->tool;

    /* A variable's value may be a secret, so the log gets only its name. */
    STRV_FOR_EACH (assignment, &call->env)
        strv_take(&names, variable_name(*assignment));
    if (names.count) {
        json_set_strv(input, "env", &names);
        json_add(&described->logged, input, JSON_ENSURE_ASCII);
        json_set_strv(input, "env", &call->env);
    }
    json_add(&described->input, input, JSON_ENSURE_ASCII);
}
