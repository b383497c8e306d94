#include "trusted/gate/review.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"
#include "trusted/checkpoint/live_run.h"
#include "trusted/finalize/collect.h"
#include "trusted/finalize/finalize.h"
#include "trusted/gate/fixes.h"
#include "trusted/gate/shown.h"
#include "trusted/merge/markers.h"
#include "trusted/merge/merge.h"
#include "trusted/record/terms.h"
#include "trusted/secrets/names.h"
#include "trusted/wording/wording.h"
#include "trusted/workspace/stage.h"

/* Returns 1, or 0 if the run has ended meanwhile. */
static int take_checkpoint(struct review *review, enum if_live if_live)
{
    struct record *record = &review->record;
    AUTO_PAUSE struct pause pause = PAUSE_NONE;
    if (if_live == LIVE_NO_CHANGES)
        return 1;
    if (if_live == LIVE_SHOWN && faccessat(record->dir, STAGE_CHECKPOINT, F_OK, 0) == 0)
        return changeset_load_named(&review->stored, record->dir, STAGE_CHECKPOINT) < 0 ? -1 : 1;
    int is_live = pause_begin(&pause, record, review->state, PART_WORKSPACE, false);
    if (is_live <= 0)
        return is_live;
    if (collect_capture(record, pause.written, &review->stored) < 0)
        return -1;
    pause_end(&pause);
    if (collect_complete(record, &review->stored) < 0 ||
        (if_live == LIVE_SHOW && collect_store(record, &review->stored, STAGE_CHECKPOINT) < 0))
        return -1;
    return 1;
}

int review_open(struct review *review, const struct state *state, const struct run_id *id,
                enum if_live if_live)
{
    struct record *record = &review->record;
    review->state = state;
    if (record_open(record, state, id) < 0)
        return -1;
    int is_live = if_live == LIVE_REFUSE ? finalize_fully(record, state) : live_run_lock(record, state);
    if (is_live > 0)
        is_live = take_checkpoint(review, if_live);
    if (is_live < 0)
        return -1;
    if (record->changeset.state == CHANGES_DISCARDED)
        return fail("the changes of run %s were discarded", id->text);
    AUTO_BUF struct buf losses = {0};
    describe_losses(record, &losses);
    if (losses.length)
        say("run %s is not whole.%s", id->text, losses.data);
    review->is_checkpoint = is_live;
    review->project = xstrdup(record->project);
    role_init(&review->terms, "");
    if (apply_recover(state, review->project) < 0 || terms_load(record, &review->terms) < 0)
        return -1;
    if ((!is_live && changeset_load(&review->stored, record->dir, record->changeset.digest.text) < 0) ||
        history_load(&review->history, record->dir, &review->stored) < 0)
        return fail_context("run %s", id->text);
    fixes_protect(review);
    /* A checkpoint's digest does not depend on where its contents lie, nor on whether it is stored. */
    if (is_live)
        review->stored.digest = shown_digest(&review->stored, NULL);
    return 0;
}

void review_close(struct review *review)
{
    record_close(&review->record);
    changeset_free(&review->merged);
    changeset_free(&review->unapplied);
    changeset_free(&review->stored);
    history_free(&review->history);
    free(TAKE(review->project));
    strv_free(&review->unsanitized);
    role_free(&review->terms);
}

/* The merged text goes into the sandboxes of the checks. */
static bool is_secret_now(const void *context, const char *path)
{
    const struct record *record = context;
    AUTO_FREE char *absolute = path_join(record->project, path);
    return record_hides(record, path) || hiding_pattern(&record->hide, path, KIND_FILE) ||
           is_private_path(&record->private_paths, absolute) ||
           (!patterns_cover(&record->reveal, path) && (secret_rules_load() < 0 || is_secret_file(absolute)));
}

int review_open_project(const struct review *review, struct tree_view *view, int *lock)
{
    *view = (struct tree_view){.is_secret = is_secret_now, .context = &review->record};
    *lock = apply_lock_project(review->project);
    if (*lock < 0)
        return -1;
    return layers_add(&view->layers, *lock, ".") < 0 ? fail_errno("cannot open %s", review->project) : 0;
}

/* A finished run's change that the user has put back exactly as it was can be applied again. */
static void reopen_reverted(const struct review *review, const struct tree_view *project)
{
    const struct changeset *unapplied = &review->unapplied;
    for (size_t i = 0; !review->is_checkpoint && i < unapplied->count; i++) {
        struct change *change = &unapplied->changes[i];
        struct version now;
        if (change->is_done && tree_view_read(project, change->path, -1, &now) == 0 &&
            version_equal(&now, &change->old))
            change->is_done = false;
    }
}

