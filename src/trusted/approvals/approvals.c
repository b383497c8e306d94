#include "trusted/approvals/approvals.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/base/text.h"
#include "common/protocol/proxy.h"
#include "trusted/control/notice.h"
#include "trusted/record/record_json.h"

#include <sys/param.h>

#define RULE_ASKS "the rule for that host says ask"

enum {
    MAX_NOTICE_BYTES = 200,
    MAX_REASON_BYTES = 600,
};

static uint64_t from_now(const struct approvals *approvals, enum limit limit)
{
    uint64_t timeout = approvals->control->limits->of[limit];
    return timeout == UNLIMITED ? NEVER : clock_now() + timeout;
}

static int log_action(struct approvals *approvals, const char *event, const struct pending_action *action,
                      json_t *more)
{
    json_t *fields = json_pack("{s:s, s:o, s:s}", "kind", hook_event_names[action->event], "name",
                               json_text(action->name), "digest", action->digest.text);
    json_object_update_new(fields, more);
    return run_log(approvals->control, event, fields);
}

static uint64_t count_waiting(const struct approvals *approvals)
{
    uint64_t waiting = 0;
    for (const struct pending_action *action = approvals->pending_actions; action; action = action->next)
        waiting += *action->approval != '\0';
    return waiting;
}

static void forget(struct approvals *approvals, struct pending_action *action)
{
    struct pending_action **link = &approvals->pending_actions;
    AUTO_BUF struct buf ignored = {0};
    while (*link != action)
        link = &(*link)->next;
    *link = action->next;
    if (approvals->in_hook == action) {
        hook_finish(&approvals->hook, &ignored);
        approvals->in_hook = NULL;
    }
    if (*action->approval)
        approval_remove(approvals->control->record->dir, action->approval);
    if (*action->approval && !count_waiting(approvals))
        notice_end_waiting(approvals->control);
    free(action->name);
    free(action->call_id);
    free(action->why_ask);
    buf_free(&action->input);
    free(action);
}

/* Gives the verdict, and frees the action. A NULL `refusal` allows it, unless that cannot be logged. */
static void conclude(struct approvals *approvals, struct pending_action *action, const char *refusal)
{
    json_t *fields = json_pack("{s:b, s:o}", "allowed", !refusal, "reason", json_text(refusal));
    if (log_action(approvals, "verdict", action, fields) < 0)
        refusal = refusal ?: "it could not be logged";
    approvals->refused_calls += refusal && action->event == HOOK_TOOL_CALL;
    if (!action->number && refusal && !approvals->run_refusal)
        approvals->run_refusal = xstrdup(refusal);
    size_t length = refusal ? strnlen(refusal, MAX_REASON_BYTES) : 0;
    if (action->on_verdict)
        action->on_verdict(action->context, refusal);
    if (action->number > 0 &&
        message_send_body(*approvals->proxy_channel, PROXY_VERDICT, action->number, refusal, length) < 0 &&
        errno == EAGAIN) {
        fail("the proxy has stopped listening");
        run_end(approvals->control, OUTCOME_CRASHED, STATUS_ERROR);
    }
    forget(approvals, action);
}

/* What `cordon approvals` lists, and a notifier is told. */
static json_t *describe_action(const struct approvals *approvals, const struct pending_action *action)
{
    const struct record *record = approvals->control->record;
    uint64_t deadline = MIN(action->expires, *approvals->run_deadline),
             left = deadline - MIN(deadline, clock_now());
    return json_pack("{s:i, s:s, s:s, s:s, s:s, s:o, s:o, s:s?, s:o, s:s, s:s?, s:o, s:s?}", "format", 1,
                     "id", action->approval, "run", record->id.text, "principal", approvals->principal,
                     "kind", hook_event_names[action->event], "name", json_text(action->name), "reason",
                     json_text(action->why_ask ?: "no rule names that host"), "expires",
                     deadline == NEVER ? NULL : clock_format(clock_wall() + left).text, "project",
                     json_text(record->project), "role", record->role, "stage", record->flow.stage, "item",
                     json_text(record->flow.item), "unknown_host",
                     action->unknown_host.port ? endpoint_format(&action->unknown_host, 443).text : NULL);
}

