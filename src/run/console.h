/*
 * A job's standard streams and terminal, from the user's side.
 *
 * Each of cordon's streams that is a terminal becomes the job's private terminal, and each other one a pipe.
 * The user's terminal is put in raw mode while the job has it, so that Ctrl-C and Ctrl-Z act inside. In a
 * pipeline another program may be using that terminal, so it is claimed only when the job first asks.
 */
#pragma once

#include "base/json.h"
#include "init/protocol.h"
#include "run/pump.h"

#include <poll.h>

#define CONSOLE_WATCHES 4

struct console {
    int channel;                   /* the job's */
    struct output_pump outputs[3]; /* the terminal, stdout and stderr */
    struct output_account account;
    struct input_pump input, keyboard;
    int finished;
    int job_ends[3]; /* of the pipes, until they are sent */
    size_t job_end_count;

    int terminal; /* the first of cordon's streams that is one, or -1 */
    int master;
    bool wanted, claimed, in_pipeline;
    struct termios saved;
};

/* Blocks the signals that a console or its job must act on, and returns a signalfd. Describes its error. */
int console_take_signals(void);

/* Chooses the streams, and fills in that part of `settings`. These describe their errors. */
int console_open(struct console *console, struct job_settings *settings, uid_t owner);
int console_start_job(struct console *console, int channel, const struct job_request *request);

/* Before the job starts: keeps a copy of its output in `directory`, and passes on no more than `limit`. */
void console_keep_output(struct console *console, int directory, uint64_t limit);
/* Keeps no more, and returns {file: {bytes, kept, digest}}. */
json_t *console_seal_output(struct console *console);

/* Fills in CONSOLE_WATCHES entries for poll, and acts on the result. */
void console_watch(const struct console *console, struct pollfd *watch);
void console_react(struct console *console, const struct pollfd *watch);
/* The time by which console_react should be called again. */
uint64_t console_deadline(const struct console *console);
/* These two return whether the message or signal was theirs. */
bool console_on_message(struct console *console, struct message *message);
bool console_on_signal(struct console *console, int signal_number);

bool console_is_drained(const struct console *console);
bool console_is_writing(const struct console *console);
/* Fails if output could not be delivered, or kept. */
int console_check(const struct console *console);
/* Gives the terminal back as it was. With `speaking`, makes sure that cordon's words start a line. */
void console_close(struct console *console, bool speaking);
