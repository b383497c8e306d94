/*
 * A run's record: runs/ID/record.jsonl. Each line is the whole record as it then stood, and the last
 * complete line counts. So a writer that dies at any instant leaves a record that can be read.
 */
#pragma once

#include "common/base/clock.h"
#include "common/base/digest.h"
#include "trusted/policy/role.h"
#include "trusted/record/signing.h"
#include "trusted/record/state.h"

#define RECORD_FORMAT 1

enum outcome {
    OUTCOME_RUNNING,
    OUTCOME_QUEUED,
    OUTCOME_COMPLETED,
    OUTCOME_FAILED,
    OUTCOME_LIMIT,
    OUTCOME_KILLED,
    OUTCOME_ERROR,
    OUTCOME_CRASHED,
    OUTCOME_LOST,
    OUTCOME_COUNT,
};

struct exit_status {
    bool is_known;
    int value;
};

enum changes_state {
    CHANGES_UNCOLLECTED,
    CHANGES_EMPTY,
    CHANGES_PENDING,
    CHANGES_APPLIED,
    CHANGES_DISCARDED,
};

struct record_changes {
    enum changes_state state;
    struct digest
        digest; /* empty, with no counts, if the changes were discarded before they were collected */
    uint64_t files, directories, withheld, ignored;
    struct timestamp applied, discarded; /* empty until that happens */
};

/* The head of the audit log. The key and the signature are empty unless the log is signed. */
struct record_audit {
    uint64_t events, bytes;
    struct digest head;
    char public_key[sizeof((struct signing_key *)NULL)->public_hex];
    struct signature signature;
};

/* Another run, whose results this one could read at `path`. */
struct record_input {
    struct run_id run;
    enum outcome outcome;
    char *principal, *path;
};

struct record_inputs {
    struct record_input *items;
    size_t count;
};

/* All are NULL unless the run is part of a flow. */
struct record_flow {
    char *id, *stage, *item;
};

/* What the run started from. All are NULL if it never got that far. */
struct record_base {
    char *id;
    char *head, *branch; /* the commit, and the branch without refs/heads/; either may be NULL */
};

struct record_vm {
    json_t *description; /* the machine, for people to read; NULL unless a guest has started */
    struct strv losses;  /* what could not be taken off its disk, in words */
};

/* Each member from `name` on is the field of that name in docs/usage.md. The record owns its strings. */
struct record {
    struct run_id id;
    int dir;         /* runs/ID */
    bool is_filled;  /* it has been read, or begun with record_begin */
    bool unfinished; /* the run is over, but its file does not say so yet */
    bool is_live;    /* its supervisor is at work, and has reported `usage_now` */
    struct amounts usage_now;
    uint64_t present; /* for record_json.c: the fields that are stored even while they are empty */
    json_t *stored;   /* for record_json.c: what the file said when it was read; or NULL */

    /* Who ran, and what. */
    char *name, *role, *principal, *from, *profile;
    char *project, *directory; /* never NULL in a record that was read */
    struct strv command, models, services;
    struct record_inputs inputs;
    struct record_flow flow;
    json_t *origin; /* NULL if it ran on this machine */

    /* Under which policy. */
    char *policy_file, *policy_digest, *terms;
    struct strv policy_paths;
    enum capability capability;
    enum isolation isolation;
    char *paths; /* "host" or "neutral"; NULL means neutral too */
    enum gate gate;
    struct amounts limits;

    /* In what sandbox. */
    char *accelerator, *snapshot;
    struct record_base base;
    struct strv drift, layers, layers_dropped;
    char *enforced_by[LIMIT_COUNT];
    struct record_vm vm;

    /* What it could not see. The last three are sorted. */
    struct strv hide, reveal, private_paths, toolchain_variables;
    struct strv hidden, hidden_outside, scrubbed;

    /* How it went. In `usage`, UNLIMITED means that nothing measured it. */
    char *started, *ended;
    uint64_t started_ns, checked_ns;
    enum outcome outcome;
    char *limit, *reason;
    struct exit_status exit_code, command_exit_code;
    struct amounts usage;

    /* What it left. */
    struct strv conflicts, overwritten; /* the second is sorted */
    struct record_changes changeset;
    char *out_copied, *adopted;
    char *checks; /* "passed" or "failed", once `cordon check` or its flow has run them */
    struct record_audit audit;
};

#define AUTO_RECORD AUTO(record_close)
#define RECORD_CLOSED \
    {                 \
        .dir = -1     \
    }

/*
 * Opens a run and reads its record, brought up to date from its live note: with the usage so far, as killed
 * if the kill switch has done its work, and as lost if its supervisor died.
 */
int record_open(struct record *record, const struct state *state, const struct run_id *id);
int record_reread(struct record *record, const struct state *state);
/* Waits until nobody else is changing the run's record or changeset. Closing the record unlocks it too. */
int record_lock(const struct record *record);
bool record_try_lock(const struct record *record);
void record_unlock(const struct record *record);
int record_save(const struct record *record);
/* Makes what was saved survive a power failure. */
int record_sync(const struct record *record);
void record_close(struct record *record);

/* Makes `record` a new, empty one. Its `id` and `dir` are the caller's to set. */
void record_begin(struct record *record);
/* Replaces one of a record's strings with a copy of `text`, which may be NULL. */
void record_set_string(char **field, const char *text);

const char *outcome_name(enum outcome outcome);
const char *changes_state_name(enum changes_state state);
/* Whether the command ended by itself, with any status. Every other outcome means that it was cut short. */
bool record_ran_to_its_end(const struct record *record);
bool record_is_over(const struct record *record);
/* Whether a path in the project is, or lies in, one that was hidden or scrubbed. */
bool record_hides(const struct record *record, const char *path);
/* Whether it is, or holds, such a one. */
bool record_hides_within(const struct record *record, const char *path);
/* When it was last saved, on the wall clock. */
uint64_t record_last_change(const struct record *record);

bool record_has_changeset(const struct record *record);
