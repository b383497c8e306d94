#include "cli/cli.h"

#include "record/index.h"
#include "run/run.h"

static const struct option_row options[] = {
    {"policy", "FILE", "Take models, limits and grants from this file", false},
    {"name", "NAME", "Name the run", false},
    {"model", "NAME", "Let the command reach this model, through the proxy", true},
    {"limit", "NAME=VALUE", "Set a limit, such as wall_time=10m", true},
    {"env", "NAME[=VALUE]", "Set a variable inside, or pass one in", true},
    {"read", "PATH", "Show this file or directory inside, read-only", true},
    {"quiet", NULL, "Print no banner, and no summary unless the run is cut short", false},
    OPTIONS_END,
};

static const struct {
    const char *option;
    int (*apply)(struct policy *policy, const char *value);
} layers[] = {
    {"model", policy_grant_model},
    {"limit", policy_set_limit},
    {"env", policy_set_variable},
    {"read", policy_grant_read},
};

static int build_policy(struct policy *policy, const struct arguments *arguments, const char *project)
{
    const char *file = argument(arguments, "policy");
    policy_init(policy);
    if (policy_check_unread(project, file != NULL) < 0 || (file && policy_load(policy, file) < 0))
        return -1;
    for (size_t i = 0; i < arguments->options.count; i += 2)
        FOR_EACH (layer, layers)
            if (streq(layer->option, arguments->options.items[i]) &&
                layer->apply(policy, arguments->options.items[i + 1]) < 0)
                return fail_context("--%s", layer->option);
    return 0;
}

static int run(const struct arguments *arguments)
{
    static struct run_options request;
    request.command = arguments->operands;
    request.name = argument(arguments, "name");
    request.quiet = argument(arguments, "quiet") != NULL;
    if ((request.name && index_check_name(request.name) < 0) || project_find(&request.project) < 0 ||
        build_policy(&request.policy, arguments, request.project.path) < 0)
        return -1;
    return run_execute(&request);
}

const struct command command_run = {
    "run",
    "[--] COMMAND...",
    "Run a command in a sandbox, with this project as its workspace",
    options,
    1,
    SIZE_MAX,
    run,
};
