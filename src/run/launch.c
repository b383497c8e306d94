/* Starting a run. The sandbox's first process is cloned early, and builds its mounts while this goes on. */
#include "run/run.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "record/index.h"
#include "record/terms.h"
#include "run/exec.h"
#include "run/halt.h"
#include "run/settle.h"
#include "workspace/gitconfig.h"

#include <signal.h>
#include <sys/param.h>

/*
 * Hard stops for when the supervisor is too slow, or is stopped. A command could swallow the error that one
 * gives, so they lie further past the limit than it can get between two samples.
 */
#define SPARE_BYTES ((uint64_t)1 << 30)
#define SPARE_TASKS 1024

static uint64_t beyond(uint64_t limit, uint64_t spare)
{
    return limit == UNLIMITED ? UNLIMITED : limit + spare;
}

static int start_container(struct run *run)
{
    const struct role *role = &run->options->policy.role;
    AUTO_BUF struct buf identity = {0};
    AUTO_STRV struct strv files = {0};
    struct process_mark mark;
    if (gateway_open(&run->gateway, &role->ports) < 0 ||
        routes_add_files(&run->gateway.routes, &run->job.env, &files) < 0)
        return -1;
    if (run->gateway.proxy.pid && process_mark_make(run->gateway.proxy.pid, &mark) == 0)
        live_write(run->note, proxy, &mark);
    strv_add(&files, SANDBOX_BRIEFING);
    strv_add(&files, run->briefing);
    gitconfig_add_identity(&identity, run->options->project.path, run->principal);
    AUTO_FREE char *stage = xformat("%s/runs/%s", run->state.path, run->record.id.text);
    bool is_nested = role->choices[CHOICE_NESTED] && !run->guest.is_wanted;
    struct container_spec spec = {
        .layout = &run->sight.layout,
        .stage = stage,
        .gitconfig = identity.data,
        .files = &files,
        .listen = run->gateway.routes.config != NULL,
        .ports = &role->ports,
        .has_inputs = inputs_are_mounted(run),
        .is_jail = run->guest.is_wanted,
        .read_only = role->choices[CHOICE_CAPABILITY] == CAPABILITY_READ && !run->guest.is_wanted,
        .is_copy = role->choices[CHOICE_WORKSPACE] == WORKSPACE_COPY,
        .has_earlier_changes = run->options->from != NULL,
        .nested = is_nested,
        .bar_cgroups = is_nested && cgroup_is_users_own(),
        .cgroup = cgroup_clone_target(&run->cgroup),
        .most_temporary = beyond(MIN(run->limits.of[LIMIT_MEMORY], run->limits.of[LIMIT_DISK]), SPARE_BYTES),
        .most_tasks = beyond(run->bounds.of[LIMIT_PROCESSES], SPARE_TASKS),
    };
    return container_start(&run->container, &spec);
}

static int make_cgroups(struct run *run)
{
    AUTO_STRV struct strv paths = {0};
    struct live_note note = {0};
    cgroup_plan(&run->cgroup, run->record.id.text, &run->limits, &paths);
    AUTO_FREE char *list = strv_join(&paths, "\n");
    if (strlen(list) >= sizeof note.cgroups)
        return fail("the paths of this process's cgroups are too long");
    memcpy(note.cgroups, list, strlen(list) + 1);
    if (paths.count && live_write(run->note, cgroups, note.cgroups) < 0)
        return fail_errno("cannot note the run's cgroups");
    cgroup_create(&run->cgroup, &run->bounds);
    return 0;
}

static void set_start_time(struct run *run)
{
    uint64_t now = clock_wall();
    json_set_text(run->record.json, "started", clock_format(now).text);
    json_set_number(run->record.json, "started_ns", now);
}

/* The files in the project that the policy consists of, by each name that leads to them. */
static void set_policy_paths(json_t *json, const struct run_options *options)
{
    AUTO_STRV struct strv named = {0};
    AUTO_STRV struct strv inside = {0};
    strv_add_all(&named, &options->policy.host_files);
    if (options->policy.file)
        strv_add(&named, options->policy.file);
    STRV_FOR_EACH (path, &named) {
        AUTO_FREE char *real = realpath(*path, NULL);
        const char *names[] = {path_below(*path, options->project.path),
                               path_below(real ?: "", options->project.path)};
        FOR_EACH (name, names)
            if (*name && **name)
                strv_add_once(&inside, *name);
    }
    json_set_strv(json, "policy_paths", &inside);
}

