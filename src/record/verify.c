/* Checking a run's audit log against itself, its record, its kept output and a key. */
#include "record/audit.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"

#include <inttypes.h>
#include <stdio.h>

/* What the log says of the run, to be compared with the record. */
struct story {
    json_t *start, *sandbox, *vm, *losses, *end, *changeset, *last_act;
};

static void story_free(struct story *story)
{
    json_decref(story->start);
    json_decref(story->sandbox);
    json_decref(story->vm);
    json_decref(story->losses);
    json_decref(story->last_act);
    json_decref(story->end);
    json_decref(story->changeset);
}

static void remember(struct story *story, json_t *event)
{
    const char *name = json_get_text_or_empty(event, "event");
    json_t **slot = streq(name, "start")     ? &story->start
                    : streq(name, "sandbox") ? &story->sandbox
                    : streq(name, "vm")      ? &story->vm
                    : streq(name, "losses")  ? &story->losses
                    : streq(name, "applied") || streq(name, "undone") || streq(name, "discard")
                        ? &story->last_act
                    : streq(name, "end")       ? &story->end
                    : streq(name, "changeset") ? &story->changeset
                                               : NULL;
    if (slot) {
        json_decref(*slot);
        *slot = json_incref(event);
    }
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

static int check_chain(const struct record *record, const char *key, struct story *story,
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
        if (live && line[length - 1] != '\n')
            break;
        const char *problem = audit_follow(head, &record->id, key, line, (size_t)length, &event);
        if (problem)
            return fail("line %" PRIu64 " of its audit log %s", head->events + 1, problem);
        if (head->events == expected.events && !streq(head->digest.text, expected.digest.text))
            return fail("line %" PRIu64
                        " of its audit log is not the head that the record names: it was edited",
                        head->events);
        remember(story, event);
    }
    if (head->events < expected.events || head->events == 0)
        return fail("its audit log was cut: it has %" PRIu64 " of %" PRIu64 " events", head->events,
                    expected.events);
    if (head->events > expected.events && !live)
        return fail("its audit log has %" PRIu64 " events, and the record knows of only %" PRIu64,
                    head->events, expected.events);
    return 0;
}

static int check_fields(const json_t *event, const json_t *recorded, const char *list)
{
    AUTO_STRV struct strv keys = {0};
    strv_split(&keys, list, " ");
    STRV_FOR_EACH (key, &keys)
        if (!json_equal(json_object_get(event, *key) ?: json_null(),
                        json_object_get(recorded, *key) ?: json_null()))
            return fail("its record and its audit log disagree about '%s'", *key);
    return 0;
}

static int check_output(int dir, const char *name, const json_t *expected)
{
    AUTO_CLOSE int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT && !expected ? 0 : fail_errno("its kept %s cannot be read", name);
    if (!streq(digest_of_file(fd).text, json_get_text_or_empty(expected, "digest")))
        return fail("its kept %s is not what the audit log says it was", name);
    return 0;
}

static int check_changes(const struct record *record, const struct story *story)
{
    const json_t *changeset = json_object_get(record->json, "changeset");
    const char *act = json_get_text(story->last_act, "event");
    const char *state = act && streq(act, "discard")
                            ? "discarded"
                            : json_get_text_or_empty(story->last_act ?: story->changeset, "state");
    if (!act && !record_has_changeset(record))
        return 0; /* it has yet to be made, or its maker died before the record had it */
    if (!streq(state, record_changes_state(record)))
        return fail("its record and its audit log disagree about what became of its changes");
    return json_get_text(changeset, "digest")
               ? check_fields(story->changeset, changeset, "digest files directories withheld ignored")
               : 0;
}

static int check_guest(const struct record *record, const struct story *story)
{
    json_t *vm = json_object_get(record->json, "vm");
    bool was_lost = !json_object_get(story->end, "output"); /* perhaps between the event and the record */
    json_auto_t *at_start = json_pack("{s:O?, s:o?}", "accelerator",
                                      json_object_get(record->json, "accelerator"), "vm", json_copy(vm));
    json_object_del(json_object_get(at_start, "vm"), "losses");
    if ((vm || !was_lost) && check_fields(story->vm, at_start, "accelerator vm") < 0)
        return -1;
    return record_has_changeset(record) && !was_lost ? check_fields(story->losses, vm, "losses") : 0;
}

static int check_story(const struct record *record, const struct story *story)
{
    static const char *const files[] = AUDIT_OUTPUT_FILES;
    if (check_fields(story->start, record->json,
                     "command command_hex project directory name role principal isolation gate limits "
                     "policy_digest from capability inputs terms policy_paths services flow snapshot drift") <
        0)
        return -1;
    if (!is_final(record))
        return 0;
    /* A supervisor that died just after logging this had not yet put it in the record. */
    bool described = story->sandbox && json_object_size(json_object_get(record->json, "enforced_by"));
    if ((described &&
         check_fields(story->sandbox, record->json, "layers layers_dropped enforced_by hidden") < 0) ||
        check_fields(story->end, record->json, "outcome limit reason exit_code command_exit_code usage") <
            0 ||
        check_changes(record, story) < 0 || check_guest(record, story) < 0)
        return -1;
    const json_t *output = json_object_get(story->end, "output"); /* a lost run has none */
    FOR_EACH (file, files)
        if (output && check_output(record->dir, *file, json_object_get(output, *file)) < 0)
            return -1;
    AUTO_STRV struct strv services = {0};
    json_get_strv(record->json, "services", &services);
    STRV_FOR_EACH (name, &services) {
        AUTO_FREE char *file = xformat(SERVICE_LOG_FILE, *name);
        if (output && check_output(record->dir, file, json_object_get(output, file)) < 0)
            return -1;
    }
    return output ? check_output(record->dir, TRANSCRIPT_FILE, json_object_get(output, TRANSCRIPT_FILE)) : 0;
}

int audit_verify(const struct record *record, const struct state *state, const struct signing_key *key,
                 struct audit_report *report)
{
    const json_t *summary = json_object_get(record->json, "audit");
    const char *signer = json_get_text(summary, "public_key");
    if (key && (!signer || !streq(signer, key->public_hex)))
        return fail("its audit log is %s", signer ? "signed with another key" : "not signed");

    AUTO(story_free) struct story story = {0};
    struct audit_head head = {0};
    /* Until the record is final, the live note knows how far the log has got. */
    AUTO_CLOSE int note = is_final(record) ? -1 : live_open(state, &record->id);
    uint64_t noted = live_read(note).progress.audit.events;
    if (record->unfinished && note < 0)
        return fail("its record has no end, and no trace of a supervisor: it was put back, or the machine "
                    "lost power");
    if (check_chain(record, signer, &story, &head) < 0)
        return -1;
    if (head.events < noted)
        return fail("its audit log was cut: it has %" PRIu64 " of %" PRIu64 " events", head.events, noted);
    if (signer && !audit_head_is_signed(record, signer))
        return fail("the head in its record is not signed with the key");
    if (!signer && json_get_text(story.start, "signature"))
        return fail("its audit log is signed, but the signature is gone from its record");
    *report = (struct audit_report){
        .events = head.events, .is_signed = signer != NULL, .has_end = story.end != NULL};
    return check_story(record, &story);
}
