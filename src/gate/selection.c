#include "gate/selection.h"

#include "base/error.h"
#include "base/path.h"
#include "gate/flags.h"
#include "workspace/mask.h"

struct mark {
    size_t parent; /* the nearest change above it, or SIZE_MAX */
    bool is_taken, has_taken_child, has_other_child;
};

static bool is_protected(const struct selection *selection, const char *path)
{
    STRV_FOR_EACH (pattern, &selection->protected)
        if (mask_pattern_covers(*pattern, path))
            return true;
    return false;
}

const char *selection_flag(const struct selection *selection, const struct change *change)
{
    if (!change->withheld && is_protected(selection, change->path) &&
        !flag_of(change->path, &selection->own_files))
        return "protected by the policy";
    /* A link in place of a directory would redirect a file below it. */
    STRV_FOR_EACH (own, &selection->own_files)
        if (change_is_file(change) && path_below(*own, change->path))
            return flag_of(*own, &selection->own_files);
    return change->withheld ? NULL : flag_of(change->path, &selection->own_files);
}

static int check_paths(const struct selection *selection, const struct changeset *set)
{
    STRV_FOR_EACH (path, &selection->paths) {
        bool matches = !**path;
        CHANGESET_FOR_EACH (change, set)
            matches |= !change->withheld && path_below(change->path, *path);
        if (!matches) {
            fail("the run changed nothing at '%s'", *path);
            return fail_remedy("Give paths as 'cordon diff --stat' shows them, from the top of the project.");
        }
    }
    return 0;
}

/* Naming a directory names the flagged files in it only if it is flagged itself. */
static int decide(struct selection *selection, const struct changeset *set, const struct change *change)
{
    bool is_chosen = selection->paths.count == 0, is_exact = false,
         is_named = selection->with_flagged || selection->ask;
    STRV_FOR_EACH (path, &selection->paths) {
        bool covers = !**path || path_below(change->path, *path);
        is_chosen |= covers;
        is_exact |= streq(change->path, *path);
        is_named |=
            covers && (flag_of(*path, &selection->own_files) ||
                       (is_protected(selection, *path) && !flag_of(change->path, &selection->own_files)));
    }
    if (selection->without_protected && (change->withheld || is_protected(selection, change->path)))
        return false;
    if (change->withheld)
        return is_chosen;
    if (change->ignored && !selection->with_ignored && !is_exact) {
        selection->ignored += change_is_file(change);
        return false;
    }
    if (is_chosen && !is_named && !is_exact && selection_flag(selection, change)) {
        if (change_is_file(change) || change->old.type == change->new.type)
            strv_add(&selection->flagged, change->path);
        return false;
    }
    return is_chosen && selection->ask && change_is_file(change)
               ? selection->ask(
                     selection,
                     &(struct changeset){.changes = (struct change *)change, .count = 1, .data = set->data})
               : is_chosen;
}

/* A file needs the directory that is made for it, and a directory can go only with all that is in it. */
static int follow_children(const struct change *change, struct mark *mark)
{
    bool arrives = change->new.type == ENTRY_DIRECTORY && change->old.type != ENTRY_DIRECTORY;
    bool leaves = change->old.type == ENTRY_DIRECTORY && change->new.type != ENTRY_DIRECTORY;
    if (arrives && mark->has_taken_child && !mark->is_taken && change_is_file(change))
        return fail("%s becomes a directory, so what is in it cannot be taken without it", change->path);
    if (leaves && mark->has_other_child && mark->is_taken && change_is_file(change))
        return fail("%s replaces a directory, so it cannot be taken without all that was in there",
                    change->path);
    if (arrives && !change_is_file(change) && (mark->has_taken_child || mark->has_other_child))
        mark->is_taken = mark->has_taken_child;
    if (leaves && mark->has_other_child)
        mark->is_taken = false;
    return 0;
}

int selection_make(struct selection *selection, const struct changeset *set)
{
    AUTO_FREE struct mark *marks = xcalloc(set->count + 1, sizeof *marks);
    if (check_paths(selection, set) < 0)
        return -1;
    for (size_t i = 0; i < set->count; i++) {
        size_t parent = i - 1;
        while (parent != SIZE_MAX && !path_below(set->changes[i].path, set->changes[parent].path))
            parent = marks[parent].parent;
        int answer = decide(selection, set, &set->changes[i]);
        if (answer < 0)
            return -1;
        marks[i] = (struct mark){.parent = parent, .is_taken = answer};
    }
    for (size_t i = set->count; i-- > 0;) {
        if (set->changes[i].withheld)
            continue;
        if (follow_children(&set->changes[i], &marks[i]) < 0)
            return fail_remedy("Name it and its contents with --path, and add --ignored if git ignores any.");
        if (marks[i].parent != SIZE_MAX)
            *(marks[i].is_taken ? &marks[marks[i].parent].has_taken_child
                                : &marks[marks[i].parent].has_other_child) = true;
    }
    selection->taken = (struct changeset){.digest = set->digest, .data = set->data};
    for (size_t i = 0; i < set->count; i++) {
        if (marks[i].is_taken)
            *APPEND(selection->taken.changes, selection->taken.count) = set->changes[i];
        selection->files +=
            marks[i].is_taken && !set->changes[i].withheld && change_is_file(&set->changes[i]);
    }
    return 0;
}

int selection_make_for_showing(struct selection *selection, const struct changeset *set)
{
    if (selection_make(selection, set) == 0)
        return 0;
    if (selection->with_ignored)
        return -1;
    selection->with_ignored = true;
    selection->ignored = 0;
    return selection_make(selection, set);
}

void selection_free(struct selection *selection)
{
    strv_free(&selection->paths);
    strv_free(&selection->own_files);
    strv_free(&selection->protected);
    strv_free(&selection->flagged);
    free(TAKE(selection->taken.changes));
}
