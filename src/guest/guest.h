/* What the parts of cordon-guest share. Functions describe their errors. */
#pragma once

#include "channel/link.h"

#define MOUNTS "/m"
#define GUEST_DISK MOUNTS "/disk"
#define GUEST_SCRATCH MOUNTS "/scratch" /* dev/ and the temporary directories */
#define GUEST_CGROUP "/sys/fs/cgroup/sandbox"

#ifndef GUEST_USER
#define GUEST_USER 1000
#endif

/* All that does not depend on the run, and so can be saved. Returns the channel. */
int guest_boot(void);
/* The device of the disk with this serial number. */
const char *guest_drive(const char *serial);
/* Makes a restored guest unlike the others, and sets its limits. */
int guest_awake(const struct guest_setup *setup);
/* Builds the sandbox's file system and becomes its init, or else reports on `channel`. */
_Noreturn void guest_enter(const struct guest_setup *setup, const struct strv *places, int channel);
/* Copies a directory of the workspace image. */
int guest_copy(const char *from, const char *to, unsigned owner);

int usage_open(void);
struct guest_usage usage_read(void);
