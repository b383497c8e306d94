#include "cli/policy_options.h"

#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/base/text.h"
#include "features/flow/flow.h"
#include "features/flow/summary.h"
#include "trusted/cluster/kubectl.h"
#include "trusted/gate/review.h"
#include "trusted/policy_file/read.h"
#include "trusted/proof/targets.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static const struct option_row options[] = {
    {"policy", "FILE", "Use this policy, and not the project's cordon.yaml", false},
    {"limit", "NAME=VALUE", "Set a limit for the whole flow, such as cost=5", true},
    {"allow-emulation", NULL, "Run proofs of concept in a VM even without KVM", false},
    {"audit-key", "FILE", "Sign each run's audit log with this Ed25519 key", false},
    {"on", "kubernetes", "Start each run as a Job, in the policy's 'cluster'; or 'here'", false},
    {"projects", "FILE", "Work on each checkout that this file lists, under the one policy and budget",
     false},
    {"detach", NULL, "Print the flow's id, and leave it going in the background", false},
    {"resume", NULL, "Go on with the latest flow of that name, or with the one of that id", false},
    {"current-files", NULL, "Go on although the project has changed, or has drifted from its lock", false},
    {"unfinished", NULL, "Hand on what runs that were cut short have left; the flow stays incomplete", false},
    {"list", NULL, "List this project's flows, newest first", false},
    {"quiet", NULL, "Print no progress, and no summary unless the flow is incomplete", false},
    OPTION_JSON,
    OPTIONS_END,
};

static struct flow flow; /* its runs refer to it */

static int list(const json_t *flows, bool as_json)
{
    size_t index;
    const json_t *one;
    if (as_json) {
        json_print(flows);
        return 0;
    }
    printf("%-12s  %-16s  %-10s  %-20s  %-12s  %s\n", "FLOW", "NAME", "OUTCOME", "STARTED", "NOT EXAMINED",
           "PENDING");
    json_array_foreach (flows, index, one)
        printf("%-12s  %-16s  %-10s  %.19sZ  %-12ju  %zu\n", json_get_text_or_empty(one, "id"),
               json_get_text_or_empty(one, "name"), json_get_text_or_empty(one, "outcome"),
               json_get_text_or_empty(one, "started"), (uintmax_t)json_get_number(one, "not_examined_count"),
               json_array_size(json_object_get(one, "pending")));
    return 0;
}

/* By name, and failing that by id. */
static const json_t *find_earlier(const json_t *flows, const char *text)
{
    size_t index;
    const json_t *one;
    struct run_id id;
    json_array_foreach (flows, index, one)
        if (!text || streq(json_get_text_or_empty(one, "name"), text))
            return one;
    if (!text)
        fail("there has been no flow in %s", flow.project.path);
    if (!text || flow_resolve(&flow.state, text, &id) < 0)
        return NULL;
    json_array_foreach (flows, index, one)
        if (streq(json_get_text_or_empty(one, "id"), id.text))
            return one;
    fail("flow %s is another project's", id.text);
    fail_remedy("Change to that directory first.");
    return NULL;
}

/* What was given before holds again, so that no limit is lost by leaving its flag out. */
static void gather_flags(const struct arguments *arguments, const json_t *earlier)
{
    AUTO_STRV struct strv before = {0};
    AUTO_FREE char *here = getcwd(NULL, 0);
    json_get_strv(earlier, "flags", &before);
    for (size_t i = 0; i + 1 < before.count; i += 2) {
        if (streq(before.items[i], "limit") || !argument(arguments, before.items[i])) {
            strv_add(&flow.flags, before.items[i]);
            strv_add(&flow.flags, before.items[i + 1]);
        }
    }
    for (size_t i = 0; i < arguments->options.count; i += 2) {
        const char *name = arguments->options.items[i], *value = arguments->options.items[i + 1];
        if (!is_policy_option(name) && !streq(name, "on") && !streq(name, "projects"))
            continue;
        bool is_path =
            *value && (streq(name, "policy") || streq(name, "projects") || streq(name, "audit-key"));
        strv_add(&flow.flags, name);
        strv_take(&flow.flags, is_path ? path_absolute(value, here ?: "/") : xstrdup(value));
    }
}

static int take_limits(void)
{
    flow.limits = flow.definition->limits;
    for (size_t i = 0; i < flow.flags.count; i += 2) {
        const char *assignment = flow.flags.items[i + 1];
        AUTO_FREE char *name = variable_name(assignment);
        if (!streq(flow.flags.items[i], "limit"))
            continue;
        if (!assignment[strlen(name)])
            return fail("--limit: '%s' is not NAME=VALUE, such as cost=5", assignment);
        if (flow_set_limit(&flow.limits, name, assignment + strlen(name) + 1) < 0)
            return fail_context("--limit");
    }
    return 0;
}

/* The policy is always the one that was named, or that of the directory in which the flow was started. */
static int read_stage(struct stage *stage, const struct arguments *for_runs)
{
    size_t index = (size_t)(stage - flow.stages), count = flow.definition->stage_count;
    struct flow_project *project = stage->project = &flow.projects[index / count];
    stage->definition = &flow.definition->stages[index % count];
    stage->name = path_join(project->label ?: "", stage->definition->name);
    if (policy_start(&stage->policy, stage->definition->role) < 0 ||
        policy_add_arguments(&stage->policy, for_runs, flow.project.path, NULL) < 0)
        return fail_context("stage %s", stage->definition->name);
    if (project->problem)
        return 0;
    if (index % count == 0 && apply_recover(&flow.state, project->path) < 0)
        return flow_drop_project(&flow, project);
    if (targets_complete(&stage->policy, &flow.state, project->path) == 0)
        return 0;
    fail_context("stage %s", stage->definition->name);
    return flow_drop_project(&flow, project);
}

