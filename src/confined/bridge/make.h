/* Making what a guest starts from, in JAIL_STAGE. */
#pragma once

#include "common/protocol/vm.h"

int make_copy(int from, const char *path, unsigned mode);
/* From the directory of that name in JAIL_SOURCES. */
int make_image(const struct vm_plan *plan, const char *name);
/* Boots a guest and saves it. `files` are those of enum plan_file. It settles the plan, and returns an enum
 * kvm_probe, or -1. */
int make_saved_guest(struct vm_plan *plan, const int *files);
