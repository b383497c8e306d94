/* Copies of audit events, for a collector elsewhere. Functions describe their errors. */
#pragma once

#include "base/process.h"
#include "policy/policy.h"

struct collector {
    int syslog, pipe;
    struct process process;
};

#define COLLECTOR_NONE           \
    {                            \
        .syslog = -1, .pipe = -1 \
    }

int collector_open(struct collector *collector, const struct audit_settings *settings);
/* Fails if a destination is gone, or takes nothing for five seconds. */
int collector_send(const struct collector *collector, const struct buf *line);
/* Gives the command a moment to finish. Fails if it does not exit with 0. */
int collector_close(struct collector *collector);
