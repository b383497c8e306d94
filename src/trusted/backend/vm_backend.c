/*
 * The VM tier, with Firecracker or QEMU as the monitor.
 *
 * The container is the monitor's jail, and its first process is cordon-bridge: see common/protocol/vm.h. The
 * bridge makes whatever the cache lacks, restores a saved guest, and reports VM_UP. Only then does the run
 * get its command. The guest writes its changes to a disk, which is read once the machine is dead.
 */
#include "trusted/backend/guest.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/path.h"
#include "trusted/record/record_json.h"
#include "trusted/vm/cache.h"
#include "trusted/vm/machine.h"
#include "trusted/workspace/stage.h"

#include <stdio.h>
#include <sys/param.h>

/* Unlike a container, a large guest has a cost even if it uses little: it boots more slowly. */
#define MAX_AUTOMATIC_MEMORY ((uint64_t)4 << 30)
/* For the guest to write out its disk. The bridge gives up a little sooner. */
#define STOP_TIMEOUT (4 * SECOND)
/* What the jail may use besides the guest's memory: QEMU's translated code, and its threads. */
#define JAIL_BYTES ((uint64_t)512 << 20)
#define JAIL_TASKS 256

enum {
    BOOT_POLL_MS = 50,
    BOOT_POLLS_BEFORE_NOTICE = 20,
    MAX_BOOT_POLLS = 12000,
};

static struct machine *machine_of(const struct sandbox *sandbox)
{
    return sandbox->backend_state;
}

static int check_host(const struct role *role)
{
    if (machine_check_programs((enum monitor_choice)role->choices[CHOICE_MONITOR]) < 0)
        return fail_context("role %s needs a VM (%s)", role->name, role_origin(role, "isolation", NULL));
    return 0;
}

/* QEMU promises no isolation under emulation, so exploits run there only if the user has said so. */
static int check_consent(const struct sandbox *sandbox)
{
    const struct role *role = &sandbox->spec->policy.role;
    bool runs_exploits =
        role->choices[CHOICE_CAPABILITY] == CAPABILITY_POC || sandbox->spec->may_hold_exploits;
    if (machine_of(sandbox)->plan.accelerator != ACCELERATOR_EMULATION || !runs_exploits ||
        role->choices[CHOICE_EMULATION])
        return 0;
    fail("role %s runs proofs of concept, and KVM does not work here. QEMU can emulate a machine, but "
         "promises no isolation when it does",
         role->name);
    return fail_remedy("'cordon doctor' says what KVM lacks. To accept emulation, add --allow-emulation, or "
                       "give the role 'emulation: allow'.");
}

static int check_pinned_kernel(struct snapshot_base *base, const struct guest_kernel *kernel)
{
    if (!base->kernel)
        return 0;
    /* The initramfs has cordon's own programs, so each new version of cordon changes it. */
    if (!streq(base->initramfs, kernel->initramfs.text))
        strv_add(&base->drift, "the guest's initramfs is another");
    if (streq(base->kernel, kernel->image.text))
        return 0;
    strv_take(&base->drift,
              xformat("the guest's kernel is another: %s, from %s", kernel->release, kernel->source));
    if (base->allows_drift)
        return 0;
    fail("this is no longer what " PROJECT_LOCK " pins:\n%s", base->drift.items[base->drift.count - 1]);
    return fail_remedy("Name the pinned one with CORDON_KERNEL, pin this one with 'cordon prepare', or "
                       "accept it with --current-files.");
}

/* The cache has images of other projects. */
static int check_cache_is_unseen(const char *cache, const struct layout *layout)
{
    for (const struct view *view = layout->views; view < layout->views + layout->count; view++)
        if (path_below(cache, view->path) || path_below(view->path, cache))
            return fail("the cache %s overlaps %s, which the sandbox would see", cache, view->path);
    return 0;
}

