/* Preparing the workspace and each view, with its secrets hidden, and handing them to the sandbox. */
#include "run/run.h"

#include "base/dir.h"
#include "base/path.h"
#include "workspace/copy.h"
#include "workspace/stage.h"

static int go_on_from_earlier(struct run *run, int project)
{
    AUTO_STRV struct strv conflicts = {0};
    struct restore_input input = {run->record.dir, project, run->container.owner, &run->earlier_changes,
                                  run->sight.git.common};
    if (record_lock(&run->earlier) < 0 || record_reread(&run->earlier, &run->state) < 0)
        return -1;
    const char *state = record_changes_state(&run->earlier);
    /* What was applied is in the project by now. */
    int result = streq(state, "discarded") ? fail("its changes were discarded")
                 : !streq(state, "applied") && stage_restore(&input, &conflicts) < 0
                     ? -1
                     : stage_inherit(run->record.dir, run->earlier.dir, run->container.owner,
                                     run->limits.of[LIMIT_DISK]);
    record_unlock(&run->earlier);
    changeset_free(&run->earlier_changes);
    json_set_strv(run->record.json, "conflicts", &conflicts);
    return result < 0 ? fail_context("cannot go on from run %s", run->earlier.id.text) : 0;
}

static int lay_out_given(const struct run *run, int project)
{
    AUTO_STRV struct strv conflicts = {0};
    return stage_restore(&(struct restore_input){run->record.dir, project, run->container.owner,
                                                 run->options->given, run->sight.git.common},
                         &conflicts);
}

static int prepare_stage(struct run *run, int project)
{
    const struct strv *files = &run->profile.files;
    if (stage_create(run->record.dir, project, run->container.owner) < 0 ||
        (layout_has_git(&run->sight.layout) &&
         stage_create_for_git(run->record.dir, run->container.owner) < 0) ||
        (run->options->given && lay_out_given(run, project) < 0) ||
        (run->options->from && go_on_from_earlier(run, project) < 0))
        return -1;
    uid_t owner = run->container.owner;
    const struct layout *layout = &run->sight.layout;
    const char *const places[] = {layout->has_home ? STAGE_SYSTEM : NULL,
                                  run->options->ground.is_setup ? STAGE_SYSTEM "/" LAYER_ROOT : NULL,
                                  run->guest.is_wanted ? STAGE_VM : NULL};
    FOR_EACH (place, places) {
        AUTO_CLOSE int made = *place ? make_owned(run->record.dir, *place, owner) : -1;
        if (*place && made < 0)
            return fail_errno("cannot make the run's %s directory", *place);
    }
    if (run->profile.briefing &&
        stage_add_to_home(run->record.dir, run->profile.briefing, run->briefing, true, owner) < 0)
        return -1;
    for (size_t i = 0; i < files->count; i += 2) {
        AUTO_FREE char *text = profile_expand(files->items[i + 1], &run->job.env);
        bool is_for_this_run = text && !streq(text, files->items[i + 1]);
        if (text && stage_add_to_home(run->record.dir, files->items[i], text, is_for_this_run, owner) < 0)
            return -1;
    }
    return inputs_hand_over(run) < 0 ? -1 : container_send_stage(&run->container, layout, run->record.dir);
}

static int scan_view(const struct run *run, const struct view *view, int root, struct mask *mask,
                     struct mask *noted)
{
    static struct inventory_writer inventory;
    if (view->kind != VIEW_WORKSPACE)
        return sight_scan(&run->sight, view, root, NULL, mask);
    if (inventory_begin(&inventory, run->record.dir, STAGE_INVENTORY) < 0)
        return fail_errno("cannot list the project's files");
    if ((run->options->ground.tree ? ground_mask_workspace(run, root, &inventory, mask, noted)
                                   : sight_scan(&run->sight, view, root, &inventory, mask)) < 0)
        return -1;
    return inventory_end(&inventory) < 0 ? fail_errno("cannot list the project's files") : 0;
}

