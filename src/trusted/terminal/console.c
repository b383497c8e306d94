#include "trusted/terminal/console.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "trusted/record/audit.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/sysmacros.h>

int console_take_signals(void)
{
    static const int numbers[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                  SIGUSR2, SIGALRM, SIGTSTP, SIGWINCH};
    sigset_t set;
    sigemptyset(&set);
    FOR_EACH (number, numbers) {
        struct sigaction action;
        /* A signal that is ignored, as under nohup, stays ignored. */
        if (sigaction(*number, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, *number);
    }
    int signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    /* Touching the terminal from the background must not stop the supervisor while the sandbox runs. */
    sigaddset(&set, SIGTTIN);
    sigaddset(&set, SIGTTOU);
    if (signals < 0 || sigprocmask(SIG_BLOCK, &set, NULL) < 0)
        return fail_errno("cannot watch signals");
    return signals;
}

static bool is_null(const struct stat *status)
{
    return S_ISCHR(status->st_mode) && status->st_rdev == makedev(1, 3);
}

int console_make_pipe(int ends[2], uid_t owner)
{
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot make a pipe");
    /* The owner matters because programs reopen their streams, as /dev/stdout. */
    if (owner == (uid_t)-1 || fchown(ends[0], owner, owner) == 0)
        return 0;
    close_fd(&ends[0]);
    close_fd(&ends[1]);
    return fail_errno("cannot make a pipe");
}

static int open_pipe(struct console *console, int stream, uid_t owner)
{
    int ends[2];
    if (console_make_pipe(ends, owner) < 0)
        return -1;
    if (stream == STDIN_FILENO) {
        console->input = (struct input_pump){.from = stream, .to = ends[1], .unread = ends[0]};
        console->job_ends[console->job_end_count++] = fcntl(ends[0], F_DUPFD_CLOEXEC, 0);
        return 0;
    }
    struct output_pump *pump = &console->outputs[stream];
    pump->from = ends[0];
    pump->to = stream;
    pump->state = PUMP_WAITING;
    console->job_ends[console->job_end_count++] = ends[1];
    return 0;
}

int console_open(struct console *console, struct job_settings *settings, uid_t owner)
{
    *console = (struct console){
        .channel = -1,
        .account = {.limit = UINT64_MAX, .directory = -1, .keeping = PTHREAD_MUTEX_INITIALIZER},
        .terminal = -1,
        .master = -1,
        .input.to = -1,
    };
    console->finished = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (console->finished < 0)
        return fail_errno("cannot make an eventfd");
    struct stat status[3] = {{0}};
    for (int i = 2; i >= 0; i--) {
        fstat(i, &status[i]);
        console->outputs[i].finished = console->finished;
        console->outputs[i].account = &console->account;
        console->outputs[i].kept_fd = -1;
        settings->streams[i] = S_ISCHR(status[i].st_mode) && isatty(i) ? STREAM_TERMINAL : STREAM_PIPE;
        if (settings->streams[i] == STREAM_TERMINAL)
            console->terminal = i;
    }
    if (is_null(&status[0]))
        settings->streams[0] = STREAM_NULL;
    /* After 2>&1, one pipe keeps the two streams in their order. */
    if (settings->streams[2] == STREAM_PIPE && !is_null(&status[1]) && status[1].st_dev == status[2].st_dev &&
        status[1].st_ino == status[2].st_ino)
        settings->streams[2] = STREAM_AS_STDOUT;
    for (int i = 0; i < 3; i++)
        if (settings->streams[i] == STREAM_PIPE && open_pipe(console, i, owner) < 0)
            return -1;
    if (console->terminal < 0)
        return 0;

    struct output_pump *screen = &console->outputs[0];
    screen->to = settings->streams[1] == STREAM_TERMINAL   ? 1
                 : settings->streams[2] == STREAM_TERMINAL ? 2
                                                           : 0;
    screen->filtered = true;
    screen->plain_newlines = true;
    console->in_pipeline = S_ISFIFO(status[1].st_mode) || S_ISSOCK(status[1].st_mode);
    console->wanted = settings->foreground = console->terminal == STDIN_FILENO && !console->in_pipeline;
    ioctl(console->terminal, TIOCGWINSZ, &settings->size);
    if (tcgetattr(console->terminal, &settings->modes) < 0)
        return fail_errno("cannot read the terminal's modes");
    return 0;
}

void console_keep_output(struct console *console, int directory, uint64_t limit)
{
    static const char *const names[] = AUDIT_OUTPUT_FILES;
    console->account.directory = directory;
    console->account.limit = limit;
    for (size_t i = 0; i < COUNT(names); i++)
        console->outputs[i].kept_name = names[i];
}

void console_seal_pump(struct console *console, struct output_pump *pump)
{
    if (!console->sealed)
        console->sealed = json_object();
    output_pump_seal(pump, console->sealed);
}

json_t *console_seal_output(struct console *console)
{
    pthread_mutex_lock(&console->account.keeping);
    console->account.directory = -1;
    pthread_mutex_unlock(&console->account.keeping);
    FOR_EACH (pump, console->outputs)
        console_seal_pump(console, pump);
    return TAKE(console->sealed);
}

int console_start_job(struct console *console, int channel, struct message *start)
{
    console->channel = channel;
    for (size_t i = 0; i < console->job_end_count; i++)
        start->fds[start->fd_count++] = take_fd(&console->job_ends[i]);
    if (start->fds[0] < 0)
        return -1;
    /* A sandbox that is gone has left its reason in the channel, where the caller will find it. */
    if (message_send_whole(channel, start) < 0 && errno != EPIPE && errno != ECONNRESET)
        return fail_errno("cannot hand over the command");
    return console->input.to >= 0 ? input_pump_start(&console->input) : 0;
}

static bool in_foreground(const struct console *console)
{
    pid_t group = tcgetpgrp(console->terminal);
    return group <= 0 || group == getpgrp();
}

static void copy_size(const struct console *console)
{
    struct winsize size;
    if (console->master >= 0 && ioctl(console->terminal, TIOCGWINSZ, &size) == 0)
        ioctl(console->master, TIOCSWINSZ, &size);
}

static void claim_terminal(struct console *console)
{
    if (!console->wanted || console->claimed || console->master < 0 || !in_foreground(console) ||
        tcgetattr(console->terminal, &console->saved) < 0)
        return;
    struct termios raw = console->saved;
    cfmakeraw(&raw);
    if (console->in_pipeline) /* the next program's lines must still start at the left */
        raw.c_oflag = console->saved.c_oflag;
    console->claimed = tcsetattr(console->terminal, TCSANOW, &raw) == 0;
    console->outputs[0].plain_newlines = console->in_pipeline || !console->claimed;
    copy_size(console);
    console->keyboard = (struct input_pump){.from = console->terminal, .to = console->master, .unread = -1};
    console->wanted = console->claimed && input_pump_start(&console->keyboard) == 0;
}

static void release_terminal(struct console *console)
{
    if (!console->claimed)
        return;
    input_pump_stop(&console->keyboard);
    tcsetattr(console->terminal, TCSANOW, &console->saved);
    console->claimed = false;
    console->outputs[0].plain_newlines = true;
}

/*
 * Pauses the sandbox, stops cordon, and resumes both on SIGCONT. So nothing runs while nobody supervises it.
 */
static void suspend(struct console *console, pid_t whom)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    message_send(console->channel, JOB_PAUSE, 0);
    release_terminal(console);
    kill(whom, SIGTSTP);
    pthread_sigmask(SIG_UNBLOCK, &stop, NULL); /* it is delivered here, and this returns on SIGCONT */
    pthread_sigmask(SIG_BLOCK, &stop, NULL);
    claim_terminal(console);
    message_send(console->channel, JOB_RESUME, 0);
}

