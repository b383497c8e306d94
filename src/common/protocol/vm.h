/*
 * What the supervisor and cordon-bridge say to each other, besides common/protocol/init.h.
 *
 * The bridge is the first process of the jail, a container with the run's usual views. It makes what the
 * cache lacks, starts the monitor, and from then on stands in for init. What is made for the cache leaves the
 * jail's reach before anything more hostile is read: the saved guest before the project, and the images
 * before a home or a guest's words.
 */
#pragma once

#include "common/protocol/guest_channel.h"
#include "common/protocol/init.h"

#define BRIDGE_PROGRAM "cordon-bridge"
#define PRELOAD_LIBRARY "cordon-preload.so"
#ifdef __aarch64__
#define QEMU_PROGRAM "/usr/bin/qemu-system-aarch64"
#define QEMU_PACKAGE "qemu-system-arm"
#define IS_ARM64 true
#else
#define QEMU_PROGRAM "/usr/bin/qemu-system-x86_64"
#define QEMU_PACKAGE "qemu-system-x86"
#define IS_ARM64 false
#endif
#define FIRECRACKER_PROGRAM "firecracker"
#define EROFS_PROGRAM "/usr/bin/mkfs.erofs"
#define EXT4_PROGRAM "/sbin/mke2fs"

/* In the jail. */
#define JAIL_STAGE "/vm"       /* STAGE_VM, the only place on the disk that it can write */
#define JAIL_SOURCES "/source" /* a directory for each image, named as its drive is */
#define JAIL_GUEST "/guest"    /* the sandbox's root, or the directory that has a snapshot's as root/ */

/* In STAGE_VM: the drives by their names, and a directory with these for a saved guest. */
#define SAVED_GUEST "saved"
#define SAVED_MEMORY "memory"
#define SAVED_STATE "state"
#define VM_CHANGES                                                                           \
    "changes" /* a directory in it and in DRIVE_EXTRAS: what lies over the workspace's image \
               */

enum {
    /* To the bridge. */
    VM_PLAN = 100, /* descriptors: those of enum plan_file */
    VM_TAKEN,      /* the answer to VM_SAVED */
    VM_FILES,      /* descriptors: those of enum run_file */
    VM_FINISH,     /* have the guest write out its disk, and end */

    /* From the bridge. */
    VM_SAVED,      /* if it was to boot. Value: an enum kvm_probe */
    VM_MADE,       /* if there was anything to make */
    VM_UNRESTORED, /* ahead of the error, if the saved guest is at fault */
    VM_UP,         /* the guest is running, and takes a job. Value: see `reports_landlock` */
    VM_USAGE,      /* body: a struct guest_usage */
    VM_CRASHED,    /* body: a struct error */
};

enum plan_file {
    PLAN_ITSELF, /* a struct vm_plan, and the grants as in FRAME_SETUP */
    PLAN_PRELOAD,
    PLAN_KVM, /* /dev/null if it is not to be used */
    PLAN_KERNEL,
    PLAN_INITRAMFS,
    PLAN_FIRECRACKER,
    PLAN_FILES,
};

enum run_file {
    RUN_MEMORY,
    RUN_STATE,
    RUN_WORKSPACE,
    RUN_SYSTEM, /* if it has one */
};

enum accelerator {
    ACCELERATOR_UNKNOWN, /* try KVM, and then emulation */
    ACCELERATOR_KVM,
    ACCELERATOR_EMULATION,
};

enum kvm_probe {
    KVM_WORKS,
    KVM_FAILS,
    KVM_UNDECIDED, /* the host was too busy to tell, so this run is emulated */
};

/* A plan with ACCELERATOR_UNKNOWN has QEMU instead, if it turns out to be emulated. */
enum monitor_kind {
    MONITOR_FIRECRACKER,
    MONITOR_QEMU,
};

struct vm_plan {
    uint32_t accelerator, monitor, processors;
    bool reports_landlock; /* VM_UP is to have the jail's landlock_room */
    uint64_t memory;       /* the machine's */
    uint64_t wall_time, max_image_bytes;
    bool needs_boot, needs_workspace, needs_system;
    uint16_t inward_ports[GUEST_MAX_PORTS]; /* 0 for none */
    struct guest_setup setup;
};

static inline void vm_plan_settle(struct vm_plan *plan, enum kvm_probe found)
{
    plan->accelerator = found == KVM_WORKS ? ACCELERATOR_KVM : ACCELERATOR_EMULATION;
    plan->monitor = found == KVM_WORKS ? plan->monitor : MONITOR_QEMU;
}
