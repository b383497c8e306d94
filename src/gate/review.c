#include "gate/review.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/error.h"
#include "base/path.h"
#include "gate/checks.h"
#include "record/terms.h"
#include "run/settle.h"
#include "workspace/stage.h"

/* The paths that `apply` has written, each followed by a NUL, after "1" for the format. Each is listed before
 * it is written. */
#define APPLIED_FILE "applied"

/* Also notes the time, under the state's name. */
static void set_state(struct record *record, const char *state)
{
    json_t *changeset = json_object_get(record->json, "changeset");
    json_set_text(changeset, "state", state);
    json_set_text(changeset, state, clock_format(clock_wall()).text);
}

int review_open(struct review *review, const struct state *state, const struct run_id *id)
{
    struct record *record = &review->record;
    if (record_open(record, state, id) < 0 || settle_fully(record, state) < 0)
        return -1;
    if (streq(record_changes_state(record), "discarded"))
        return fail("the changes of run %s were discarded", id->text);
    review->project = json_get_bytes(record->json, "project") ?: xstrdup("");
    review->state = state;
    role_init(&review->terms, "");
    if (apply_recover(state, review->project) < 0 || terms_load(record, &review->terms) < 0)
        return -1;
    const char *digest = record_changes_digest(record);
    return changeset_load(&review->set, record->dir, digest) < 0 ? fail_context("run %s", id->text) : 0;
}

