#include "run/gc.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/error.h"
#include "container/cgroup.h"
#include "record/flow.h"
#include "record/index.h"
#include "run/settle.h"
#include "workspace/stage.h"

#include <stdio.h>
#include <sys/file.h>

/* A run is renamed before it is removed, so that an interruption leaves no half of one. */
#define DOOMED_PREFIX "removed-"

/* Without it, a resumed flow would do its work again, and all that drew on it. */
static bool is_needed_by_flow(const struct state *state, const struct record *record)
{
    struct run_id id;
    const char *text = json_get_text_or_empty(json_object_get(record->json, "flow"), "id");
    AUTO_CLOSE int dir = run_id_parse(text, &id) ? flow_open_directory(state, &id) : -1;
    json_auto_t *flow = dir < 0 ? NULL : flow_read(dir, &id);
    return flow && record_has_outcome(record, OUTCOME_COMPLETED) &&
           !streq(json_get_text_or_empty(flow, "outcome"), outcome_name(OUTCOME_COMPLETED));
}

static void classify(struct gc_plan *plan, const struct state *state, const struct run_id *id,
                     uint64_t older_than, bool recover)
{
    AUTO_RECORD struct record record = RECORD_CLOSED;
    int result = record_open(&record, state, id);
    if (result == 0 && recover && record_is_over(&record) && !record_has_changeset(&record))
        result = settle_fully(&record, state);
    if (result < 0 && last_error()->code != ENOENT)
        error_print();
    /* The age is that of the last act, so that a run is not removed just after it was applied. */
    AUTO_CLOSE int note = live_open(state, id);
    const char *changes = record_has_changeset(&record) ? record_changes_state(&record) : "pending";
    /* A run that was cut short may have its work in its home, and its summary promised --from. */
    bool resumable = !record_has_outcome(&record, OUTCOME_COMPLETED) &&
                     !record_has_outcome(&record, OUTCOME_FAILED) && streq(changes, "empty") &&
                     faccessat(record.dir, STAGE_HOME, F_OK, 0) == 0;
    bool has_results =
        !json_get_text(record.json, "out_copied") && faccessat(record.dir, STAGE_OUT, F_OK, 0) == 0;
    if (!record.json || note >= 0 || record_last_change(&record) + older_than > clock_wall())
        plan->kept++;
    else
        strv_add(streq(changes, "pending") || resumable || has_results || is_needed_by_flow(state, &record)
                     ? &plan->unapplied
                     : &plan->removable,
                 id->text);
}

int gc_survey(struct gc_plan *plan, const struct state *state, uint64_t older_than, bool recover)
{
    AUTO_STRV struct strv names = {0};
    if (recover) {
        plan->recovered = settle_sweep(state, SIZE_MAX);
        cgroup_remove_strays();
    }
    AUTO_CLOSE int runs = state_subdirectory(state, "runs");
    if (runs < 0 || list_names(runs, &names) < 0)
        return runs < 0 ? -1 : fail_errno("cannot list %s/runs", state->path);
    STRV_FOR_EACH (name, &names) {
        struct run_id id;
        if (run_id_parse(*name, &id))
            classify(plan, state, &id, older_than, recover);
        else if (recover && after_prefix(*name, DOOMED_PREFIX))
            remove_tree(runs, *name);
    }
    return 0;
}

int gc_remove(const struct state *state, const struct strv *ids)
{
    AUTO_CLOSE int runs = state_subdirectory(state, "runs");
    if (runs < 0)
        return -1;
    STRV_FOR_EACH (text, ids) {
        struct run_id id;
        AUTO_RECORD struct record record = RECORD_CLOSED;
        AUTO_FREE char *doomed = xformat(DOOMED_PREFIX "%s", *text);
        if (!run_id_parse(*text, &id) || record_open(&record, state, &id) < 0 || record_lock(&record) < 0)
            continue;
        /* A full disk may have no room for the new name. */
        if (remove_tree(runs, renameat(runs, *text, runs, doomed) == 0 ? doomed : *text) < 0)
            return fail_errno("cannot remove run %s", *text);
    }
    return ids->count ? index_prune(state) : 0;
}

static bool has_runs_left(const struct state *state, const json_t *flow)
{
    const char *key;
    json_t *attempts, *attempt;
    size_t index;
    json_object_foreach (json_object_get(flow, "attempts"), key, attempts) {
        json_array_foreach (attempts, index, attempt) {
            struct run_id id;
            AUTO_CLOSE int run =
                run_id_parse(json_string_value(attempt) ?: "", &id) ? state_open_run(state, &id) : -1;
            if (run >= 0)
                return true;
        }
    }
    return false;
}

void gc_remove_flows(const struct state *state, uint64_t older_than)
{
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int flows = open_directory(state->fd, "flows");
    if (flows < 0 || list_names(flows, &names) < 0)
        return;
    STRV_FOR_EACH (name, &names) {
        struct run_id id;
        struct stat status;
        AUTO_CLOSE int dir = run_id_parse(*name, &id) ? open_directory(flows, *name) : -1;
        if (dir < 0 || flock(dir, LOCK_EX | LOCK_NB) < 0 || fstat(dir, &status) < 0 ||
            nanoseconds(status.st_mtim) + older_than > clock_wall())
            continue;
        json_auto_t *flow = flow_read(dir, &id);
        if (flow ? !has_runs_left(state, flow) : last_error()->code == ENOENT)
            remove_tree(flows, *name);
    }
}

void gc_plan_free(struct gc_plan *plan)
{
    strv_free(&plan->removable);
    strv_free(&plan->unapplied);
}