/* The changeset must know what the sandbox never saw, even if it is made after the supervisor's death. */
static void note_hidden(struct run *run, const struct mask *mask, int root)
{
    AUTO_STRV struct strv paths = {0};
    strv_add_all(&paths, &mask->hidden);
    STRV_FOR_EACH (path, &mask->scrubbed)
        if (!streq(path_name(*path), ".git")) /* only redirected */
            strv_add(&paths, *path);
    strv_sort(&paths);
    json_set_strv(run->record.json, "hidden", &paths);
    mask_list_tracked(mask, root, &run->job.tracked);
}

/* The workspace comes first, and leaves in `trees` those that the git directory has to point back at. */
static int link_git(const struct run *run, const struct view *view, struct mask *mask, struct strv *trees)
{
    static const struct git_places places = {SANDBOX_WORKSPACE, SANDBOX_GIT};
    if (view->kind == VIEW_WORKSPACE && layout_has_git(&run->sight.layout))
        git_link_redirect_trees(&run->sight.git, &places, mask, trees);
    return view->kind == VIEW_GIT ? git_link_redirect_common(&run->sight.git, &places, trees, mask) : 0;
}

static int copy_workspace(const struct run *run, int project, struct mask *mask)
{
    const char *tree = run->options->ground.tree;
    AUTO_FREE char *path = tree ? path_join(tree, LAYER_WORKSPACE) : NULL;
    AUTO_CLOSE int pinned = tree ? open_directory(AT_FDCWD, path) : -1;
    AUTO_CLOSE int current = open_directory(run->record.dir, STAGE_CURRENT);
    if (tree && pinned < 0)
        return fail_errno("cannot open %s", path);
    return copy_project(&(struct copy_input){run->record.dir,
                                             project,
                                             run->container.owner,
                                             mask,
                                             run->limits.of[LIMIT_DISK],
                                             {current, pinned},
                                             tree ? is_unpinned : NULL});
}

static int hand_over_view(struct run *run, size_t index, struct strv *linked_trees)
{
    const struct view *view = &run->sight.layout.views[index];
    AUTO_CLOSE int tree = -1;
    AUTO_CLOSE int root = container_open_view(&run->container, &run->sight.layout, view, &tree);
    AUTO_MASK struct mask mask = {0};
    AUTO_MASK struct mask noted = {0};
    if (root < 0 || (view->kind == VIEW_WORKSPACE && prepare_stage(run, root) < 0) ||
        (view->is_directory && scan_view(run, view, root, &mask, &noted) < 0) ||
        link_git(run, view, &mask, linked_trees) < 0)
        return -1;
    /* A grant is always seen through an overlay, where a host's socket leads nowhere. */
    bool masked = !mask_is_empty(&mask) || (view->kind == VIEW_GRANT && view->is_directory);
    AUTO_FREE char *name = container_mask_name(index);
    if (masked && mask_write(&mask, root, run->record.dir, name, run->container.owner) < 0)
        return -1;
    if (view->kind == VIEW_WORKSPACE &&
        run->options->policy.role.choices[CHOICE_WORKSPACE] == WORKSPACE_COPY &&
        copy_workspace(run, root, &mask) < 0)
        return -1;
    if (container_send_view(&run->container, tree, masked) < 0)
        return -1;
    if (run->guest.is_wanted && view->kind >= VIEW_GIT)
        fingerprint_add(&run->guest.workspace, root, &mask,
                        view->kind == VIEW_WORKSPACE && run->options->ground.tree ? &unpinned_names : NULL);
    const struct mask *secret = run->options->ground.tree ? &noted : &mask;
    if (view->kind == VIEW_WORKSPACE && !mask_is_empty(secret))
        note_hidden(run, secret, root);
    return 0;
}

int run_hand_over_views(struct run *run)
{
    AUTO_STRV struct strv linked_trees = {0};
    for (size_t i = 0; i < run->sight.layout.count; i++)
        if (hand_over_view(run, i, &linked_trees) < 0)
            return -1;
    return 0;
}
