#include "run/referee.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "run/halt.h"
#include "run/run.h"

#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

enum {
    MOST_TOLD = 200,
    MOST_REASON = 600,
};

static const struct role *role_of(const struct run *run)
{
    return &run->options->policy.role;
}

static uint64_t from_now(const struct run *run, enum limit limit)
{
    return run->limits.of[limit] == UNLIMITED ? NEVER : clock_now() + run->limits.of[limit];
}

static int log_matter(struct run *run, const char *event, const struct matter *matter, json_t *more)
{
    json_t *fields = json_pack("{s:s, s:o, s:s}", "kind", hook_event_names[matter->event], "name",
                               json_text(matter->name), "digest", matter->digest.text);
    json_object_update_new(fields, more);
    return run_log(run, event, fields);
}

static void forget(struct run *run, struct matter *matter)
{
    struct referee *referee = &run->referee;
    struct matter **link = &referee->matters;
    AUTO_BUF struct buf ignored = {0};
    while (*link != matter)
        link = &(*link)->next;
    *link = matter->next;
    if (referee->in_hook == matter) {
        hook_finish(&referee->hook, &ignored);
        referee->in_hook = NULL;
    }
    if (*matter->approval)
        approval_remove(run->record.dir, matter->approval);
    free(matter->name);
    free(matter->call_id);
    free(matter->why_ask);
    buf_free(&matter->input);
    free(matter);
}

/* `refusal` is NULL to allow it. What cannot be logged is not allowed. */
static void conclude(struct run *run, struct matter *matter, const char *refusal)
{
    json_t *fields = json_pack("{s:b, s:o}", "allowed", !refusal, "reason", json_text(refusal));
    if (log_matter(run, "verdict", matter, fields) < 0)
        refusal = refusal ?: "it could not be logged";
    run->referee.refused_calls += refusal && matter->event == HOOK_TOOL_CALL;
    if (!matter->number && refusal && !run->referee.own_refusal)
        run->referee.own_refusal = xstrdup(refusal);
    size_t length = refusal ? strnlen(refusal, MOST_REASON) : 0;
    if (matter->number &&
        message_send_body(run->gateway.channel, PROXY_VERDICT, matter->number, refusal, length) < 0 &&
        errno == EAGAIN) {
        fail("the proxy has stopped listening");
        run_end(run, OUTCOME_CRASHED, STATUS_ERROR);
    }
    forget(run, matter);
}

static void ask_human(struct run *run, struct matter *matter)
{
    uint64_t waiting = 0, patience = run->limits.of[LIMIT_APPROVAL_TIMEOUT];
    for (const struct matter *other = run->referee.matters; other; other = other->next)
        waiting += *other->approval != '\0';
    if (waiting >= MIN(run->limits.of[LIMIT_PENDING_APPROVALS], PROXY_MOST_QUESTIONS * 3 / 4)) {
        conclude(run, matter, "it needs a human's approval, and too many others are waiting for one");
        return;
    }
    random_hex(matter->approval, APPROVAL_ID_LENGTH);
    matter->expires = from_now(run, LIMIT_APPROVAL_TIMEOUT);
    json_auto_t *head =
        json_pack("{s:i, s:s, s:s, s:s, s:s, s:o, s:o, s:s?}", "format", 1, "id", matter->approval, "run",
                  run->record.id.text, "principal", run->principal, "kind", hook_event_names[matter->event],
                  "name", json_text(matter->name), "reason", json_text(matter->why_ask), "expires",
                  patience == UNLIMITED ? NULL : clock_format(clock_wall() + patience).text);
    if (log_matter(run, "approval", matter,
                   json_pack("{s:s, s:o}", "approval", matter->approval, "reason",
                             json_text(matter->why_ask))) < 0 ||
        approval_post(run->record.dir, head, &matter->input) < 0) {
        AUTO_FREE char *cause = xstrdup(last_error()->message);
        conclude(run, matter, cause);
        return;
    }
    AUTO_BUF struct buf what = {0};
    AUTO_FREE char *line = xformat("%s %.*s%s", matter->name, MOST_TOLD, matter->input.data,
                                   matter->input.length > MOST_TOLD ? "..." : "");
    text_add_visible(&what, line, strlen(line), 0);
    AUTO_FREE char *notice =
        xformat("run %s waits for your approval: %s\nIn another terminal: cordon approvals, and then "
                "cordon approve %s or cordon deny %s",
                run->record.id.text, what.data, matter->approval, matter->approval);
    run_notify(run, notice);
}

