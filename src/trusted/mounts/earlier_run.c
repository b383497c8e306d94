#include "trusted/mounts/earlier_run.h"

#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/base/text.h"
#include "trusted/changeset/half_move.h"
#include "trusted/checkpoint/live_run.h"
#include "trusted/finalize/collect.h"
#include "trusted/merge/markers.h"
#include "trusted/merge/merge.h"
#include "trusted/record/index.h"
#include "trusted/record/terms.h"
#include "trusted/secrets/names.h"
#include "trusted/workspace/stage.h"

enum {
    MAX_NAMED = 8
};

/* Work does not get a looser gate, or weaker isolation, by being handed to another run. */
static int inherit_strictness(struct role *role, const struct record *earlier)
{
    const struct {
        enum choice choice;
        int value;
    } inherited_choices[] = {{CHOICE_GATE, (int)earlier->gate}, {CHOICE_ISOLATION, (int)earlier->isolation}};
    FOR_EACH (one, inherited_choices)
        if (one->value < role->choices[one->choice] &&
            role_choose(role, one->choice, choice_table[one->choice].values[one->value], "--from") < 0)
            return -1;
    return 0;
}

/*
 * The earlier run's changes lie above the mask, so the mask cannot hide them. Patterns and keys that it had
 * itself need no check, since it cannot have copied what it could not see.
 */
static int check_nothing_unhidden(const struct earlier_run *earlier, const struct sandbox_spec *spec)
{
    const struct record *record = &earlier->record;
    AUTO_STRV struct strv all_keys = {0};
    AUTO_STRV struct strv keys = {0};
    AUTO_STRV struct strv patterns = {0};
    policy_list_private_paths(&spec->policy, &all_keys);
    STRV_FOR_EACH (key, &all_keys)
        if (!strv_contains(&record->private_paths, *key))
            strv_add(&keys, *key);
    STRV_FOR_EACH (pattern, &spec->policy.role.hide)
        if (!strv_contains(&record->hide, *pattern))
            strv_add(&patterns, *pattern);
    CHANGESET_FOR_EACH (change, &earlier->changes) {
        if (change->new.type == ENTRY_NONE)
            continue;
        AUTO_FREE char *absolute = path_join(spec->project.path, change->path);
        enum entry_kind kind = change->new.type == ENTRY_DIRECTORY ? KIND_DIRECTORY : KIND_FILE;
        const char *pattern = hiding_pattern(&patterns, change->path, kind);
        if (pattern)
            return fail("run %s changed %s, which this role hides with %s", record->id.text, change->path,
                        pattern);
        if (is_private_path(&keys, absolute))
            return fail("run %s changed %s, which may hold a key that this policy names", record->id.text,
                        change->path);
    }
    return 0;
}

/*
 * Drops the changes that the new run will not start from, and the other half of any move among them. Over
 * another snapshot, the earlier run's build outputs and times would pass for up to date.
 */
static int leave_behind(struct changeset *set, bool is_outdated)
{
    AUTO_MOVE_SURVEY struct move_survey survey = move_survey_of(set, SUSPECT_UNCOMMITTED);
    for (size_t i = 0; i < set->count; i++) {
        bool is_left = set->changes[i].new.type == ENTRY_SPECIAL || (is_outdated && set->changes[i].ignored);
        survey.fates[i] = set->changes[i].is_done ? FATE_DONE : is_left ? FATE_HELD : FATE_TAKEN;
    }
    if (move_survey_keep_halves(&survey) < 0)
        return -1;
    size_t count = 0, moved = 0;
    for (size_t i = 0; i < set->count; i++) {
        moved += survey.places[i] && !set->changes[i].is_done;
        if (is_outdated)
            set->changes[i].new.modified = 0;
        if (survey.fates[i] == FATE_TAKEN)
            set->changes[count++] = set->changes[i];
        else
            free(set->changes[i].path);
    }
    set->count = count;
    if (moved)
        say("%zu path%s may have been moved to what is left behind, and will be as the project has %s", moved,
            plural(moved), moved == 1 ? "it" : "them");
    return 0;
}

/* `stored` is the run's changeset or checkpoint. It keeps what has not been applied, and passes its files on.
 */
static int keep_unapplied(struct earlier_run *earlier, struct changeset *stored,
                          const struct sandbox_spec *spec)
{
    const struct record *record = &earlier->record;
    const char *snapshot = spec->base.snapshot;
    AUTO_HISTORY struct history history = {0};
    AUTO_TREE_VIEW struct tree_view project = {0};
    changeset_free(&earlier->changes);
    changeset_free(&earlier->lent);
    if (record->changeset.state == CHANGES_APPLIED)
        return 0;
    if (history_load(&history, record->dir, stored) < 0)
        return -1;
    if (history.lent.count && layers_add(&project.layers, AT_FDCWD, record->project) == 0)
        history_adopt_lent(&history, &project);
    earlier->lent = history.lent;
    history.lent = (struct changeset){0};
    history_fold(stored, &history.ancestors, &history.synced, &earlier->changes);
    changeset_take_files(&earlier->changes, stored);
    changeset_take_files(&earlier->changes, &history.ancestors);
    changeset_take_files(&earlier->changes, &history.synced);
    bool is_outdated = snapshot && !streq(snapshot, record->snapshot ?: "");
    if (is_outdated)
        say("run %s had another environment, so its files that git ignores are left behind", record->id.text);
    return leave_behind(&earlier->changes, is_outdated) < 0 ? -1 : check_nothing_unhidden(earlier, spec);
}

