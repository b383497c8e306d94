/* Checking a run's audit log against itself, its record, its kept output and a key. */
#include "trusted/record/audit.h"

#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/base/text.h"
#include "trusted/record/record_json.h"

#include <inttypes.h>
#include <stdio.h>

/* What the log says of the run, to be compared with the record. */
struct log_summary {
    json_t *start, *sandbox, *vm, *losses, *end, *changeset, *last_act, *export;
    json_t *repairs;
    uint64_t execs, torn_bytes;
};

static void log_summary_free(struct log_summary *log_summary)
{
    json_decref(log_summary->start);
    json_decref(log_summary->sandbox);
    json_decref(log_summary->vm);
    json_decref(log_summary->losses);
    json_decref(log_summary->last_act);
    json_decref(log_summary->end);
    json_decref(log_summary->changeset);
    json_decref(log_summary->export);
    json_decref(log_summary->repairs);
}

static void remember_repair(struct log_summary *log_summary, const json_t *event)
{
    static const char *const keys[] = {"event", "sequence", "time",  "user",
                                       "bytes", "digest",   "first", "events"};
    json_t *repair = json_object();
    FOR_EACH (key, keys)
        json_object_set(repair, *key, json_object_get(event, *key));
    json_array_append_new(log_summary->repairs, repair);
}

static void remember(struct log_summary *log_summary, json_t *event)
{
    const char *name = json_get_text_or_empty(event, "event");
    /* While a run goes on, its changes have no state yet. */
    bool is_act = streq(name, "applied") || streq(name, "undone");
    json_t **slot = streq(name, "start")     ? &log_summary->start
                    : streq(name, "sandbox") ? &log_summary->sandbox
                    : streq(name, "export")  ? &log_summary->export
                    : streq(name, "vm")      ? &log_summary->vm
                    : streq(name, "losses")  ? &log_summary->losses
                    : (is_act && json_get_text(event, "state")) || streq(name, "discard")
                        ? &log_summary->last_act
                    : streq(name, "end")       ? &log_summary->end
                    : streq(name, "changeset") ? &log_summary->changeset
                                               : NULL;
    if (slot) {
        json_decref(*slot);
        *slot = json_incref(event);
    }
    log_summary->execs += streq(name, "exec");
    if (streq(name, "log_cut") || streq(name, "log_adopted"))
        remember_repair(log_summary, event);
}

/* If not, the log may rightly be ahead of the record. */
static bool is_final(const struct record *record)
{
    return record_is_over(record) && !record->unfinished;
}

static void close_stream(FILE **stream)
{
    if (*stream)
        fclose(*stream);
}

static int check_chain(const struct record *record, const char *key, struct log_summary *log_summary,
                       struct audit_head *head)
{
    int fd = openat(record->dir, AUDIT_FILE, O_RDONLY | O_CLOEXEC);
    AUTO(close_stream) FILE *log = fd < 0 ? NULL : fdopen(fd, "r");
    if (!log)
        return fail_errno("its audit log cannot be read");
    const struct audit_head expected = audit_head_of(record);
    bool live = !is_final(record);
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, log)) > 0;) {
        json_auto_t *event = NULL;
        if (live && line[length - 1] != '\n') {
            log_summary->torn_bytes = record->unfinished ? (uint64_t)length : 0;
            break;
        }
        const char *problem = audit_follow(head, &record->id, key, line, (size_t)length, &event);
        if (problem)
            return fail("line %" PRIu64 " of its audit log %s", head->events + 1, problem);
        if (head->events == expected.events && !streq(head->digest.text, expected.digest.text))
            return fail("line %" PRIu64
                        " of its audit log is not the head that the record names: it was edited",
                        head->events);
        remember(log_summary, event);
    }
    if (head->events < expected.events || head->events == 0)
        return fail("its audit log was cut: it has %" PRIu64 " of %" PRIu64 " events", head->events,
                    expected.events);
    if (head->events > expected.events && !live)
        return fail("its audit log has %" PRIu64 " events, and the record knows of only %" PRIu64,
                    head->events, expected.events);
    return 0;
}

