#include "trusted/record/audit.h"

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/fd.h"

#include <inttypes.h>

/*
 * The audit settings are kept with the run, so that later actions on it are signed and forwarded too. The
 * file is absent if there are none.
 */
#define SETTINGS_FILE "audit-settings.json"

void audit_list_output_files(const struct strv *services, uint64_t execs, struct strv *names)
{
    static const char *const streams[] = AUDIT_OUTPUT_FILES;
    FOR_EACH (stream, streams) {
        strv_add(names, *stream);
        for (uintmax_t number = 1; number <= execs; number++)
            strv_take(names, xformat(EXEC_OUTPUT_FILE, number, *stream));
    }
    STRV_FOR_EACH (service, services)
        strv_take(names, xformat(SERVICE_LOG_FILE, *service));
    strv_add(names, TRANSCRIPT_FILE);
}

int audit_prepare(struct audit *audit, const struct audit_settings *settings)
{
    if (settings->signing_key && signing_key_load(&audit->key, settings->signing_key) < 0)
        return -1;
    if (settings->signing_key && !audit->key.can_sign)
        return fail("%s is a public key, and signing needs the private one", settings->signing_key);
    return collector_open(&audit->collector, settings);
}

static int save_settings(int dir, const struct audit_settings *settings)
{
    if (!settings->signing_key && !settings->syslog && settings->command.count == 0)
        return 0;
    json_auto_t *json = json_pack("{s:i, s:b}", "format", 1, "syslog", settings->syslog);
    json_set_bytes(json, "signing_key", settings->signing_key);
    json_set_strv(json, "command", &settings->command);
    AUTO_BUF struct buf line = {0};
    json_add_line(&line, json);
    return replace_file(dir, SETTINGS_FILE, line.data, line.length);
}