int earlier_run_open(struct earlier_run *earlier, struct sandbox_spec *spec, const struct state *state)
{
    struct record *record = &earlier->record;
    struct role *role = &spec->policy.role;
    struct run_id id;
    if (index_resolve(state, spec->from, &id) < 0 || record_open(record, state, &id) < 0 ||
        live_run_lock(record, state) < 0)
        return -1;
    if (!streq(record->project, spec->project.path)) {
        fail("run %s was in another project, %s", id.text, record->project);
        return fail_remedy("Change to that directory first.");
    }
    if (record->changeset.state == CHANGES_DISCARDED)
        return fail("the changes of run %s were discarded", id.text);
    spec->may_hold_exploits |= record->capability == CAPABILITY_POC;
    STRV_FOR_EACH (path, &record->policy_paths)
        strv_take(&spec->policy.host_files, path_join(record->project, *path));
    AUTO_CHANGESET struct changeset stored = {0};
    earlier->is_live = !record_is_over(record);
    earlier->stamp = history_stamp(record->dir);
    if (!earlier->is_live && (changeset_load(&stored, record->dir, record->changeset.digest.text) < 0 ||
                              keep_unapplied(earlier, &stored, spec) < 0))
        return -1;
    record_unlock(record);
    return terms_inherit(record, role) < 0 ? -1 : inherit_strictness(role, record);
}

/*
 * The earlier run was not locked while this one waited for its turn or for a hook, since either may take
 * hours. On a snapshot, the project's files have been listed by then, with or without what was applied.
 */
int earlier_run_inherit(struct earlier_run *earlier, const struct sandbox_spec *spec,
                        const struct state *state, int run, uid_t owner, uint64_t max_bytes)
{
    struct record *record = &earlier->record;
    AUTO_PAUSE struct pause pause = PAUSE_NONE;
    AUTO_CHANGESET struct changeset stored = {0};
    if (live_run_lock(record, state) < 0)
        return -1;
    if (record->changeset.state == CHANGES_DISCARDED)
        return fail("its changes were discarded");
    struct digest stamp = history_stamp(record->dir);
    if (spec->base.snapshot && !streq(stamp.text, spec->base.earlier_applied.text)) {
        fail("its changes were applied or taken back while this run waited to start");
        return fail_remedy("Start the run again.");
    }
    int is_live = pause_begin(&pause, record, state, PART_WORKSPACE | PART_HOME | PART_OUT, false);
    if (is_live < 0 || stage_inherit(run, pause.written, owner, max_bytes) < 0 ||
        (is_live && collect_capture(record, pause.written, &stored) < 0))
        return -1;
    pause_end(&pause);
    if (!earlier->is_live && !earlier->lent.count && streq(stamp.text, earlier->stamp.text))
        return 0;
    if ((is_live ? collect_complete(record, &stored)
                 : changeset_load(&stored, record->dir, record->changeset.digest.text)) < 0)
        return -1;
    return keep_unapplied(earlier, &stored, spec);
}

/* Build outputs are not merged. The earlier run's stand, and `apply` will know that the project's were not
 * seen. */
static void note_overwritten(const struct changeset *result, const struct tree_view *ours, struct strv *paths)
{
    CHANGESET_FOR_EACH (change, result) {
        struct version now;
        if (change->ignored && change_is_file(change) && tree_view_read(ours, change->path, -1, &now) == 0 &&
            (change->stale || !version_equal(&now, &change->old)))
            strv_add(paths, change->path);
    }
    strv_sort(paths);
}

static void name_conflicts(const struct strv *paths, const char *earlier)
{
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < paths->count && i < MAX_NAMED; i++) {
        buf_putc(&list, ' ');
        text_add_shell_word(&list, paths->items[i]);
    }
    if (paths->count)
        say("run %s is in conflict with the project. That is marked, to be resolved, in:%s%s", earlier,
            list.data, paths->count > MAX_NAMED ? " ..." : "");
}

/* The user may yet apply the earlier run, or one before it whose work that has since taken back. */
static int lend_inherited(const struct earlier_run *earlier, const struct changeset *inherited,
                          const struct tree_view *base, int run)
{
    AUTO_CHANGESET struct changeset lent = {0};
    int data = changeset_open_scratch(&lent, run);
    CHANGESET_FOR_EACH (change, inherited)
        changeset_add(&lent, change->path, *change);
    CHANGESET_FOR_EACH (change, &earlier->lent) {
        struct change older = {.new = change->new};
        if (!changeset_find(inherited, change->path) && data >= 0 &&
            tree_view_read(base, change->path, data, &older.old) == 0 &&
            !version_equal(&older.old, &older.new))
            changeset_add(&lent, change->path, older);
    }
    changeset_sort(&lent);
    return history_lend(run, &lent);
}

int earlier_run_merge(const struct earlier_run *earlier, struct record *record, const struct layers *lower,
                      struct changeset *result)
{
    const struct tree_view ours = {.layers = *lower};
    const char *id = earlier->record.id.text;
    AUTO_FREE char *label = xformat(LABEL_RUN, id);
    AUTO_FREE char *manifest = history_find_manifest(earlier->record.dir);
    const struct merge_input input = {
        &earlier->changes, &ours, earlier->record.dir, manifest, LABEL_PROJECT, label, true};
    if (merge_changes(&input, result) < 0 || markers_add(result, &ours, record->dir, &record->conflicts) < 0)
        return -1;
    note_overwritten(result, &ours, &record->overwritten);
    name_conflicts(&record->conflicts, id);
    return lend_inherited(earlier, result, &ours, record->dir);
}

void earlier_run_release(struct earlier_run *earlier)
{
    changeset_free(&earlier->changes);
    changeset_free(&earlier->lent);
    record_unlock(&earlier->record);
}