static int start_hook(struct run *run, const struct matter *matter, const struct hook *hook)
{
    static const char *const names[] = {[HOOK_BEFORE_RUN] = "SessionStart",
                                        [HOOK_TOOL_CALL] = "PreToolUse",
                                        [HOOK_REQUEST] = "PreToolUse",
                                        [HOOK_AFTER_RUN] = "SessionEnd"};
    AUTO_FREE char *transcript = xformat("%s/runs/%s/" TRANSCRIPT_FILE, run->state.path, run->record.id.text);
    bool is_own = matter->number == 0;
    json_auto_t *json =
        json_pack("{s:s, s:o, s:o, s:s, s:s, s:{s:s, s:s, s:s}}", "session_id", run->record.id.text,
                  "transcript_path", json_text(transcript), "cwd", json_text(run->job.directory.items[0]),
                  "permission_mode", "default", "hook_event_name", names[matter->event], "cordon", "event",
                  hook_event_names[matter->event], "role", role_of(run)->name, "principal", run->principal);
    if (is_own) {
        json_set_text(json, matter->event == HOOK_BEFORE_RUN ? "source" : "reason",
                      matter->event == HOOK_BEFORE_RUN ? "startup" : "other");
    } else {
        json_set_text(json, "tool_name", matter->event == HOOK_REQUEST ? "Request" : matter->name);
        json_set_text(json, "tool_use_id", matter->call_id);
    }
    AUTO_BUF struct buf input = {0};
    json_add(&input, json, JSON_ENSURE_ASCII);
    buf_resize(&input, input.length - 1);
    buf_printf(&input, ",\"%s\":%s}\n", is_own ? "run" : "tool_input", matter->input.data);

    run->referee.hook.deadline = from_now(run, LIMIT_HOOK_TIMEOUT);
    return hook_start(&run->referee.hook, &hook->command, &input, run->options->project.path,
                      run->record.id.text);
}

static const struct hook *next_hook(const struct run *run, struct matter *matter)
{
    const struct hooks *hooks = &role_of(run)->hooks;
    while (matter->next_hook < hooks->count && hooks->items[matter->next_hook].event != matter->event)
        matter->next_hook++;
    return matter->next_hook < hooks->count ? &hooks->items[matter->next_hook] : NULL;
}

/* After a run, every hook has its turn: one of the user's must not keep the administrator's from running. */
static void on_hook_refusal(struct run *run, struct matter *matter, const char *refusal)
{
    if (matter->event != HOOK_AFTER_RUN)
        conclude(run, matter, refusal);
    else if (!run->referee.own_refusal)
        run->referee.own_refusal = xstrdup(refusal);
}

static void take_step(struct run *run, struct matter *matter)
{
    const struct hook *hook = next_hook(run, matter);
    if (*matter->approval && clock_now() >= matter->expires) {
        conclude(run, matter, "it needs a human's approval, and none came in time");
    } else if (!hook && !matter->why_ask) {
        conclude(run, matter, matter->number ? NULL : run->referee.own_refusal);
    } else if (!hook && !*matter->approval) {
        ask_human(run, matter);
    } else if (hook && !run->referee.in_hook) {
        AUTO_FREE char *cause =
            start_hook(run, matter, hook) < 0 ? xformat("a hook failed: %s", last_error()->message) : NULL;
        matter->next_hook += cause != NULL;
        if (cause)
            on_hook_refusal(run, matter, cause);
        else
            run->referee.in_hook = matter;
    }
}

static void finish_hook(struct run *run)
{
    struct matter *matter = TAKE(run->referee.in_hook);
    const struct hook *hook = &role_of(run)->hooks.items[matter->next_hook++];
    AUTO_BUF struct buf reason = {0};
    enum hook_verdict verdict = hook_finish(&run->referee.hook, &reason);
    AUTO_FREE char *words =
        xformat("the hook %s %s%s%s", path_name(hook->command.items[0]),
                verdict == HOOK_ASKS ? "asks for it" : "refused it", reason.length ? ": " : "", reason.data);
    if (verdict == HOOK_REFUSES || (verdict == HOOK_ASKS && matter->event == HOOK_AFTER_RUN))
        on_hook_refusal(run, matter, words);
    else if (verdict == HOOK_ASKS && !matter->why_ask)
        matter->why_ask = TAKE(words);
}

