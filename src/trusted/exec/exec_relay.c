#include "trusted/exec/session.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/base/units.h"
#include "trusted/control/run_client.h"
#include "trusted/exec/call_rules.h"

#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/wait.h>

#define STATUS_CUT_SHORT (128 + SIGKILL)
#define KILL_TIMEOUT (5 * SECOND) /* for init to report a command that it was told to kill */
#define LOST_TIMEOUT (3 * SECOND) /* for the sandbox to report its end, if that is why a session was lost */

static void close_channel(const struct exec_session *session, int *channel)
{
    session_unwatch(session, *channel);
    close_fd(channel);
}

static bool is_created(const struct exec_relay *relay)
{
    return relay->job->settings.kind == JOB_KIND_IDLE;
}

static bool is_command(const struct exec_session *session)
{
    return session->settings.kind < JOB_KIND_IDLE;
}

static int log_start(struct exec_session *session)
{
    struct exec_relay *relay = session->relay;
    const struct call *call = &session->call;
    json_t *fields = json_pack("{s:I}", "user", (json_int_t)getuid());
    if (is_command(session)) {
        session->result.number = ++relay->started;
        json_set_number(fields, "exec", relay->started);
        char *line[] = {"bash", "-c", call->words.items[0], NULL};
        json_set_strv(fields, "command", call->is_line ? &(struct strv){line, 3} : &call->words);
    } else {
        json_set_bytes(fields, "path", call->words.items[0]);
    }
    if (call->cwd)
        json_set_bytes(fields, "cwd", call->cwd);
    session->is_logged = true;
    return run_log(relay->control, call->tool, fields);
}

/*
 * Unless it has exited, the last error is the reason. `status` is as waitpid gives it, or -1. Closing the
 * job's channel kills a command that is still going.
 */
static void end_session(struct exec_session *session, enum call_end end, int status)
{
    struct call_result *result = &session->result;
    result->end = end;
    result->exit_code = status >= 0             ? shell_status(status)
                        : end == CALL_CUT_SHORT ? STATUS_CUT_SHORT
                                                : STATUS_ERROR;
    if (end != CALL_EXITED)
        result->why = *last_error();
    session->state = SESSION_ENDED;
    session->quiet_since = session->tended_at = clock_now();
    session->bytes_at_end = session->bytes;
    close_channel(session, &session->job);
    json_t *reason = json_text(end == CALL_EXITED ? NULL : result->why.message);
    if (session->is_logged && is_command(session))
        run_log(session->relay->control, "exec_exit",
                json_pack("{s:I, s:i, s:s?, s:O}", "exec", (json_int_t)result->number, "exit_code",
                          result->exit_code, "signal",
                          status >= 0 && WIFSIGNALED(status) ? sigabbrev_np(WTERMSIG(status)) : NULL,
                          "reason", reason));
    else if (session->is_logged && end != CALL_EXITED)
        run_log(session->relay->control, "not_copied",
                json_pack("{s:o, s:O}", "path", json_text(session->call.words.items[0]), "reason", reason));
    json_decref(reason);
}

static void end_with_sandbox(struct exec_session *session)
{
    const char *why = session->relay->control->ending.why.message;
    fail("the sandbox ended before the command did%s%s", *why ? ": " : "", why);
    end_session(session, CALL_CUT_SHORT, -1);
}

static void end_with_timeout(struct exec_session *session)
{
    fail("the command was killed, because it reached its timeout (%s)",
         units_format(UNIT_DURATION, session->call.timeout).text);
    end_session(session, CALL_TIMED_OUT, SIGKILL);
}

static int hand_over(struct exec_session *session)
{
    const struct exec_relay *relay = session->relay;
    const char *start_in = relay->job->directory.items[0], *cwd = session->call.cwd;
    AUTO_MESSAGE struct message start = {.type = JOB_EXEC, .fds = {-1}, .fd_count = 1};
    AUTO_STRV struct strv env = {0};
    AUTO_FREE char *directory = cwd ? job_path(cwd, start_in, &relay->job->env) : xstrdup(start_in);
    int ends[2];
    if (log_start(session) < 0 || session_open_streams(session, &start) < 0)
        return -1;
    strv_add_all(&env, &relay->job->env);
    strv_set_variable(&env, "PWD", directory);
    strv_set_variables(&env, &session->call.env);
    start.fds[0] = job_request_write(&(struct job_request){.settings = session->settings,
                                                           .argv = session->call.words,
                                                           .env = env,
                                                           .directory = {(char *[]){directory, NULL}, 1}});
    if (start.fds[0] < 0 || message_pair(ends) < 0)
        return fail_errno("cannot hand over the command");
    session->job = ends[0];
    start.fds[start.fd_count++] = ends[1];
    if (session_watch(session, session->job) < 0 || message_send_whole(relay->container->channel, &start) < 0)
        return fail_errno("cannot hand over the command");
    session->state = job_has_terminal(&session->settings) ? SESSION_AWAITS_TERMINAL : SESSION_RUNNING;
    session->deadline = session->call.timeout ? clock_now() + MIN(session->call.timeout, NEVER / 2) : NEVER;
    return 0;
}