static int disagreement(const char *key)
{
    return fail("its record and its audit log disagree about '%s'", key);
}

static int check_members(const json_t *event, const json_t *recorded, const char *list)
{
    AUTO_STRV struct strv keys = {0};
    strv_split(&keys, list, " ");
    STRV_FOR_EACH (key, &keys)
        if (!json_equal(json_object_get(event, *key) ?: json_null(),
                        json_object_get(recorded, *key) ?: json_null()))
            return disagreement(*key);
    return 0;
}

/*
 * Both sides go through the record's types, so that two spellings of one number are equal. So are two of a
 * path that is not UTF-8, which a log may have only in its readable form.
 */
static int check_fields(const json_t *event, const struct record *record, const char *list)
{
    AUTO_STRV struct strv keys = {0};
    strv_split(&keys, list, " ");
    STRV_FOR_EACH (key, &keys) {
        AUTO_RECORD struct record logged = RECORD_CLOSED;
        if (record_take(&logged, event, *key) < 0)
            return disagreement(*key);
        json_auto_t *in_log = record_pick(&logged, *key);
        json_auto_t *in_record = record_pick(record, *key);
        if (check_members(in_log, in_record, streq(*key, "command") ? "command command_hex" : *key) < 0)
            return -1;
    }
    return 0;
}

static int check_output(int dir, const char *name, const json_t *expected)
{
    AUTO_CLOSE int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT && !expected ? 0 : fail_errno("its kept %s cannot be read", name);
    struct digest digest;
    if (digest_of_file(fd, &digest) < 0)
        return fail_errno("its kept %s cannot be read", name);
    if (!streq(digest.text, json_get_text_or_empty(expected, "digest")))
        return fail("its kept %s is not what the audit log says it was", name);
    return 0;
}

static int check_changes(const struct record *record, const struct log_summary *log_summary)
{
    json_auto_t *changeset = record_changes_to_json(&record->changeset);
    const char *act = json_get_text(log_summary->last_act, "event");
    const char *state =
        act && streq(act, "discard")
            ? "discarded"
            : json_get_text_or_empty(log_summary->last_act ?: log_summary->changeset, "state");
    if (!act && !record_has_changeset(record))
        return 0; /* it has yet to be made, or its maker died before the record had it */
    if (!streq(state, changes_state_name(record->changeset.state)))
        return fail("its record and its audit log disagree about what became of its changes");
    return json_get_text(changeset, "digest")
               ? check_members(log_summary->changeset, changeset, "digest files directories withheld ignored")
               : 0;
}

/* A supervisor that was lost may have died between logging an event and saving the record. */
static bool supervisor_was_lost(const struct log_summary *log_summary)
{
    return !json_object_get(log_summary->end, "output");
}

static int check_sandbox(const struct record *record, const struct log_summary *log_summary)
{
    bool was_saved = !supervisor_was_lost(log_summary);
    FOR_EACH (enforcer, record->enforced_by)
        was_saved |= *enforcer != NULL;
    if (!log_summary->sandbox || !was_saved)
        return 0;
    bool has_hide =
        json_object_get(log_summary->sandbox, "hide"); /* which the log's format does not require */
    return check_fields(log_summary->sandbox, record,
                        has_hide ? AUDIT_SANDBOX_FIELDS " hide" : AUDIT_SANDBOX_FIELDS);
}

static int check_guest(const struct record *record, const struct log_summary *log_summary)
{
    bool was_lost = supervisor_was_lost(log_summary);
    json_auto_t *at_start =
        json_pack("{s:s?, s:O?}", "accelerator", record->accelerator, "vm", record->vm.description);
    json_auto_t *at_end = record_pick(record, "vm");
    if ((record->vm.description || !was_lost) &&
        check_members(log_summary->vm, at_start, "accelerator vm") < 0)
        return -1;
    if (!record_has_changeset(record) || was_lost)
        return 0;
    return check_members(log_summary->losses, json_object_get(at_end, "vm"), "losses");
}

