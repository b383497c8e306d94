#include "trusted/exec/run_socket.h"

#include "common/base/fd.h"
#include "trusted/backend/backend.h"
#include "trusted/control/notice.h"
#include "trusted/control/run_client.h"
#include "trusted/control/screen.h"
#include "trusted/gateway/grants.h"

#include <sys/socket.h>

int run_socket_listen(struct run_socket *run_socket, int run)
{
    if (run_socket->listener >= 0)
        return 0;
    struct sockaddr_un address = run_socket_address(run);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0)
        return fail_errno("cannot listen for 'cordon exec'");
    run_socket->listener = take_fd(&fd);
    return 0;
}

int run_socket_fd(const struct run_socket *run_socket)
{
    return run_socket->caller >= 0 ? run_socket->caller : run_socket->listener;
}

static int on_decision(void *context, struct message *message)
{
    struct run_socket *run_socket = context;
    if (notifiers_check_caller(&run_socket->approvals->notifiers, run_socket->caller) < 0 ||
        approvals_on_decision(run_socket->approvals, message) < 0)
        return -1;
    message_send(run_socket->caller, APPROVAL_TAKEN, 0);
    return 0;
}

static int on_rule_change(void *context, struct message *message)
{
    struct run_socket *run_socket = context;
    if (notifiers_check_caller(&run_socket->approvals->notifiers, run_socket->caller) < 0)
        return -1;
    int result = message->type == RUN_REVOKE
                     ? grants_revoke(run_socket->gateway, message->body)
                     : grants_allow(run_socket->gateway, message->body,
                                    run_socket->exec_relay->container->channel, run_socket->env);
    if (result >= 0)
        message_send(run_socket->caller, RUN_RULES_CHANGED, result);
    return result;
}

static int on_call(void *context, struct message *message)
{
    struct run_socket *run_socket = context;
    exec_relay_start(run_socket->exec_relay, &run_socket->caller, message);
    return 0;
}

static int on_attach(void *context, struct message *message)
{
    struct run_socket *run_socket = context;
    struct run_control *control = run_socket->exec_relay->control;
    if (control->screen < 0) {
        fail("it was started without --tty");
        return fail_remedy("Follow it with 'cordon log --follow --output', or enter it with 'cordon exec'.");
    }
    if (run_log(control, "attach", json_pack("{s:I}", "user", (json_int_t)getuid())) < 0 ||
        screen_add_viewer(control->screen, message->fds[0]) < 0)
        return -1;
    message_send(run_socket->caller, RUN_ATTACHED, 0);
    return 0;
}

static int refuse_without_sandbox(void *context, struct message *message)
{
    const struct run_socket *run_socket = context;
    (void)message;
    return fail(run_socket->approvals->control->record->origin
                    ? "its sandbox is in a pod, and its files come back when it ends"
                    : "its sandbox is not up");
}

/* Init gets the caller's own connection, so the sandbox goes on however the caller ends. */
static int on_freeze(void *context, struct message *message)
{
    struct run_socket *run_socket = context;
    const struct exec_relay *relay = run_socket->exec_relay;
    bool needs_flush = backend_for_record(relay->control->record)->copy_paused != NULL;
    (void)message;
    if (run_is_going(relay->control))
        message_send_fds(relay->container->channel, JOB_FREEZE, needs_flush, &run_socket->caller, 1);
    return 0;
}

/* Logs a user's action on the run. A field named "notice" is shown to whoever started the run instead. */
static int on_log(void *context, struct message *message)
{
    struct run_socket *run_socket = context;
    struct run_control *control = run_socket->exec_relay->control;
    AUTO_BUF struct buf text = {0};
    json_t *fields = read_all(message->fds[0], &text, SIZE_MAX / 8) < 0
                         ? NULL
                         : json_parse_object(buf_text(&text), text.length);
    if (!fields)
        return fail("the event is malformed");
    if (json_get_text(fields, "notice"))
        notice_show(control, json_get_text(fields, "notice"));
    json_object_del(fields, "notice");
    if (run_log(control, message->body, fields) < 0 || audit_sync(&control->audit) < 0)
        return -1;
    message_send(run_socket->caller, RUN_LOGGED, 0);
    return 0;
}

/* All that a caller may send.  */
static const struct message_rule caller_messages[] = {
    {APPROVAL_DECISION, ANY_STATE, BODY(struct decision), NO_FDS, on_decision},
    {RUN_CALL, RUN_WITH_SANDBOX, BODY_UP_TO(sizeof(struct job_settings)), FDS(1, 4), on_call},
    {RUN_CALL, RUN_WITHOUT_SANDBOX, BODY_UP_TO(sizeof(struct job_settings)), FDS(1, 4),
     refuse_without_sandbox},
    {JOB_FREEZE, RUN_WITH_SANDBOX, NO_BODY, NO_FDS, on_freeze},
    {JOB_FREEZE, RUN_WITHOUT_SANDBOX, NO_BODY, NO_FDS, refuse_without_sandbox},
    {RUN_ALLOW, RUN_WITH_SANDBOX, BODY_UP_TO(MAX_TARGET_BYTES), NO_FDS, on_rule_change},
    {RUN_ALLOW, RUN_WITHOUT_SANDBOX, BODY_UP_TO(MAX_TARGET_BYTES), NO_FDS, refuse_without_sandbox},
    {RUN_REVOKE, RUN_WITH_SANDBOX, BODY_UP_TO(MAX_TARGET_BYTES), NO_FDS, on_rule_change},
    {RUN_REVOKE, RUN_WITHOUT_SANDBOX, BODY_UP_TO(MAX_TARGET_BYTES), NO_FDS, refuse_without_sandbox},
    {RUN_ATTACH, ANY_STATE, NO_BODY, FDS(1, 1), on_attach},
    {RUN_LOG, ANY_STATE, BODY_UP_TO(32), FDS(1, 1), on_log},
};

static int take_request(struct run_socket *run_socket, enum run_socket_state state)
{
    AUTO_MESSAGE struct message message;
    if (message_receive(run_socket->caller, &message) < 0)
        return fail_errno("cannot read the request");
    const struct message_rule *rule =
        message_find_rule(caller_messages, COUNT(caller_messages), state, &message);
    if (!rule)
        return fail("the run's supervisor does not know this request");
    return rule->handle(run_socket, &message);
}

void run_socket_serve(struct run_socket *run_socket, enum run_socket_state state)
{
    if (run_socket->caller < 0) {
        run_socket->caller = accept4(run_socket->listener, NULL, NULL, SOCK_CLOEXEC);
        if (!is_readable(run_socket->caller))
            return;
    }
    if (take_request(run_socket, state) < 0)
        message_send_error(run_socket->caller);
    close_fd(&run_socket->caller);
}

void run_socket_close(struct run_socket *run_socket)
{
    close_fd(&run_socket->caller);
    close_fd(&run_socket->listener);
}
