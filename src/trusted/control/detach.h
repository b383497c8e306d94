/* --detach: the supervisor goes on in the background, and its parent returns once the run has begun. */
#pragma once

#include "common/base/message.h"
#include "trusted/control/run_control.h"

/* To the parent. */
enum {
    RUN_HAS_BEGUN = MESSAGE_FIRST,
    RUN_HAS_PORTS, /* before that. Body: as `host_ports` in struct gateway. Any descriptor has the banner */
};

/*
 * Forks. Returns 0 in the new supervisor, and 1 in the parent once the run has begun. If the run fails to
 * begin, the parent prints why, and exits. With `has_screen`, see screen.h. The parent prints the banner, and
 * gets `host_ports` as the supervisor has them.
 */
int detach_fork(struct run_control *control, bool has_screen, uint16_t host_ports[MAX_PORTS]);
/* The same with a screen, but the parent returns once that is there, and has in `*viewer` a channel that is
 * attached. */
int detach_fork_attached(struct run_control *control, int *viewer);
/* Sends a parent that still waits what only the supervisor knows. `banner` may be NULL. */
void detach_tell_parent(const struct run_control *control, const char *banner,
                        const uint16_t host_ports[MAX_PORTS]);
/* Tells a parent that still waits that the run has begun, or why it has not. */
void detach_release_parent(struct run_control *control);
