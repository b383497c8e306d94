/*
 * A bundle: a finished run in one file, a tar archive compressed with zstd.
 *
 *   bundle.json   {"format": 1, "run": ID}
 *   runs/ID/      its record, audit log, output, transcript, changeset, git-state/ and out/;
 *                 from a pod, home/ too
 *
 * Whoever made one could have written anything. It is unpacked by cordon-archive, and is checked against
 * itself before any of it is used. Unless its log is signed with a key that the reader knows, that shows only
 * that it is whole.
 */
#pragma once

#include "trusted/changeset/changeset.h"
#include "trusted/record/audit.h"

/*
 * Logs the event "export", with a digest of the bundle's other files, and writes it. The record must be
 * locked, and have its changeset. `file` is NULL in a pod. `left_out` gets the first few paths that no
 * archive could hold.
 */
int bundle_write(struct record *record, const char *file, int to, struct strv *left_out);
const char *bundle_why_left_out(const char *path);
/* The fields of the event "not_copied". */
json_t *bundle_describe_left_out(const char *path);

struct bundle {
    struct state state; /* where it is unpacked */
    struct record record;
    struct changeset changes;
    json_t *output; /* what its log's last event says of the kept files; or NULL */
    uint64_t execs; /* how many its log has */
    struct strv left_out;
    uid_t owner;
};
#define BUNDLE_CLOSED                                  \
    {                                                  \
        .state = STATE_CLOSED, .record = RECORD_CLOSED \
    }
#define AUTO_BUNDLE AUTO(bundle_close)

/* Unpacks it in the directory `run`, whose stage it becomes a part of. `key` may be NULL. */
int bundle_open(struct bundle *bundle, int file, int run, uint64_t max_bytes, const struct signing_key *key);
/* Moves its directory `name`, if it has one, into `run`, in place of any that is there. */
int bundle_take_directory(const struct bundle *bundle, const char *name, int run);
/* Copies its output, its transcript, the logs of `services` and the output of so many `execs`. Returns what
 * an event "end" is to say of them, or NULL. */
json_t *bundle_take_output(const struct bundle *bundle, const struct strv *services, uint64_t execs, int run);
void bundle_close(struct bundle *bundle);
