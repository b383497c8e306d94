/* What the parts of cordon-guest share. Functions describe their errors. */
#pragma once

#include "channel/link.h"

#define MOUNTS "/m"
#define GUEST_DISK MOUNTS "/disk"
#define GUEST_SCRATCH MOUNTS "/scratch" /* dev/ and the temporary directories */
#define GUEST_CGROUP "/sys/fs/cgroup/sandbox"
#define MOST_FILES ((rlim_t)1 << 20) /* that the kernel lets a process open */

#ifndef GUEST_USER
#define GUEST_USER 1000
#endif

/* From guest_enter(), ahead of init's messages and unlike any of them. */
#define GUEST_ENTERED 200

/* All that does not depend on the run, and so can be saved. Returns the channel. */
int guest_boot(void);
/* The device of the disk with this serial number. */
const char *guest_drive(const char *serial);
/* Makes a restored guest unlike the others, and sets its limits. */
int guest_awake(const struct guest_setup *setup);
/*
 * In the process that is to be the sandbox's init, which is made before the guest is saved. It waits on
 * `channel` for a FRAME_SETUP, whose body is attached, and builds the file system. It reports a failure
 * there.
 */
_Noreturn void guest_enter(int channel);
/* Copies a directory of the workspace image. */
int guest_copy(const char *from, const char *to, unsigned owner);

int usage_open(void);
struct guest_usage usage_read(void);
