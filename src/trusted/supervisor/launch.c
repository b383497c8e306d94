/*
 * Starting a run. The sandbox's first process is cloned early, and builds its mounts while the supervisor
 * writes the record and scans for secrets. It gets no command until the run is on record and can be killed.
 */
#include "trusted/supervisor/supervisor.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/base/path.h"
#include "trusted/control/queue.h"
#include "trusted/finalize/finalize.h"
#include "trusted/gateway/trust_stores.h"
#include "trusted/kill_switch/halt.h"

#include <signal.h>
#include <sys/param.h>

/*
 * The kernel's own bounds on temporary files and tasks are for when the supervisor is too slow, or is
 * stopped. A command could swallow the error that they give, so they lie further past the limit than a
 * sandbox can get between two samples, and the supervisor normally notices first.
 */
#define SPARE_BYTES ((uint64_t)1 << 30)
#define SPARE_TASKS 1024

static uint64_t beyond(uint64_t limit, uint64_t spare)
{
    return limit == UNLIMITED ? UNLIMITED : limit + spare;
}

static int start_container(struct run *run)
{
    const struct role *role = &run->spec->policy.role;
    if (gateway_open(&run->gateway, &role->ports) < 0 ||
        routes_add_files(&run->gateway.routes, &run->mount_plan.layout, &run->job.env, &run->notes) < 0)
        return -1;
    notes_add_text(&run->notes, SANDBOX_BRIEFING, run->briefing);
    AUTO_FREE char *stage = xformat("%s/runs/%s", run->state.path, run->record.id.text);
    struct container_spec container = {
        .layout = &run->mount_plan.layout,
        .stage = stage,
        .gitconfig = run->spec->delivery ? run->spec->delivery->git_settings : run->user_git.settings.data,
        .notes = &run->notes,
        .listen = run->sandbox.listens_for_proxy,
        .ports = &role->ports,
        .has_inputs = run->sandbox.has_inputs,
        .is_copy = role->choices[CHOICE_WORKSPACE] == WORKSPACE_COPY,
        .has_earlier_changes =
            run->spec->from || (run->spec->delivery && run->spec->delivery->has_earlier_changes),
        .cgroup = cgroup_clone_target(&run->sandbox.cgroup),
        .max_temporary = beyond(MIN(run->limits.of[LIMIT_MEMORY], run->limits.of[LIMIT_DISK]), SPARE_BYTES),
        .max_tasks = beyond(run->sandbox.host_limits.of[LIMIT_PROCESSES], SPARE_TASKS),
        .memory = run_shown_memory(run),
        .cpus = run->limits.of[LIMIT_CPUS],
    };
    return run->sandbox.backend->start(&run->sandbox, &container);
}

static int make_cgroups(struct run *run)
{
    AUTO_STRV struct strv paths = {0};
    struct live_note note = {0};
    cgroup_plan(&run->sandbox.cgroup, run->record.id.text, &run->limits, &paths);
    AUTO_FREE char *list = strv_join(&paths, "\n");
    if (strlen(list) >= sizeof note.cgroups)
        return fail("the paths of this process's cgroups are too long");
    memcpy(note.cgroups, list, strlen(list) + 1);
    if (paths.count && live_write(run->control.note, cgroups, note.cgroups) < 0)
        return fail_errno("cannot note the run's cgroups");
    cgroup_create(&run->sandbox.cgroup, &run->sandbox.host_limits);
    return 0;
}

int run_prepare_views(struct run *run)
{
    return prepare_views(
        &(struct view_setup){.sandbox = &run->sandbox,
                             .mount_plan = &run->mount_plan,
                             .record = &run->record,
                             .earlier = run->spec->from ? &run->earlier : NULL,
                             .inputs = &run->inputs,
                             .agent_home = &run->agent_home,
                             .home_note = &(struct note){TRUST_NSS_STORE, run->gateway.routes.nss_store, {0}},

                             .job = &run->job});
}

static int start_sandbox(struct run *run)
{
    struct sandbox *sandbox = &run->sandbox;
    bool cgroup_first = cgroup_comes_first();
    int result = 0;
    run->progress.started_at = clock_now();
    if (cgroup_first)
        result = make_cgroups(run);
    if (result == 0)
        result = start_container(run);
    struct error refusal = *last_error();

    /* These come after the clone, so that the command inherits the user's settings. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    raise_descriptor_limit();
    /* A run that could not be set up gets a record like any other. */
    if (run_record_create(run) < 0)
        return -1;
    meter_start(&run->meter, &sandbox->host_limits, &sandbox->cgroup, run->record.dir);
    run->meter.self_reported = sandbox->backend->self_reported_limits;
    error_restore(&refusal);
    if (result < 0 || run_prepare_views(run) < 0)
        return -1;
    run->progress.started_at =
        clock_now(); /* Copying the project is cordon's work, and counts against no limit. */
    if (!cgroup_first && make_cgroups(run) < 0)
        return -1;
    return container_send_cgroups(&sandbox->container, &sandbox->cgroup);
}