static void announce(struct approvals *approvals, const struct pending_action *action, json_t *description)
{
    const char *run = approvals->control->record->id.text, *host = json_get_text(description, "unknown_host");
    AUTO_BUF struct buf notice = {0};
    AUTO_FREE char *line = xformat("%s %.*s%s", action->name, MAX_NOTICE_BYTES, action->input.data,
                                   action->input.length > MAX_NOTICE_BYTES ? "..." : "");
    buf_printf(&notice, "run %s waits for your approval: ", run);
    text_add_visible(&notice, line, strlen(line), 0);
    buf_printf(&notice,
               "\nIn another terminal: cordon approvals, and then cordon approve %s or cordon deny %s",
               action->approval, action->approval);
    if (host) {
        buf_printf(&notice, "\nFor the rest of the run: cordon allow %s ", run);
        text_add_shell_word(&notice, host);
    }
    notice_show_waiting(approvals->control, notice.data);
    notifiers_start(&approvals->notifiers, approvals->control, &approvals->policy->role.hooks, description);
}

static void ask_human(struct approvals *approvals, struct pending_action *action)
{
    if (count_waiting(approvals) >=
        MIN(approvals->control->limits->of[LIMIT_PENDING_APPROVALS], PROXY_MAX_QUERIES * 3 / 4)) {
        conclude(approvals, action, "it needs a human's approval, and too many others are waiting for one");
        return;
    }
    random_hex(action->approval, APPROVAL_ID_LENGTH);
    action->expires = from_now(approvals, LIMIT_APPROVAL_TIMEOUT);
    json_auto_t *head = describe_action(approvals, action);
    if (log_action(approvals, "approval", action,
                   json_pack("{s:s, s:O}", "approval", action->approval, "reason",
                             json_object_get(head, "reason"))) < 0 ||
        approval_post(approvals->control->record->dir, head, &action->input) < 0) {
        AUTO_FREE char *cause = xstrdup(last_error()->message);
        conclude(approvals, action, cause);
        return;
    }
    announce(approvals, action, head);
}

static int start_hook(struct approvals *approvals, const struct pending_action *action,
                      const struct hook *hook)
{
    static const char *const names[] = {[HOOK_BEFORE_RUN] = "SessionStart",
                                        [HOOK_TOOL_CALL] = "PreToolUse",
                                        [HOOK_REQUEST] = "PreToolUse",
                                        [HOOK_AFTER_RUN] = "SessionEnd"};
    AUTO_FREE char *transcript = xformat("%s/runs/%s/" TRANSCRIPT_FILE, approvals->control->state->path,
                                         approvals->control->record->id.text);
    bool is_run_event = action->number == 0;
    json_auto_t *json =
        json_pack("{s:s, s:o, s:o, s:s, s:s, s:{s:s, s:s, s:s}}", "session_id",
                  approvals->control->record->id.text, "transcript_path", json_text(transcript), "cwd",
                  json_text(approvals->directory), "permission_mode", "default", "hook_event_name",
                  names[action->event], "cordon", "event", hook_event_names[action->event], "role",
                  approvals->policy->role.name, "principal", approvals->principal);
    if (is_run_event) {
        json_set_text(json, action->event == HOOK_BEFORE_RUN ? "source" : "reason",
                      action->event == HOOK_BEFORE_RUN ? "startup" : "other");
    } else {
        json_set_text(json, "tool_name", action->event == HOOK_REQUEST ? "Request" : action->name);
        json_set_text(json, "tool_use_id", action->call_id);
    }
    AUTO_BUF struct buf input = {0};
    json_add(&input, json, JSON_ENSURE_ASCII);
    buf_resize(&input, input.length - 1);
    buf_printf(&input, ",\"%s\":%s}\n", is_run_event ? "run" : "tool_input", action->input.data);

    approvals->hook.deadline = from_now(approvals, LIMIT_HOOK_TIMEOUT);
    return hook_start(&approvals->hook, &hook->command, &input, approvals->project,
                      approvals->control->record->id.text);
}

static const struct hook *next_hook(const struct approvals *approvals, struct pending_action *action)
{
    const struct hooks *hooks = &approvals->policy->role.hooks;
    while (action->next_hook < hooks->count && hooks->items[action->next_hook].event != action->event)
        action->next_hook++;
    return action->next_hook < hooks->count ? &hooks->items[action->next_hook] : NULL;
}

/* After a run, every hook has its turn: one of the user's must not keep the administrator's from running. */
static void on_hook_refusal(struct approvals *approvals, struct pending_action *action, const char *refusal)
{
    if (action->event != HOOK_AFTER_RUN)
        conclude(approvals, action, refusal);
    else if (!approvals->run_refusal)
        approvals->run_refusal = xstrdup(refusal);
}

