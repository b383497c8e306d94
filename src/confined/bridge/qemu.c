#include "confined/bridge/monitor.h"

#include "common/base/clock.h"
#include "common/base/fd.h"

static void add(struct strv *argv, const char *option, const char *format, ...) PRINTF(3, 4);

static void add(struct strv *argv, const char *option, const char *format, ...)
{
    struct buf value = {0};
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&value, format, arguments);
    va_end(arguments);
    strv_add(argv, option);
    strv_take(argv, buf_take(&value));
}

#ifdef __aarch64__
#define MACHINE "virt,gic-version=max,acpi=off,usb=off"
#define KVM_PROCESSOR "host"
#define EMULATED_PROCESSOR "cortex-a72"

static char *arguments_for_processor(bool is_kvm)
{
    return xstrdup(is_kvm ? "" : " mitigations=off");
}
#else
#define MACHINE                                                                                           \
    "microvm,acpi=on,pit=off,pic=off,rtc=off,isa-serial=off,pcie=off,usb=off,x-option-roms=off,firmware=" \
    "qboot.rom"
#define KVM_PROCESSOR "host,-vmx,-svm"
/*
 * The string instructions that are fastest on a processor are the slowest to emulate. Newer QEMUs also have
 * fsrm, and Linux 6.1 hangs at boot if it finds that without erms.
 */
#define EMULATED_PROCESSOR "max,-la57,-erms,-fsrm,-svm,-mpx,-pku,-pks,-smap"

/* The kernel's own calibration sometimes hangs under emulation, where the guest's counter is the host's. */
static char *arguments_for_processor(bool is_kvm)
{
    if (is_kvm)
        return xstrdup(" reboot=t");
    uint64_t began = clock_now(), ticks = __builtin_ia32_rdtsc();
    clock_sleep(100 * MILLISECOND);
    double khz = (double)(__builtin_ia32_rdtsc() - ticks) * 1e6 / (double)(clock_now() - began);
    return xformat(" reboot=t tsc_early_khz=%.0f tsc=reliable mitigations=off", khz);
}
#endif

/* `fd` is that of an image which the cache shares, or -1. A guest that boots has a blank in its place. */
static void add_drive(struct strv *argv, const char *name, int fd, bool boots)
{
    bool is_writable = streq(name, DRIVE_DISK);
    AUTO_FREE char *path = boots    ? xformat(SAVED "/%s", is_writable ? name : "blank")
                           : fd < 0 ? xformat(JAIL_STAGE "/%s", name)
                                    : xformat("/dev/fdset/%d", fd);
    if (!boots && fd >= 0)
        add(argv, "-add-fd", "fd=%d,set=%d", fd, fd);
    add(argv, "-drive", "id=%s,if=none,format=raw,file=%s,file.locking=off,cache=unsafe,werror=report,%s",
        name, path, is_writable ? "discard=unmap" : "readonly=on");
    add(argv, "-device", "virtio-blk-device,drive=%s,serial=%s,num-queues=1", name, name);
}

static void add_machine(struct strv *argv, const struct vm_plan *plan, bool boots)
{
    bool is_kvm = plan->accelerator == ACCELERATOR_KVM;
    strv_split(argv,
               QEMU_PROGRAM
               " -nodefaults -no-user-config -no-reboot -display none -nic none "
               "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny "
               "-global virtio-mmio.force-legacy=false",
               " ");
    add(argv, "-machine", MACHINE ",memory-backend=memory,dump-guest-core=off");
    add(argv, "-accel", "%s", is_kvm ? "kvm" : "tcg,tb-size=256");
    add(argv, "-cpu", "%s", is_kvm ? KVM_PROCESSOR : EMULATED_PROCESSOR);
    add(argv, "-smp", "%u", plan->processors);
    add(argv, "-m", "%juM", (uintmax_t)(plan->memory >> 20));
    add(argv, "-object", "memory-backend-file,id=memory,size=%ju,mem-path=%s", (uintmax_t)plan->memory,
        boots ? SAVED "/" SAVED_MEMORY ",share=on" : INHERITED_MEMORY ",share=off,reserve=off");
    if (!boots) {
        add(argv, "-incoming", "defer");
        return;
    }
    add(argv, "-kernel", SAVED "/kernel");
    add(argv, "-initrd", SAVED "/initramfs");
    AUTO_FREE char *more = arguments_for_processor(is_kvm);
    add(argv, "-append", "console=hvc0 " KERNEL_ARGUMENTS "%s", more);
}

static void add_devices(struct strv *argv, const struct vm_plan *plan, bool boots)
{
    add(argv, "-chardev", "socket,id=monitor,fd=%d", QEMU_CONTROL_FD);
    add(argv, "-mon", "monitor,mode=control");
    add(argv, "-device", "virtio-serial-device,max_ports=2");
    add(argv, "-chardev", "socket,id=console,fd=%d", QEMU_CONSOLE_FD);
    add(argv, "-device", "virtconsole,chardev=console,nr=0");
    add(argv, "-chardev", "socket,id=channel,fd=%d", QEMU_CHANNEL_FD);
    add(argv, "-device", "virtserialport,chardev=channel,nr=" CHANNEL_PORT);
    add_drive(argv, DRIVE_DISK, -1, boots);
    add_drive(argv, DRIVE_EXTRAS, -1, boots);
    add_drive(argv, DRIVE_WORKSPACE, MONITOR_WORKSPACE_FD, boots);
    if (plan->setup.has_system)
        add_drive(argv, DRIVE_SYSTEM, MONITOR_SYSTEM_FD, boots);
    if (!plan->setup.has_share)
        return;
    add(argv, "-fsdev", "local,id=share,path=%s,security_model=none,readonly=on,multidevs=remap",
        plan->setup.is_pinned ? JAIL_GUEST "/root" : JAIL_GUEST);
    add(argv, "-device", "virtio-9p-device,fsdev=share,mount_tag=" SHARE_TAG);
}

static int start(struct monitor *monitor, const struct vm_plan *plan, int kvm, const int *files)
{
    AUTO_STRV struct strv argv = {0};
    AUTO_CLOSE int control = monitor_make_pair(&monitor->control);
    AUTO_CLOSE int channel = monitor_make_pair(&monitor->channel);
    AUTO_CLOSE int console = monitor_make_pair(&monitor->console);
    if (control < 0 || channel < 0 || console < 0)
        return -1;
    add_machine(&argv, plan, !files);
    add_devices(&argv, plan, !files);
    int fds[MONITOR_FDS] = {
        -1, console, console, control, channel, console, plan->accelerator == ACCELERATOR_KVM ? kvm : -1};
    for (size_t i = 0; i <= RUN_SYSTEM; i++)
        fds[MONITOR_MEMORY_FD + i] = files ? files[i] : -1;
    return process_spawn(&monitor->process,
                         &(struct spawn){.program = QEMU_PROGRAM,
                                         .argv = argv.items,
                                         .envp = (char *[]){"LD_PRELOAD=" PRELOAD_PATH, NULL},
                                         .fds = fds,
                                         .fd_count = COUNT(fds)});
}

const struct monitor_driver qemu_driver = {.start = start, .save = qemu_save, .restore = qemu_restore};