static bool is_as_stored(const struct review *review)
{
    CHANGESET_FOR_EACH (change, &review->merged) {
        const struct change *stored = changeset_find(&review->stored, change->path);
        if (!change->ignored && (!stored || change->conflict || !version_equal(&change->old, &stored->old) ||
                                 !version_equal(&change->new, &stored->new)))
            return false;
    }
    return true;
}

int review_merge(struct review *review, bool with_ignored)
{
    const struct record *record = &review->record;
    AUTO_TREE_VIEW struct tree_view project = {0};
    AUTO_CLOSE int lock = -1;
    AUTO_FREE char *label = xformat(LABEL_RUN, record->id.text);
    AUTO_FREE char *manifest = history_find_manifest(record->dir);
    bool has_project = review_open_project(review, &project, &lock) == 0;
    if (has_project)
        history_adopt_lent(&review->history, &project);
    history_fold(&review->stored, &review->history.ancestors, &review->history.synced, &review->unapplied);
    if (!has_project) {
        /* The changes can still be shown, and `apply` will say what has become of the project. */
        history_fold(&review->unapplied, &(struct changeset){0}, NULL, &review->merged);
    } else {
        const struct merge_input input = {&review->unapplied, &project, record->dir,  manifest,
                                          LABEL_PROJECT,      label,    !with_ignored};
        reopen_reverted(review, &project);
        if (merge_changes(&input, &review->merged) < 0)
            return -1;
    }
    if (record->from && markers_find(&review->merged) < 0)
        return -1;
    review->merged.digest =
        is_as_stored(review) ? review->stored.digest : shown_digest(&review->merged, &review->stored.digest);
    return 0;
}

/* The overlay marks where a renamed file came from, but those marks are lost in a VM, in a bundle and through
 * --from. */
static bool knows_lineage(const struct record *record)
{
    return !record->origin && backend_for_record(record)->keeps_rename_marks && !record->from;
}

int review_prepare_moves(const struct review *review, struct selection *selection)
{
    selection->suspicion = knows_lineage(&review->record) ? SUSPECT_ON_EVIDENCE : SUSPECT_UNCOMMITTED;
    return history_read_deferred(review->record.dir, &selection->deferred);
}

void review_prepare_selection(const struct review *review, struct selection *selection)
{
    strv_add_all(&selection->own_files, &review->record.policy_paths);
    strv_add_all(&selection->protected, &review->terms.protect);
    strv_add_all(&selection->unsanitized, &review->unsanitized);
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

bool review_is_unfinished(const struct review *review)
{
    return !review->is_checkpoint && !record_ran_to_its_end(&review->record);
}

int review_check_gate(const struct review *review, enum gate needed)
{
    const char *gate = choice_table[CHOICE_GATE].values[review->record.gate], *id = review->record.id.text;
    if (review->record.gate >= needed)
        return 0;
    if (needed == GATE_PROPOSE)
        return fail("run %s has the gate %s, and only one with the gate propose can be published", id, gate);
    fail("run %s has the gate none, so its changes cannot leave", id);
    return fail_remedy("Take its results with 'cordon out', or hand them to another role with --input.");
}

int review_log(struct review *review, const char *event, json_t *fields)
{
    json_set_text(fields, "digest", review->stored.digest.text);
    if (*review->merged.digest.text && !streq(review->merged.digest.text, review->stored.digest.text))
        json_set_text(fields, "merged", review->merged.digest.text);
    if (review->is_checkpoint)
        json_object_set_new(fields, "checkpoint", json_true());
    return live_run_log(&review->record, review->state, event, fields);
}

int review_log_failure(struct review *review, const char *event)
{
    struct error cause = *last_error();
    review_log(review, event, json_pack("{s:o}", "reason", json_text(cause.message)));
    error_restore(&cause);
    return -1;
}

int review_log_success(struct review *review, const char *event, enum changes_state state)
{
    struct record_changes *changes = &review->record.changeset;
    json_t *fields = json_object();
    if (record_is_over(&review->record)) {
        changes->state =
            review->is_checkpoint ? CHANGES_PENDING : state; /* The run may have done more before it ended. */
        if (changes->state == CHANGES_APPLIED)
            changes->applied = clock_format(clock_wall());
        json_set_text(fields, "state", changes_state_name(changes->state));
    }
    return review_log(review, event, fields) < 0 ? fail_context("the changes were %s", event) : 0;
}