static void run_hook(struct approvals *approvals, struct pending_action *action, const struct hook *hook)
{
    if (start_hook(approvals, action, hook) == 0) {
        approvals->in_hook = action;
        return;
    }
    AUTO_FREE char *cause = xformat("a hook failed: %s", last_error()->message);
    action->next_hook++;
    on_hook_refusal(approvals, action, cause);
}

static void take_step(struct approvals *approvals, struct pending_action *action)
{
    const struct hook *hook = next_hook(approvals, action);
    if (*action->approval && clock_now() >= action->expires) {
        conclude(approvals, action, "it needs a human's approval, and none came in time");
    } else if (!hook && !action->why_ask && !action->unknown_host.port) {
        conclude(approvals, action, action->number ? NULL : approvals->run_refusal);
    } else if (!hook && !*action->approval) {
        ask_human(approvals, action);
    } else if (hook && !approvals->in_hook) {
        run_hook(approvals, action, hook);
    }
}

static void finish_hook(struct approvals *approvals)
{
    struct pending_action *action = TAKE(approvals->in_hook);
    const struct hook *hook = &approvals->policy->role.hooks.items[action->next_hook];
    action->next_hook++;
    AUTO_BUF struct buf reason = {0};
    enum hook_verdict verdict = hook_finish(&approvals->hook, &reason);
    AUTO_FREE char *words =
        xformat("the hook %s %s%s%s", path_name(hook->command.items[0]),
                verdict == HOOK_ASKS ? "asks for it" : "refused it", reason.length ? ": " : "", reason.data);
    if (verdict == HOOK_REFUSES || (verdict == HOOK_ASKS && action->event == HOOK_AFTER_RUN))
        on_hook_refusal(approvals, action, words);
    else if (verdict == HOOK_ASKS && !action->why_ask)
        action->why_ask = TAKE(words);
}

static struct pending_action *find_question(const struct approvals *approvals, int32_t number)
{
    struct pending_action *action = approvals->pending_actions;
    while (action && (action->number != number || number <= 0))
        action = action->next;
    return action;
}

static void take_verdicts_from_home(struct approvals *approvals)
{
    while (is_readable(*approvals->home)) {
        AUTO_MESSAGE struct message verdict = {0};
        if (message_receive(*approvals->home, &verdict) < 0 || verdict.type != PROXY_VERDICT)
            return;
        struct pending_action *action = find_question(approvals, verdict.value);
        if (action && action->unknown_host.port && !verdict.length)
            live_rules_open_port(approvals->live_rules, action->unknown_host.port);
        if (action)
            conclude(approvals, action, verdict.length ? verdict.body : NULL);
    }
}

void approvals_advance(struct approvals *approvals)
{
    if (approvals->home) {
        take_verdicts_from_home(approvals);
        return;
    }
    notifiers_reap(&approvals->notifiers, approvals->control, false);
    if (approvals->in_hook &&
        (pidfd_exited(approvals->hook.process.pidfd, 0) || clock_now() >= approvals->hook.deadline))
        finish_hook(approvals);
    for (struct pending_action *action = approvals->pending_actions, *next; action; action = next) {
        next = action->next;
        take_step(approvals, action);
    }
}

int approvals_fd(const struct approvals *approvals)
{
    return approvals->home ? *approvals->home : approvals->in_hook ? approvals->hook.process.pidfd : -1;
}

uint64_t approvals_deadline(const struct approvals *approvals)
{
    uint64_t deadline = approvals->in_hook ? approvals->hook.deadline : NEVER;
    for (const struct pending_action *action = approvals->pending_actions; action; action = action->next)
        deadline = MIN(deadline, *action->approval ? action->expires : NEVER);
    return deadline;
}

/* Takes over `input`. */
static struct pending_action *add_pending_action(struct approvals *approvals, enum hook_event event,
                                                 const char *name, struct buf *input)
{
    struct pending_action *action = xcalloc(1, sizeof *action), **link = &approvals->pending_actions;
    json_auto_t *readable = json_text(name);
    *action = (struct pending_action){
        .event = event, .name = xstrdup(json_string_value(readable)), .input = *input};
    *input = (struct buf){0};
    action->digest = approval_digest(hook_event_names[event], action->name, &action->input);
    while (*link)
        link = &(*link)->next;
    *link = action;
    return action;
}

