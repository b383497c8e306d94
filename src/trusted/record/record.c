#include "trusted/record/record.h"

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/path.h"
#include "trusted/record/live.h"
#include "trusted/record/record_json.h"

#include <signal.h>
#include <sys/file.h>

const char *outcome_name(enum outcome outcome)
{
    static const char *const names[] = {
        [OUTCOME_RUNNING] = "running", [OUTCOME_QUEUED] = "queued",   [OUTCOME_COMPLETED] = "completed",
        [OUTCOME_FAILED] = "failed",   [OUTCOME_LIMIT] = "limit",     [OUTCOME_KILLED] = "killed",
        [OUTCOME_ERROR] = "error",     [OUTCOME_CRASHED] = "crashed", [OUTCOME_LOST] = "lost",
    };
    return names[outcome];
}

const char *changes_state_name(enum changes_state state)
{
    static const char *const names[] = {
        [CHANGES_UNCOLLECTED] = "uncollected", [CHANGES_EMPTY] = "empty",
        [CHANGES_PENDING] = "pending",         [CHANGES_APPLIED] = "applied",
        [CHANGES_DISCARDED] = "discarded",
    };
    return names[state];
}

void record_begin(struct record *record)
{
    record_fields_init(record);
    record->is_filled = true;
}

void record_set_string(char **field, const char *text)
{
    char *copy = text ? xstrdup(text) : NULL;
    free(*field);
    *field = copy;
}

bool record_ran_to_its_end(const struct record *record)
{
    return record->outcome == OUTCOME_COMPLETED || record->outcome == OUTCOME_FAILED;
}

bool record_hides(const struct record *record, const char *path)
{
    STRV_FOR_EACH (hidden, &record->hidden)
        if (path_below(path, *hidden))
            return true;
    return false;
}

bool record_hides_within(const struct record *record, const char *path)
{
    STRV_FOR_EACH (hidden, &record->hidden)
        if (path_below(*hidden, path))
            return true;
    return false;
}

bool record_is_over(const struct record *record)
{
    return record->outcome != OUTCOME_RUNNING && record->outcome != OUTCOME_QUEUED;
}

uint64_t record_last_change(const struct record *record)
{
    struct stat status;
    return fstatat(record->dir, RECORD_FILE, &status, 0) == 0 ? nanoseconds(status.st_mtim) : clock_wall();
}

bool record_has_changeset(const struct record *record)
{
    return record->changeset.state != CHANGES_UNCOLLECTED;
}

static json_t *last_complete_line(const struct buf *text)
{
    const char *end = text->length ? memrchr(text->data, '\n', text->length) : NULL;
    while (end) {
        const char *previous = memrchr(text->data, '\n', (size_t)(end - text->data));
        const char *start = previous ? previous + 1 : text->data;
        json_t *json = json_parse_object(start, (size_t)(end - start));
        if (json)
            return json;
        end = previous;
    }
    return NULL;
}

static int read_record(struct record *record)
{
    AUTO_BUF struct buf text = {0};
    if (read_file(record->dir, RECORD_FILE, &text, (size_t)1 << 30) < 0)
        return fail_errno("cannot read the record of run %s", record->id.text);
    json_auto_t *json = last_complete_line(&text);
    if (!json) { /* with no whole line, it is still being written, or never was */
        error_set(strchr(buf_text(&text), '\n') ? 0 : ENOENT, "the record of run %s is damaged",
                  record->id.text);
        return -1;
    }
    if (json_get_number(json, "format") != RECORD_FORMAT) {
        fail("the record of run %s has a format that this cordon does not know", record->id.text);
        return fail_remedy("Use the version of cordon that wrote it, or a later one.");
    }
    record->is_filled = record_take(record, json, NULL) == 0;
    if (!record->is_filled)
        return fail_context("the record of run %s is damaged", record->id.text);
    json_decref(record->stored);
    record->stored = TAKE(json);
    char **const required[] = {&record->role, &record->principal, &record->project, &record->directory};
    FOR_EACH (field, required)
        if (!**field)
            **field = xstrdup("");
    return 0;
}

/* Takes the live note's amounts, except for those that this run does not measure. */
static struct amounts measured_usage(const struct record *record, const uint64_t *amounts)
{
    struct amounts usage;
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        usage.of[limit] = record->usage.of[limit] == UNLIMITED ? UNLIMITED : amounts[limit];
    return usage;
}

int record_reread(struct record *record, const struct state *state)
{
    record->unfinished = record->is_live = false;
    if (read_record(record) < 0)
        return -1;
    if (record_is_over(record))
        return 0;
    AUTO_CLOSE int note = live_open(state, &record->id);
    bool supervised = note >= 0 && live_supervisor(note, NULL);
    /* The supervisor may have finished in between. Once it is gone, the file has its last word. */
    if (!supervised && read_record(record) < 0)
        return -1;
    if (record_is_over(record))
        return 0;

    struct live_note contents = live_read(note);
    bool killed = live_was_killed(&contents);
    record->unfinished = killed || !supervised;
    record->is_live = !record->unfinished;
    record->usage = measured_usage(record, contents.progress.usage);
    record->usage_now = measured_usage(record, contents.progress.current);
    if (record->unfinished)
        record->outcome = killed ? OUTCOME_KILLED : OUTCOME_LOST;
    if (killed)
        record->exit_code = (struct exit_status){true, 128 + SIGKILL};
    return 0;
}

int record_open(struct record *record, const struct state *state, const struct run_id *id)
{
    *record = (struct record){.id = *id, .dir = state_open_run(state, id)};
    return record->dir < 0 ? -1 : record_reread(record, state);
}

int record_lock(const struct record *record)
{
    return flock(record->dir, LOCK_EX) < 0 ? fail_errno("cannot lock run %s", record->id.text) : 0;
}

bool record_try_lock(const struct record *record)
{
    return flock(record->dir, LOCK_EX | LOCK_NB) == 0;
}

void record_unlock(const struct record *record)
{
    flock(record->dir, LOCK_UN);
}

int record_sync(const struct record *record)
{
    AUTO_CLOSE int fd = openat(record->dir, RECORD_FILE, O_RDONLY | O_CLOEXEC);
    return fd < 0 || fsync(fd) < 0 ? fail_errno("cannot write the record of run %s", record->id.text) : 0;
}

int record_save(const struct record *record)
{
    AUTO_BUF struct buf line = {0};
    json_auto_t *json = record_to_json(record);
    /* With earlier signed heads left in the file, a log could be cut back to one of them without the key. */
    if (*record->audit.signature.hex) {
        json_add_line(&line, json);
        if (replace_file(record->dir, RECORD_FILE, line.data, line.length) == 0)
            return 0;
        buf_resize(&line, 0);
    }
    AUTO_CLOSE int fd = openat(record->dir, RECORD_FILE, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    off_t end = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
    char last = '\n';
    if (end > 0 && pread(fd, &last, 1, end - 1) == 1 && last != '\n')
        buf_putc(&line, '\n');
    json_add_line(&line, json);
    if (fd < 0 || write_all(fd, line.data, line.length) < 0)
        return fail_errno("cannot write the record of run %s", record->id.text);
    return 0;
}

void record_close(struct record *record)
{
    record_fields_free(record);
    record->is_filled = false;
    close_fd(&record->dir);
}