static int load_settings(int dir, struct audit_settings *settings)
{
    AUTO_BUF struct buf text = {0};
    if (read_file(dir, SETTINGS_FILE, &text, 4 << 20) < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot read the run's audit settings");
    json_auto_t *json = json_parse_object(buf_text(&text), text.length);
    settings->signing_key = json_get_bytes(json, "signing_key");
    settings->syslog = json_is_true(json_object_get(json, "syslog"));
    json_get_strv(json, "command", &settings->command);
    return json ? 0 : fail("the run's audit settings are damaged");
}

static int open_log(struct audit *audit, struct record *record)
{
    audit->record = record;
    audit->fd = openat(record->dir, AUDIT_FILE, O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    return audit->fd < 0 ? fail_errno("cannot open the audit log") : 0;
}

int audit_create(struct audit *audit, struct record *record, const struct audit_settings *settings)
{
    if (save_settings(record->dir, settings) < 0)
        return fail_errno("cannot write the audit settings");
    return open_log(audit, record);
}

struct audit_head audit_head_of(const struct record *record)
{
    return (struct audit_head){record->audit.events, record->audit.bytes, record->audit.head};
}

static char *audit_head_statement(const struct run_id *id, const struct audit_head *head)
{
    return xformat("cordon audit head 1 %s %" PRIu64 " %s", id->text, head->events, head->digest.text);
}

bool audit_head_is_signed(const struct record *record, const char *public_hex)
{
    struct audit_head head = audit_head_of(record);
    AUTO_FREE char *statement = audit_head_statement(&record->id, &head);
    return signing_verify(public_hex, record->audit.signature.hex, statement, strlen(statement));
}

static void advance(struct audit_head *head, const char *line, size_t length)
{
    *head = (struct audit_head){head->events + 1, head->bytes + length, digest_of(line, length)};
}

const char *audit_follow(struct audit_head *head, const struct run_id *id, const char *public_hex,
                         const char *line, size_t length, json_t **event)
{
    json_auto_t *json = length && line[length - 1] == '\n' ? json_parse_object(line, length) : NULL;
    if (!json)
        return "is not a whole line of JSON";
    if (!streq(json_get_text_or_empty(json, "run"), id->text))
        return "belongs to another run";
    if (json_get_number(json, "sequence") != head->events + 1)
        return "is out of order: events were moved, added or removed";
    if (!streq(json_get_text_or_empty(json, "previous"), head->digest.text))
        return "does not follow from the line before it: one of the two was edited";
    size_t tail = strlen(AUDIT_SIGNATURE_KEY) + sizeof(struct signature) - 1 + strlen("\"}\n");
    if (public_hex &&
        (length < tail || !signing_verify(public_hex, json_get_text(json, "signature"), line, length - tail)))
        return "is not signed with the key";
    advance(head, line, length);
    *event = TAKE(json);
    return NULL;
}

static void update_record(const struct audit *audit)
{
    const struct audit_head *head = &audit->head;
    struct record_audit *noted = &audit->record->audit;
    *noted = (struct record_audit){.events = head->events, .bytes = head->bytes, .head = head->digest};
    if (audit->key.can_sign) {
        AUTO_FREE char *statement = audit_head_statement(&audit->record->id, head);
        memcpy(noted->public_key, audit->key.public_hex, sizeof noted->public_key);
        noted->signature = signing_sign(&audit->key, statement, strlen(statement));
    }
}

/*
 * A writer that died may have left events after the head, and half of one more. Anything else that is
 * wrong is left as it is, and the next event follows from the head, so that `verify` goes on finding it.
 * Returns how many events the head has moved on by.
 */
static uint64_t follow_tail(struct audit *audit)
{
    AUTO_BUF struct buf tail = {0};
    uint64_t known = audit->head.events;
    char last = '\n';
    if ((audit->head.bytes && read_exactly_at(audit->fd, &last, 1, audit->head.bytes - 1) < 0) ||
        last != '\n' || lseek(audit->fd, (off_t)audit->head.bytes, SEEK_SET) < 0 ||
        read_all(audit->fd, &tail, (size_t)1 << 30) < 0)
        return 0;
    const char *line = buf_text(&tail), *limit = line + tail.length;
    const char *key = audit->key.can_sign ? audit->key.public_hex : NULL;
    for (const char *end; (end = memchr(line, '\n', (size_t)(limit - line))); line = end + 1) {
        json_auto_t *event = NULL;
        if (audit_follow(&audit->head, &audit->record->id, key, line, (size_t)(end + 1 - line), &event))
            return audit->head.events - known;
        if (streq(json_get_text_or_empty(event, "event"), "end")) {
            json_decref(audit->unrecorded_end);
            audit->unrecorded_end = TAKE(event);
        }
    }
    buf_add(&audit->torn, line, (size_t)(limit - line));
    return audit->head.events - known;
}

static int log_cut(struct audit *audit)
{
    const struct buf *torn = &audit->torn;
    return audit_append(audit, "log_cut",
                        json_pack("{s:I, s:I, s:s}", "user", (json_int_t)getuid(), "bytes",
                                  (json_int_t)torn->length, "digest",
                                  digest_of(torn->data, torn->length).text));
}

/* If a repair cannot be logged, the record keeps its old head, and `verify` goes on failing. */
static int repair_tail(struct audit *audit)
{
    struct record *record = audit->record;
    const struct record_audit old_head = record->audit;
    uint64_t first = audit->head.events + 1, adopted = follow_tail(audit);
    if (!record_is_over(record) || record->unfinished)
        adopted = 0; /* Until a record is final, its log is expected to be ahead of it. */
    int result = audit->torn.length ? log_cut(audit) : 0;
    if (result == 0 && adopted)
        result = audit_append(audit, "log_adopted",
                              json_pack("{s:I, s:I, s:I}", "user", (json_int_t)getuid(), "first",
                                        (json_int_t)first, "events", (json_int_t)adopted));
    if (result == 0)
        update_record(audit);
    else if (adopted)
        record->audit = old_head;
    return result;
}

int audit_resume(struct audit *audit, struct record *record, const struct audit_head *later)
{
    AUTO(audit_settings_free) struct audit_settings settings = {0};
    if (load_settings(record->dir, &settings) < 0 || audit_prepare(audit, &settings) < 0)
        return fail_remedy(
            "Every act on a run is logged as the run was. If the key or the collector has moved, say "
            "where in runs/%s/" SETTINGS_FILE " in the state directory.",
            record->id.text);
    const char *expected = record->audit.public_key;
    if (*expected && !streq(expected, audit->key.public_hex))
        return fail("%s is not the key that the log was signed with",
                    settings.signing_key ?: "the missing key");
    if (audit->key.can_sign && !audit_head_is_signed(record, audit->key.public_hex))
        return fail(
            "the head in the record is not signed with the key, so nothing more will be signed onto it");
    if (open_log(audit, record) < 0)
        return -1;
    audit->head = audit_head_of(record);
    if (later && later->events > audit->head.events)
        audit->head = *later;
    return repair_tail(audit);
}

/* Replaces all that follows the head with `bytes`. */
static int write_after_head(const struct audit *audit, const struct buf *bytes)
{
    AUTO_CLOSE int fd = openat(audit->record->dir, AUDIT_FILE, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || lseek(fd, (off_t)audit->head.bytes, SEEK_SET) < 0 ||
        write_all(fd, bytes->data, bytes->length) < 0)
        return -1;
    return ftruncate(fd, (off_t)(audit->head.bytes + bytes->length));
}

/* The event is written over the torn line, so that at no instant does the log have neither. */
static int replace_torn_line(struct audit *audit, const struct buf *line)
{
    if (write_after_head(audit, line) == 0) {
        buf_free(&audit->torn);
        return 0;
    }
    fail_errno("cannot write the audit log");
    return write_after_head(audit, &audit->torn) < 0 ? fail_context("half an event is left") : -1;
}

static int write_line(const struct audit *audit, const struct buf *line)
{
    struct stat before;
    if (fstat(audit->fd, &before) < 0)
        return fail_errno("cannot examine the audit log");
    if (before.st_nlink == 0)
        return fail("the audit log has been deleted");
    if (write_all(audit->fd, line->data, line->length) == 0)
        return 0;
    fail_errno("cannot write the audit log");
    return ftruncate(audit->fd, before.st_size) < 0 ? fail_context("half an event is left") : -1;
}

/* Fields with the names of the line's own are left out. */
static void add_event(const struct audit *audit, const struct audit_head *head, const char *event,
                      json_t *fields, struct buf *line)
{
    static const char *const own[] = {"format", "sequence", "time", "run", "principal", "event", "previous"};
    json_auto_t *principal = json_text(audit->record->principal);
    FOR_EACH (name, own)
        json_object_del(fields, *name);
    buf_puts(line, "{\"format\":1,\"sequence\":");
    buf_put_number(line, head->events + 1);
    buf_join(line, ",\"time\":\"", clock_format(clock_wall()).text, "\",\"run\":\"", audit->record->id.text,
             "\",\"principal\":");
    json_add(line, principal, JSON_ENSURE_ASCII);
    buf_join(line, ",\"event\":\"", event, "\"");
    if (json_object_size(fields)) {
        size_t start = line->length;
        json_add(line, fields, JSON_ENSURE_ASCII);
        line->data[start] = ',';
        buf_resize(line, line->length - 1);
    }
    const char *quote = head->events ? "\"" : "";
    buf_join(line, ",\"previous\":", quote, head->events ? head->digest.text : "null", quote);
}

int audit_hold(struct audit *audit, const char *event, json_t *fields)
{
    json_auto_t *given = fields;
    json_auto_t *own = given && given->refcount > 1 ? json_copy(given) : json_incref(given);
    struct buf *held = &audit->held;
    size_t start = held->length;
    if (audit->fd < 0)
        return fail("the audit log is not open");
    if (!start)
        audit->held_head = audit->head;
    add_event(audit, &audit->held_head, event, own, held);
    if (audit->key.can_sign)
        buf_join(held, AUDIT_SIGNATURE_KEY,
                 signing_sign(&audit->key, held->data + start, held->length - start).hex, "\"");
    buf_puts(held, "}\n");
    advance(&audit->held_head, held->data + start, held->length - start);
    /* A collector gets each event as a message of its own. */
    return audit->collector.syslog >= 0 || audit->collector.pipe >= 0 ? audit_flush(audit) : 0;
}

int audit_append(struct audit *audit, const char *event, json_t *fields)
{
    return audit_hold(audit, event, fields) < 0 ? -1 : audit_flush(audit);
}

int audit_flush(struct audit *audit)
{
    AUTO_BUF struct buf lines = audit->held;
    audit->held = (struct buf){0};
    if (!lines.length)
        return 0;
    if ((audit->torn.length ? replace_torn_line(audit, &lines) : write_line(audit, &lines)) < 0)
        return -1;
    audit->head = audit->held_head;
    update_record(audit);
    if (collector_send(&audit->collector, &lines) == 0)
        return 0;
    /* Drop the failed collector, so that the events that say how the run ended can still be logged. */
    close_fd(&audit->collector.syslog);
    close_fd(&audit->collector.pipe);
    return -1;
}

int audit_sync(const struct audit *audit)
{
    return fdatasync(audit->fd) < 0 ? fail_errno("cannot write the audit log") : 0;
}

int audit_close(struct audit *audit)
{
    close_fd(&audit->fd);
    json_decref(TAKE(audit->unrecorded_end));
    buf_free(&audit->torn);
    buf_free(&audit->held);
    sodium_memzero(&audit->key, sizeof audit->key);
    return collector_close(&audit->collector);
}

int audit_log_action(struct record *record, const char *event, json_t *fields)
{
    struct audit audit = AUDIT_CLOSED;
    json_auto_t *given = fields;
    json_set_number(given, "user", getuid());
    int result =
        audit_resume(&audit, record, NULL) < 0 ? -1 : audit_append(&audit, event, json_incref(given));
    struct error cause = *last_error();
    if (audit.fd >= 0 && (record_save(record) < 0 || audit_sync(&audit) < 0) && result == 0) {
        result = -1;
        cause = *last_error();
    }
    if (audit_close(&audit) < 0 && result == 0)
        return -1;
    error_restore(&cause);
    return result;
}
