#include "gate/review.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/error.h"
#include "run/settle.h"
#include "workspace/stage.h"

const char *changes_state(const struct record *record)
{
    return json_get_text_or_empty(json_object_get(record->json, "changeset"), "state");
}

int changes_set_state(struct record *record, const char *state)
{
    json_t *changeset = json_object_get(record->json, "changeset");
    json_set_text(changeset, "state", state);
    json_set_text(changeset, state, clock_format(clock_wall()).text);
    return record_save(record);
}

int review_open(struct review *review, const struct state *state, const struct run_id *id)
{
    struct record *record = &review->record;
    if (record_open(record, state, id) < 0 || settle_if_needed(record, state) < 0)
        return -1;
    if (streq(changes_state(record), "discarded"))
        return fail("the changes of run %s were discarded", id->text);
    review->project = json_get_bytes(record->json, "project") ?: xstrdup("");
    const char *digest = json_get_text_or_empty(json_object_get(record->json, "changeset"), "digest");
    return changeset_load(&review->set, record->dir, digest) < 0 ? fail_context("run %s", id->text) : 0;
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
    if (json_is_null(json_object_get(record.json, "changeset")))
        json_object_set_new(record.json, "changeset", json_pack("{s:n}", "digest"));

    return changes_set_state(&record, "discarded") < 0 ? -1 : settle(&record, state);
}
