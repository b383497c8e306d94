#include "cli/run.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/base/path.h"

#include <stdio.h>

#define DEFAULT_IDLE_TIME (3600 * SECOND)
#define FORKED_WITHOUT_EXEC 0x40 /* among a process's flags */

static const struct option_row options[] = {
    RUN_OPTIONS,
    {"owner", "PID", "End it when this process ends, or with none, only when it is idle; else the caller",
     false},
    OPTION_JSON,
    OPTIONS_END,
};

struct ancestor {
    char name[17];
    pid_t parent;
    unsigned long flags;
};

static struct ancestor read_ancestor(pid_t pid)
{
    char path[32], text[512];
    struct ancestor ancestor = {0};
    AUTO_STRV struct strv fields = {0};
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    char *name_end = read_short_file(AT_FDCWD, path, text, sizeof text) < 0 ? NULL : strrchr(text, ')');
    strv_split(&fields, name_end ?: "", " ");
    if (!name_end || fields.count < 8)
        return ancestor;
    *name_end = '\0';
    snprintf(ancestor.name, sizeof ancestor.name, "%s", strchr(text, '(') + 1);
    ancestor.parent = (pid_t)strtol(fields.items[2], NULL, 10);
    ancestor.flags = strtoul(fields.items[7], NULL, 10);
    return ancestor;
}

static bool is_one_of(const char *name, const char *names)
{
    AUTO_STRV struct strv list = {0};
    strv_split(&list, names, " ");
    return strv_contains(&list, name);
}

static bool is_shell(pid_t pid)
{
    AUTO_FREE char *link = xformat("/proc/%d/exe", pid), *program = read_link(AT_FDCWD, link);
    return program && is_one_of(path_name(program), "sh bash dash ash zsh ksh ksh93 mksh fish busybox");
}

/* The subshell of $(cordon create | jq ...), and a wrapper such as timeout, end as soon as this does. */
static pid_t find_caller(void)
{
    for (pid_t pid = getppid();;) {
        struct ancestor one = read_ancestor(pid);
        bool is_subshell = (one.flags & FORKED_WITHOUT_EXEC) &&
                           streq(one.name, read_ancestor(one.parent).name) && is_shell(pid);
        if (!one.parent || !(is_subshell || is_one_of(one.name, "timeout time sudo doas runuser xargs")))
            return pid;
        pid = one.parent;
    }
}

static int choose_owner(const char *given, pid_t *owner)
{
    char *end;
    if (!given || streq(given, "none")) {
        *owner = given ? 0 : find_caller();
        return 0;
    }
    long number = strtol(given, &end, 10);
    *owner = (pid_t)number;
    return *end || number <= 0 || number != *owner
               ? fail("--owner: '%s' is neither a process id nor 'none'", given)
               : 0;
}

static int create(const struct arguments *arguments)
{
    static struct sandbox_spec spec = {.detach = true, .default_idle_time = DEFAULT_IDLE_TIME};
    spec.announces_as_json = argument(arguments, "json") != NULL;
    if (choose_owner(argument(arguments, "owner"), &spec.owner.pid) < 0)
        return -1;
    return run_from_arguments(&spec, arguments);
}

static const struct example examples[] = {
    {"Make a sandbox for this shell, to use with exec and cp",
     "cordon create --name work --limit tool_calls=200"},
    {"Fork its files into another", "cordon create --from work --name trial"},
    EXAMPLES_END,
};

const struct command command_create = {
    .name = "create",
    .operands = "",
    .summary = "Start an idle sandbox, whose commands are judged as tool calls",
    .options = options,
    .run = create,
    .examples = examples,
};
