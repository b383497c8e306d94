/* Where this process may make control groups. They are below its own, or in a group that all the user's runs
 * share. */
#pragma once

#include "common/base/mem.h"

enum controller {
    CONTROLLER_MEMORY,
    CONTROLLER_PIDS,
    CONTROLLER_CPU,
    CONTROLLER_CPU_TIME, /* cpuacct in version 1; every group has it in version 2 */
    CONTROLLER_COUNT,
};

struct hierarchy {
    bool unified;                    /* version 2 alone; otherwise version 1, or hybrid */
    char *parents[CONTROLLER_COUNT]; /* this process's own group for each; NULL if there is none */
    char *leaf;                      /* where it moved itself, if it has to move back */
};

void hierarchy_find(struct hierarchy *hierarchy);
/*
 * In version 2, a group that has processes cannot give controllers to groups below it. So this process
 * moves into a leaf; or if it shares a systemd scope with a shell, takes the shared group instead. Whatever
 * still cannot be had is dropped from `parents`.
 */
void hierarchy_delegate(struct hierarchy *hierarchy);
char *hierarchy_shared_group(void);
void hierarchy_leave(struct hierarchy *hierarchy);
