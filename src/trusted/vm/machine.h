/*
 * A run's machine, from the supervisor's side. Booting is slow, so a guest of each shape is booted once
 * and saved, and runs restore it. This module finds the saved guest and the disk images in the cache, has
 * cordon-bridge make those that are missing, and hands them over as descriptors.
 */
#pragma once

#include "common/base/json.h"
#include "common/protocol/vm.h"
#include "trusted/policy/role.h"
#include "trusted/vm/kernel.h"
#include "trusted/vm/workspace_image.h"

#define FIRECRACKER_REMEDY                                                                                  \
    "Firecracker is not packaged. Take a release from github.com/firecracker-microvm/firecracker, and put " \
    "its program on PATH as 'firecracker', or name it with CORDON_FIRECRACKER."

struct machine {
    char *cache;
    struct guest_kernel kernel;
    struct vm_plan plan;
    struct buf places; /* as in FRAME_SETUP */
    char *firecracker; /* its path, if the plan has it */
    struct workspace_image workspace;
    char *system_entry; /* in the cache; NULL for an image that is not to be kept */
    int files[RUN_SYSTEM + 1], disk;
    int claim; /* a lock on booting, so that runs which start together boot only once */
};

#define MACHINE_NONE                                       \
    {                                                      \
        .files = {-1, -1, -1, -1}, .disk = -1, .claim = -1 \
    }

/* Fails, with the remedy, if a program is missing. */
int machine_check_programs(enum monitor_choice choice);
/* The user's own, from $CORDON_FIRECRACKER or PATH; or NULL. */
char *machine_find_firecracker(void);
/* Finds the kernel, the monitor, and what is known of the accelerator. The plan must have its `setup`. */
int machine_choose(struct machine *machine, const char *state, const struct amounts *limits,
                   enum monitor_choice choice);
/* Opens the saved guest, or else claims the making of it. Returns 0 if another run has that claim. */
int machine_find_guest(struct machine *machine);
/* Tells the bridge what to make. If that is nothing, it goes on to machine_send_files. */
int machine_send_plan(struct machine *machine, int channel, int run, uid_t owner);
/* These move what the bridge has made, at VM_SAVED and at VM_MADE, out of its reach and into the cache. */
int machine_keep_guest(struct machine *machine, enum kvm_probe found, int run);
int machine_keep_images(struct machine *machine, int run);
int machine_send_files(struct machine *machine, int channel, int run, uid_t owner);
/* Removes from the cache a saved guest that could not be restored. */
void machine_forget_guest(const struct machine *machine);

/* Has the next run probe KVM again. */
void machine_forget_accelerator(const char *cache);

/* "kvm", "tcg", or NULL if it is not known yet. */
const char *machine_accelerator(const struct machine *machine);
const char *machine_monitor(const struct machine *machine);
json_t *machine_to_json(const struct machine *machine);