static bool is_sandbox_ending(const struct exec_relay *relay)
{
    return *relay->is_sandbox_over || relay->is_closing || !run_is_going(relay->control);
}

static void launch(struct exec_session *session)
{
    if (is_sandbox_ending(session->relay))
        end_with_sandbox(session);
    else if (session->settings.kind == JOB_KIND_IDLE)
        end_session(session, CALL_EXITED, 0);
    else if (hand_over(session) < 0)
        end_session(session, CALL_FAILED, -1);
}

static void on_verdict(void *context, const char *refusal)
{
    struct exec_session *session = context;
    session->state = SESSION_ALLOWED;
    if (refusal && !is_sandbox_ending(session->relay)) {
        fail("%s was refused: %s", session->call.tool, refusal);
        end_session(session, CALL_REFUSED, -1);
    }
}

/* A person's shell, which has a terminal, is no part of the work. */
static bool has_unanswered_call(const struct exec_relay *relay, const struct exec_session *closer)
{
    for (const struct exec_session *other = relay->sessions; other; other = other->next)
        if (other != closer && other->state != SESSION_ENDED && other->caller >= 0 &&
            !job_has_terminal(&other->settings) && poll(&(struct pollfd){.fd = other->caller}, 1, 0) == 0)
            return true;
    return false;
}

/* A run with a command of its own cannot be closed: its work would look finished. */
static void take_closer(struct exec_session *session)
{
    struct exec_relay *relay = session->relay;
    if (!is_created(relay)) {
        fail("run %s has a command of its own, and only a sandbox from 'cordon create' can be closed",
             relay->control->record->id.text);
        fail_remedy("Wait for it with 'cordon wait', or end it with 'cordon kill'.");
        end_session(session, CALL_REFUSED, -1);
        return;
    }
    if (!is_sandbox_ending(relay) && has_unanswered_call(relay, session)) {
        fail("it was closed in the middle of a call");
        run_end(relay->control, OUTCOME_KILLED, STATUS_CUT_SHORT);
    }
    if (!is_sandbox_ending(relay) &&
        run_log(relay->control, "close", json_pack("{s:I}", "user", (json_int_t)getuid())) == 0) {
        relay->is_closing = true;
        message_send(relay->container->channel, JOB_CLOSE, 0);
    }
    session_unwatch(session, session->caller);
    *APPEND(relay->closers, relay->closer_count) = take_fd(&session->caller);
    end_session(session, CALL_EXITED, 0);
}

void exec_relay_start(struct exec_relay *relay, int *caller, struct message *request)
{
    struct exec_session *session = xcalloc(1, sizeof *session);
    *session = (struct exec_session){.relay = relay,
                                     .next = relay->sessions,
                                     .state = SESSION_ALLOWED,
                                     .deadline = NEVER,
                                     .caller = take_fd(caller),
                                     .job = -1,
                                     .input = {.from = -1, .to = -1, .unread = -1},
                                     .stop = -1};
    relay->sessions = session;
    int result = session_watch(session, session->caller) < 0 ? -1
                 : request->value == CALL_PROTOCOL           ? call_read(request->fds[0], &session->call)
                                                   : fail("another version of cordon started this run");
    if (result == 0 && streq(session->call.tool, TOOL_CLOSE)) {
        take_closer(session);
    } else if (result < 0 || session_take_streams(session, request) < 0 ||
               call_check(&session->call, relay->approvals->policy, relay->routes) < 0) {
        end_session(session, CALL_FAILED, -1);
    } else if (is_created(relay)) {
        struct outside_call described = {.on_verdict = on_verdict, .context = session};
        bool has_stream = session->settings.streams[STDIN_FILENO] != STREAM_NULL;
        call_describe(&session->call, has_stream, &described);
        session->may_repeat = has_stream && is_command(session) && !job_has_terminal(&session->settings);
        if (has_stream && !session->may_repeat)
            approvals_forget_last_call(relay->approvals);
        session->state = SESSION_JUDGED;
        approvals_add_outside_call(relay->approvals, &described);
    }
}