/* All that the kill switch, or a recovery, needs is on disk before the command can start. */
static int commit_to_start(struct run *run)
{
    struct process_identity mark;
    if (run_record_sandbox(run) < 0 || process_identity_make(run->sandbox.container.init.pid, &mark) < 0)
        return -1;
    if (live_write(run->control.note, sandbox, &mark) < 0)
        return fail_errno("cannot note the sandbox's process");
    /* This returns a descriptor, which is left open until the process exits. */
    if (halt_register_process() < 0)
        return -1;
    run_check_kill_switch(&run->control);
    return run_is_going(&run->control) ? 0 : -1;
}

/* A run that has to wait gets its record first, so that it can be listed, approved and killed meanwhile. */
static int wait_until_allowed(struct run *run)
{
    const struct flow_context *flow = run->spec->flow;
    bool is_queued = run->limits.of[LIMIT_PARALLEL_RUNS] != UNLIMITED;
    run->control.note = live_create(&run->state, &run->record.id, flow ? &flow->id : NULL, is_queued);
    if (run->control.note < 0)
        return -1;
    if (is_queued) {
        if (run_record_create(run) < 0 || queue_wait_for_turn(&run->control) < 0)
            return -1;
    }
    if (role_has_hooks(&run->spec->policy.role, HOOK_BEFORE_RUN) || (flow && flow->question)) {
        if (run_record_create(run) < 0 || run_socket_listen(&run->socket, run->record.dir) < 0 ||
            run_hooks(run, HOOK_BEFORE_RUN) < 0)
            return -1;
    }
    return run->sandbox.backend->acquire(&run->sandbox);
}

/* It is a command like any other, and reaches the run by its socket, so a slow sync never holds up the
 * supervisor. */
static int start_sync_watcher(struct run *run)
{
    return process_spawn(&run->sync_watcher, &(struct spawn){.program = own_program(),
                                                             .argv = (char *[]){"cordon", "sync", "--watch",
                                                                                run->record.id.text, NULL},
                                                             .envp = environ,
                                                             .directory = ".",
                                                             .own_session = true});
}

int run_await_start(struct run *run)
{
    run->job.settings.umask = umask(022);
    /* This opens every live note, and a supervisor that opens its own loses its lock. So it comes first. */
    finalize_sweep(&run->state, FINALIZE_IN_PASSING);
    if (audit_prepare(&run->control.audit, &run->spec->policy.audit) < 0 || wait_until_allowed(run) < 0)
        return -1;
    if (run->record.is_filled)
        run_record_set_start_time(run);
    return 0;
}

int run_launch(struct run *run)
{
    struct job_settings *settings = &run->job.settings;
    if (run_await_start(run) < 0 || start_sandbox(run) < 0 ||
        console_open(&run->console, settings, run->sandbox.container.owner) < 0)
        return -1;
    run->control.console = &run->console;
    console_keep_output(&run->console, run->record.dir, run->limits.of[LIMIT_OUTPUT]);
    if (run_socket_listen(&run->socket, run->record.dir) < 0 || commit_to_start(run) < 0 ||
        (run->spec->syncs && start_sync_watcher(run) < 0))
        return -1;

    if (run->sandbox.is_booting)
        return run->sandbox.backend->boot(&run->sandbox);
    return run_start_job(run);
}

int run_start_job(struct run *run)
{
    uint64_t deadline = MIN(beyond(run->limits.of[LIMIT_WALL_TIME], run->progress.started_at),
                            flow_context_deadline(run->spec->flow));
    run->job.settings.deadline = run->sandbox.backend->shares_clock ? deadline : NEVER;
    AUTO_MESSAGE struct message start = {
        .type = JOB_START, .fds = {job_request_write(&run->job)}, .fd_count = 1};
    if (service_monitor_hand_over(&run->services, run->sandbox.container.channel) < 0 ||
        console_start_job(&run->console, run->sandbox.container.channel, &start) < 0)
        return -1;
    run->job.settings.deadline = deadline;
    /* If init has gone already, its channel will say why. */
    AUTO_CLOSE int sockets = take_fd(&run->gateway.sockets);
    if (sockets >= 0)
        message_send_fds(run->sandbox.container.channel, JOB_SOCKETS, 0, &sockets, 1);
    return 0;
}