static int read_applied(int run, struct strv *paths)
{
    AUTO_BUF struct buf text = {0};
    if (read_file(run, APPLIED_FILE, &text, SIZE_MAX / 8) < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot read what was applied");
    if (!streq(buf_text(&text), "1"))
        return fail("the list of what was applied has a format that this cordon does not know");
    for (size_t at = 2; at < text.length; at += strlen(text.data + at) + 1)
        strv_add(paths, text.data + at);
    strv_sort(paths);
    return 0;
}

static int note_applied(const struct apply_target *target, const struct strv *paths)
{
    AUTO_CLOSE int run = state_open_run(target->state, target->id);
    AUTO_STRV struct strv all = {0};
    AUTO_BUF struct buf text = {0};
    if (run < 0 || read_applied(run, &all) < 0)
        return -1;
    strv_add_all(&all, paths);
    buf_add(&text, "1", 2);
    STRV_FOR_EACH (path, &all)
        buf_add(&text, *path, strlen(*path) + 1);
    return replace_file_durably(run, APPLIED_FILE, text.data, text.length) < 0
               ? fail_errno("nothing was applied: cannot note it")
               : 0;
}

/* Whether no file is still waiting, apart from those that git ignores. */
static bool is_all_applied(const struct review *review, const struct selection *selection)
{
    AUTO_STRV struct strv done = {0};
    read_applied(review->record.dir, &done);
    CHANGESET_FOR_EACH (change, &selection->taken)
        strv_add(&done, change->path);
    strv_sort(&done);
    CHANGESET_FOR_EACH (change, &review->set)
        if (!change->withheld && !change->ignored && change_is_file(change) &&
            !strv_sorted_contains(&done, change->path))
            return false;
    return true;
}

int review_log_failure(struct review *review, const char *event)
{
    struct error cause = *last_error();
    audit_act(&review->record, event,
              json_pack("{s:s, s:o}", "digest", review->set.digest.text, "reason", json_text(cause.message)));
    *last_error() = cause;
    return -1;
}

static int log_success(struct review *review, const char *event, const char *state)
{
    if (streq(state, "applied"))
        set_state(&review->record, state);
    json_set_text(json_object_get(review->record.json, "changeset"), "state", state);
    json_t *fields = json_pack("{s:s, s:s}", "digest", review->set.digest.text, "state", state);
    return audit_act(&review->record, event, fields) < 0 ? fail_context("the changes were %s", event) : 0;
}

int review_undo(struct review *review)
{
    struct record *record = &review->record;
    AUTO_STRV struct strv paths = {0};
    struct changeset reverse = {.data = review->set.data};
    if (read_applied(record->dir, &paths) < 0)
        return -1;
    if (paths.count == 0)
        return fail("nothing of run %s has been applied", record->id.text);
    CHANGESET_FOR_EACH (change, &review->set)
        if (strv_sorted_contains(&paths, change->path))
            *APPEND(reverse.changes, reverse.count) =
                (struct change){.path = change->path,
                                .old = change->new,
                                .new = change->old.type == ENTRY_SPECIAL ? (struct version){0} : change->old};
    AUTO_FREE struct change *borrowed = reverse.changes;
    if (audit_act(record, "undo", json_pack("{s:s}", "digest", review->set.digest.text)) < 0)
        return fail_context("nothing was undone");
    if (apply_changeset(&reverse, &(struct apply_target){review->state, review->project, &record->id,
                                                         .is_undo = true}) < 0)
        return review_log_failure(review, "not_applied");
    unlinkat(record->dir, APPLIED_FILE, 0);
    return log_success(review, "undone", "pending");
}

void review_prepare_selection(const struct review *review, struct selection *selection)
{
    json_get_strv(review->record.json, "policy_paths", &selection->own_files);
    strv_add_all(&selection->protected, &review->terms.protect);
    /* A pattern that starts with one of the project's links also protects where that leads. */
    STRV_FOR_EACH (pattern, &review->terms.protect) {
        size_t length = strcspn(*pattern, "*?[");
        while ((*pattern)[length] && length && (*pattern)[length] != '/')
            length--;
        AUTO_FREE char *start = xformat("%s/%.*s", review->project, (int)length, *pattern);
        AUTO_FREE char *real = realpath(start, NULL);
        if (real && *(path_below(real, review->project) ?: ""))
            strv_take(&selection->protected,
                      xformat("/%s%s", path_below(real, review->project), *pattern + length));
    }
}

int review_check_gate(const struct review *review, enum gate needed)
{
    const char *gate = json_get_text_or_empty(review->record.json, "gate"), *id = review->record.id.text;
    if (choice_value(CHOICE_GATE, gate) >= (int)needed)
        return 0;
    if (needed == GATE_PROPOSE)
        return fail("run %s has the gate %s, and only one with the gate propose can be published", id, gate);
    fail("run %s has the gate none, so its changes cannot leave", id);
    return fail_remedy("Take its results with 'cordon out', or hand them to another role with --input.");
}

/* The checks run on the project as it would be, but with its own protected files. */
static int try_selection(struct review *review, const struct selection *selection, const char *override)
{
    AUTO_SELECTION struct selection checked = {
        .with_ignored = true, .with_flagged = true, .without_protected = true};
    AUTO_STRV struct strv paths = {0};
    struct apply_target rehearsal = {review->state, review->project, &review->record.id,
                                     .is_rehearsal = true};
    if (!review->terms.checks.count && !role_has_hooks(&review->terms, HOOK_BEFORE_APPLY))
        return 0;
    review_prepare_selection(review, &checked);
    CHANGESET_FOR_EACH (change, &selection->taken)
        if (!change->withheld)
            strv_add(&paths, change->path);
    if (apply_changeset(&selection->taken, &rehearsal) < 0)
        return -1;
    return (!override && selection_make(&checked, &selection->taken) < 0) ||
                   checks_pass(review, &(struct trial){HOOK_BEFORE_APPLY, override, &checked.taken,
                                                       .paths = &paths}) < 0
               ? fail_context("nothing was applied")
               : 0;
}

int review_apply(struct review *review, const struct selection *selection, const char *override)
{
    struct record *record = &review->record;
    const char *digest = review->set.digest.text;
    if (review_check_gate(review, GATE_LOCAL) < 0 || try_selection(review, selection, override) < 0)
        return review_log_failure(review, "not_applied");
    AUTO_STRV struct strv flagged = {0};
    CHANGESET_FOR_EACH (change, &selection->taken)
        if (selection_flag(selection, change))
            strv_add(&flagged, change->path);
    json_t *fields = json_pack("{s:s, s:I, s:b}", "digest", digest, "files", (json_int_t)selection->files,
                               "ignored", selection->with_ignored);
    json_set_strv(fields, "paths", &selection->paths);
    json_set_strv(fields, "flagged", &flagged);
    if (audit_act(record, "apply", fields) < 0)
        return fail_context("nothing was applied");
    struct apply_target target = {review->state, review->project, &record->id,
                                  .before_writing = note_applied};
    if (apply_changeset(&selection->taken, &target) < 0)
        return review_log_failure(review, "not_applied");
    return log_success(review, "applied", is_all_applied(review, selection) ? "applied" : "pending");
}

void review_close(struct review *review)
{
    record_close(&review->record);
    changeset_free(&review->set);
    free(TAKE(review->project));
    role_free(&review->terms);
}

int changes_discard(const struct state *state, const struct run_id *id)
{
    static const char *const names[] = {CHANGESET_DATA, CHANGESET_MANIFEST, STAGE_HOME, APPLIED_FILE};
    AUTO_RECORD struct record record = RECORD_CLOSED;
    if (record_open(&record, state, id) < 0 || settle_lock(&record, state) < 0)
        return -1;
    /* This is how to get space back, so the files go first, and no changeset is made just to be removed. */
    if (stage_remove(record.dir) < 0)
        return -1;
    FOR_EACH (name, names)
        if (remove_tree(record.dir, *name) < 0)
            return fail_errno("cannot remove the %s of run %s", *name, id->text);
    if (!record_has_changeset(&record))
        json_object_set_new(record.json, "changeset", json_pack("{s:n}", "digest"));
    set_state(&record, "discarded");
    if (settle_recover(&record, state) == 0 && audit_act(&record, "discard", json_object()) == 0)
        return 0;
    struct error cause = *last_error();
    if (!record.unfinished)
        record_save(&record);
    *last_error() = cause;
    return fail_context("the changes were discarded");
}
