/* Asking the supervisor whether something may happen. It counts, logs, runs the hooks, and asks the human. */
#pragma once

#include "base/json.h"
#include "proxy/net/task.h"
#include "proxy/protocol.h"

struct subject {
    enum question_kind kind;
    const char *name, *id;
    const json_t *input; /* NULL if it is malformed */
    bool needs_approval;
};

/* Zeroed, nothing is being asked. */
struct inquiry {
    int32_t number;
    struct task *task;
    bool is_answered;
    char *refusal;
};

/* To be called until it stops waiting. A refusal is a failure, with the reason as the error. */
enum progress question_ask(struct inquiry *inquiry, const struct subject *subject, struct task *task);
void question_withdraw(struct inquiry *inquiry);
/* Takes a PROXY_VERDICT. */
void question_on_verdict(const struct message *message);
