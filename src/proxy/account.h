/* Telling the supervisor what passes, and keeping it within `requests`, `upload` and `parallel_requests`. */
#pragma once

#include "policy/limits.h"
#include "policy/rule.h"
#include "proxy/net/task.h"
#include "proxy/protocol.h"

#include <stdio.h>

/* One request, tunnel or forwarded connection. */
struct action {
    struct proxy_report report;
    struct task *waiter; /* while it is in the queue for a place */
    bool has_place;
    TAILQ_ENTRY(action) queue;
};

#define ACTION_NOTE(action, field, text) \
    snprintf((action)->report.field, sizeof(action)->report.field, "%s", text)

/* Describes its error. */
int account_open(int fd);
struct proxy_gauges *account_gauges(void);
/* These two end the run. Nothing more goes out, and the error says why. They return -1. */
int account_reach_limit(enum limit limit, const char *detail); /* `detail` may be NULL */
int account_give_up(void);                                     /* because of the last error */
/* How many more bytes may go out. */
uint64_t account_upload_room(void);

/* Waits for a place, first come first served. */
enum progress action_take_place(struct action *action, struct task *task);
void action_give_up_place(struct action *action);
/* These two fail at a limit, and the first once the run has ended. Each comes before what it counts goes out.
 */
int action_begin(struct action *action);
int action_upload(struct action *action, size_t bytes);
void action_download(struct action *action, size_t bytes);
/* Each of these leaves it zeroed. `reason` may be NULL. */
void action_end(struct action *action, const char *reason);
void action_refuse(struct action *action, enum denial denial, const char *reason);
