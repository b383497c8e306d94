/*
 * Filling in a run's record. It is first saved when the run is created, again once its sandbox is set up, and
 * last when it has ended.
 */
#include "trusted/supervisor/supervisor.h"

#include "common/base/clock.h"
#include "common/base/path.h"
#include "trusted/record/index.h"
#include "trusted/record/record_json.h"
#include "trusted/spec/stored_spec.h"

#include <unistd.h>

void run_record_set_start_time(struct run *run)
{
    uint64_t now = clock_wall();
    record_set_string(&run->record.started, clock_format(now).text);
    run->record.started_ns = now;
}

/* A model that a service provides is inside the sandbox, so the proxy neither sees nor limits its use. */
static void mark_unmetered(struct run *run)
{
    static const enum limit unseen[] = {LIMIT_TOKENS, LIMIT_COST, LIMIT_TOOL_CALLS, LIMIT_REPEATS};
    struct record *record = &run->record;
    if (!policy_served_model(&run->spec->policy))
        return;
    FOR_EACH (limit, unseen)
        record->usage.of[*limit] = UNLIMITED;
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        if (limit_table[limit].by_proxy && !run->gateway.routes.config && record->enforced_by[limit])
            record_set_string(&record->enforced_by[limit], "no network");
}

static void set_related_runs(struct run *run)
{
    struct record *record = &run->record;
    const struct flow_context *flow = run->spec->flow;
    record_set_string(&record->from, run->spec->from ? run->earlier.record.id.text : NULL);
    for (size_t i = 0; i < run->inputs.count; i++) {
        const struct input *input = &run->inputs.items[i];
        *APPEND(record->inputs.items, record->inputs.count) =
            (struct record_input){input->run, input->outcome, xstrdup(input->principal), input_path(input)};
    }
    if (!flow)
        return;
    const struct input *item = flow_context_item(flow);
    record_set_string(&record->flow.id, flow->id.text);
    record_set_string(&record->flow.stage, flow->stage);
    record_set_string(&record->flow.item, item ? item->only : NULL);
}

static void begin_record(struct run *run, const json_t *policy)
{
    const struct sandbox_spec *spec = run->spec;
    const struct role *role = &spec->policy.role;
    struct record *record = &run->record;
    AUTO_BUF struct buf text = {0};
    json_add_line(&text, policy);

    record_begin(record);
    record->outcome = run->limits.of[LIMIT_PARALLEL_RUNS] != UNLIMITED ? OUTCOME_QUEUED : OUTCOME_RUNNING;
    record->gate = (enum gate)role->choices[CHOICE_GATE];
    record->usage = run->meter.usage;
    record_set_string(&record->name, spec->name);
    record_set_string(&record->role, role->name);
    record_set_string(&record->principal, run->principal);
    record_set_string(&record->policy_file, spec->policy.file);
    record_set_string(&record->policy_digest, digest_of(text.data, text.length).text);
    record_set_string(&record->profile, run->profile.name);
    record_set_string(&record->project, spec->project.path);
    record_set_string(&record->directory, run->job.directory.items[0]);
    strv_add_all(&record->command, &spec->command);
    strv_add_all(&record->models, &role->models);
    if (spec->base.snapshot) {
        record_set_string(&record->snapshot, spec->base.snapshot);
        strv_add_all(&record->drift, &spec->base.drift);
    }
    SERVICES_FOR_EACH (service, &spec->policy.services)
        strv_add(&record->services, service->name);
    run->sandbox.backend->describe_layers(&run->sandbox, record);
    set_related_runs(run);
    if (spec->cluster)
        record->origin =
            json_pack("{s:s, s:o, s:o, s:s, s:n, s:n}", "kind", "kubernetes", "context",
                      json_text(spec->cluster->context), "namespace", json_text(spec->cluster->namespace),
                      "image", spec->cluster->image, "pod", "node");
    mark_unmetered(run);
}

static int log_start(struct run *run, json_t *policy)
{
    json_t *fields = json_pack("{s:I}", "user", (json_int_t)getuid());
    json_object_update_new(fields, record_pick(&run->record, AUDIT_START_FIELDS));
    json_object_set(fields, "policy", policy);
    return run_log(&run->control, "start", fields);
}

/* The live note exists by now, so if the supervisor dies, whatever this leaves behind can be found. */
int run_record_create(struct run *run)
{
    const struct sandbox_spec *spec = run->spec;
    const struct run_id *id = &run->record.id;
    if (run->record.is_filled)
        return 0;
    if ((spec->name && index_set_name(&run->state, spec->name, id) < 0) ||
        index_add(&run->state, id, spec->is_never_latest ? "" : spec->project.path) < 0)
        return -1;
    run->record.dir = state_make_run(&run->state, id);
    if (run->record.dir < 0)
        return -1;
    json_auto_t *policy = policy_to_json(&spec->policy);
    begin_record(run, policy);
    run_record_set_start_time(run);
    if (sandbox_spec_store(spec, &run->limits, &run->mount_plan.private_paths, &run->record) < 0 ||
        audit_create(&run->control.audit, &run->record, &spec->policy.audit) < 0 ||
        log_start(run, policy) < 0)
        return -1;
    return record_save(&run->record);
}

/* Logs and saves what protects the sandbox, what enforces each limit, and what is hidden. */
int run_record_sandbox(struct run *run)
{
    struct record *record = &run->record;
    limits_name_enforcers(&run->limits, &run->sandbox.cgroup, record->enforced_by);
    mark_unmetered(run);
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        const char *enforcer = run->sandbox.backend->describe_enforcer(limit);
        if (enforcer && record->enforced_by[limit])
            record_set_string(&record->enforced_by[limit], enforcer);
    }
    record->outcome = OUTCOME_RUNNING;
    const struct ports *ports = &run->spec->policy.role.ports;
    for (size_t i = 0; i < ports->count; i++)
        if (streq(ports->items[i].origin, FROM_PORT_FLAG) &&
            run_log(&run->control, "port",
                    json_pack("{s:i, s:i}", "port", run->gateway.host_ports[i], "to",
                              ports->items[i].to.port)) < 0)
            return -1;
    if (run->agent_home.brought.count) {
        json_t *fields = json_object();
        json_set_strv(fields, "kinds", &run->agent_home.brought);
        json_set_strv(fields, "mcp_servers", &run->agent_home.servers);
        json_set_strv(fields, "notes", &run->agent_home.advice);
        if (run_log(&run->control, "personal", fields) < 0)
            return -1;
    }
    if (run_log(&run->control, "sandbox", record_pick(record, AUDIT_SANDBOX_FIELDS " hide")) < 0)
        return -1;
    return record_save(record);
}

void run_record_set_ending(struct run *run)
{
    const struct ending *ending = &run->control.ending;
    struct record *record = &run->record;
    record->outcome = ending->outcome;
    record_set_string(&record->ended, clock_format(clock_wall()).text);
    record_set_string(&record->limit,
                      ending->outcome == OUTCOME_LIMIT ? limit_table[ending->limit].name : NULL);
    record_set_string(&record->reason, *ending->why.message ? ending->why.message : NULL);
    record->exit_code = (struct exit_status){true, ending->status};
    if (run->progress.command_status >= 0 && record->command.count)
        record->command_exit_code = (struct exit_status){true, shell_status(run->progress.command_status)};
    record->usage = run->meter.usage;
    if (run->gateway.gauges && run->gateway.gauges->has_unpriced)
        record->usage.of[LIMIT_COST] = UNLIMITED;
    mark_unmetered(run);
}
