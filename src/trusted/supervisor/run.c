/* The run API, and the wiring of the modules to each other. */
#include "trusted/supervisor/supervisor.h"

#include "common/base/fd.h"
#include "trusted/control/detach.h"
#include "trusted/exec/attach.h"
#include "trusted/wording/wording.h"
#include "trusted/workspace/stage.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

static void stop_sandbox(void *context, bool at_once)
{
    struct run *run = context;
    struct sandbox *sandbox = &run->sandbox;
    if (!sandbox->container.init.pid)
        return;
    bool is_stopping = false;
    if (!at_once)
        is_stopping = sandbox->backend->request_stop(sandbox);
    if (is_stopping)
        gateway_shut_down(&run->gateway); /* nothing more may go out while it saves its work */
    else
        pidfd_signal(sandbox->container.init.pidfd, SIGKILL);
}

static void describe_limit(void *context, enum limit limit)
{
    const struct run *run = context;
    describe_limit_reached(&run->control, &run->meter, &run->gateway, limit);
}

static struct run *new_run(struct sandbox_spec *spec)
{
    /* Static, because a pump that is stuck in a write may use it until the process exits. */
    static struct run run;
    struct run_control *control = &run.control;
    if (spec->flow && !spec->cluster)
        spec->cluster = spec->flow->cluster;
    run = (struct run){
        .spec = spec,
        .state = STATE_CLOSED,
        .record = RECORD_CLOSED,
        .control = {.state = &run.state,
                    .record = &run.record,
                    .limits = &run.limits,
                    .flow = spec->flow,
                    .quiet = spec->quiet,
                    .audit = AUDIT_CLOSED,
                    .note = -1,
                    .signals = -1,
                    .parent = -1,
                    .screen = -1,
                    .stop_sandbox = stop_sandbox,
                    .describe_limit = describe_limit,
                    .context = &run},
        .earlier = {.record = RECORD_CLOSED},
        .sandbox = {.spec = spec,
                    .control = control,
                    .meter = &run.meter,
                    .layout = &run.mount_plan.layout,
                    .cgroup = CGROUP_NONE,
                    .container = CONTAINER_NONE},
        .progress = {.held_calls = -1, .command_status = -1},
        .gateway = GATEWAY_NONE,
        .approvals = {.control = control,
                      .meter = &run.meter,
                      .policy = &spec->policy,
                      .project = spec->project.path,
                      .proxy_channel = &run.gateway.channel,
                      .live_rules = &run.gateway.live_rules,
                      .run_deadline = &run.job.settings.deadline,
                      .home = spec->delivery ? &spec->delivery->channel : NULL},
        .remote = {CLUSTER_JOB_NONE, KUBECTL_NONE, WIRE_CLOSED, .bundle = -1},
        .job.settings.deadline = flow_context_deadline(spec->flow),
        .services = {.control = control},
        .socket = {.approvals = &run.approvals,
                   .gateway = &run.gateway,
                   .env = &run.job.env,
                   .exec_relay = &run.exec_relay,
                   .listener = -1,
                   .caller = -1},
        .exec_relay = {.control = control,
                       .container = &run.sandbox.container,
                       .job = &run.job,
                       .routes = &run.gateway.routes,
                       .approvals = &run.approvals,
                       .is_sandbox_over = &run.progress.is_over,
                       .check_limits = run_check_limits,
                       .epoll = -1},
    };
    run.gateway.control = control;
    run.gateway.meter = &run.meter;
    run.gateway.approvals = &run.approvals;
    run.gateway.tally.live_rules = &run.gateway.live_rules;
    run.gateway.live_rules.background = &run.profile.background;
    run.gateway.live_rules.background_at_start = &run.profile.background_at_start;
    if (spec->flow && *spec->flow->run.text)
        run.record.id = spec->flow->run;
    else
        random_hex(run.record.id.text, RUN_ID_LENGTH);
    signal(SIGCHLD, SIG_DFL);
    return &run;
}

int run_check_tier(const struct role *role)
{
    return backend_for_role(role)->check_host(role);
}

int run_dry(struct sandbox_spec *spec, const char *title)
{
    struct run *run = new_run(spec);
    /* Of the audit settings only the key is tried, since trying a collector would start it. */
    const struct audit_settings audit = {.signing_key = spec->policy.audit.signing_key};
    if (run_plan(run) < 0 || audit_prepare(&run->control.audit, &audit) < 0)
        return -1;
    AUTO_FREE char *banner = banner_make(&run->sandbox, &run->agent_home, title);
    if (banner)
        say("%s", banner);
    return 0;
}

/* All that a harness needs to reach the sandbox. */
static json_t *describe_for_harness(const struct run *run)
{
    const struct ports *ports = &run->spec->policy.role.ports;
    AUTO_FREE char *socket = xformat("%s/runs/%s/" STAGE_SOCKET, run->state.path, run->record.id.text);
    json_t *json = json_pack("{s:s, s:s?, s:s, s:[]}", "id", run->record.id.text, "name", run->spec->name,
                             "isolation", role_choice(&run->spec->policy.role, CHOICE_ISOLATION), "ports");
    for (size_t i = 0; i < ports->count; i++)
        if (ports->items[i].from_host)
            json_array_append_new(
                json_object_get(json, "ports"),
                json_pack("{s:i, s:i}", "port", run->gateway.host_ports[i], "to", ports->items[i].to.port));
    json_set_bytes(json, "directory", run->job.directory.items[0]);
    json_set_bytes(json, "socket", socket);
    json_set_number(json, "protocol", CALL_PROTOCOL);
    return json;
}

/* Only the new supervisor returns. */
static int detach(struct run *run)
{
    const struct sandbox_spec *spec = run->spec;
    const char *id = run->record.id.text;
    int side = detach_fork(&run->control, spec->has_screen, run->gateway.host_ports);
    if (side <= 0)
        return side;
    banner_print_ports(&run->gateway, spec->quiet);
    if (!spec->quiet && spec->command.count)
        say("it goes on in the background. %s %s",
            spec->has_screen ? "Go to it with: cordon attach"
                             : "Follow it with: cordon log --follow --output",
            id);
    if (spec->announces_as_json)
        json_print(describe_for_harness(run));
    else
        puts(id);
    _exit(fflush(stdout) != 0 || ferror(stdout) ? STATUS_ERROR : 0);
}

/* Only the new supervisor returns. This process is the first viewer of its screen. */
static int detach_and_attach(struct run *run)
{
    int viewer, status;
    int side = detach_fork_attached(&run->control, &viewer);
    if (side <= 0)
        return side;
    int has_ended = attach_view(&run->state, &run->record.id, viewer);
    if (has_ended < 0)
        error_print();
    if (has_ended > 0 && wait(&status) > 0)
        _exit(shell_status(status));
    _exit(has_ended ? STATUS_ERROR : 0);
}

int run_execute(struct sandbox_spec *spec, struct run_result *result)
{
    struct run *run = new_run(spec);
    struct run_control *control = &run->control;
    *result = (struct run_result){0};
    if (run_plan(run) < 0)
        return -1;
    if (spec->detach ? detach(run) < 0 : spec->has_screen && detach_and_attach(run) < 0)
        return -1;
    control->signals = console_take_signals();
    if (control->signals >= 0 && spec->cluster)
        run_remotely(run);
    else if (control->signals < 0 || run_launch(run) < 0)
        run_end(control, OUTCOME_ERROR, STATUS_ERROR);
    else
        run_supervise(run);
    run_finish(run, result);
    error_restore(&control->ending.why);
    return control->ending.status;
}
