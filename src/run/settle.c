#include "run/settle.h"

#include "base/error.h"
#include "record/live.h"
#include "run/kill.h"
#include "workspace/stage.h"

int settle(struct record *record, const struct state *state)
{
    AUTO_STRV struct strv hidden = {0};
    AUTO_FREE char *project = json_get_bytes(record->json, "project");
    AUTO_CHANGESET struct changeset set = CHANGESET_EMPTY;
    json_get_strv(record->json, "hidden", &hidden);
    strv_sort(&hidden);
    struct capture_input input = {
        .run = record->dir,
        .project = project ?: "",
        .started = json_get_number(record->json, "started_ns"),
        .masked = &hidden,
    };
    if (json_is_null(json_object_get(record->json, "changeset"))) {
        if (stage_capture(&input, &set) < 0) {
            struct error cause = *last_error();
            record_save(record); /* the outcome stands, with or without the changeset */
            *last_error() = cause;
            return fail_remedy("Nothing is lost. Once that is mended, run: cordon diff %s", record->id.text);
        }
        json_object_set_new(record->json, "changeset", changeset_summary(&set));
        if (record_save(record) < 0 || (set.count && record_sync(record) < 0))
            return -1;
    }
    if (stage_remove(record->dir) < 0)
        return -1;
    live_remove(state, &record->id);
    return 0;
}

int settle_lock(struct record *record, const struct state *state)
{
    if (record_lock(record) < 0 || record_reread(record, state) < 0)
        return -1;
    if (!record_is_over(record)) {
        fail("run %s is still going", record->id.text);
        return fail_remedy("Wait for it, or end it with: cordon kill %s", record->id.text);
    }
    /* A lost run's sandbox dies with its supervisor, but perhaps it has not quite yet. */
    return record_has_outcome(record, OUTCOME_LOST) && kill_run(state, &record->id) < 0 ? -1 : 0;
}

int settle_if_needed(struct record *record, const struct state *state)
{
    if (settle_lock(record, state) < 0)
        return -1;
    return json_is_null(json_object_get(record->json, "changeset")) ? settle(record, state) : 0;
}
