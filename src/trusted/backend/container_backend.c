/*
 * The container tier: the command runs in the container itself, on the host's kernel. trusted/container does
 * the work. The changes are written straight to the run's directory, so there is nothing to boot, to save
 * before a kill, or to collect afterwards.
 */
#include "trusted/backend/backend.h"

#include "common/protocol/layers.h"
#include "trusted/workspace/stage.h"

static int check_host(const struct role *role)
{
    (void)role; /* whether namespaces are allowed shows only when they are made */
    return 0;
}

static int plan(struct sandbox *sandbox)
{
    sandbox->layout->is_setup = sandbox->spec->base.is_setup;
    sandbox->layout->has_home = sandbox->spec->base.has_home;
    return 0;
}

static int acquire(struct sandbox *sandbox)
{
    (void)sandbox;
    return 0;
}

static int start(struct sandbox *sandbox, struct container_spec *container_spec)
{
    const struct role *role = &sandbox->spec->policy.role;
    container_spec->read_only = role->choices[CHOICE_CAPABILITY] == CAPABILITY_READ;
    container_spec->nested = role->choices[CHOICE_NESTED];
    container_spec->bar_cgroups = container_spec->nested && cgroup_is_users_own();
    return container_start(&sandbox->container, container_spec);
}

static bool request_stop(struct sandbox *sandbox)
{
    (void)sandbox;
    return false;
}

static void finish(struct sandbox *sandbox)
{
    sandbox->wrote_to_grant = has_written_to_grant(sandbox->control->record->dir, STAGE_LAYERS);
}

static int arrange_layer(const struct sandbox *sandbox)
{
    (void)sandbox;
    return 0;
}

static int collect_changes(struct audit *audit)
{
    (void)audit;
    return 0;
}

static void describe_layers(const struct sandbox *sandbox, struct record *record)
{
    const struct role *role = &sandbox->spec->policy.role;
    container_list_layers(
        &(struct container_traits){.is_nested = role->choices[CHOICE_NESTED],
                                   .is_setup = sandbox->spec->base.is_setup,
                                   .is_read_only = role->choices[CHOICE_CAPABILITY] == CAPABILITY_READ},
        &record->layers, &record->layers_dropped);
}

static const char *describe_enforcer(enum limit limit)
{
    (void)limit;
    return NULL;
}

static const char *describe(const struct sandbox *sandbox)
{
    return sandbox->spec->policy.role.choices[CHOICE_NESTED] ? " (nested, so without Landlock)" : "";
}

static void describe_for_selftest(const struct sandbox *sandbox, json_t *subject)
{
    (void)sandbox, (void)subject;
}

const struct backend container_backend = {
    .keeps_rename_marks = true,
    .max_automatic_memory = UNLIMITED,
    .shares_clock = true,
    .check_host = check_host,
    .plan = plan,
    .acquire = acquire,
    .start = start,
    .request_stop = request_stop,
    .finish = finish,
    .arrange_layer = arrange_layer,
    .collect_changes = collect_changes,
    .describe_layers = describe_layers,
    .describe_enforcer = describe_enforcer,
    .describe = describe,
    .describe_for_selftest = describe_for_selftest,
};
