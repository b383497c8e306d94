/*
 * One run of the probe, watched from the host. Its stdout is a pipe, and its stderr a terminal that nobody
 * but this has. What comes out of either is hostile, and is only searched.
 */
#pragma once

#include "selftest/launcher.h"

struct trial {
    struct canaries *canaries;
    const struct launcher *launcher;
    struct process supervisor;
    struct process *members; /* all below the supervisor, once the probe is ready */
    size_t member_count;
    int output, terminal, terminals_end;
    struct buf printed, shown;
    bool has_ended;
    int status;     /* as a shell would give it, once it has ended */
    json_t *record; /* or NULL */
};

#define AUTO_TRIAL AUTO(trial_free)

/* Returns once the probe is ready. Describes its error; the trial must be freed even then. */
int trial_start(struct trial *trial, struct canaries *canaries, const struct launcher *launcher,
                const struct strv *command, uint64_t most_output);
/* Waits for the supervisor to exit, and takes the record. Describes its error. */
int trial_finish(struct trial *trial);
/* Waits for the members to die, as long as the launcher's patience lasts. Returns how many have not. */
size_t trial_count_survivors(const struct trial *trial);
/* What the probe reported, or -1. */
int trial_report(const struct trial *trial, const char *name);
/* Ends whatever is left of it. */
void trial_free(struct trial *trial);

/* From now on, a signal that would end this process fails the trial instead, so that it can clean up. */
void trials_catch_signals(void);
/* That signal, or 0. */
int trials_interruption(void);
