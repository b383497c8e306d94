/*
 * A run's audit log: runs/ID/audit.jsonl, which is only ever appended to.
 *
 * Each line holds the digest of the line before it, and the record holds that of the last: the head. With a
 * key, each line ends in a signature of all that precedes it on the line, and the head is signed too. While
 * the run is live its supervisor is the only writer; afterwards, whoever holds the record's lock.
 * Functions describe their errors.
 */
#pragma once

#include "base/digest.h"
#include "record/collector.h"
#include "record/live.h"
#include "record/record.h"
#include "record/signing.h"

#define AUDIT_FILE "audit.jsonl"
#define TRANSCRIPT_FILE "transcript.jsonl"
#define SERVICE_LOG_FILE "service-%s.log"
#define AUDIT_MOST_INPUT 1024 /* bytes of a tool call's input; the transcript has it all */
#define AUDIT_SIGNATURE_KEY ",\"signature\":\""

/* The files beside the log that keep a run's output, in the order of a console's pumps. */
#define AUDIT_OUTPUT_FILES             \
    {                                  \
        "terminal", "stdout", "stderr" \
    }

struct audit {
    struct record *record;
    int fd;
    struct audit_head head;
    json_t *unrecorded_end; /* an "end" event that a resumed log has, and its record does not */
    struct signing_key key;
    struct collector collector;
};

#define AUDIT_CLOSED                          \
    {                                         \
        .fd = -1, .collector = COLLECTOR_NONE \
    }

/* Checks the settings and starts what they name, before there is a run. */
int audit_prepare(struct audit *audit, const struct audit_settings *settings);
int audit_create(struct audit *audit, struct record *record, const struct audit_settings *settings);
/* Opens the log of a run that is over. `later`, if not NULL, may know of more events than the record does. */
int audit_resume(struct audit *audit, struct record *record, const struct audit_head *later);
/* Takes over `fields`. It updates the head in the record's JSON, which the caller must save. */
int audit_append(struct audit *audit, const char *event, json_t *fields);
int audit_sync(const struct audit *audit);
int audit_close(struct audit *audit);

/* The same for one act of the user who runs this process, on a locked record, which it saves. */
int audit_act(struct record *record, const char *event, json_t *fields);

struct audit_head audit_head_of(const struct record *record);
bool audit_head_is_signed(const struct record *record, const char *public_hex);
/* If `line`, with its newline, is the event that comes after `head`, moves `head` on. Else says what is
 * wrong. */
const char *audit_follow(struct audit_head *head, const struct run_id *id, const char *public_hex,
                         const char *line, size_t length, json_t **event);

struct audit_report {
    uint64_t events;
    bool is_signed, has_end;
};

/* Checks the chain, the head, the signatures, the kept output, and that the record tells the same story. */
int audit_verify(const struct record *record, const struct state *state, const struct signing_key *key,
                 struct audit_report *report);