void referee_advance(struct run *run)
{
    struct referee *referee = &run->referee;
    if (referee->in_hook &&
        (pidfd_exited(referee->hook.process.pidfd, 0) || clock_now() >= referee->hook.deadline))
        finish_hook(run);
    for (struct matter *matter = referee->matters, *next; matter; matter = next) {
        next = matter->next;
        take_step(run, matter);
    }
}

int referee_fd(const struct referee *referee)
{
    return referee->in_hook ? referee->hook.process.pidfd : -1;
}

uint64_t referee_deadline(const struct referee *referee)
{
    uint64_t deadline = referee->in_hook ? referee->hook.deadline : NEVER;
    for (const struct matter *matter = referee->matters; matter; matter = matter->next)
        deadline = MIN(deadline, *matter->approval ? matter->expires : NEVER);
    return deadline;
}

/* Takes over `input`. */
static struct matter *add_matter(struct run *run, enum hook_event event, const char *name, struct buf *input)
{
    struct matter *matter = xcalloc(1, sizeof *matter), **link = &run->referee.matters;
    json_auto_t *readable = json_text(name);
    *matter = (struct matter){.event = event, .name = xstrdup(json_string_value(readable)), .input = *input};
    *input = (struct buf){0};
    matter->digest = approval_digest(hook_event_names[event], matter->name, &matter->input);
    while (*link)
        link = &(*link)->next;
    return *link = matter;
}

static void judge_call(struct run *run, struct matter *matter, bool is_malformed)
{
    struct referee *referee = &run->referee;
    uint64_t streak = streq(referee->last_call.text, matter->digest.text) ? referee->streak + 1 : 1;
    enum limit reached = referee->calls >= run->limits.of[LIMIT_TOOL_CALLS] ? LIMIT_TOOL_CALLS
                         : streak > run->limits.of[LIMIT_REPEATS]           ? LIMIT_REPEATS
                                                                            : NO_LIMIT_REACHED;
    AUTO_FREE char *start = xstrndup(matter->input.data, MIN(matter->input.length, AUDIT_MOST_INPUT));
    log_matter(run, "tool_call", matter, json_pack("{s:o}", "input", json_text(start)));
    run_end_at_limit(run, reached);
    if (reached == NO_LIMIT_REACHED) {
        referee->last_call = matter->digest;
        meter_count(&run->meter, LIMIT_TOOL_CALLS, ++referee->calls);
        meter_count(&run->meter, LIMIT_REPEATS, referee->streak = streak);
    }
    AUTO_BUF struct buf why = {0};
    enum tool_verdict verdict = policy_judge_tool(&run->options->policy, matter->name, false, &why);
    if (run->ending.outcome != OUTCOME_RUNNING || run->gateway.has_given_up)
        conclude(run, matter, "the run is ending");
    else if (verdict == TOOL_DENIED || is_malformed)
        conclude(run, matter,
                 is_malformed ? "its name or arguments are malformed, cut off or too long" : why.data);
    else if (verdict == TOOL_ASKED)
        matter->why_ask = buf_take(&why);
}

static int read_input(int fd, struct buf *input)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || status.st_size < 2 || status.st_size > PROXY_MOST_INPUT)
        return -1;
    buf_resize(input, (size_t)status.st_size);
    if (read_exactly_at(fd, input->data, input->length, 0) < 0)
        return -1;
    for (size_t i = 0; i < input->length; i++)
        if (input->data[i] < ' ' || input->data[i] > '~')
            return -1;
    return 0;
}

