#include "proxy/model/scrub.h"

#include "proxy/protocol.h"

void scrubber_feed(struct scrubber *scrubber, const char *bytes, size_t length, struct buf *out)
{
    const char *secret = scrubber->secret;
    size_t size = secret ? strlen(secret) : 0;
    if (size < SHORTEST_SECRET) {
        buf_add(out, bytes, length);
        return;
    }
    struct buf *held = &scrubber->held;
    buf_add(held, bytes, length);
    char *at = buf_text(held), *end = at + held->length;
    for (; (at = memmem(at, (size_t)(end - at), secret, size)); at += size)
        memset(at, '*', size);

    size_t keep = held->length < size ? held->length : size - 1;
    while (keep && (*(end - keep) != *secret || memcmp(end - keep, secret, keep) != 0))
        keep--;
    buf_add(out, held->data, held->length - keep);
    buf_consume(held, held->length - keep);
}

void scrubber_finish(struct scrubber *scrubber, struct buf *out)
{
    buf_add(out, scrubber->held.data, scrubber->held.length);
    buf_free(&scrubber->held);
}
