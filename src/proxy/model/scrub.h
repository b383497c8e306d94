/* Removing a key from a stream, in case a server echoes it, wherever the stream is cut into pieces. */
#pragma once

#include "base/buf.h"

struct scrubber {
    const char *secret; /* may be NULL */
    struct buf held;    /* the end of the last piece, if it could be the start of the secret */
};

/* Appends what is safe to pass on, with the secret turned into asterisks. */
void scrubber_feed(struct scrubber *scrubber, const char *bytes, size_t length, struct buf *out);
/* At the end of the stream: appends what was held, and frees it. */
void scrubber_finish(struct scrubber *scrubber, struct buf *out);