/* `logged` is the input as the log is to have it. */
static void judge_call(struct approvals *approvals, struct pending_action *action, const char *logged,
                       const struct proxy_approval_query *question, bool is_proxy_closing)
{
    uint64_t repeats = streq(approvals->last_call.text, action->digest.text) ? approvals->repeats + 1 : 1;
    enum limit reached = approvals->calls >= approvals->control->limits->of[LIMIT_TOOL_CALLS]
                             ? LIMIT_TOOL_CALLS
                         : repeats > approvals->control->limits->of[LIMIT_REPEATS] ? LIMIT_REPEATS
                                                                                   : NO_LIMIT_REACHED;
    if (reached == NO_LIMIT_REACHED && !flow_context_take_tool_call(approvals->control->flow))
        reached = LIMIT_TOOL_CALLS;
    AUTO_FREE char *start = xstrndup(logged, strnlen(logged, AUDIT_MAX_INPUT));
    log_action(approvals, "tool_call", action, json_pack("{s:o}", "input", json_text(start)));
    run_end_at_limit(approvals->control, reached);
    if (reached == NO_LIMIT_REACHED) {
        approvals->last_call = action->digest;
        approvals->calls++;
        approvals->live_rules->background_at_start = NULL;
        approvals->repeats = repeats;
        meter_count(approvals->meter, LIMIT_TOOL_CALLS, approvals->calls);
        meter_count(approvals->meter, LIMIT_REPEATS, repeats);
    }
    AUTO_BUF struct buf why = {0};
    enum tool_verdict verdict = policy_judge_tool(approvals->policy, action->name, false, &why);
    if (!run_is_going(approvals->control) || is_proxy_closing)
        conclude(approvals, action, "the run is ending");
    else if (question->is_malformed)
        conclude(approvals, action, "its name or arguments are malformed, cut off or too long");
    else if (verdict == TOOL_DENIED)
        conclude(approvals, action, why.data);
    else if (question->is_undeclared)
        conclude(approvals, action,
                 "the request did not declare a tool of that name. Spell the name exactly as it is declared, "
                 "and load a deferred tool before calling it");
    else if (verdict == TOOL_NEEDS_APPROVAL)
        action->why_ask = buf_take(&why);
}

void approvals_add_outside_call(struct approvals *approvals, struct outside_call *call)
{
    struct pending_action *action = add_pending_action(approvals, HOOK_TOOL_CALL, call->name, &call->input);
    action->number = -1;
    action->on_verdict = call->on_verdict;
    action->context = call->context;
    action->call_id = xformat("call_%ju", (uintmax_t)approvals->calls + 1);

    judge_call(approvals, action, call->logged.data ?: action->input.data, &(struct proxy_approval_query){0},
               false);
    buf_free(&call->logged);
}

void approvals_forget_last_call(struct approvals *approvals)
{
    approvals->last_call = (struct digest){0};
}

void approvals_withdraw_outside_call(struct approvals *approvals, const void *context)
{
    struct pending_action *action = approvals->pending_actions;
    while (action && action->context != context)
        action = action->next;
    if (action)
        conclude(approvals, action, "its caller stopped waiting");
}

/* The input goes to hooks and to the human unparsed, so it must be printable ASCII. */
static int read_input(int fd, struct buf *input)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || status.st_size < 2 || status.st_size > PROXY_MAX_INPUT)
        return -1;
    buf_resize(input, (size_t)status.st_size);
    if (read_exactly_at(fd, input->data, input->length, 0) < 0)
        return -1;
    for (size_t i = 0; i < input->length; i++)
        if (input->data[i] < ' ' || input->data[i] > '~')
            return -1;
    return 0;
}

void approvals_on_withdrawal(struct approvals *approvals, int32_t number)
{
    struct pending_action *action = find_question(approvals, number);
    if (approvals->home)
        message_send(*approvals->home, PROXY_WITHDRAWAL, number);
    if (action)
        conclude(approvals, action, "the agent stopped waiting");
}

static void judge_unknown_host(struct approvals *approvals, struct pending_action *action, const char *host)
{
    struct endpoint endpoint;
    int result = endpoint_parse(host, 0, &endpoint);
    if (result == 0 && rules_cover(&approvals->live_rules->rules, &endpoint)) { /* granted just now */
        if (rules_need_approval(&approvals->live_rules->rules, &(struct rule_query){.endpoint = &endpoint}))
            action->why_ask = xstrdup(RULE_ASKS);
    } else if (result == 0 && live_rules_check_unknown(approvals->live_rules, &endpoint) == 0) {
        action->unknown_host = endpoint;
    } else {
        AUTO_FREE char *refusal = xstrdup(last_error()->message);
        conclude(approvals, action, refusal);
    }
}