/* Lets what a program wrote before it stopped, such as leaving the alternate screen, reach the user. */
static void flush_screen(const struct console *console)
{
    int left = 1;
    for (int tries = 0; tries < 50 && left && console->outputs[0].state == PUMP_RUNNING; tries++) {
        int relayed;
        if (ioctl(console->master, FIONREAD, &left) < 0 ||
            ioctl(console->outputs[0].from, FIONREAD, &relayed) < 0)
            return;
        left += relayed;
        clock_sleep(5 * MILLISECOND);
    }
}

void console_on_job_stopped(struct console *console, int signal_number)
{
    uint64_t pressed = atomic_exchange(&console->keyboard.suspend_key_at, 0);
    if (console->master >= 0 && (signal_number == SIGTTIN || signal_number == SIGTTOU)) {
        console->wanted = true;
        claim_terminal(console);
        message_send(console->channel, JOB_FOREGROUND, 0);
    } else if (pressed && clock_now() - pressed < 5 * SECOND) {
        flush_screen(console);
        suspend(console, 0); /* the whole pipeline, as the terminal would have done */
    } else if (console->claimed) {
        /*
         * The job stopped by itself, and is made to go on: only the user may suspend the supervisor, and a
         * stopped job would not even hear Ctrl-C.
         */
        message_send(console->channel, JOB_FOREGROUND, 0);
    }
}

