/*
 * Deciding what the proxy may not decide alone: tool calls, and requests that have hooks or need approval. A
 * question passes the limits, then the role's tool rules, then each hook, and last the human. Hooks run one
 * at a time, and nothing here blocks.
 */
#pragma once

#include "base/message.h"
#include "policy/role.h"
#include "record/approval.h"
#include "run/hook.h"

struct run;

struct matter {
    int32_t number; /* the proxy's; 0 for one of the run's own */
    enum hook_event event;
    char *name, *call_id;
    struct buf
        input; /* JSON. It comes from the sandbox, so the supervisor passes it on, and never parses it */
    struct digest digest;
    size_t next_hook;
    char *why_ask;                         /* NULL if no human need be asked */
    char approval[APPROVAL_ID_LENGTH + 1]; /* empty until it waits for one */
    uint64_t expires;
    struct matter *next;
};

struct referee {
    struct matter *matters; /* oldest first */
    struct matter *in_hook;
    struct hook_run hook;
    struct digest last_call;
    uint64_t calls, streak, refused_calls;
    char *own_refusal;
};

/* Takes a PROXY_QUESTION or PROXY_WITHDRAWAL. Describes its error. */
int referee_take(struct run *run, struct message *message);
/* Takes an APPROVAL_DECISION. Describes its error. */
int referee_on_decision(struct run *run, const struct message *message);

/* When this is readable, or by this time, referee_advance has work. */
int referee_fd(const struct referee *referee);
uint64_t referee_deadline(const struct referee *referee);
void referee_advance(struct run *run);
/* Drops all that is undecided. */
void referee_stop(struct run *run);

/* Runs the hooks of HOOK_BEFORE_RUN or HOOK_AFTER_RUN to their end. A refusal is an error, and is described.
 */
int referee_hold(struct run *run, enum hook_event event);