/* The caller gets the master for its keys and the window's size, and a pipe for what is shown. */
static int on_job_terminal(void *context, struct message *message)
{
    struct exec_session *session = context;
    int ends[2];
    if (console_make_pipe(ends, (uid_t)-1) < 0)
        return -1;
    session->state = SESSION_RUNNING;
    message_send_fds(session->caller, JOB_TERMINAL, 0, (int[]){message->fds[0], ends[0]}, 2);
    close_fd(&ends[0]);
    return session_pump_terminal(session, take_fd(&message->fds[0]), ends[1]);
}

static bool has_room(int channel)
{
    return poll(&(struct pollfd){.fd = channel, .events = POLLOUT}, 1, 0) > 0;
}

/* Returns false if there is nothing yet. A channel that fails counts as closed. */
static bool receive(int channel, struct message *message)
{
    return channel >= 0 && (message_receive(channel, message) == 0 || errno != EAGAIN);
}

static void answer(struct exec_session *session)
{
    if (session->caller >= 0)
        message_send_body(session->caller, CALL_ENDED, 0, &session->result, sizeof session->result);
    close_channel(session, &session->caller);
}

static int on_job_closed(void *context, struct message *message)
{
    struct exec_session *session = context;
    (void)message;
    close_channel(session, &session->job);
    session->state = SESSION_LOST;
    session->deadline = clock_now() + LOST_TIMEOUT;
    return 0;
}

static int on_job_error(void *context, struct message *message)
{
    (void)context;
    return message_adopt_error(message);
}

/* A command in the background that cannot be executed ends at once, and its caller hears that instead. */
static int on_job_launched(void *context, struct message *message)
{
    struct exec_session *session = context;
    session->result.launch_error = message->value;
    if (session->call.in_background && !message->value) {
        session->result.end = CALL_IN_BACKGROUND;
        answer(session);
    }
    return 0;
}

static int on_job_exited(void *context, struct message *message)
{
    struct exec_session *session = context;
    struct job_usage usage;
    memcpy(&usage, message->body, sizeof usage);
    session->result.sent = usage.sent;
    if (session->state == SESSION_KILLED && message->value == SIGKILL)
        end_with_timeout(session);
    else if (!is_command(session) && message->value != 0)
        return fail("the process that copied %s was killed", session->call.words.items[0]);
    else
        end_session(session, CALL_EXITED, message->value & 0xffff);
    return 0;
}

/* Any number of these may come, so one is dropped if it would leave no room for the final message. */
static int on_job_stopped(void *context, struct message *message)
{
    struct exec_session *session = context;
    if (job_has_terminal(&session->settings) && has_room(session->caller))
        message_send(session->caller, JOB_STOPPED, message->value);
    return 0;
}

static int on_caller_request(void *context, struct message *message)
{
    struct exec_session *session = context;
    message_send(session->job, message->type, 0);
    return 0;
}

/* All that a session's copy of init may send. Anything else ends the session with an error. */
static const struct message_rule job_messages[] = {
    {MESSAGE_CLOSED, ANY_STATE, NO_BODY, NO_FDS, on_job_closed},
    {MESSAGE_ERROR, ANY_STATE, BODY_UP_TO(sizeof(struct error)), NO_FDS, on_job_error},
    {JOB_TERMINAL, SESSION_AWAITS_TERMINAL, NO_BODY, FDS(1, 1), on_job_terminal},
    {JOB_LAUNCHED, ANY_STATE, NO_BODY, NO_FDS, on_job_launched},
    {JOB_STOPPED, ANY_STATE, NO_BODY, NO_FDS, on_job_stopped},
    {JOB_EXITED, ANY_STATE, BODY(struct job_usage), NO_FDS, on_job_exited},
};

/* All that a caller may send after its request. Anything else, or its going away, kills its command. */
static const struct message_rule caller_messages[] = {
    {JOB_FOREGROUND, ANY_STATE, NO_BODY, NO_FDS, on_caller_request},
    {JOB_PAUSE, ANY_STATE, NO_BODY, NO_FDS, on_caller_request},
    {JOB_RESUME, ANY_STATE, NO_BODY, NO_FDS, on_caller_request},
};

static void hear_job(struct exec_session *session)
{
    AUTO_MESSAGE struct message message = {0};
    if (!receive(session->job, &message))
        return;
    const struct message_rule *rule =
        message_find_rule(job_messages, COUNT(job_messages), session->state, &message);
    if ((rule ? rule->handle(session, &message)
              : fail("the sandbox sent a message that it has no right to")) < 0)
        end_session(session, CALL_FAILED, -1);
}

