#include "proxy/net/pool.h"

/* Less than servers commonly wait, so that a request does not cross with a close and have to be sent twice.
 */
#define LONGEST_IDLE (4 * SECOND)

static struct idle {
    struct stream *stream;
    struct destination to;
    struct host peer;
    uint64_t until;
} pool[32];

static struct task keeper;

static bool is_spoilt(struct idle *idle)
{
    return stream_fill(idle->stream) || idle->stream->ended || task_is_past(&keeper, idle->until);
}

static void tidy(struct task *task)
{
    (void)task;
    FOR_EACH (idle, pool)
        if (idle->stream && is_spoilt(idle))
            stream_close(TAKE(idle->stream));
}

void pool_keep(struct stream *stream, const struct destination *to, const struct host *peer)
{
    struct idle *place = pool;
    if (!keeper.run)
        task_start(&keeper, tidy);
    FOR_EACH (idle, pool)
        if (place->stream && (!idle->stream || idle->until < place->until))
            place = idle;
    stream_close(place->stream);
    *place = (struct idle){stream, *to, *peer, clock_now() + LONGEST_IDLE};
    stream->task = &keeper;
    if (is_spoilt(place))
        stream_close(TAKE(place->stream));
}

struct stream *pool_take(const struct destination *to, struct task *task, struct host *peer)
{
    FOR_EACH (idle, pool) {
        if (idle->stream && idle->to.trust == to->trust && idle->to.address == to->address &&
            idle->to.is_users_choice == to->is_users_choice &&
            endpoint_equal(&idle->to.endpoint, &to->endpoint)) {
            *peer = idle->peer;
            idle->stream->task = task;
            return TAKE(idle->stream);
        }
    }
    return NULL;
}
