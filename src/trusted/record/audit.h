/*
 * A run's audit log: runs/ID/audit.jsonl, which is only ever appended to.
 *
 * Each line holds the digest of the line before it, and the record holds that of the last: the head. With a
 * key, each line ends in a signature of all that precedes it on the line, and the head is signed too. While
 * the run is live its supervisor is the only writer; afterwards, whoever holds the record's lock.
 */
#pragma once

#include "common/base/digest.h"
#include "trusted/record/collector.h"
#include "trusted/record/live.h"
#include "trusted/record/record.h"
#include "trusted/record/signing.h"

/* The fields of the record that three of the events repeat, and that `verify` therefore checks. */
#define AUDIT_START_FIELDS                                                                     \
    "command project directory name role isolation gate from limits policy_digest capability " \
    "inputs terms policy_paths services snapshot drift flow"
#define AUDIT_SANDBOX_FIELDS                                                                 \
    "layers layers_dropped enforced_by hidden hidden_outside scrubbed reveal private_paths " \
    "toolchain_variables base"
#define AUDIT_END_FIELDS "outcome limit reason exit_code command_exit_code usage origin"

#define AUDIT_FILE "audit.jsonl"
#define TRANSCRIPT_FILE "transcript.jsonl"
#define SERVICE_LOG_FILE "service-%s.log"
#define EXEC_OUTPUT_FILE "exec-%ju.%s" /* takes the exec's number, and one of AUDIT_OUTPUT_FILES */
#define AUDIT_MAX_INPUT 1024           /* bytes of a tool call's input; the transcript has it all */
#define AUDIT_SIGNATURE_KEY ",\"signature\":\""

/* The files beside the log that keep a run's output, in the order of the console's streams. */
#define AUDIT_OUTPUT_FILES             \
    {                                  \
        "terminal", "stdout", "stderr" \
    }

/* Adds the name of each file of output that a run with these services, and so many execs, can have kept. */
void audit_list_output_files(const struct strv *services, uint64_t execs, struct strv *names);

struct audit {
    struct record *record;
    int fd;
    struct audit_head head;
    json_t *unrecorded_end; /* an "end" event that a resumed log has, and its record does not */
    struct buf torn;        /* half a line after the head, which the next event will replace */
    struct buf held;        /* whole lines after the head, which are not written yet */
    struct audit_head held_head;
    struct signing_key key;
    struct collector collector;
};

#define AUDIT_CLOSED                          \
    {                                         \
        .fd = -1, .collector = COLLECTOR_NONE \
    }

/* Checks the settings, loads the signing key and starts the collector. Call it before the run is created. */
int audit_prepare(struct audit *audit, const struct audit_settings *settings);
int audit_create(struct audit *audit, struct record *record, const struct audit_settings *settings);
/*
 * Opens the log of a run that is over, and repairs what a writer's death left at its end. Each repair is an
 * event. `later`, if not NULL, may know of more events than the record does.
 */
int audit_resume(struct audit *audit, struct record *record, const struct audit_head *later);
/*
 * Appends an event, and takes over `fields`. It updates the head in the record, which the caller must save.
 */
int audit_append(struct audit *audit, const char *event, json_t *fields);
/* The same in two steps, so that a burst of events that nothing waits for costs one write. */
int audit_hold(struct audit *audit, const char *event, json_t *fields);
int audit_flush(struct audit *audit);
int audit_sync(const struct audit *audit);
int audit_close(struct audit *audit);

/*
 * Logs one action of the current user on a finished run: resumes the log, appends, and saves the record. The
 * caller must hold the record's lock.
 */
int audit_log_action(struct record *record, const char *event, json_t *fields);

struct audit_head audit_head_of(const struct record *record);
bool audit_head_is_signed(const struct record *record, const char *public_hex);
/*
 * If `line`, with its newline, is the event that comes after `head`, advances `head` and returns NULL.
 * Otherwise returns what is wrong with the line.
 */
const char *audit_follow(struct audit_head *head, const struct run_id *id, const char *public_hex,
                         const char *line, size_t length, json_t **event);

struct audit_report {
    uint64_t events, execs;
    bool is_signed, has_end;
    uint64_t torn_bytes; /* at the end of a lost run's log, which have yet to be cut */
    json_t *repairs;     /* the log_cut and log_adopted events, without the chain's fields; or NULL */
    json_t *output;      /* what the event "end" says of the kept files; or NULL */
    json_t *export;      /* the last event of that name; or NULL */
};

#define AUTO_AUDIT_REPORT AUTO(audit_report_free)

void audit_report_free(struct audit_report *report);
/* Describes one of a report's repairs, as a sentence to be freed. */
char *audit_describe_repair(const json_t *repair);

/* Checks the chain, the head, the signatures, the kept output, and that the record tells the same story. */
int audit_verify(const struct record *record, const struct state *state, const struct signing_key *key,
                 struct audit_report *report);