static void hear_caller(struct exec_session *session)
{
    AUTO_MESSAGE struct message message = {0};
    if (!receive(session->caller, &message))
        return;
    const struct message_rule *rule =
        message_find_rule(caller_messages, COUNT(caller_messages), session->state, &message);
    if (rule) {
        rule->handle(session, &message);
        return;
    }
    close_channel(session, &session->caller);
    approvals_withdraw_outside_call(session->relay->approvals, session);
    fail("its caller went away, so it was killed");
    if (session->state != SESSION_ENDED)
        end_session(session, CALL_CUT_SHORT, -1);
}

/* The command can stop its copy of init, or kill it. The caller gets an answer in time all the same. */
static void keep_deadline(struct exec_session *session)
{
    if (session->state == SESSION_LOST &&
        (*session->relay->is_sandbox_over || !run_is_going(session->relay->control))) {
        end_with_sandbox(session);
    } else if (session->state == SESSION_ENDED || clock_now() < session->deadline) {
        return;
    } else if (session->state == SESSION_LOST) {
        fail("the process that watched the command was killed, so its end is not known");
        end_session(session, CALL_FAILED, -1);
    } else if (session->state != SESSION_RUNNING) {
        end_with_timeout(session);
    } else {
        message_send(session->job, JOB_KILL, 0);
        session->state = SESSION_KILLED;
        session->deadline = clock_now() + KILL_TIMEOUT;
    }
}

static void name_limit(const struct ending *ending, struct call_result *result)
{
    if (ending->outcome == OUTCOME_LIMIT)
        snprintf(result->limit, sizeof result->limit, "%s", limit_table[ending->limit].name);
}

/* What a command did once a limit had struck it is no result: it may have been killed, or refused a fork. */
static void settle_result(struct exec_session *session)
{
    struct run_control *control = session->relay->control;
    struct call_result *result = &session->result;
    const char *shortfall = result->end <= CALL_TIMED_OUT ? session_why_incomplete(session) : NULL;
    if (session->is_logged)
        session->relay->check_limits(control->context);
    name_limit(&control->ending, result);
    if (!shortfall && (!*result->limit || result->end == CALL_CUT_SHORT))
        return;
    if (shortfall)
        fail("%s", shortfall);
    else
        fail("the sandbox has ended: %s", control->ending.why.message);
    result->end = CALL_CUT_SHORT;
    result->exit_code = STATUS_CUT_SHORT;
    result->why = *last_error();
}

static void remove_session(struct exec_session **link)
{
    struct exec_session *session = *link;
    *link = session->next;
    if (session->caller >= 0)
        settle_result(session);
    bool can_free = session_close_streams(session);
    answer(session);
    call_free(&session->call);
    if (can_free)
        free(session);
}

void exec_relay_advance(struct exec_relay *relay)
{
    for (struct exec_session **link = &relay->sessions; *link;) {
        struct exec_session *session = *link;
        if (session->state == SESSION_ALLOWED)
            launch(session);
        else
            hear_job(session);
        hear_caller(session);
        keep_deadline(session);
        session_tend_streams(session);
        if (session->state == SESSION_ENDED && session_is_drained(session)) {
            session_tend_streams(session); /* a pump may have failed since it was checked */
            remove_session(link);
        } else {
            link = &session->next;
        }
    }
}

uint64_t exec_relay_deadline(const struct exec_relay *relay)
{
    uint64_t deadline = NEVER;
    for (const struct exec_session *session = relay->sessions; session; session = session->next)
        deadline = MIN(deadline, session->state == SESSION_ENDED     ? session->quiet_since + DRAIN_TIMEOUT
                                 : session->state == SESSION_ALLOWED ? 0
                                                                     : session->deadline);
    return deadline;
}

bool exec_relay_has_caller(const struct exec_relay *relay)
{
    for (const struct exec_session *session = relay->sessions; session; session = session->next)
        if (session->caller >= 0)
            return true;
    return false;
}

void exec_relay_close(struct exec_relay *relay)
{
    while (relay->sessions) {
        approvals_withdraw_outside_call(relay->approvals, relay->sessions);
        if (relay->sessions->state != SESSION_ENDED)
            end_with_sandbox(relay->sessions);
        remove_session(&relay->sessions);
    }
    close_fd(&relay->epoll);
}

void exec_relay_answer_closers(struct exec_relay *relay)
{
    const struct ending *ending = &relay->control->ending;
    struct call_result result = {.end = ending->status ? CALL_CUT_SHORT : CALL_EXITED,
                                 .exit_code = ending->status,
                                 .why = ending->why};
    name_limit(ending, &result);
    for (size_t i = 0; i < relay->closer_count; i++) {
        message_send_body(relay->closers[i], CALL_ENDED, 0, &result, sizeof result);
        close(relay->closers[i]);
    }
    free(TAKE(relay->closers));
    relay->closer_count = 0;
}
