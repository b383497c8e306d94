#include "run/guest.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/path.h"
#include "run/run.h"
#include "workspace/stage.h"

#include <sys/param.h>

/* The bridge keeps a shorter one. */
#define FINISH_PATIENCE (4 * SECOND)
/* For QEMU itself, with its translated code and its threads. */
#define JAIL_BYTES ((uint64_t)512 << 20)
#define JAIL_TASKS 256
#define MOST_WAITS 12000 /* of 50 ms */

/* QEMU promises no isolation under emulation. */
static int check_consent(const struct run *run)
{
    const struct role *role = &run->options->policy.role;
    if (run->guest.machine.plan.accelerator != ACCELERATOR_EMULATION ||
        (role->choices[CHOICE_CAPABILITY] != CAPABILITY_POC && !run->guest.inherits_poc) ||
        role->choices[CHOICE_EMULATION])
        return 0;
    fail("role %s runs proofs of concept, and KVM does not work here. QEMU can emulate a machine, but "
         "promises no isolation when it does",
         role->name);
    return fail_remedy("'cordon doctor' says what KVM lacks. To accept emulation, add --allow-emulation, or "
                       "give the role 'emulation: allow'.");
}

static int check_pins(struct run *run)
{
    struct ground *ground = &run->options->ground;
    const struct guest_kernel *kernel = &run->guest.machine.kernel;
    if (!ground->kernel)
        return 0;
    /* The initramfs has cordon's own programs, so each new version of cordon changes it. */
    if (!streq(ground->initramfs, kernel->initramfs.text))
        strv_add(&ground->drift, "the guest's initramfs is another");
    if (streq(ground->kernel, kernel->image.text))
        return 0;
    strv_take(&ground->drift,
              xformat("the guest's kernel is another: %s, from %s", kernel->release, kernel->source));
    if (ground->allows_drift)
        return 0;
    fail("this is no longer what " PROJECT_LOCK " pins:\n%s", ground->drift.items[ground->drift.count - 1]);
    return fail_remedy("Name the pinned one with CORDON_KERNEL, pin this one with 'cordon prepare', or "
                       "accept it with --current-files.");
}

/* The guest's own temporary directories and home cover what the jail has there. */
static bool is_covered(const char *path)
{
    return path_below(path, "/tmp") || path_below(path, "/var/tmp") || path_below(path, SANDBOX_HOME);
}

static void add_place(struct buf *places, const char *path, const char *target)
{
    buf_add(places, path, strlen(path) + 1);
    buf_add(places, target, strlen(target) + 1);
}

static int plan_places(struct run *run)
{
    const struct layout *layout = &run->sight.layout;
    struct machine *machine = &run->guest.machine;
    struct guest_setup *setup = &machine->plan.setup;
    for (const struct view *view = layout->views; view < layout->views + layout->count; view++) {
        setup->has_share |= view->kind < VIEW_GIT;
        if (view->kind < VIEW_GIT && (setup->has_system || is_covered(view->path)))
            add_place(&machine->places, view->path, "");
        if (path_below(machine->cache, view->path) || path_below(view->path, machine->cache))
            return fail("the cache %s overlaps %s, which the sandbox would see", machine->cache, view->path);
    }
    for (size_t i = 0; i < layout->links.count; i += 2)
        if (is_covered(layout->links.items[i]))
            add_place(&machine->places, layout->links.items[i], layout->links.items[i + 1]);
    return 0;
}

static void plan_ports(const struct run *run, struct vm_plan *plan)
{
    const struct ports *ports = &run->options->policy.role.ports;
    size_t outward = 0, inward = 0;
    _Static_assert(GUEST_MOST_PORTS > MOST_PORTS, "there is room for the proxy's too");
    if (run->gateway.routes.config)
        plan->setup.ports[outward++] = PROXY_PORT;
    for (const struct port *port = ports->items; port && port < ports->items + ports->count; port++) {
        bool is_new = true;
        for (size_t i = 0; i < inward; i++)
            is_new &= plan->inward_ports[i] != port->to.port;
        if (!port->from_host)
            plan->setup.ports[outward++] = port->port;
        else if (is_new)
            plan->inward_ports[inward++] = port->to.port;
    }
}

int guest_plan(struct run *run)
{
    const struct role *role = &run->options->policy.role;
    const struct ground *ground = &run->options->ground;
    struct machine *machine = &run->guest.machine;
    struct vm_plan *plan = &machine->plan;
    if (machine_choose(machine, run->state.path, run->limits.of[LIMIT_MEMORY], run->limits.of[LIMIT_CPUS]) <
            0 ||
        check_consent(run) < 0 || check_pins(run) < 0)
        return -1;
    plan->wall_time = run->limits.of[LIMIT_WALL_TIME];
    plan->most_image_bytes = disk_free_space(run->state.fd) / 3;
    plan->setup = (struct guest_setup){.memory = run->limits.of[LIMIT_MEMORY],
                                       .processes = run->limits.of[LIMIT_PROCESSES],
                                       .has_system = ground->tree && !ground->is_on_host,
                                       .is_pinned = ground->tree != NULL,
                                       .is_setup = ground->is_setup,
                                       .has_home = ground->has_home,
                                       .has_git = layout_has_git(&run->sight.layout),
                                       .has_inputs = inputs_are_mounted(run),
                                       .is_copy = role->choices[CHOICE_WORKSPACE] == WORKSPACE_COPY,
                                       .read_only = role->choices[CHOICE_CAPABILITY] == CAPABILITY_READ,
                                       .has_earlier_changes = run->options->from != NULL};
    plan_ports(run, plan);
    run->bounds.of[LIMIT_MEMORY] = plan->memory + JAIL_BYTES;
    run->bounds.of[LIMIT_PROCESSES] = JAIL_TASKS;
    return plan_places(run);
}