static json_t *first_record(const struct run *run, const json_t *policy)
{
    static const char *const unknown[] = {"started",   "started_ns",        "ended",    "limit",     "reason",
                                          "exit_code", "command_exit_code", "snapshot", "changeset", "audit",
                                          "terms"};
    const struct run_options *options = run->options;
    AUTO_BUF struct buf text = {0};
    json_add_line(&text, policy);
    const struct role *role = &options->policy.role;
    bool queued = run->limits.of[LIMIT_PARALLEL_RUNS] != UNLIMITED;

    json_t *json = json_pack("{s:i, s:s, s:s?, s:s, s:s, s:s, s:s, s:s, s:n, s:s, s:o}", "format",
                             RECORD_FORMAT, "id", run->record.id.text, "name", options->name, "outcome",
                             outcome_name(queued ? OUTCOME_QUEUED : OUTCOME_RUNNING), "role", role->name,
                             "principal", run->principal, "capability", role_choice(role, CHOICE_CAPABILITY),
                             "isolation", role_choice(role, CHOICE_ISOLATION), "accelerator", "gate",
                             role_choice(role, CHOICE_GATE), "inputs", inputs_to_json(run));
    container_describe_layers(json, role, options->ground.is_setup);
    json_set_strv(json, "hide", &role->hide);
    json_set_bytes(json, "policy_file", options->policy.file);
    set_policy_paths(json, options);
    json_set_strv(json, "command", &options->command);
    json_set_text(json, "profile", run->profile.name);
    json_set_bytes(json, "project", options->project.path);
    json_set_bytes(json, "directory", run->job.directory.items[0]);
    json_set_text(json, "from", options->from ? run->earlier.id.text : NULL);
    json_set_strv(json, "models", &options->policy.role.models);
    json_object_update_new(json,
                           json_pack("{s:o, s:{}, s:o, s:s, s:[]}", "limits", limits_to_json(&run->limits),
                                     "enforced_by", "usage", usage_to_json(run->meter.usage.of),
                                     "policy_digest", digest_of(text.data, text.length).text, "hidden"));
    FOR_EACH (key, unknown)
        json_object_set_new(json, *key, json_null());
    if (options->ground.snapshot) {
        json_set_text(json, "snapshot", options->ground.snapshot);
        json_set_strv(json, "drift", &options->ground.drift);
        json_set_number(json, "checked_ns", options->ground.checked_at);
    }
    membership_amend_record(run, json);
    testbed_amend_record(run, json);
    return json;
}

static int log_start(struct run *run, json_t *policy)
{
    static const char *const keys[] = {"command",       "command_hex", "project", "directory", "name",
                                       "role",          "isolation",   "gate",    "from",      "limits",
                                       "policy_digest", "capability",  "inputs",  "terms",     "policy_paths",
                                       "services",      "snapshot",    "drift",   "flow"};
    json_t *fields = json_pack("{s:I}", "user", (json_int_t)getuid());
    FOR_EACH (key, keys)
        json_object_set(fields, *key, json_object_get(run->record.json, *key));
    json_object_set(fields, "policy", policy);
    return run_log(run, "start", fields);
}

/* The note exists by now, so whatever a sudden death leaves behind can be found by it. */
static int register_run(struct run *run)
{
    const struct run_options *options = run->options;
    const struct run_id *id = &run->record.id;
    if (run->record.json)
        return 0;
    if ((options->name && index_set_name(&run->state, options->name, id) < 0) ||
        index_add(&run->state, id, options->given || options->is_step ? "" : options->project.path) < 0)
        return -1;
    run->record.dir = state_make_run(&run->state, id);
    if (run->record.dir < 0)
        return -1;
    run->gateway.directory = run->record.dir;
    json_auto_t *policy = policy_to_json(&options->policy);
    run->record.json = first_record(run, policy);
    set_start_time(run);
    if (terms_store(&run->record, &options->policy.role, &options->policy.services) < 0 ||
        audit_create(&run->audit, &run->record, &options->policy.audit) < 0 || log_start(run, policy) < 0)
        return -1;
    return record_save(&run->record);
}

static int start_sandbox(struct run *run)
{
    bool cgroup_first = cgroup_comes_first();
    run->started = clock_now();
    int started = cgroup_first && make_cgroups(run) < 0 ? -1 : start_container(run);
    struct error refusal = *last_error();

    /* Only after the clone: the command inherits the user's settings, not these. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    raise_descriptor_limit();
    /* A run that could not be set up gets a record like any other. */
    if (register_run(run) < 0)
        return -1;
    meter_start(&run->meter, &run->bounds, &run->cgroup, run->record.dir);
    run->meter.is_jails = run->guest.is_wanted;
    *last_error() = refusal;
    if (started < 0 || run_hand_over_views(run) < 0 || (!cgroup_first && make_cgroups(run) < 0))
        return -1;
    if (run->limits.of[LIMIT_CPUS] != UNLIMITED && !cgroup_has(&run->cgroup, CONTROLLER_CPU))
        container_narrow_processors(&run->container, (run->limits.of[LIMIT_CPUS] + 999) / 1000);
    return container_send_cgroups(&run->container, &run->cgroup);
}

