/* A run's virtual machine, from the supervisor's side. Functions describe their errors. */
#pragma once

#include "base/json.h"
#include "vm/kernel.h"
#include "vm/protocol.h"

struct machine {
    char *cache;
    struct guest_kernel kernel;
    struct vm_plan plan;
    struct buf places;                    /* as in FRAME_SETUP */
    char *workspace_entry, *system_entry; /* in the cache; NULL for an image that is not to be kept */
    int files[RUN_SYSTEM + 1], disk;
    bool is_throttled; /* so a probe that is too slow proves nothing */
    int claim;         /* on booting, so that runs which start together boot once */
};

#define MACHINE_NONE                                       \
    {                                                      \
        .files = {-1, -1, -1, -1}, .disk = -1, .claim = -1 \
    }

/* Fails, with the remedy, if a program is missing. */
int machine_check_programs(void);
/* Finds the kernel, and what is known of the accelerator. `memory` and `cpus` are the limits. */
int machine_choose(struct machine *machine, const char *state, uint64_t memory, uint64_t cpus);
/* Opens the saved guest, or else claims the making of it. Returns 0 if another run has that claim. */
int machine_find_guest(struct machine *machine);
/* Tells the bridge what to make. If that is nothing, it goes on to machine_send_files. */
int machine_send_plan(struct machine *machine, int channel, int run, uid_t owner);
/* For VM_SAVED, and for VM_MADE. */
int machine_keep_guest(struct machine *machine, int accelerator, int run);
int machine_keep_images(struct machine *machine, int run);
int machine_send_files(struct machine *machine, int channel, int run, uid_t owner);
/* After a saved guest has failed to start. */
void machine_forget_guest(const struct machine *machine);

/* Has the next run probe KVM again. */
void machine_forget_accelerator(const char *cache);

/* "kvm", "tcg", or NULL if it is not known yet. */
const char *machine_accelerator(const struct machine *machine);
json_t *machine_to_json(const struct machine *machine);
