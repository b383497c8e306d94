#include "run/exec.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "confine/privilege.h"
#include "record/audit.h"
#include "run/console.h"
#include "workspace/stage.h"

#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>

/* What the command left running in the background may keep its streams open. */
#define DRAIN_PATIENCE (200 * MILLISECOND)

/* By descriptor, because a socket's path is limited to 107 bytes. */
static struct sockaddr_un address_in(int run)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" STAGE_SOCKET, run);
    return address;
}

int exec_listen(int run)
{
    struct sockaddr_un address = address_in(run);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, 64) < 0)
        return fail_errno("cannot listen for 'cordon exec'");
    return take_fd(&fd);
}

bool exec_is_attended(int log)
{
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(log, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

int exec_connect(int run)
{
    struct sockaddr_un address = address_in(run);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return fail_errno("its sandbox is not up, or has just ended");
    return take_fd(&fd);
}

/* Returns the exit status once it is known, 256 until then, or -1. */
enum {
    NOT_YET = 256
};

static int on_message(struct console *console)
{
    AUTO_MESSAGE struct message message;
    if (message_receive(console->channel, &message) < 0 || message.type == MESSAGE_CLOSED) {
        say("the sandbox ended before the command did");
        return 128 + SIGKILL;
    }
    if (message.type == JOB_EXITED)
        return shell_status(message.value);
    if (message.type == MESSAGE_ERROR)
        return message_adopt_error(&message);
    return console_on_message(console, &message) ? NOT_YET
                                                 : fail("the sandbox sent a message that it has no right to");
}

static int attend(struct console *console, int signals)
{
    int status = NOT_YET;
    for (uint64_t quiet_since = 0, bytes = 0; status == NOT_YET || !console_is_drained(console);) {
        struct pollfd watch[2 + CONSOLE_WATCHES] = {
            {.fd = signals, .events = POLLIN},
            {.fd = status == NOT_YET ? console->channel : -1, .events = POLLIN},
        };
        console_watch(console, watch + 2);
        poll(watch, COUNT(watch),
             clock_timeout_ms(MIN(console_deadline(console), clock_now() + DRAIN_PATIENCE)));
        struct signalfd_siginfo info;
        if (read(signals, &info, sizeof info) == sizeof info &&
            !console_on_signal(console, (int)info.ssi_signo))
            return 128 + (int)info.ssi_signo;
        if (status == NOT_YET || bytes != console->account.bytes || console_is_writing(console)) {
            quiet_since = clock_now();
            bytes = console->account.bytes;
        }
        if (watch[1].revents && (status = on_message(console)) < 0)
            return -1;
        console_react(console, watch + 2);
        if (clock_now() - quiet_since > DRAIN_PATIENCE)
            break;
    }
    return console_check(console) < 0 ? -1 : status;
}

int exec_in_run(const struct record *record, const struct strv *command)
{
    static struct console console; /* a pump may use it until the process exits */
    AUTO_JOB_REQUEST struct job_request request = {.settings = {.umask = umask(022), .deadline = NEVER}};
    if (!record_has_outcome(record, OUTCOME_RUNNING))
        return fail("run %s is not running: its outcome is '%s'", record->id.text,
                    json_get_text_or_empty(record->json, "outcome"));
    AUTO_CLOSE int channel = exec_connect(record->dir);
    if (channel < 0)
        return fail_context("cannot enter run %s", record->id.text);
    AUTO_CLOSE int log = openat(record->dir, AUDIT_FILE, O_RDONLY | O_CLOEXEC);
    fcntl(log, F_SETLK, &(struct flock){.l_type = F_RDLCK});
    strv_add_all(&request.argv, command);
    strv_add(&request.directory, "/");
    if (getenv("TERM"))
        strv_set_variable(&request.env, "TERM", getenv("TERM"));

    uid_t owner = (uid_t)-1;
    AUTO_CLOSE int signals = console_take_signals();
    signal(SIGPIPE, SIG_IGN);
    if (signals < 0 || (geteuid() == 0 && privilege_spare_id(HOST_ID_SANDBOX, &owner) < 0) ||
        console_open(&console, &request.settings, owner) < 0)
        return -1;
    int status = console_start_job(&console, channel, &request) < 0 ? -1 : attend(&console, signals);
    console_close(&console, false);
    return status;
}