/* A resumption goes where the flow went before, unless the policy now says where, or --on is given again. */
static int open_cluster(struct cluster *cluster, const char *name, const json_t *earlier)
{
    if (!name || streq(name, "here"))
        return 0;
    if (!cluster->context) {
        cluster->context = json_get_bytes(earlier, "context");
        cluster->namespace = cluster->namespace ?: json_get_bytes(earlier, "namespace");
    }
    flow.cluster = cluster;
    return cluster_open(cluster, name);
}

static int read_policies(const char *name, const json_t *earlier_cluster, const json_t *earlier_projects)
{
    static struct policy whole;
    static struct arguments for_runs;
    for (size_t i = 0; i < flow.flags.count; i += 2) {
        if (!streq(flow.flags.items[i], "limit")) {
            strv_add(&for_runs.options, flow.flags.items[i]);
            strv_add(&for_runs.options, flow.flags.items[i + 1]);
        }
    }
    if (policy_from_arguments(&whole, &for_runs, flow.project.path, NULL) < 0 ||
        !(flow.definition = flow_definition_find(&whole.flows, name)))
        return -1;
    if (open_cluster(&whole.cluster, argument(&for_runs, "on"), earlier_cluster) < 0 ||
        flow_read_projects(&flow, argument(&for_runs, "projects"), earlier_projects) < 0)
        return -1;
    flow.stages = xcalloc(flow.project_count * flow.definition->stage_count, sizeof *flow.stages);
    STAGES_FOR_EACH (stage, &flow)
        if (read_stage(stage, &for_runs) < 0)
            return -1;
    return take_limits();
}

static struct {
    int parent; /* the pipe to the process that the user waits for */
    bool as_json;
} detached;

static void leave_terminal(const struct flow *begun)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (!begun->quiet)
        say("it goes on in the background. Follow it with 'cordon top', or: cordon wait %s", begun->id.text);
    if (detached.as_json)
        json_print(begun->json);
    else
        puts(begun->id.text);
    fflush(stdout);
    setsid();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    write_all(detached.parent, "", 1);
    close_fd(&detached.parent);
}

/* Only the new process returns. Until the flow has begun, its errors and its status are the user's to see. */
static int detach(bool as_json)
{
    int ends[2], status;
    char byte;
    signal(SIGCHLD, SIG_DFL);
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (child < 0)
        return fail_errno("cannot detach");
    close(ends[child != 0]);
    if (child > 0)
        _exit(read(ends[0], &byte, 1) == 1 ? 0 : wait(&status) < 0 ? STATUS_ERROR : shell_status(status));
    detached.parent = ends[1];
    detached.as_json = as_json;
    flow.on_begun = leave_terminal;
    return 0;
}

static int execute(const struct arguments *arguments, const char *name, const json_t *earlier)
{
    struct run_id resumed;
    bool is_resumed = run_id_parse(json_get_text_or_empty(earlier, "id"), &resumed);
    flow.quiet = argument(arguments, "quiet") != NULL;
    flow.current_files = argument(arguments, "current-files") != NULL;
    flow.takes_unfinished = argument(arguments, "unfinished") != NULL;
    gather_flags(arguments, earlier);
    if ((argument(arguments, "detach") && detach(argument(arguments, "json") != NULL) < 0) ||
        read_policies(name, argument(arguments, "on") ? NULL : json_object_get(earlier, "cluster"),
                      argument(arguments, "projects") ? NULL : json_object_get(earlier, "projects")) < 0)
        return -1;
    int status = flow_execute(&flow, is_resumed ? &resumed : NULL);
    if (status < 0)
        return -1;
    AUTO_FREE char *summary = flow_describe(flow.json);
    if (status || !flow.quiet)
        say("%s", summary);
    if (argument(arguments, "json"))
        json_print(flow.json);
    return status;
}

static int flow_command(const struct arguments *arguments)
{
    const char *name = arguments->operands.count ? arguments->operands.items[0] : NULL;
    json_auto_t *flows = json_array();
    bool lists = argument(arguments, "list") != NULL, resumes = argument(arguments, "resume") != NULL;
    if (lists && (name || resumes))
        return fail("--list goes with no NAME, and without --resume");
    /* A flow over other projects may be started from anywhere, such as the home. Each run checks its own. */
    bool may_be_elsewhere = argument(arguments, "projects") || lists || resumes;
    if ((may_be_elsewhere ? project_find(&flow.project) < 0 || state_open(&flow.state) < 0
                          : open_project(&flow.project, &flow.state) < 0) ||
        ((lists || resumes) && flow_list(&flow.state, flow.project.path, flows) < 0))
        return -1;
    if (lists)
        return list(flows, argument(arguments, "json") != NULL);
    if (!resumes)
        return execute(arguments, name, NULL);
    const json_t *earlier = find_earlier(flows, name);
    return earlier ? execute(arguments, json_get_text_or_empty(earlier, "name"), earlier) : -1;
}

static const struct example examples[] = {
    {"Start the policy's flow named audit, with one budget for all its runs",
     "cordon flow audit --limit cost=5"},
    {"Audit each checkout in a list, on the cluster that kubectl reaches",
     "cordon flow audit --policy audit.yaml --projects checkouts.txt --on kubernetes"},
    {"Go on with the latest flow, and repeat no completed run", "cordon flow --resume"},
    EXAMPLES_END,
};

const struct command command_flow = {
    .name = "flow",
    .operands = "[NAME]",
    .summary = "Run several roles, in sequence and in parallel, under one budget",
    .options = options,
    .max_operands = 1,
    .run = flow_command,
    .examples = examples,
};
