/* Running one hook on the host, and reading its verdict. Anything but a clear yes is a no. */
#pragma once

#include "base/buf.h"
#include "base/process.h"

struct hook_run {
    struct process process;
    int output, errors;
    uint64_t deadline;
};

enum hook_verdict {
    HOOK_ALLOWS,
    HOOK_ASKS,
    HOOK_REFUSES,
};

/* It gets cordon's own variables, and two that name the project and the run. Describes its error. */
int hook_start(struct hook_run *hook, const struct strv *command, const struct buf *input,
               const char *project, const char *run);
/* Ends it, with all that it started, and reads what it said. `reason` is left empty if it gave none. */
enum hook_verdict hook_finish(struct hook_run *hook, struct buf *reason);
