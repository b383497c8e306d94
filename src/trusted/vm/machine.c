#include "trusted/vm/machine.h"

#include "common/base/dir.h"
#include "common/base/path.h"
#include "trusted/vm/cache.h"
#include "trusted/vm/extract_changes.h"
#include "trusted/workspace/stage.h"
#include "trusted/workspace/tree_copy.h"

#include <sched.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/sysinfo.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#define MEBIBYTE ((uint64_t)1 << 20)

enum {
    MAX_PROCESSORS = 8
};

/* It has not been tried on arm64. */
char *machine_find_firecracker(void)
{
    return IS_ARM64 ? NULL : find_on_path(env_value("CORDON_FIRECRACKER") ?: FIRECRACKER_PROGRAM);
}

static int check_firecracker(const char *path)
{
    if (IS_ARM64)
        return fail("Firecracker is for x86-64 only");
    if (!path || access(path, R_OK | X_OK) < 0) {
        fail("cannot use Firecracker: %s is missing, or is not executable", path ?: env_value("CORDON_FIRECRACKER") ?: FIRECRACKER_PROGRAM);
        return fail_remedy(FIRECRACKER_REMEDY);
    }
    if (access("/dev/kvm", R_OK | W_OK) == 0)
        return 0;
    fail_errno("Firecracker runs only on KVM: cannot use /dev/kvm");
    return fail_remedy("'cordon doctor' says what KVM lacks.");
}

static int check_tool(const char *path, const char *package)
{
    if (access(path, X_OK) == 0)
        return 0;
    fail("a VM needs %s", path);
    return fail_remedy("Install it: sudo apt-get install %s", package);
}

int machine_check_programs(enum monitor_choice choice)
{
    AUTO_FREE char *firecracker = choice == ONLY_QEMU ? NULL : machine_find_firecracker();
    static const char *const own[] = {BRIDGE_PROGRAM, GUEST_PROGRAM, DISK_PROGRAM, PRELOAD_LIBRARY};
    FOR_EACH (name, own) {
        AUTO_FREE char *path = shipped_file(*name);
        if (access(path, R_OK) < 0) {
            fail_errno("cannot use %s", path);
            return fail_remedy(SHIPPED_FILE_REMEDY " It is built only on x86-64 and arm64.");
        }
    }
    if ((choice == ONLY_FIRECRACKER && check_firecracker(firecracker) < 0) ||
        (!firecracker && check_tool(QEMU_PROGRAM, QEMU_PACKAGE) < 0) ||
        check_tool(EROFS_PROGRAM, "erofs-utils") < 0)
        return -1;
    return check_tool(EXT4_PROGRAM, "e2fsprogs");
}

static void add_file_stamp(struct buf *text, const char *path)
{
    struct stat status = {0};
    stat(path, &status);
    buf_printf(text, " %ju.%ju", (uintmax_t)status.st_size,
               (uintmax_t)status.st_mtim.tv_sec * 1000000000 + (uintmax_t)status.st_mtim.tv_nsec);
}

/* All that a saved guest depends on, apart from its shape. */
static struct digest host_key(const struct machine *machine, const char *more)
{
    AUTO_BUF struct buf text = {0};
    unsigned words[4] = {0};
#ifdef __x86_64__
    __get_cpuid(1, &words[0], &words[1], &words[2], &words[3]);
#endif
    buf_printf(&text, "1 %s %s %x.%x.%x %s", machine->kernel.image.text, machine->kernel.initramfs.text,
               words[0], words[2], words[3], more);
    AUTO_FREE char *bridge = shipped_file(BRIDGE_PROGRAM);
    add_file_stamp(&text, machine->plan.monitor == MONITOR_QEMU ? QEMU_PROGRAM : machine->firecracker);
    add_file_stamp(&text, bridge);
    return digest_of(text.data, text.length);
}

/* The line that records which accelerator works. Its key changes when the host boots again. */
static char *accelerator_note(const struct machine *machine, const char *name)
{
    AUTO_BUF struct buf text = {0};
    char boot[40];
    read_short_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot, sizeof boot);
    buf_printf(&text, "%s %s", machine->kernel.image.text, boot);
    add_file_stamp(&text, QEMU_PROGRAM);
    return xformat("1 %s %s\n", digest_of(text.data, text.length).text, name);
}

