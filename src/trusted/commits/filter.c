/* Which of a commit's changes are taken. */
#include "trusted/commits/commits_internal.h"

#include "common/base/error.h"
#include "common/base/path.h"
#include "trusted/secrets/names.h"
#include "trusted/workspace/mask.h"

#define SUBMODULE_MODE "160000"

void path_rules_free(struct path_rules *rules)
{
    selection_free(&rules->flags);
    strv_free(&rules->moved);
}

static bool is_hidden(const struct record *record, const char *path)
{
    AUTO_FREE char *absolute = path_join(record->project, path);
    return record_hides(record, path) || hiding_pattern(&record->hide, path, KIND_FILE) ||
           is_private_path(&record->private_paths, absolute) ||
           (is_secret_path(path, KIND_FILE) && !patterns_cover(&record->reveal, path));
}

bool is_flagged_file(const struct selection *flags, const char *path)
{
    return selection_flag(flags, &(struct change){.path = (char *)path, .new.type = ENTRY_FILE});
}

/* The branch lacks a file's new place if that is flagged, or was not committed. */
int find_moved_in_workspace(const struct git *git, struct path_rules *rules, const char *base,
                            const char *tip)
{
    const struct changeset *set = &rules->review->stored;
    AUTO_GIT_DIFF struct git_diff diff = {0};
    AUTO_STRV struct strv committed = {0};
    AUTO_MOVE_SURVEY struct move_survey survey = move_survey_of(set, SUSPECT_ON_EVIDENCE);
    if (git_diff_trees(git, base, tip, false, &diff) < 0)
        return -1;
    for (size_t i = 0; i < diff.count; i++)
        strv_add(&committed, diff.changes[i].path);
    strv_sort(&committed);
    for (size_t i = 0; i < set->count; i++) {
        const char *path = set->changes[i].path;
        if (strv_sorted_contains(&committed, path) && !is_flagged_file(&rules->flags, path))
            survey.fates[i] = FATE_TAKEN;
    }
    if (move_survey_keep_halves(&survey) < 0)
        return -1;
    for (size_t i = 0; i < set->count; i++)
        if (survey.fates[i] == FATE_KEPT)
            strv_add(&rules->moved, set->changes[i].path);
    strv_sort(&rules->moved);
    return 0;
}

/* The workspace does not show a file that one commit made and another moved, so git is asked too. */
static int find_moved_to_flagged(const struct git *git, const struct path_rules *rules, const char *parent,
                                 const char *tree, struct strv *moved)
{
    AUTO_GIT_DIFF struct git_diff diff = {0};
    if (git_diff_trees(git, parent, tree, true, &diff) < 0)
        return -1;
    for (size_t i = 0; i < diff.count; i++)
        if (diff.changes[i].renamed_to && is_flagged_file(&rules->flags, diff.changes[i].renamed_to))
            strv_add(moved, diff.changes[i].path);
    strv_sort(moved);
    return 0;
}

/* Edits to a file that was later moved are taken. Only the commit that deletes it is half of the move. */
static bool is_half_moved(const struct path_rules *rules, const struct git_change *committed)
{
    const struct change *change = changeset_find(&rules->review->stored, committed->path);
    return change && strv_sorted_contains(&rules->moved, committed->path) &&
           (committed->status == 'D' || change->new.type != ENTRY_NONE);
}

static bool has_deletion(const struct git_diff *diff)
{
    for (size_t i = 0; i < diff->count; i++)
        if (diff->changes[i].status == 'D')
            return true;
    return false;
}

/* `reverts` gets the entries that put back all that is not taken. */
static int classify_changes(const struct git *git, const struct path_rules *rules, const char *parent,
                            const char *tree, struct commits *report, struct buf *reverts)
{
    AUTO_GIT_DIFF struct git_diff diff = {0};
    AUTO_STRV struct strv moved = {0};
    if (git_diff_trees(git, parent, tree, false, &diff) < 0)
        return -1;
    if (has_deletion(&diff) && find_moved_to_flagged(git, rules, parent, tree, &moved) < 0)
        return -1;
    for (size_t i = 0; i < diff.count; i++) {
        const struct git_change *change = &diff.changes[i];
        const char *path = change->path;
        /* The sandbox had a copy without the credentials, which `git add -A` takes like any other file. */
        bool is_scrubbed = strv_sorted_contains(&rules->review->record.scrubbed, path);
        bool is_secret = is_scrubbed || is_hidden(&rules->review->record, path);
        if (report && is_secret && !is_scrubbed)
            return fail("a commit touches %s, which is hidden from the sandbox", path);
        bool is_submodule =
            streq(change->old_mode, SUBMODULE_MODE) || streq(change->new_mode, SUBMODULE_MODE);
        bool is_held = is_submodule || is_secret || is_flagged_file(&rules->flags, path);
        bool is_kept = strv_sorted_contains(&moved, path) || is_half_moved(rules, change);
        if (report)
            strv_add(is_held ? &report->held_back : is_kept ? &report->kept : &report->paths, path);
        if (is_held || is_kept)
            buf_printf(reverts, "%s %s\t%s%c", change->old_mode, change->old_id, path, '\0');
    }
    return 0;
}

int edit_tree(const struct git *git, const char *start, const struct buf *entries, struct buf *tree)
{
    if (GIT(git, NULL, NULL, "read-tree", start) < 0 ||
        GIT(git, entries, NULL, "update-index", "-z", "--index-info") < 0 ||
        GIT(git, NULL, tree, "write-tree", "--missing-ok") < 0)
        return -1;
    return git_parse_object_id(tree);
}

int filter_tree(const struct git *git, const struct path_rules *rules, const char *parent,
                const char *changed, struct commits *report, struct buf *tree)
{
    AUTO_BUF struct buf reverts = {0};
    AUTO_BUF struct buf remaining = {0};
    if (classify_changes(git, rules, parent, changed, report, &reverts) < 0 ||
        edit_tree(git, changed, &reverts, tree) < 0)
        return -1;
    /* Putting a file back can displace a directory of the same name, so the result is checked again. */
    if (reverts.length && classify_changes(git, rules, parent, tree->data, report, &remaining) < 0)
        return -1;
    return remaining.length ? fail("the flagged files cannot be taken out of commit %s", changed) : 0;
}