static int plan(struct sandbox *sandbox)
{
    const struct amounts *limits = sandbox->control->limits;
    const struct state *state = sandbox->control->state;
    struct machine *machine = xcalloc(1, sizeof *machine);
    *machine = (struct machine)MACHINE_NONE;
    sandbox->backend_state = machine;
    sandbox->is_booting = true;
    machine->plan.setup = guest_plan_setup(sandbox);
    machine->plan.reports_landlock = sandbox->spec->jail_report != NULL;
    if (machine_choose(machine, state->path, limits,
                       (enum monitor_choice)sandbox->spec->policy.role.choices[CHOICE_MONITOR]) < 0 ||
        check_consent(sandbox) < 0 || check_pinned_kernel(&sandbox->spec->base, &machine->kernel) < 0 ||
        check_cache_is_unseen(machine->cache, sandbox->layout) < 0)
        return -1;
    machine->plan.wall_time = limits->of[LIMIT_WALL_TIME];
    machine->plan.max_image_bytes = disk_free_space(state->fd) / 3;

    guest_plan_inward_ports(&sandbox->spec->policy.role, machine->plan.inward_ports);
    guest_plan_places(sandbox->layout, &machine->plan.setup, &machine->places);
    sandbox->host_limits.of[LIMIT_MEMORY] = machine->plan.memory + JAIL_BYTES;
    sandbox->host_limits.of[LIMIT_PROCESSES] = JAIL_TASKS;
    return 0;
}

/* Opens the saved guest. If there is none, one run boots it, and the others that need it wait here. */
static int acquire(struct sandbox *sandbox)
{
    struct run_control *control = sandbox->control;
    struct machine *machine = machine_of(sandbox);
    int found = machine_find_guest(machine);
    for (unsigned polls = 0; found == 0 && run_is_going(control); polls++) {
        if (polls == BOOT_POLLS_BEFORE_NOTICE && !control->quiet)
            say("waiting for another run to boot its guest");
        if (polls == MAX_BOOT_POLLS)
            return fail("another run has been booting a guest for too long; it may be stopped");
        run_sleep(control, BOOT_POLL_MS);
        found = machine_find_guest(machine);
    }
    if (found <= 0)
        return -1;
    if (machine->plan.needs_boot && !control->quiet)
        say("booting a guest of this size, once; later runs restore it");
    return check_consent(sandbox);
}

/* The role's capability, nesting and set-up rights apply inside the guest. The jail is always the same. */
static int start(struct sandbox *sandbox, struct container_spec *container_spec)
{
    const struct machine *machine = machine_of(sandbox);
    AUTO_STRV struct strv lent = {0};
    strv_take(&lent, path_join(machine->cache, "guests"));
    strv_take(&lent, path_join(machine->cache, "images"));
    container_spec->lent_directories = machine->plan.monitor == MONITOR_FIRECRACKER ? &lent : NULL;
    container_spec->is_jail = true;
    return container_start(&sandbox->container, container_spec);
}

/* Whether a later run could have the same workspace, so that its image is worth keeping. */
static bool is_workspace_reusable(const struct sandbox_spec *spec)
{
    bool is_being_prepared = spec->base.tree && !spec->base.snapshot;
    return !spec->from && !spec->initial_changes && !spec->is_project_temporary && !is_being_prepared;
}

static int boot(struct sandbox *sandbox)
{
    const struct sandbox_spec *spec = sandbox->spec;
    struct machine *machine = machine_of(sandbox);
    AUTO_FREE char *patterns = strv_join(&spec->policy.role.hide, "\n");
    AUTO_FREE char *slot = xformat("%s\n%d\n%s", spec->project.path, machine->plan.setup.is_copy, patterns);
    AUTO_FREE char *inputs =
        xformat("3 %ju %s", (uintmax_t)sandbox->workspace_hash, spec->base.snapshot ?: "");
    struct stat project;
    if (is_workspace_reusable(spec) && stat(spec->project.path, &project) == 0)
        machine->workspace = (struct workspace_image){
            xformat("images/%s-%s", project_key(slot).text, project_key(inputs).text), spec->base.tree,
            !machine->plan.setup.is_copy, geteuid() ?: project.st_uid};
    if (spec->base.snapshot && machine->plan.setup.has_system)
        machine->system_entry = xformat("images/%s-1", spec->base.snapshot + strlen(DIGEST_PREFIX));
    return machine_send_plan(machine, sandbox->container.channel, sandbox->control->record->dir,
                             sandbox->container.owner);
}