static enum accelerator recall_accelerator(const struct machine *machine)
{
    char kept[128];
    AUTO_FREE char *path = path_join(machine->cache, "accelerator");
    AUTO_FREE char *start = accelerator_note(machine, "");
    if (access("/dev/kvm", R_OK | W_OK) < 0)
        return ACCELERATOR_EMULATION;
    read_short_file(AT_FDCWD, path, kept, sizeof kept);
    start[strlen(start) - 1] = '\0';
    const char *name = after_prefix(kept, start) ?: "";
    return streq(name, "kvm\n")   ? ACCELERATOR_KVM
           : streq(name, "tcg\n") ? ACCELERATOR_EMULATION
                                  : ACCELERATOR_UNKNOWN;
}

void machine_forget_accelerator(const char *cache)
{
    AUTO_FREE char *path = path_join(cache, "accelerator");
    unlink(path);
}

const char *machine_accelerator(const struct machine *machine)
{
    return machine->plan.accelerator == ACCELERATOR_KVM         ? "kvm"
           : machine->plan.accelerator == ACCELERATOR_EMULATION ? "tcg"
                                                                : NULL;
}

const char *machine_monitor(const struct machine *machine)
{
    return machine->plan.monitor == MONITOR_QEMU ? "qemu" : "firecracker";
}

static int choose_monitor(struct machine *machine, enum monitor_choice choice)
{
    struct vm_plan *plan = &machine->plan;
    if (choice == ONLY_FIRECRACKER && plan->setup.has_share) {
        fail("Firecracker cannot share the host's directories, and this run needs some");
        return fail_remedy(
            "Run on a snapshot with a base of its own, and with no 'read'. Only QEMU can share them.");
    }
    plan->accelerator = choice == ONLY_FIRECRACKER ? ACCELERATOR_KVM : recall_accelerator(machine);
    if (choice != ONLY_QEMU && !plan->setup.has_share && plan->accelerator != ACCELERATOR_EMULATION)
        machine->firecracker = machine_find_firecracker();
    plan->monitor = machine->firecracker ? MONITOR_FIRECRACKER : MONITOR_QEMU;
    return machine->firecracker ? check_firecracker(machine->firecracker)
                                : check_tool(QEMU_PROGRAM, QEMU_PACKAGE);
}

int machine_choose(struct machine *machine, const char *state, const struct amounts *limits,
                   enum monitor_choice choice)
{
    uint64_t memory = limits->of[LIMIT_MEMORY], cpus = limits->of[LIMIT_CPUS];
    struct sysinfo host = {0};
    cpu_set_t allowed;
    machine->cache = cache_locate(state);
    if (!machine->cache || guest_kernel_get(&machine->kernel, machine->cache) < 0)
        return -1;
    sysinfo(&host);

    memory = MIN(memory, (uint64_t)host.totalram * host.mem_unit);
    /*
     * The guest's kernel needs memory on top of the limit. Sizes are rounded up coarsely, since each has a
     * saved guest of its own.
     */
    uint64_t step = 256 * MEBIBYTE, processors = sched_getaffinity(0, sizeof allowed, &allowed) < 0
                                                     ? 1
                                                     : (uint64_t)CPU_COUNT(&allowed);
    machine->plan.memory = (memory + memory / 32 + 160 * MEBIBYTE + step - 1) / step * step;
    machine->plan.processors =
        (uint32_t)MIN(MIN(processors, MAX_PROCESSORS), cpus / 1000 + (cpus % 1000 != 0));
    return choose_monitor(machine, choice);
}

static char *guest_entry(const struct machine *machine)
{
    const struct vm_plan *plan = &machine->plan;
    AUTO_FREE char *shape = xformat("%u %u %u %ju %d %d", plan->accelerator, plan->monitor, plan->processors,
                                    (uintmax_t)plan->memory, plan->setup.has_share, plan->setup.has_system);
    return xformat("guests/%.32s", host_key(machine, shape).text + strlen(DIGEST_PREFIX));
}

static bool open_guest(struct machine *machine)
{
    static const char *const names[] = {SAVED_MEMORY, SAVED_STATE, DRIVE_DISK};
    int *const fds[] = {&machine->files[RUN_MEMORY], &machine->files[RUN_STATE], &machine->disk};
    AUTO_FREE char *entry = guest_entry(machine);
    AUTO_CLOSE int dir = cache_open(machine->cache, entry);
    bool is_whole = true;
    for (size_t i = 0; i < COUNT(names); i++) {
        close_fd(fds[i]);
        *fds[i] = openat(dir, names[i], O_RDONLY | O_CLOEXEC);
        is_whole &= *fds[i] >= 0;
    }
    return is_whole;
}

