/* The program that runs a guest: QEMU or Firecracker. Starting it, saving a guest, and restoring one. */
#pragma once

#include "common/base/buf.h"
#include "common/base/process.h"
#include "common/protocol/vm.h"

#define SAVED JAIL_STAGE "/" SAVED_GUEST
#define INHERITED_MEMORY "/saved-memory"
#define PRELOAD_PATH "/tmp/" PRELOAD_LIBRARY
#define FIRECRACKER_PATH "/tmp/" FIRECRACKER_PROGRAM
#define KERNEL_ARGUMENTS                                                                                    \
    "quiet panic=-1 pci=off no_timer_check cryptomgr.notests swiotlb=noforce initcall_blacklist=cmos_init " \
    "nowatchdog audit=0 init_on_alloc=0 lsm=landlock,yama i8042.noaux i8042.nokbd"

/* The monitor's descriptors. Firecracker gets only the last four. */
enum {
    QEMU_CONTROL_FD = 3,
    QEMU_CHANNEL_FD,
    QEMU_CONSOLE_FD,
    QEMU_KVM_FD,
    MONITOR_MEMORY_FD,
    MONITOR_STATE_FD,
    MONITOR_WORKSPACE_FD,
    MONITOR_SYSTEM_FD,
    MONITOR_FDS,
};

struct monitor {
    const struct monitor_driver *driver;
    struct process process;
    int control;
    int channel;      /* to the guest */
    int console;      /* the guest kernel's messages, and the monitor's own */
    struct buf heard; /* on `control` */
    struct buf log;   /* the end of the console */
};

#define MONITOR_NONE                                \
    {                                               \
        .control = -1, .channel = -1, .console = -1 \
    }

struct monitor_driver {
    /* With `files`, which are those of enum run_file, it waits for `restore`. Else it boots, in SAVED_GUEST.
     */
    int (*start)(struct monitor *monitor, const struct vm_plan *plan, int kvm, const int *files);
    /* While a guest boots: tries to open `channel`. NULL if `start` has done that. */
    void (*connect)(struct monitor *monitor);
    int (*save)(struct monitor *monitor);
    int (*restore)(struct monitor *monitor);
};

extern const struct monitor_driver qemu_driver, firecracker_driver;

int monitor_start(struct monitor *monitor, const struct vm_plan *plan, int kvm, const int *files);
int monitor_restore(struct monitor *monitor);
/* Makes a stream, keeps one end in `*own`, and returns the monitor's. */
int monitor_make_pair(int *own);
/* Reads what is waiting on the console into `log`. */
void monitor_listen(struct monitor *monitor);
/* Sends `request` on `control`, and reads into `heard` until that has `words`. Any of `refusals` is an error.
 */
int monitor_ask(struct monitor *monitor, const char *request, const char *words, const char *const *refusals);
/* Kills every process of the jail. */
void monitor_stop(struct monitor *monitor);
/* After monitor_stop, adds the console's last lines to the last error. Returns -1. */
int monitor_explain(const struct monitor *monitor);

/* qmp.c */
int qemu_save(struct monitor *qemu);
int qemu_restore(struct monitor *qemu);
