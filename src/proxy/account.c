#include "proxy/account.h"

#include "proxy/config.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

static struct proxy_gauges *gauges;
static TAILQ_HEAD(, action) queue = TAILQ_HEAD_INITIALIZER(queue);
static uint64_t requests, places_taken;
static char *why_closed;

int account_open(int fd)
{
    gauges = mmap(NULL, sizeof *gauges, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return gauges == MAP_FAILED ? fail_errno("cannot share the proxy's counts") : 0;
}

/* Nothing goes out that the supervisor has not been told of. */
static void tell(uint32_t type, int32_t value, const void *body, size_t length)
{
    if (message_send_body(PROXY_CHANNEL_FD, type, value, body, length) < 0)
        _exit(STATUS_ERROR);
}

struct proxy_gauges *account_gauges(void)
{
    return gauges;
}

int account_reach_limit(enum limit limit, const char *detail)
{
    const struct limit_info *row = &limit_table[limit];
    if (!why_closed) {
        why_closed =
            xformat("this run has reached its %s limit (%s)%s%s", row->name,
                    units_format(row->unit, config.limits.of[limit]).text, detail ? ". " : "", detail ?: "");
        tell(PROXY_LIMIT, (int32_t)limit, detail, detail ? strlen(detail) : 0);
    }
    return fail("%s", why_closed);
}

int account_give_up(void)
{
    if (!why_closed) {
        why_closed = xstrdup(last_error()->message);
        tell(PROXY_GIVING_UP, 0, why_closed, strlen(why_closed));
    }
    return fail("%s", why_closed);
}

uint64_t account_upload_room(void)
{
    return why_closed ? 0 : config.limits.of[LIMIT_UPLOAD] - gauges->uploaded;
}

static void hand_out_places(void)
{
    for (struct action *first;
         places_taken < config.limits.of[LIMIT_PARALLEL_REQUESTS] && (first = TAILQ_FIRST(&queue));) {
        TAILQ_REMOVE(&queue, first, queue);
        task_wake(TAKE(first->waiter));
        first->has_place = true;
        places_taken++;
    }
}

enum progress action_take_place(struct action *action, struct task *task)
{
    if (action->has_place || action->waiter)
        return action->has_place ? PROGRESS_DONE : PROGRESS_WAITING;
    if (places_taken < config.limits.of[LIMIT_PARALLEL_REQUESTS]) {
        action->has_place = true;
        places_taken++;
        return PROGRESS_DONE;
    }
    action->waiter = task;
    TAILQ_INSERT_TAIL(&queue, action, queue);
    return PROGRESS_WAITING;
}

int action_begin(struct action *action)
{
    /* The event loop may have been too busy to notice. */
    if (poll(&(struct pollfd){.fd = PROXY_CHANNEL_FD, .events = POLLRDHUP}, 1, 0) != 0)
        return fail("the run has ended");
    if (why_closed || requests == config.limits.of[LIMIT_REQUESTS])
        return account_reach_limit(LIMIT_REQUESTS, NULL);
    requests++;
    action->report.began = true;
    tell(PROXY_REQUEST, 0, &action->report, sizeof action->report);
    return 0;
}

int action_upload(struct action *action, size_t bytes)
{
    if (bytes > account_upload_room())
        return account_reach_limit(LIMIT_UPLOAD, NULL);
    action->report.sent += bytes;
    gauges->uploaded += bytes;
    gauges->active_at = clock_now();
    return 0;
}

void action_download(struct action *action, size_t bytes)
{
    action->report.received += bytes;
    gauges->active_at = clock_now();
}

void action_give_up_place(struct action *action)
{
    if (TAKE(action->waiter))
        TAILQ_REMOVE(&queue, action, queue);
    places_taken -= action->has_place;
    action->has_place = false;
    hand_out_places();
}

static void forget(struct action *action)
{
    action_give_up_place(action);
    *action = (struct action){0};
};

void action_end(struct action *action, const char *reason)
{
    ACTION_NOTE(action, reason, reason ?: "");
    if (action->report.began)
        tell(PROXY_ANSWER, 0, &action->report, sizeof action->report);
    forget(action);
}

void action_refuse(struct action *action, enum denial denial, const char *reason)
{
    ACTION_NOTE(action, reason, reason);
    action->report.denial = denial;
    tell(PROXY_REFUSAL, 0, &action->report, sizeof action->report);
    forget(action);
}
