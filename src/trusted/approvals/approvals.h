/*
 * Deciding what the proxy may not decide alone: tool calls, and requests that have hooks or need approval.
 *
 * Each question from the proxy, and each call from a harness outside, becomes a pending action. It must pass
 * the limits, then the role's tool rules and the request's own list of tools, then each hook, and last the
 * human. The first refusal is final. The start and the end of the run are pending actions too, for the hooks
 * on those events. Hooks run one at a time, and nothing here blocks.
 */
#pragma once

#include "common/base/message.h"
#include "trusted/approvals/hook.h"
#include "trusted/approvals/notifier.h"
#include "trusted/control/run_control.h"
#include "trusted/policy/live_rules.h"
#include "trusted/policy/policy.h"
#include "trusted/record/approval.h"

struct pending_action {
    int32_t
        number; /* of the proxy's question; -1 for an outside call; 0 for the start or the end of the run */
    void (*on_verdict)(void *context, const char *refusal); /* these two are an outside call's */
    void *context;
    enum hook_event event;
    char *name, *call_id;
    /* JSON that comes from the sandbox, so the supervisor passes it on, and never parses it. */
    struct buf input;
    struct digest digest;
    size_t next_hook;
    char *why_ask;                /* NULL if no human need be asked */
    struct endpoint unknown_host; /* a human is asked too while this has a port: no rule names the host */
    char approval[APPROVAL_ID_LENGTH + 1]; /* its id for the human; empty until it waits for one */
    uint64_t expires;
    struct pending_action *next;
};

struct approvals {
    /* The supervisor sets these. */
    struct run_control *control;
    struct meter *meter;
    const struct policy *policy;
    const char *principal, *project;
    const char *directory;    /* the command's, in the sandbox */
    const int *proxy_channel; /* where verdicts go */
    struct live_rules *live_rules;
    const uint64_t *run_deadline;
    const int *home; /* in a pod: the channel to the supervisor that decides in this one's place. Else NULL */

    struct pending_action *pending_actions; /* oldest first */
    struct pending_action *in_hook;         /* the one that `hook` is judging, or NULL */
    struct hook_run hook;
    struct notifiers notifiers;

    struct digest last_call;
    uint64_t calls, repeats, refused_calls;
    char *run_refusal; /* why the start or the end of the run was refused, or NULL */
};

/* These take messages whose size and descriptors have passed the sender's table. */

/* PROXY_APPROVAL_QUERY. With `is_proxy_closing`, a tool call is logged and refused. Fails if it is malformed.
 */
int approvals_on_question(struct approvals *approvals, const struct message *message, bool is_proxy_closing);
/* PROXY_WITHDRAWAL. */
void approvals_on_withdrawal(struct approvals *approvals, int32_t number);
/* APPROVAL_DECISION. */
int approvals_on_decision(struct approvals *approvals, const struct message *message);

/* A tool call from a harness outside the sandbox. */
struct outside_call {
    const char *name;
    struct buf input, logged; /* JSON; the second is empty unless the log is to have less */
    void (*on_verdict)(void *context, const char *refusal); /* with NULL if it is allowed */
    void *context;
};

/* Takes over the buffers. The verdict may come before this returns. */
void approvals_add_outside_call(struct approvals *approvals, struct outside_call *call);
/* Refuses the call with this context, if it is still undecided. */
void approvals_withdraw_outside_call(struct approvals *approvals, const void *context);
/* For a call with more input than was judged, which therefore repeats no other. */
void approvals_forget_last_call(struct approvals *approvals);

/* Lets go what waits only because no rule named a host that this new one does. */
void approvals_on_grant(struct approvals *approvals, const struct rule *rule);

/* Makes HOOK_BEFORE_RUN or HOOK_AFTER_RUN a pending action. A refusal will be left in `run_refusal`. */
void approvals_add_run_event(struct approvals *approvals, enum hook_event event);

/* approvals_advance has work when this descriptor is readable, and at this deadline. */
int approvals_fd(const struct approvals *approvals);
uint64_t approvals_deadline(const struct approvals *approvals);
void approvals_advance(struct approvals *approvals);
/* Refuses all that is undecided. */
void approvals_stop(struct approvals *approvals);