static void describe_layers(const struct sandbox *sandbox, struct record *record);

static int on_guest_saved(void *context, struct message *message)
{
    struct sandbox *sandbox = context;
    struct record *record = sandbox->control->record;
    uint32_t planned = machine_of(sandbox)->plan.monitor;
    if (!run_is_going(sandbox->control))
        return 0;
    /* The accelerator may have become known only now. */
    if (machine_keep_guest(machine_of(sandbox), (enum kvm_probe)message->value, record->dir) < 0 ||
        check_consent(sandbox) < 0)
        return -1;
    if (machine_of(sandbox)->plan.monitor != planned) {
        strv_free(&record->layers);
        describe_layers(sandbox, record);
        run_log(sandbox->control, "sandbox", record_pick(record, AUDIT_SANDBOX_FIELDS " hide"));
    }
    message_send(sandbox->container.channel, VM_TAKEN, 0);
    return 0;
}

static int on_images_made(void *context, struct message *message)
{
    struct sandbox *sandbox = context;
    int run = sandbox->control->record->dir;
    (void)message;
    if (!run_is_going(sandbox->control))
        return 0;
    if (machine_keep_images(machine_of(sandbox), run) < 0)
        return -1;
    return machine_send_files(machine_of(sandbox), sandbox->container.channel, run, sandbox->container.owner);
}

static int on_restore_failed(void *context, struct message *message)
{
    (void)message;
    machine_forget_guest(machine_of(context));
    return 0;
}

static int on_up(void *context, struct message *message)
{
    struct sandbox *sandbox = context;
    struct record *record = sandbox->control->record;
    if (!run_is_going(sandbox->control))
        return 0;
    if (sandbox->spec->jail_report)
        dprintf(STDOUT_FILENO, "\n%s %d\n", sandbox->spec->jail_report, message->value);
    sandbox->is_booting = false;
    meter_restart(sandbox->meter);
    record_set_string(&record->accelerator, machine_accelerator(machine_of(sandbox)));
    record->vm.description = machine_to_json(machine_of(sandbox));
    if (run_log(sandbox->control, "vm", record_pick(record, "accelerator vm")) < 0)
        return -1;
    return record_save(record);
}

/* The guest may lie, so its figures only add to what the host measures and enforces. */
static int on_usage(void *context, struct message *message)
{
    struct sandbox *sandbox = context;
    const struct amounts *limits = sandbox->control->limits;
    struct guest_usage usage;
    memcpy(&usage, message->body, sizeof usage);
    sandbox->wrote_to_grant = usage.wrote_to_grant;
    const struct {
        enum limit limit;
        uint64_t now, peak;
        bool is_reached;
    } figures[] = {
        {LIMIT_PROCESSES, usage.processes, MAX(usage.processes, usage.peak_processes),
         usage.out_of_processes},
        {LIMIT_DISK, MAX(usage.disk, sandbox->meter->current.of[LIMIT_DISK]), usage.disk,
         usage.disk > limits->of[LIMIT_DISK]},
        {LIMIT_MEMORY, usage.memory, MAX(usage.memory, usage.peak_memory), usage.out_of_memory},
    };
    FOR_EACH (figure, figures)
        meter_take_report(sandbox->meter, figure->limit, figure->now, figure->peak);
    FOR_EACH (figure, figures)
        if (figure->is_reached && limits->of[figure->limit] != UNLIMITED)
            run_end_at_limit(sandbox->control, figure->limit);
    return 0;
}

/* The kill switch and a limit both make a machine fail, so they are ruled out first. */
static int on_crashed(void *context, struct message *message)
{
    struct sandbox *sandbox = context;
    run_check_kill_switch(sandbox->control);
    run_end_at_limit(sandbox->control, meter_finish(sandbox->meter, NULL));
    message_adopt_error(message);
    run_end(sandbox->control, OUTCOME_CRASHED, STATUS_ERROR);
    return 0;
}