void approvals_on_grant(struct approvals *approvals, const struct rule *rule)
{
    for (struct pending_action *action = approvals->pending_actions; action; action = action->next)
        if (rule_covers(rule, &action->unknown_host))
            action->unknown_host.port = 0;
    approvals_advance(approvals);
}

/* A client that tries again, or has several requests waiting, must not have the human asked for each. */
static void deny_host(struct approvals *approvals, struct endpoint host, const char *refusal)
{
    strv_add_once(&approvals->live_rules->denied, endpoint_format(&host, 0).text);
    for (struct pending_action *action = approvals->pending_actions, *next; action; action = next) {
        next = action->next;
        if (endpoint_equal(&action->unknown_host, &host))
            conclude(approvals, action, refusal);
    }
}

int approvals_on_question(struct approvals *approvals, const struct message *message, bool is_proxy_closing)
{
    struct proxy_approval_query question;
    AUTO_BUF struct buf input = {0};
    size_t count = 0;
    for (const struct pending_action *other = approvals->pending_actions; other; other = other->next)
        count += other->number > 0;
    if (count > PROXY_MAX_QUERIES || message->value <= 0 || read_input(message->fds[0], &input) < 0)
        return fail("the proxy sent a malformed message");
    memcpy(&question, message->body, sizeof question);
    question.name[sizeof question.name - 1] = question.id[sizeof question.id - 1] = '\0';
    question.unknown_host[sizeof question.unknown_host - 1] = '\0';
    struct pending_action *action = add_pending_action(
        approvals, question.kind == QUERY_TOOL ? HOOK_TOOL_CALL : HOOK_REQUEST, question.name, &input);
    action->number = message->value;
    action->call_id = xstrdup(question.id);
    if (approvals->home && *question.unknown_host)
        endpoint_parse(question.unknown_host, 0, &action->unknown_host);
    if (approvals->home && !is_proxy_closing)
        return message_send_whole(*approvals->home, message) < 0 ? fail_errno("cannot ask the flow") : 0;
    if (question.kind == QUERY_TOOL)
        judge_call(approvals, action, action->input.data, &question, is_proxy_closing);
    else if (question.is_malformed)
        conclude(approvals, action, "it is too long to be shown");
    else if (*question.unknown_host)
        judge_unknown_host(approvals, action, question.unknown_host);
    else if (question.needs_approval)
        action->why_ask = xstrdup(RULE_ASKS);
    return 0;
}

int approvals_on_decision(struct approvals *approvals, const struct message *message)
{
    struct decision decision;
    memcpy(&decision, message->body, sizeof decision);
    decision.reason[sizeof decision.reason - 1] = '\0';
    struct pending_action *action = approvals->pending_actions;
    while (action && (!*action->approval || memcmp(action->approval, decision.id, sizeof decision.id) != 0))
        action = action->next;
    if (!action || clock_now() >= action->expires)
        return fail("it is not waiting any more");
    if (memcmp(&action->digest, &decision.digest, sizeof decision.digest) != 0)
        return fail("what is waiting is not what was shown");
    json_t *fields = json_pack("{s:s, s:I}", "approval", action->approval, "user", (json_int_t)getuid());
    if (log_action(approvals, message->value ? "approve" : "deny", action, fields) < 0)
        return -1;
    AUTO_FREE char *refusal = xformat("a human denied it%s%s", *decision.reason ? ": " : "", decision.reason);
    if (action->unknown_host.port && message->value)
        live_rules_open_port(approvals->live_rules, action->unknown_host.port);
    if (action->unknown_host.port && !message->value)
        deny_host(approvals, action->unknown_host, refusal);
    else
        conclude(approvals, action, message->value ? NULL : refusal);
    return 0;
}

void approvals_stop(struct approvals *approvals)
{
    while (approvals->pending_actions)
        conclude(approvals, approvals->pending_actions, "the run ended first");
    notifiers_reap(&approvals->notifiers, approvals->control, true);
}

void approvals_add_run_event(struct approvals *approvals, enum hook_event event)
{
    AUTO_BUF struct buf record = {0};
    json_auto_t *json = record_to_json(approvals->control->record);
    json_add(&record, json, JSON_ENSURE_ASCII);
    struct pending_action *action = add_pending_action(approvals, event, "run", &record);
    const struct flow_context *flow = approvals->control->flow;
    if (event == HOOK_BEFORE_RUN && flow && flow->question)
        action->why_ask = xstrdup(flow->question);
}
