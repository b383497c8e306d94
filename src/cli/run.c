#include "cli/run.h"

#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/base/process.h"
#include "trusted/exec/attach.h"
#include "trusted/gate/review.h"
#include "trusted/proof/findings.h"
#include "trusted/proof/targets.h"
#include "trusted/record/index.h"
#include "trusted/record/record_json.h"
#include "trusted/snapshot/drift.h"
#include "trusted/supervisor/run.h"

#include <signal.h>

static const struct option_row options[] = {
    RUN_OPTIONS,
    {"detach", NULL, "Run in the background, and print the run's id", false},
    {"tty", NULL, "Give it a terminal that you can leave with Ctrl-\\, and return to with attach", false},
    OPTIONS_END,
};

/* A variable's value may be a secret, so it is not repeated. */
static void remember_flags(struct strv *flags, const struct arguments *arguments)
{
    for (size_t i = 0; i < arguments->options.count; i += 2) {
        const char *name = arguments->options.items[i], *value = arguments->options.items[i + 1];
        if (!is_policy_option(name) && !streq(name, "input") && !streq(name, "finding") &&
            !streq(name, "agent") && !streq(name, "tty"))
            continue;
        const char *equals = streq(name, "env") ? strchr(value, '=') : NULL;
        strv_take(flags, xformat("--%s", name));
        strv_take(flags, equals ? xformat("%.*s=...", (int)(equals - value), value) : xstrdup(value));
    }
}

