/*
 * A job's standard streams and terminal, from the user's side.
 *
 * Each of cordon's streams that is a terminal becomes the job's private terminal, and each other one a pipe.
 * The user's terminal is put in raw mode while the job has it, so that Ctrl-C and Ctrl-Z act inside. In a
 * pipeline another program may be using that terminal, so it is claimed only when the job first asks.
 */
#pragma once

#include "common/base/json.h"
#include "common/protocol/init.h"
#include "trusted/terminal/pump.h"

#include <poll.h>

#define CONSOLE_WATCHES 4

struct console {
    int channel;                   /* the job's */
    struct output_pump outputs[3]; /* the terminal, stdout and stderr */
    struct output_account account;
    json_t *sealed; /* see console_seal_pump; or NULL */
    struct input_pump input, keyboard;
    int finished;
    int job_ends[3]; /* the job's ends of the pipes, until they are sent */
    size_t job_end_count;

    int terminal; /* the first of cordon's streams that is one, or -1 */
    int master;
    bool wanted, claimed, in_pipeline;
    struct termios saved;
};

/* Blocks the signals that a console or its job must act on, and returns a signalfd. */
int console_take_signals(void);

/* Makes a pipe for a stream of a job that runs as `owner`, which may be -1. */
int console_make_pipe(int ends[2], uid_t owner);

/* Chooses the streams, and fills in that part of `settings`. */
int console_open(struct console *console, struct job_settings *settings, uid_t owner);
/* Adds the job's pipes to `start`, and sends it. Its one descriptor is the request, or -1 if that has failed.
 */
int console_start_job(struct console *console, int channel, struct message *start);

/* Before the job starts: keeps a copy of its output in `directory`, and passes on no more than `limit`. */
void console_keep_output(struct console *console, int directory, uint64_t limit);
/* Seals another pump that shares the account, for console_seal_output to report. */
void console_seal_pump(struct console *console, struct output_pump *pump);
/* Keeps no more, and returns {file: {bytes, kept, digest}}. */
json_t *console_seal_output(struct console *console);

/* Fills in CONSOLE_WATCHES entries for poll, and acts on the result. */
void console_watch(const struct console *console, struct pollfd *watch);
void console_react(struct console *console, const struct pollfd *watch);
/* The time by which console_react should be called again. */
uint64_t console_deadline(const struct console *console);
/* Takes over the master of the job's terminal, and `screen`, from which its output is read. */
void console_attach_terminal(struct console *console, int master, int screen);
/* Whether the job is to have a terminal, and has not sent it yet. */
bool console_awaits_terminal(const struct console *console);
/* For JOB_STOPPED: gives the job the terminal if it stopped for want of that, or else suspends cordon too. */
void console_on_job_stopped(struct console *console, int signal_number);
/* Acts on SIGWINCH and SIGTSTP. Returns whether it was one of those. */
bool console_on_signal(struct console *console, int signal_number);

/* Whether the job draws the user's screen itself, so that any other text would garble it. */
bool console_is_full_screen(const struct console *console);
bool console_is_drained(const struct console *console);
bool console_is_writing(const struct console *console);
/* Fails if output could not be delivered, or kept. */
int console_check(const struct console *console);
/* Gives the terminal back as it was. With `speaking`, makes sure that cordon's words start a line. */
void console_close(struct console *console, bool speaking);
