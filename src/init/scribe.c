#include "init/scribe.h"

#include "base/clock.h"
#include "base/fd.h"
#include "init/protocol.h"

#include <stdio.h>

enum {
    CHUNK = 65536,
    LONGEST_FILE = 4 << 20, /* it is in memory, so only this one and the one before are kept */
};

void scribe_init(struct scribe *scribe, int to, const char *name)
{
    *scribe = (struct scribe){.from = -1, .to = to, .path = xformat(SERVICE_LOG_INSIDE, name), .file = -1};
}

/* Whatever the agent has put in its place is never opened. */
static void start_file(struct scribe *scribe)
{
    AUTO_FREE char *older = xformat("%s.1", scribe->path);
    close_fd(&scribe->file);
    mkdir(SERVICE_LOGS_INSIDE, 0755);
    (void)rename(scribe->path, older);
    scribe->file = open(scribe->path, O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    scribe->in_file = 0;
}

int scribe_open(struct scribe *scribe)
{
    int ends[2];
    if (fcntl(scribe->to, F_SETFL, O_NONBLOCK) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    scribe->from = ends[0];
    fcntl(scribe->from, F_SETFL, O_NONBLOCK);
    start_file(scribe);
    return ends[1];
}

struct pollfd scribe_watch(const struct scribe *scribe)
{
    return scribe->pending.length ? (struct pollfd){.fd = scribe->to, .events = POLLOUT}
                                  : (struct pollfd){.fd = scribe->from, .events = POLLIN};
}

static void take(struct scribe *scribe)
{
    ssize_t got = read(scribe->from, buf_reserve(&scribe->pending, CHUNK), CHUNK);
    if (got == 0 || (got < 0 && errno != EAGAIN))
        close_fd(&scribe->from);
    if (got <= 0)
        return;
    buf_resize(&scribe->pending, (size_t)got);
    if (scribe->in_file >= LONGEST_FILE)
        start_file(scribe);
    scribe->in_file += (size_t)got;
    (void)write_all(scribe->file, scribe->pending.data, (size_t)got);
}

void scribe_advance(struct scribe *scribe)
{
    struct buf *pending = &scribe->pending;
    if (!pending->length)
        take(scribe);
    ssize_t wrote = pending->length ? write(scribe->to, pending->data, pending->length) : 0;
    if (wrote > 0 || (wrote < 0 && errno != EAGAIN))
        buf_consume(pending, wrote < 0 ? pending->length : (size_t)wrote);
}

void scribe_flush(struct scribe *scribe, uint64_t deadline)
{
    for (struct pollfd watch; (watch = scribe_watch(scribe)).fd >= 0 && clock_now() < deadline &&
                              poll(&watch, 1, clock_timeout_ms(deadline)) > 0;)
        scribe_advance(scribe);
}

void scribe_close(struct scribe *scribe)
{
    close_fd(&scribe->from);
    close_fd(&scribe->to);
    close_fd(&scribe->file);
    free(TAKE(scribe->path));
    buf_free(&scribe->pending);
}