int machine_find_guest(struct machine *machine)
{
    if (machine->plan.setup.has_share && !machine->kernel.can_share) {
        fail("the guest's kernel, %s, has no 9p, which the host's directories need", machine->kernel.source);
        return fail_remedy("Name a generic kernel with CORDON_KERNEL, or run on a snapshot with a base of "
                           "its own and no 'read'.");
    }
    if (open_guest(machine))
        return 1;
    AUTO_FREE char *path = path_join(machine->cache, "booting");
    machine->claim = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    bool is_claimed = machine->claim >= 0 && flock(machine->claim, LOCK_EX | LOCK_NB) == 0;
    if (!is_claimed && errno != EWOULDBLOCK)
        return fail_errno("cannot lock %s", path);
    enum accelerator learnt = recall_accelerator(machine); /* perhaps by the run that had the claim */
    if (machine->plan.accelerator == ACCELERATOR_UNKNOWN && learnt != ACCELERATOR_UNKNOWN)
        vm_plan_settle(&machine->plan, learnt == ACCELERATOR_KVM ? KVM_WORKS : KVM_FAILS);
    machine->plan.needs_boot = is_claimed && !open_guest(machine);
    if (!machine->plan.needs_boot)
        close_fd(&machine->claim);
    return is_claimed;
}

static int open_part(const char *directory, const char *name, bool is_wanted)
{
    AUTO_FREE char *path = path_join(directory, name);
    return open(is_wanted ? path : "/dev/null", O_RDONLY | O_CLOEXEC);
}

int machine_send_plan(struct machine *machine, int channel, int run, uid_t owner)
{
    struct vm_plan *plan = &machine->plan;
    machine->files[RUN_WORKSPACE] =
        workspace_image_open(&machine->workspace, machine->cache, run, owner, &plan->setup.has_changes);
    machine->files[RUN_SYSTEM] =
        machine->system_entry ? cache_open(machine->cache, machine->system_entry) : -1;
    plan->needs_workspace = machine->files[RUN_WORKSPACE] < 0;
    plan->needs_system = plan->setup.has_system && machine->files[RUN_SYSTEM] < 0;
    AUTO_BUF struct buf text = {0};
    buf_add(&text, plan, sizeof *plan);
    buf_add(&text, buf_text(&machine->places), machine->places.length);
    AUTO_FREE char *preload = shipped_file(PRELOAD_LIBRARY);
    AUTO_MESSAGE struct message files = {
        .fd_count = PLAN_FILES,
        .fds = {[PLAN_ITSELF] = message_attachment(text.data, text.length),
                [PLAN_PRELOAD] = open_part(preload, "", true),
                [PLAN_KVM] = open(plan->accelerator == ACCELERATOR_EMULATION ? "/dev/null" : "/dev/kvm",
                                  O_RDWR | O_CLOEXEC),
                [PLAN_KERNEL] = open_part(machine->kernel.directory, KERNEL_IMAGE, plan->needs_boot),
                [PLAN_INITRAMFS] = open_part(machine->kernel.directory, KERNEL_INITRAMFS, plan->needs_boot),
                [PLAN_FIRECRACKER] = open_part(machine->firecracker ?: "", "", machine->firecracker)}};
    /* A jail that is gone has left its reason in the channel. */
    if (message_send_fds(channel, VM_PLAN, 0, files.fds, files.fd_count) < 0 && errno != EPIPE &&
        errno != ECONNRESET)
        return fail_errno("cannot hand over the machine's files");
    if (plan->needs_boot || plan->needs_workspace || plan->needs_system)
        return 0;
    return machine_send_files(machine, channel, run, owner);
}

/* Moves an image out of the jail's directory, where it would count as the run's disk. Returns its new name.
 */
static char *take_image(int run, const char *drive, int *fd)
{
    AUTO_FREE char *made = path_join(STAGE_VM, drive);
    AUTO_FREE char *kept = xformat(STAGE_VM "-%s", drive);
    struct stat status;
    *fd = renameat(run, made, run, kept) < 0 ? -1 : open_regular(run, kept, &status);
    if (*fd >= 0)
        return TAKE(kept);
    fail_errno("cannot open the image of the %s", drive);
    return NULL;
}

