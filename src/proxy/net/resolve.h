/* Name lookups, by the system's resolver, in threads. Answers are kept for a short time. */
#pragma once

#include "policy/host.h"
#include "proxy/net/task.h"

struct addresses {
    struct address items[16];
    size_t count;
};

/* With `exactly`, the resolver does not try the name in its search domains, where it would be another host.
 */
enum progress resolve(struct task *task, const struct host *host, bool exactly, struct addresses *answer);