int referee_take(struct run *run, struct message *message)
{
    size_t count = 0;
    for (struct matter *matter = run->referee.matters; matter; matter = matter->next, count++) {
        if (message->type == PROXY_WITHDRAWAL && matter->number == message->value) {
            conclude(run, matter, "the agent stopped waiting");
            return 0;
        }
    }
    if (message->type == PROXY_WITHDRAWAL)
        return 0;
    struct proxy_question question;
    AUTO_BUF struct buf input = {0};
    if (count > PROXY_MOST_QUESTIONS || message->value <= 0 || message->length != sizeof question ||
        message->fd_count != 1 || read_input(message->fds[0], &input) < 0)
        return fail("the proxy sent a malformed message");
    memcpy(&question, message->body, sizeof question);
    question.name[sizeof question.name - 1] = question.id[sizeof question.id - 1] = '\0';
    struct matter *matter = add_matter(run, question.kind == QUESTION_TOOL ? HOOK_TOOL_CALL : HOOK_REQUEST,
                                       question.name, &input);
    matter->number = message->value;
    matter->call_id = xstrdup(question.id);
    if (question.kind == QUESTION_TOOL)
        judge_call(run, matter, question.is_malformed);
    else if (question.is_malformed)
        conclude(run, matter, "it is too long to be shown");
    else if (question.needs_approval)
        matter->why_ask = xstrdup("the rule for that host says ask");
    return 0;
}

int referee_on_decision(struct run *run, const struct message *message)
{
    struct decision decision = {0};
    if (message->length == sizeof decision)
        memcpy(&decision, message->body, sizeof decision);
    decision.reason[sizeof decision.reason - 1] = '\0';
    struct matter *matter = run->referee.matters;
    while (matter && (!*matter->approval || memcmp(matter->approval, decision.id, sizeof decision.id) != 0))
        matter = matter->next;
    if (!matter || clock_now() >= matter->expires)
        return fail("it is not waiting any more");
    if (memcmp(&matter->digest, &decision.digest, sizeof decision.digest) != 0)
        return fail("what is waiting is not what was shown");
    json_t *fields = json_pack("{s:s, s:I}", "approval", matter->approval, "user", (json_int_t)getuid());
    if (log_matter(run, message->value ? "approve" : "deny", matter, fields) < 0)
        return -1;
    AUTO_FREE char *refusal = xformat("a human denied it%s%s", *decision.reason ? ": " : "", decision.reason);
    conclude(run, matter, message->value ? NULL : refusal);
    return 0;
}

void referee_stop(struct run *run)
{
    while (run->referee.matters)
        conclude(run, run->referee.matters, "the run ended first");
}

static void take_visitor(struct run *run)
{
    AUTO_CLOSE int caller = accept4(run->exec_listener, NULL, NULL, SOCK_CLOEXEC);
    AUTO_MESSAGE struct message message = {0};
    if (caller < 0 || poll(&(struct pollfd){.fd = caller, .events = POLLIN}, 1, 1000) <= 0 ||
        message_receive(caller, &message) < 0)
        return;
    if ((message.type == APPROVAL_DECISION ? referee_on_decision(run, &message)
                                           : fail("its sandbox is not up")) < 0)
        message_send_error(caller);
    else
        message_send(caller, APPROVAL_TAKEN, 0);
}

static bool is_switched_off(const struct run *run)
{
    return live_read(run->note).kill.kind || halt_check(&run->state) < 0;
}

int referee_hold(struct run *run, enum hook_event event)
{
    struct referee *referee = &run->referee;
    enum outcome outcome = run->ending.outcome;
    AUTO_BUF struct buf record = {0};
    if (!role_has_hooks(role_of(run), event))
        return 0;
    json_add(&record, run->record.json, JSON_ENSURE_ASCII);
    add_matter(run, event, "run", &record);
    bool was_switched_off = is_switched_off(run);
    for (referee_advance(run); referee->matters; referee_advance(run)) {
        struct pollfd watch[] = {{.fd = run->signals, .events = POLLIN},
                                 {.fd = run->exec_listener, .events = POLLIN},
                                 {.fd = referee_fd(referee), .events = POLLIN}};
        poll(watch, COUNT(watch),
             clock_timeout_ms(MIN(referee_deadline(referee), clock_now() + SECOND / 10)));
        if (watch[1].revents)
            take_visitor(run);
        bool interrupted = watch[0].revents && run_on_signal(run);
        run_check_while_waiting(run);
        if (interrupted || run->ending.outcome != outcome || (!was_switched_off && is_switched_off(run)))
            referee_stop(run);
    }
    AUTO_FREE char *refusal = TAKE(referee->own_refusal);
    return refusal ? fail("%s: %s", hook_event_names[event], refusal) : 0;
}
