/* Removing secrets from a stream, in case a server echoes one, wherever the stream is cut into pieces. */
#pragma once

#include "base/buf.h"

struct scrubber {
    const struct strv *secrets; /* may be NULL */
    struct buf held;            /* the end of the last piece, if it could be the start of a secret */
};

/* Adds a secret to a list, as it is and as URLs and JSON would spell it. */
void scrub_list_add(struct strv *secrets, const char *secret);
/* Turns each secret into as many asterisks. */
void scrub(const struct strv *secrets, struct buf *text);

/* Scrubs the next piece in place, and leaves in it only what is safe to pass on. */
void scrubber_feed(struct scrubber *scrubber, struct buf *piece, bool is_last);