/* All that a killer, or a recovery, needs is on disk before the command can start. */
static int commit_to_start(struct run *run)
{
    json_t *json = run->record.json;
    struct process_mark mark;
    json_object_set_new(json, "enforced_by", limits_enforcers(&run->limits, &run->cgroup));
    testbed_amend_record(run, json);
    if (run->guest.is_wanted)
        json_object_update_existing_new(
            json_object_get(json, "enforced_by"),
            json_pack("{s:s, s:s}", "memory", "the guest's size", "processes", "the guest"));
    record_set_outcome(&run->record, OUTCOME_RUNNING);
    json_t *fields =
        json_pack("{s:O, s:O, s:O, s:O}", "layers", json_object_get(json, "layers"), "layers_dropped",
                  json_object_get(json, "layers_dropped"), "enforced_by",
                  json_object_get(json, "enforced_by"), "hidden", json_object_get(json, "hidden"));
    if (run_log(run, "sandbox", fields) < 0 || record_save(&run->record) < 0 ||
        process_mark_make(run->container.init.pid, &mark) < 0)
        return -1;
    if (live_write(run->note, sandbox, &mark) < 0)
        return fail_errno("cannot note the sandbox's process");
    /* The descriptor stays open for good. */
    if (halt_enlist() < 0)
        return -1;
    run_check_kill_switch(run);
    return run->ending.outcome == OUTCOME_RUNNING ? 0 : -1;
}

/* `cordon approve` comes by the same socket as `cordon exec`. */
static int listen_for_callers(struct run *run)
{
    run->exec_listener = run->exec_listener >= 0 ? run->exec_listener : exec_listen(run->record.dir);
    return run->exec_listener < 0 ? -1 : 0;
}

int run_launch(struct run *run)
{
    struct job_settings *settings = &run->job.settings;
    bool queued = run->limits.of[LIMIT_PARALLEL_RUNS] != UNLIMITED;
    settings->umask = umask(022);
    /* Before this run has a note, which its own supervisor must never open. */
    settle_sweep(&run->state, SETTLE_IN_PASSING);
    if (audit_prepare(&run->audit, &run->options->policy.audit) < 0)
        return -1;
    const struct membership *member = run->options->member;
    run->note = live_create(&run->state, &run->record.id, member ? &member->flow : NULL, queued);
    if (run->note < 0 || (queued && (register_run(run) < 0 || run_wait_for_turn(run) < 0)))
        return -1;
    if (role_has_hooks(&run->options->policy.role, HOOK_BEFORE_RUN) &&
        (register_run(run) < 0 || listen_for_callers(run) < 0 || referee_hold(run, HOOK_BEFORE_RUN) < 0))
        return -1;
    if (run->guest.is_wanted && guest_await_boot(run) < 0)
        return -1;
    if (run->record.json)
        set_start_time(run);
    if (start_sandbox(run) < 0 || console_open(&run->console, settings, run->container.owner) < 0)
        return -1;
    run->console_is_open = true;
    console_keep_output(&run->console, run->record.dir, run->limits.of[LIMIT_OUTPUT]);
    if (listen_for_callers(run) < 0 || commit_to_start(run) < 0)
        return -1;
    settings->deadline = membership_deadline(run);
    return run->guest.is_wanted ? guest_start(run) : run_start_job(run);
}

int run_start_job(struct run *run)
{
    /* A guest has another clock, so its bridge keeps the time. */
    uint64_t deadline = MIN(beyond(run->limits.of[LIMIT_WALL_TIME], run->started), membership_deadline(run));
    run->job.settings.deadline = run->guest.is_wanted ? NEVER : deadline;
    if (testbed_hand_over(run) < 0 || console_start_job(&run->console, run->container.channel, &run->job) < 0)
        return -1;
    run->job.settings.deadline = deadline;
    /* If init has gone already, its channel will say why. */
    AUTO_CLOSE int sockets = take_fd(&run->gateway.sockets);
    if (sockets >= 0)
        message_send_fds(run->container.channel, JOB_SOCKETS, 0, &sockets, 1);
    return 0;
}