void console_attach_terminal(struct console *console, int master, int screen)
{
    console->master = master;
    console->outputs[0].from = screen;
    console->outputs[0].state = PUMP_WAITING;
    claim_terminal(console);
}

bool console_awaits_terminal(const struct console *console)
{
    return console->terminal >= 0 && console->master < 0;
}

bool console_on_signal(struct console *console, int signal_number)
{
    if (signal_number == SIGWINCH)
        copy_size(console);
    else if (signal_number == SIGTSTP)
        suspend(console, getpid());
    return signal_number == SIGWINCH || signal_number == SIGTSTP;
}

void console_watch(const struct console *console, struct pollfd *watch)
{
    FOR_EACH (pump, console->outputs)
        *watch++ = (struct pollfd){.fd = pump->state == PUMP_WAITING ? pump->from : -1, .events = POLLIN};
    *watch = (struct pollfd){.fd = console->finished, .events = POLLIN};
}

void console_react(struct console *console, const struct pollfd *watch)
{
    eventfd_t ignored;
    if (watch[COUNT(console->outputs)].revents)
        eventfd_read(console->finished, &ignored);
    for (size_t i = 0; i < COUNT(console->outputs); i++)
        if (watch[i].revents)
            output_pump_wake(&console->outputs[i], watch[i].revents);
    claim_terminal(console);
}

uint64_t console_deadline(const struct console *console)
{
    /* No signal says when a shell brings a running job to the foreground. */
    return console->wanted && !console->claimed ? clock_now() + 100 * MILLISECOND : NEVER;
}

bool console_is_full_screen(const struct console *console)
{
    struct termios modes;
    return console->outputs[0].is_on_alternate_screen ||
           (console->claimed && tcgetattr(console->master, &modes) == 0 && !(modes.c_lflag & ISIG));
}

bool console_is_drained(const struct console *console)
{
    FOR_EACH (pump, console->outputs)
        if (pump->state == PUMP_WAITING || pump->state == PUMP_RUNNING)
            return false;
    return true;
}

bool console_is_writing(const struct console *console)
{
    return console->outputs[0].writing || console->outputs[1].writing || console->outputs[2].writing;
}

int console_check(const struct console *console)
{
    FOR_EACH (pump, console->outputs)
        if (output_pump_check(pump) < 0)
            return -1;
    return 0;
}

void console_close(struct console *console, bool speaking)
{
    struct output_pump *screen = &console->outputs[0];
    input_pump_stop(&console->input);
    if (screen->state == PUMP_DONE) {
        AUTO_BUF struct buf undo = {0};
        escape_filter_restore(&screen->filter, &undo);
        if (speaking && screen->mid_line)
            buf_puts(&undo, "\r\n");
        (void)write_all(screen->to, undo.data, undo.length);
    }
    if (speaking && console->outputs[2].mid_line && console->outputs[2].state == PUMP_DONE)
        (void)write_all(STDERR_FILENO, "\n", 1);
    /* An answer that the job did not wait for would be typed into the user's shell. */
    if (screen->filter.asked && in_foreground(console)) {
        clock_sleep(30 * MILLISECOND);
        tcflush(console->terminal, TCIFLUSH);
    }
    release_terminal(console);
    console->wanted = false;
}