int guest_await_boot(struct run *run)
{
    int found;
    for (unsigned turns = 0;
         (found = machine_find_guest(&run->guest.machine)) == 0 && run->ending.outcome == OUTCOME_RUNNING;
         turns++) {
        if (turns == 20 && !run->options->quiet)
            say("waiting for another run to boot its guest");
        if (turns == MOST_WAITS)
            return fail("another run has been booting a guest for too long; it may be stopped");
        if (poll(&(struct pollfd){run->signals, POLLIN, 0}, 1, 50) > 0)
            run_on_signal(run);
        run_check_while_waiting(run);
    }
    if (found > 0 && run->guest.machine.plan.needs_boot && !run->options->quiet)
        say("booting a guest of this size, once; later runs restore it");
    return found <= 0 ? -1 : check_consent(run);
}

int guest_start(struct run *run)
{
    const struct run_options *options = run->options;
    const struct ground *ground = &options->ground;
    struct machine *machine = &run->guest.machine;
    AUTO_FREE char *patterns = strv_join(&options->policy.role.hide, "\n");
    AUTO_FREE char *slot = xformat("%s\n%s", options->project.path, patterns);
    AUTO_FREE char *inputs = xformat("1 %ju %d %s", (uintmax_t)run->guest.workspace.sum,
                                     machine->plan.setup.is_copy, ground->snapshot ?: "");
    bool is_own = options->from || options->given || options->is_selftest ||
                  (ground->tree && !ground->snapshot) || ground->changed.count;
    if (!is_own && !fingerprint_is_fresh(&run->guest.workspace))
        machine->workspace_entry = xformat("images/%s-%s", project_key(slot).text, project_key(inputs).text);
    if (ground->snapshot && machine->plan.setup.has_system)
        machine->system_entry = xformat("images/%s-1", ground->snapshot + strlen(DIGEST_PREFIX));
    return machine_send_plan(machine, run->container.channel, run->record.dir, run->container.owner);
}

/* The run's time and usage count from here. */
static int on_up(struct run *run)
{
    struct guest *guest = &run->guest;
    json_t *json = run->record.json;
    guest->is_up = true;
    run->started = clock_now();
    meter_restart(&run->meter);
    json_set_text(json, "accelerator", machine_accelerator(&guest->machine));
    json_object_set_new(json, "vm", machine_to_json(&guest->machine));
    if (run_log(run, "vm",
                json_pack("{s:O, s:O}", "accelerator", json_object_get(json, "accelerator"), "vm",
                          json_object_get(json, "vm"))) < 0 ||
        record_save(&run->record) < 0)
        return -1;
    run_print_banner(run);
    if (testbed_is_ready(&run->testbed))
        run_announce(run);
    return run_start_job(run);
}

static int on_progress(struct run *run, const struct message *message)
{
    struct machine *machine = &run->guest.machine;
    int channel = run->container.channel;
    if (message->type == VM_UP)
        return on_up(run);
    if (message->type == VM_MADE)
        return machine_keep_images(machine, run->record.dir) < 0
                   ? -1
                   : machine_send_files(machine, channel, run->record.dir, run->container.owner);
    if (machine_keep_guest(machine, message->value, run->record.dir) < 0 || check_consent(run) < 0)
        return -1;
    message_send(channel, VM_TAKEN, 0);
    return 0;
}

bool guest_on_message(struct run *run, const struct message *message)
{
    struct guest *guest = &run->guest;
    struct guest_usage usage;
    bool is_starting = guest->is_wanted && !guest->is_up;
    if (is_starting && (message->type == VM_SAVED || message->type == VM_MADE || message->type == VM_UP)) {
        if (run->ending.outcome == OUTCOME_RUNNING && on_progress(run, message) < 0)
            run_end(run, OUTCOME_ERROR, STATUS_ERROR);
    } else if (is_starting && message->type == VM_UNRESTORED) {
        machine_forget_guest(&guest->machine);
    } else if (guest->is_wanted && message->type == VM_USAGE && message->length == sizeof usage) {
        memcpy(&usage, message->body, sizeof usage);
        run_end_at_limit(run, meter_hear_guest(&run->meter, &usage, &run->limits));
    } else if (guest->is_wanted && message->type == VM_CRASHED) {
        run_check_kill_switch(run);
        run_end_at_limit(run, meter_finish(&run->meter, NULL));
        message_adopt_error(message);
        run_end(run, OUTCOME_CRASHED, STATUS_ERROR);
    } else {

        return false;
    }
    return true;
}

bool guest_finish(struct run *run)
{
    const struct meter *meter = &run->meter;
    bool is_urgent = meter->disk.nearly_full || meter->jail.of[LIMIT_MEMORY] > run->bounds.of[LIMIT_MEMORY] ||
                     meter->jail.of[LIMIT_PROCESSES] > run->bounds.of[LIMIT_PROCESSES];
    if (is_urgent || !run->guest.is_up || message_send(run->container.channel, VM_FINISH, 0) < 0)
        return false;
    run->guest.finish_by = clock_now() + FINISH_PATIENCE;
    gateway_dismiss(&run->gateway);
    return true;
}