static const struct message_rule bridge_messages[] = {
    {VM_SAVED, SANDBOX_BOOTING, NO_BODY, NO_FDS, on_guest_saved},
    {VM_MADE, SANDBOX_BOOTING, NO_BODY, NO_FDS, on_images_made},
    {VM_UNRESTORED, SANDBOX_BOOTING, NO_BODY, NO_FDS, on_restore_failed},
    {VM_UP, SANDBOX_BOOTING, NO_BODY, NO_FDS, on_up},
    {VM_USAGE, SANDBOX_BOOTING | SANDBOX_UP, BODY(struct guest_usage), NO_FDS, on_usage},
    {VM_CRASHED, SANDBOX_BOOTING | SANDBOX_UP, BODY(struct error), NO_FDS, on_crashed},
};

/* A machine gets no time to write out its disk if the host is running out of room, or the jail is too big. */
static bool request_stop(struct sandbox *sandbox)
{
    const struct meter *meter = sandbox->meter;
    if (sandbox->is_booting || meter->disk.nearly_full || meter_is_over(meter, LIMIT_MEMORY) ||
        meter_is_over(meter, LIMIT_PROCESSES))
        return false;
    if (message_send(sandbox->container.channel, VM_FINISH, 0) < 0)
        return false;
    sandbox->stop_deadline = clock_now() + STOP_TIMEOUT;
    return true;
}

static void describe_layers(const struct sandbox *sandbox, struct record *record)
{
    bool is_read_only = sandbox->spec->policy.role.choices[CHOICE_CAPABILITY] == CAPABILITY_READ;
    container_list_layers(&(struct container_traits){.is_read_only = is_read_only}, &record->layers,
                          &record->layers_dropped);
    strv_add(&record->layers, "virtual_machine");
    strv_take(&record->layers, xformat("%s_seccomp", machine_monitor(machine_of(sandbox))));
    strv_add(&record->layers, "no_network_card");
}

static const char *describe_enforcer(enum limit limit)
{
    if (limit == LIMIT_MEMORY)
        return "the guest's size";
    return limit == LIMIT_PROCESSES ? "the guest" : NULL;
}

static const char *describe(const struct sandbox *sandbox)
{
    const struct vm_plan *plan = &machine_of(sandbox)->plan;
    return plan->monitor == MONITOR_FIRECRACKER   ? " (KVM) in Firecracker"
           : plan->accelerator == ACCELERATOR_KVM ? " (KVM) in QEMU"
                                                  : " (emulated, without KVM) in QEMU";
}

static void describe_for_selftest(const struct sandbox *sandbox, json_t *subject)
{
    const struct machine *machine = machine_of(sandbox);
    json_set_text(subject, "guest_kernel", machine->kernel.image.text);
    json_set_text(subject, "accelerator", machine_accelerator(machine));
    json_set_text(subject, "monitor", machine_monitor(machine));
    if (!machine_accelerator(machine)) {
        json_object_del(subject, "accelerator");
        json_object_del(subject, "monitor");
    }
}

const struct backend vm_backend = {
    .has_own_kernel = true,
    .max_automatic_memory = MAX_AUTOMATIC_MEMORY,
    .self_reported_limits = LIMIT_BIT(LIMIT_MEMORY) | LIMIT_BIT(LIMIT_PROCESSES),
    .shares_clock = false, /* so the bridge keeps the run's time for the guest */
    .buffers_output = true,
    .work_directory = STAGE_VM "/" VM_CHANGES,
    .check_host = check_host,
    .plan = plan,
    .acquire = acquire,
    .start = start,
    .boot = boot,
    .messages = bridge_messages,
    .message_count = COUNT(bridge_messages),
    .request_stop = request_stop,
    .finish = guest_finish,
    .arrange_layer = guest_arrange_layer,
    .collect_changes = guest_collect_changes,
    .copy_paused = guest_copy_paused,
    .describe_layers = describe_layers,
    .describe_enforcer = describe_enforcer,
    .describe = describe,
    .describe_for_selftest = describe_for_selftest,
};
