/* What a run does besides, when its sandbox is a virtual machine. Functions describe their errors. */
#pragma once

#include "record/audit.h"
#include "vm/cache.h"
#include "vm/machine.h"

/* Unlike a container, a guest pays for its size: it boots more slowly, and its kernel keeps a table of it. */
#define GUEST_USUAL_MEMORY ((uint64_t)4 << 30)

struct guest {
    bool is_wanted, is_up;
    bool inherits_poc; /* it runs what a proof of concept left, so emulation needs consent too */
    struct machine machine;
    struct fingerprint workspace;
    uint64_t finish_by; /* 0 until it has been asked to finish */
};

struct run;

/* Once the run's layout is known. */
int guest_plan(struct run *run);
/* Waits if another run is booting the guest that this one needs. */
int guest_await_boot(struct run *run);
int guest_start(struct run *run);
/* Returns whether the message was the bridge's own. */
bool guest_on_message(struct run *run, const struct message *message);
/* For an ending that need not be at once. Returns whether the guest has a moment to write out its disk. */
bool guest_finish(struct run *run);

/*
 * Once the machine is dead: moves the changes from its disk to where a container would have left them.
 * Returns 1, and describes it, if some were lost. It does nothing for a run that has no such disk.
 */
int guest_salvage(struct audit *audit);
