/*
 * The note that a run leaves while its record is not final: live/ID.
 *
 * The supervisor holds a lock on it, which the kernel drops however the supervisor ends. So a note that is
 * not locked marks a lost run. The note names the sandbox's first process, so that anyone can end the run
 * without the supervisor's help. It has a fixed size and is only overwritten, so a full disk does not matter.
 */
#pragma once

#include "policy/limits.h"
#include "record/state.h"

#include <sys/types.h>

/* Enough to tell a process from any later one that gets its number. */
struct process_mark {
    int32_t pid;
    char boot[36];
    uint64_t pid_namespace;
    uint64_t start_time;
};

struct live_note {
    uint32_t format;
    uint32_t kill_requested; /* written by the killer; all else by the supervisor */
    struct process_mark sandbox;
};

/* Creates and locks the note. Returns its descriptor, or describes its error. */
int live_create(const struct state *state, const struct run_id *id);
/* Returns its descriptor, or -1 with errno. A supervisor must not open its own note. */
int live_open(const struct state *state, const struct run_id *id);
void live_remove(const struct state *state, const struct run_id *id);
/* Lists the ids that have a note. Describes its error. */
int live_list(const struct state *state, struct strv *ids);

/* What cannot be read is zero. */
struct live_note live_read(int note);
int live_set_sandbox(int note, pid_t pid);
int live_request_kill(int note);

/* Whether a supervisor holds the note. `*pid`, if wanted, is 0 when it is outside this PID namespace. */
bool live_supervisor(int note, pid_t *pid);
bool live_is_supervised(const struct state *state, const struct run_id *id);

/* A pidfd for the marked process. Fails with ESRCH if it is gone, or EXDEV if it cannot be seen from here. */
int process_mark_open(const struct process_mark *mark);