static int check_listed_output(const struct record *record, const json_t *output, const char *name)
{
    return check_output(record->dir, name, json_object_get(output, name));
}

/* Each file that the run could have kept must be as `output` lists it, or absent if it does not. */
static int check_all_output(const struct record *record, const json_t *output, uint64_t execs)
{
    AUTO_STRV struct strv names = {0};
    audit_list_output_files(&record->services, execs, &names);
    STRV_FOR_EACH (name, &names)
        if (check_listed_output(record, output, *name) < 0)
            return -1;
    return 0;
}

static int check_against_record(const struct record *record, const struct log_summary *log_summary)
{
    const char *malformed = record_find_malformed(record);
    if (malformed)
        return fail("the '%s' in its record is not as cordon writes it: it was edited", malformed);
    if (check_fields(log_summary->start, record, "principal " AUDIT_START_FIELDS) < 0)
        return -1;
    if (!is_final(record))
        return 0;
    if (check_sandbox(record, log_summary) < 0 ||
        check_fields(log_summary->end, record, AUDIT_END_FIELDS) < 0 ||
        check_changes(record, log_summary) < 0 || check_guest(record, log_summary) < 0)
        return -1;
    const json_t *output = json_object_get(log_summary->end, "output"); /* a lost run has none */
    return output ? check_all_output(record, output, log_summary->execs) : 0;
}

int audit_verify(const struct record *record, const struct state *state, const struct signing_key *key,
                 struct audit_report *report)
{
    const char *signer = *record->audit.public_key ? record->audit.public_key : NULL;
    if (key && (!signer || !streq(signer, key->public_hex)))
        return fail("its audit log is %s", signer ? "signed with another key" : "not signed");

    AUTO(log_summary_free) struct log_summary log_summary = {.repairs = json_array()};
    struct audit_head head = {0};
    /* Until the record is final, the live note knows how far the log has got. */
    AUTO_CLOSE int note = is_final(record) ? -1 : live_open(state, &record->id);
    uint64_t noted = live_read(note).progress.audit.events;
    if (record->unfinished && note < 0)
        return fail("its record has no end, and no trace of a supervisor: it was put back, or the machine "
                    "lost power");
    if (check_chain(record, signer, &log_summary, &head) < 0)
        return -1;
    if (head.events < noted)
        return fail("its audit log was cut: it has %" PRIu64 " of %" PRIu64 " events", head.events, noted);
    if (signer && !audit_head_is_signed(record, signer))
        return fail("the head in its record is not signed with the key");
    if (!signer && json_get_text(log_summary.start, "signature"))
        return fail("its audit log is signed, but the signature is gone from its record");
    *report = (struct audit_report){.events = head.events,
                                    .execs = log_summary.execs,
                                    .is_signed = signer != NULL,
                                    .has_end = log_summary.end != NULL,
                                    .torn_bytes = log_summary.torn_bytes,
                                    .repairs = TAKE(log_summary.repairs),
                                    .export = TAKE(log_summary.export),
                                    .output = json_incref(json_object_get(log_summary.end, "output"))};
    return check_against_record(record, &log_summary);
}

void audit_report_free(struct audit_report *report)
{
    json_decref(TAKE(report->repairs));
    json_decref(TAKE(report->output));
    json_decref(TAKE(report->export));
}

char *audit_describe_repair(const json_t *repair)
{
    uintmax_t sequence = json_get_number(repair, "sequence"), bytes = json_get_number(repair, "bytes"),
              events = json_get_number(repair, "events");
    const char *time = json_get_text_or_empty(repair, "time");
    if (streq(json_get_text_or_empty(repair, "event"), "log_cut"))
        return xformat("A torn line of %ju byte%s was cut from the log at %s (event %ju). Its digest was %s.",
                       bytes, plural(bytes), time, sequence, json_get_text_or_empty(repair, "digest"));
    return xformat("The log had %ju event%s that the record did not know of, from event %ju on. The record "
                   "adopted %s at %s (event %ju).",
                   events, plural(events), (uintmax_t)json_get_number(repair, "first"),
                   events == 1 ? "it" : "them", time, sequence);
}
