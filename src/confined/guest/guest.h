/* What the parts of cordon-guest share. */
#pragma once

#include "confined/channel/link.h"

#define MOUNTS "/m"
#define SHARE MOUNTS "/share"
#define GUEST_DISK MOUNTS "/disk"
#define GUEST_LAYERS "layers"           /* on the disk; see common/protocol/layers.h */
#define GUEST_SCRATCH MOUNTS "/scratch" /* dev/ and the temporary directories */
#define GUEST_CGROUP "/sys/fs/cgroup/sandbox"
#define MAX_FILES ((rlim_t)1 << 20) /* that the kernel lets a process open */

#ifndef GUEST_USER
#define GUEST_USER 1000
#endif

/* From guest_enter(), ahead of init's messages and unlike any of them. */
#define GUEST_ENTERED 200

/* Does all the set-up that does not depend on the run, and so can be saved. */
int guest_boot(void);
/* Tells the host that it may save the guest now. Returns the channel. */
int guest_greet_host(void);
/* The device of the disk with this serial number. */
const char *guest_drive(const char *serial);
/* Gives a restored guest fresh randomness and the right time, and sets its limits. */
int guest_awake(const struct guest_setup *setup);
/*
 * In the process that is to be the sandbox's init, which is made before the guest is saved. It waits on
 * `channel` for a FRAME_SETUP, whose value is the length of what is then in `frame`, and builds the file
 * system. It reports a failure there.
 */
_Noreturn void guest_enter(int channel, const char *frame);
/* For a thread of its own. It speeds up an emulated start, if the guest has a processor to spare. */
void guest_rehearse(void);
/* Copies a directory of the workspace image. */
int guest_copy(const char *from, const char *to, unsigned owner);

/* Nobody waits for the thread. */
int guest_start_thread(void (*work)(void));

/* These two start threads, so they follow the making of the sandbox's init. */
int watch_open(void);
/* `syncs` becomes readable when the sandbox syncs the disk. It is -1 if the kernel cannot tell. */
int sweep_open(int *syncs);
/* Call these two once the sandbox is built, and before its command starts. */
int watch_start(pid_t init);
void sweep_start(void);
/* Waits, for a few seconds at most, until what was synced is sealed. `host` is the channel. */
void sweep_after_sync(int syncs, int host);

int usage_open(void);
struct guest_usage usage_read(void);
