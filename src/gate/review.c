#include "gate/review.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/error.h"
#include "run/settle.h"
#include "workspace/stage.h"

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
    const char *digest = record_changes_digest(record);
    return changeset_load(&review->set, record->dir, digest) < 0 ? fail_context("run %s", id->text) : 0;
}

int review_apply(struct review *review)
{
    struct record *record = &review->record;
    const char *digest = review->set.digest.text;
    if (!streq(json_get_text_or_empty(record->json, "gate"), "local")) {
        audit_act(record, "not_applied",
                  json_pack("{s:s, s:s}", "digest", digest, "reason", "its gate is none"));
        fail("run %s has the gate none, so its changes cannot leave", record->id.text);
        return fail_remedy("Take its results with 'cordon out', or hand them to another role with --input.");
    }
    if (audit_act(record, "apply", json_pack("{s:s}", "digest", digest)) < 0)
        return fail_context("nothing was applied");
    if (apply_changeset(&review->set, review->project, &record->id) == 0) {
        set_state(record, "applied");
        return audit_act(record, "applied", json_pack("{s:s}", "digest", digest)) < 0
                   ? fail_context("the changes were applied")
                   : 0;
    }
    struct error cause = *last_error();
    audit_act(record, "not_applied",
              json_pack("{s:s, s:o}", "digest", digest, "reason", json_text(cause.message)));
    *last_error() = cause;
    return -1;
}

void review_close(struct review *review)
{
    record_close(&review->record);
    changeset_free(&review->set);
    free(TAKE(review->project));
}

int changes_discard(const struct state *state, const struct run_id *id)
{
    static const char *const names[] = {CHANGESET_DATA, CHANGESET_MANIFEST, STAGE_HOME};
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