/* A run must not start from half of another's changes. */
static int recover_project(const char *project)
{
    AUTO_STATE struct state state = {.path = state_locate(), .fd = -1};
    state.fd = state.path ? open(state.path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    return state.fd < 0 ? 0 : apply_recover(&state, project);
}

static int add_findings(struct sandbox_spec *spec, const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    const struct finding_store findings = {&state, spec->project.path};
    struct role *role = &spec->policy.role;
    if (state_open(&state) < 0 || targets_complete(&spec->policy, &state, spec->project.path) < 0)
        return -1;
    for (size_t i = 0; i < arguments->options.count; i += 2) {
        AUTO_STRV struct strv targets = {0};
        if (!streq(arguments->options.items[i], "finding"))
            continue;
        json_auto_t *finding = finding_load(&findings, arguments->options.items[i + 1]);
        if (!finding)
            return -1;
        finding_list_targets(finding, &targets);
        STRV_FOR_EACH (name, &targets)
            if (!target_find(role->targets, *name))
                return -1;
        strv_add_once(&role->findings, json_get_text_or_empty(finding, "signature"));
    }
    findings_give(&findings, &role->findings, &spec->given);
    return 0;
}

static int record_file = -1; /* for --record, until that is written */
static struct error record_error;

/* Even a refusal leaves a record there, so that a script can always read an outcome. */
static void write_record(const struct record *record)
{
    struct error cause = *last_error();
    if (record_file < 0)
        return;
    json_auto_t *refusal = json_pack("{s:i, s:n, s:s, s:n, s:i, s:o}", "format", RECORD_FORMAT, "id",
                                     "outcome", outcome_name(OUTCOME_ERROR), "limit", "exit_code",
                                     STATUS_ERROR, "reason", json_text(cause.message));
    AUTO_BUF struct buf line = {0};
    json_auto_t *json = record ? record_to_json(record) : NULL;
    json_add_line(&line, json ?: refusal);
    if (write_all(record_file, line.data, line.length) < 0) {
        fail_errno("--record: cannot write the record");
        record_error = *last_error();
    }
    close_fd(&record_file);
    error_restore(&cause);
}

static int execute(struct sandbox_spec *spec, const struct arguments *arguments, struct run_result *result)
{
    spec->command = arguments->operands;
    spec->on_recorded = write_record;
    spec->takes_grants = true;
    spec->keeps_conversations = true;
    spec->agent = argument(arguments, "agent");
    spec->name = argument(arguments, "name");
    spec->from = argument(arguments, "from");
    spec->quiet = argument(arguments, "quiet") != NULL;
    spec->detach |= argument(arguments, "detach") != NULL;
    /* In a pipeline there is no terminal to leave, and an alias with --tty must work there too. */
    spec->has_screen = argument(arguments, "tty") && (spec->detach || attach_check_terminal() == 0);
    if (spec->has_screen && !env_value("TERM"))
        setenv("TERM", "xterm-256color", 1);
    spec->syncs = argument(arguments, "sync") != NULL;
    remember_flags(&spec->flags, arguments);
    for (size_t i = 0; i < arguments->options.count; i += 2)
        if (streq(arguments->options.items[i], "input"))
            strv_add(&spec->inputs, arguments->options.items[i + 1]);
    if ((spec->name && index_check_name(spec->name) < 0) || project_find(&spec->project) < 0 ||
        recover_project(spec->project.path) < 0 ||
        policy_from_arguments(&spec->policy, arguments, spec->project.path, NULL) < 0)
        return -1;
    if (argument(arguments, "finding") && add_findings(spec, arguments) < 0)
        return fail_context("--finding");
    /* A caller that waits for the end of a pipe must not wait for a run in the background. */
    if (spec->detach || spec->has_screen) {
        unsigned kept = record_file < 0 ? STDERR_FILENO : (unsigned)record_file;
        close_range(STDERR_FILENO + 1, kept - 1, 0);
        close_range(kept + 1, ~0U, 0);
    }
    if (spec->owner.pid && (spec->owner.pidfd = pidfd_of(spec->owner.pid)) < 0)
        return fail_errno("cannot watch its owner, process %d", spec->owner.pid);
    if (snapshot_choose(spec, argument(arguments, "current-files") != NULL) < 0)
        return -1;
    return run_execute(spec, result);
}

/* In a process of its own, since a process can supervise only one run, and publishing starts more. */
static int publish_if_asked(const struct role *role, const struct record *record)
{
    if (role->choices[CHOICE_GATE] != GATE_PROPOSE || !role->publish.is_automatic || !record ||
        !record->changeset.withheld)
        return 0; /* commits are among what is withheld */
    struct process child;
    struct spawn spawn = {.program = own_program(),
                          .argv = (char *[]){"cordon", "publish", "--if-any", (char *)record->id.text, NULL},
                          .envp = environ,
                          .fds = (int[]){-1, STDERR_FILENO, STDERR_FILENO},
                          .fd_count = 3,
                          .directory = "."};
    if (process_spawn(&child, &spawn) < 0)
        return -1;
    return process_wait(&child) == 0 ? 0 : STATUS_ERROR;
}

int run_from_arguments(struct sandbox_spec *spec, const struct arguments *arguments)
{
    /* Emptied now, so that an earlier run's record cannot pass for this one's if the supervisor dies. */
    const char *path = argument(arguments, "record");
    record_file = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY | O_CLOEXEC, 0666) : -1;
    if (path && record_file < 0)
        return fail_errno("--record: cannot write %s", path);
    struct run_result result = {0};
    int status = execute(spec, arguments, &result);
    write_record(NULL);
    if (*record_error.message) {
        error_restore(&record_error);
        return -1;
    }
    /* The terminal was raw, so the script or loop around cordon has not heard of the Ctrl-C yet. */
    if (result.was_interrupted)
        kill(0, SIGINT);
    return status ?: publish_if_asked(&spec->policy.role, result.record);
}

static int run(const struct arguments *arguments)
{
    static struct sandbox_spec spec;
    return run_from_arguments(&spec, arguments);
}

static const struct example examples[] = {
    {"Let an agent work on a private view of the project",
     "cordon run -- claude -p \"fix the overflow in parse.c\""},
    {"Bound its time and its spending, and name the run",
     "cordon run --limit wall_time=30m --limit cost=5 --name fix -- codex exec \"make the tests pass\""},
    {"Grant one host and one directory",
     "cordon run --allow docs.example.org --read /opt/corpus -- make test"},
    {"Look round in what an earlier run left", "cordon run --from fix -- bash"},
    EXAMPLES_END,
};

const struct command command_run = {
    .name = "run",
    .operands = "[--] COMMAND...",
    .summary = "Run a command in a sandbox, with this project as its workspace",
    .options = options,
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run,
    .examples = examples,
};
