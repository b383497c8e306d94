/*
 * A service's output, on its way to the supervisor and to a file that the agent can read. While the
 * supervisor takes none, the service waits, and init does not.
 */
#pragma once

#include "base/buf.h"

#include <poll.h>

struct scribe {
    int from, to; /* pipes, or -1 */
    char *path;
    int file;
    size_t in_file;
    struct buf pending;
};

/* Takes over `to`, the supervisor's pipe. */
void scribe_init(struct scribe *scribe, int to, const char *name);
/* Returns the descriptor for the service to write to, or -1 with errno. */
int scribe_open(struct scribe *scribe);
struct pollfd scribe_watch(const struct scribe *scribe);
void scribe_advance(struct scribe *scribe);
/* For when the service is dead. It waits for the supervisor, within a bound. */
void scribe_flush(struct scribe *scribe, uint64_t deadline);
void scribe_close(struct scribe *scribe);
