/* A process can supervise only one run. One that needs several forks a supervisor for each. */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "base/process.h"
#include "record/state.h"

struct offspring {
    struct process process;
    int report;
};

struct verdict {
    int status;       /* as `cordon run` would exit */
    struct run_id id; /* empty if no record was made */
    struct error why;
};

/*
 * Forks a process that calls `supervise`, which has the form of run_execute. Its stdin is empty, and its
 * stdout and stderr go to `output`. It gets SIGTERM if this process dies. Describes its error.
 */
int offspring_start(struct offspring *child, int output, int (*supervise)(void *context, json_t **record),
                    void *context);
struct verdict offspring_wait(struct offspring *child);