int machine_keep_guest(struct machine *machine, enum kvm_probe found, int run)
{
    struct vm_plan *plan = &machine->plan;
    if (plan->accelerator == ACCELERATOR_UNKNOWN) {
        vm_plan_settle(plan, found);
        AUTO_FREE char *note = accelerator_note(machine, machine_accelerator(machine));
        AUTO_CLOSE int cache = open_directory(AT_FDCWD, machine->cache);
        if (found != KVM_UNDECIDED)
            replace_file(cache, "accelerator", note, strlen(note));
    }
    AUTO_FREE char *entry = guest_entry(machine);
    if (cache_store(machine->cache, entry, run, STAGE_VM "/" SAVED_GUEST) < 0)
        return -1;
    close_fd(&machine->claim);
    return open_guest(machine) ? 0 : fail_errno("cannot open the saved guest");
}

int machine_keep_images(struct machine *machine, int run)
{
    int *workspace = &machine->files[RUN_WORKSPACE], *system = &machine->files[RUN_SYSTEM];
    if (machine->plan.needs_workspace) {
        AUTO_FREE char *name = take_image(run, DRIVE_WORKSPACE, workspace);
        if (!name || workspace_image_store(&machine->workspace, machine->cache, run, name, *workspace) < 0)
            return -1;
    }
    if (!machine->plan.needs_system)
        return 0;
    AUTO_FREE char *name = take_image(run, DRIVE_SYSTEM, system);
    if (!name || !machine->system_entry)
        return name ? 0 : -1;
    if (cache_store(machine->cache, machine->system_entry, run, name) < 0)
        return -1;
    /* On another file system, what was stored is a copy, and the original has no name to be opened by. */
    close_fd(system);
    *system = cache_open(machine->cache, machine->system_entry);
    return *system < 0 ? fail_errno("cannot open the image of the " DRIVE_SYSTEM) : 0;
}

int machine_send_files(struct machine *machine, int channel, int run, uid_t owner)
{
    struct stat status;
    AUTO_CLOSE int disk = openat(run, STAGE_VM "/" DRIVE_DISK, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (disk < 0 || fchown(disk, owner, owner) < 0 || fstat(machine->disk, &status) < 0 ||
        tree_copy_contents(machine->disk, disk, &status) < 0)
        return fail_errno("cannot make the guest's disk");
    int result =
        message_send_fds(channel, VM_FILES, 0, machine->files, RUN_SYSTEM + machine->plan.setup.has_system);
    FOR_EACH (fd, machine->files)
        close_fd(fd);
    close_fd(&machine->disk);
    return result < 0 && errno != EPIPE && errno != ECONNRESET
               ? fail_errno("cannot hand over the machine's files")
               : 0;
}

void machine_forget_guest(const struct machine *machine)
{
    AUTO_FREE char *entry = guest_entry(machine);
    AUTO_FREE char *path = path_join(machine->cache, entry);
    remove_tree(AT_FDCWD, path);
}

json_t *machine_to_json(const struct machine *machine)
{
    const struct vm_plan *plan = &machine->plan;
    json_t *devices =
        json_pack("[s, s, s, s]",
                  plan->monitor == MONITOR_QEMU ? "virtio-serial: the channel, and the kernel's console"
                                                : "virtio-vsock: the channel",
                  "virtio-blk: " DRIVE_DISK, "virtio-blk, read-only: " DRIVE_WORKSPACE,
                  "virtio-blk, read-only: " DRIVE_EXTRAS);
    if (plan->setup.has_system)
        json_array_append_new(devices, json_string("virtio-blk, read-only: " DRIVE_SYSTEM));
    if (plan->monitor == MONITOR_FIRECRACKER)
        json_array_append_new(devices, json_string("uart: the kernel's console"));
    if (plan->setup.has_share)
        json_array_append_new(devices, json_string("virtio-9p, read-only: the host's directories"));
    return json_pack("{s:s, s:s, s:o, s:I, s:i, s:{s:o, s:s}, s:s, s:b, s:b, s:[s, s, s, s]}", "monitor",
                     machine_monitor(machine), "machine", IS_ARM64 ? "virt" : "microvm", "devices", devices,
                     "memory", (json_int_t)plan->memory, "processors", (int)plan->processors, "kernel",
                     "release", json_text(machine->kernel.release), "digest", machine->kernel.image.text,
                     "initramfs", machine->kernel.initramfs.text, "booted", plan->needs_boot,
                     "made_workspace", plan->needs_workspace, "reported_by_guest", "command_exit_code",
                     "usage.memory", "usage.processes", "services");
}
