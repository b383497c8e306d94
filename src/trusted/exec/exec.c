#include "trusted/exec/exec.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/base/process.h"
#include "common/confine/privilege.h"
#include "trusted/control/ending.h"
#include "trusted/control/run_client.h"
#include "trusted/exec/caller.h"
#include "trusted/terminal/console.h"

#include <signal.h>
#include <sys/signalfd.h>

struct exec_client {
    struct console console;
    bool has_ended;
    struct call_result result;
};

static int on_ended(void *context, struct message *message)
{
    struct exec_client *client = context;
    client->has_ended = true;
    call_take_result(message, &client->result);
    return 0;
}

static int on_terminal(void *context, struct message *message)
{
    struct exec_client *client = context;
    console_attach_terminal(&client->console, take_fd(&message->fds[0]), take_fd(&message->fds[1]));
    return 0;
}

static int on_stopped(void *context, struct message *message)
{
    struct exec_client *client = context;
    console_on_job_stopped(&client->console, message->value);
    return 0;
}

/* All that the supervisor's relay may send. */
static const struct message_rule relay_messages[] = {
    {MESSAGE_CLOSED, ANY_STATE, NO_BODY, NO_FDS, on_ended},
    {MESSAGE_ERROR, ANY_STATE, BODY(struct error), NO_FDS, on_ended},
    {CALL_ENDED, ANY_STATE, BODY(struct call_result), NO_FDS, on_ended},
    {JOB_TERMINAL, ANY_STATE, NO_BODY, FDS(2, 2), on_terminal},
    {JOB_STOPPED, ANY_STATE, NO_BODY, NO_FDS, on_stopped},
};

static int take_message(struct exec_client *client)
{
    AUTO_MESSAGE struct message message;
    if (message_receive(client->console.channel, &message) < 0)
        return on_ended(client, &message);
    const struct message_rule *rule = message_find_rule(relay_messages, COUNT(relay_messages), 1, &message);
    if (!rule)
        return fail("the sandbox sent a message that it has no right to");
    return rule->handle(client, &message);
}

static int wait_for_command(struct exec_client *client, int signals)
{
    struct console *console = &client->console;
    while (!client->has_ended || !console_is_drained(console)) {
        struct pollfd watch[2 + CONSOLE_WATCHES] = {
            {.fd = signals, .events = POLLIN},
            {.fd = client->has_ended ? -1 : console->channel, .events = POLLIN},
        };
        console_watch(console, watch + 2);
        poll(watch, COUNT(watch), clock_timeout_ms(console_deadline(console)));
        struct signalfd_siginfo info;
        if (read(signals, &info, sizeof info) == sizeof info) {
            bool is_for_terminal = console_on_signal(console, (int)info.ssi_signo);
            if (!is_for_terminal)
                return 128 + (int)info.ssi_signo;
        }
        if (watch[1].revents && take_message(client) < 0)
            return -1;
        console_react(console, watch + 2);
    }
    if (console_check(console) < 0)
        return -1;
    return client->result.end == CALL_TIMED_OUT ? STATUS_LIMIT : client->result.exit_code;
}

int exec_in_run(const struct record *record, const struct call *call)
{
    static struct exec_client client; /* a pump may use it until the process exits */
    struct job_settings settings = {.umask = umask(022)};
    AUTO_CLOSE int channel = call_connect(record);
    if (channel < 0)
        return -1;
    uid_t owner = (uid_t)-1;
    AUTO_CLOSE int signals = console_take_signals();
    signal(SIGPIPE, SIG_IGN);
    if (signals < 0 || (geteuid() == 0 && privilege_spare_id(HOST_ID_SANDBOX, &owner) < 0) ||
        console_open(&client.console, &settings, owner) < 0)
        return -1;
    AUTO_MESSAGE struct message start = {.type = RUN_CALL,
                                         .value = CALL_PROTOCOL,
                                         .length = sizeof settings,
                                         .fds = {call_write(call)},
                                         .fd_count = 1};
    memcpy(start.body, &settings, sizeof settings);
    int status = console_start_job(&client.console, channel, &start);
    message_close(&start);
    if (status == 0)
        status = wait_for_command(&client, signals);
    console_close(&client.console, client.result.end != CALL_EXITED);
    if (status >= 0 && client.result.end != CALL_EXITED) {
        error_restore(&client.result.why);
        error_print();
    }
    return status;
}
