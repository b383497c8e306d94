#include "trusted/mounts/prepare_views.h"

#include "common/base/dir.h"
#include "common/base/path.h"
#include "trusted/agent_home/conversations.h"
#include "trusted/git_state/git_state.h"
#include "trusted/mounts/pointers.h"
#include "trusted/mounts/project_base.h"
#include "trusted/sandbox/system_copy.h"
#include "trusted/spec/stored_spec.h"
#include "trusted/workspace/copy.h"
#include "trusted/workspace/stage.h"

/* The earlier run stays locked until the base is taken, so that its changes are not applied in between. */
static int inherit_from_earlier(const struct view_setup *setup)
{
    const struct sandbox *sandbox = setup->sandbox;
    struct earlier_run *earlier = setup->earlier;
    if (earlier_run_inherit(earlier, sandbox->spec, sandbox->control->state, setup->record->dir,
                            sandbox->container.owner, sandbox->control->limits->of[LIMIT_DISK]) < 0)
        return fail_context("cannot go on from run %s", earlier->record.id.text);
    AUTO_STRV struct strv places = {0};
    layout_list_places(sandbox->layout, sandbox->layout->home, &places);
    return stage_make_way(setup->record->dir, sandbox->layout->home, &places);
}

static int make_work_directories(const struct sandbox *sandbox, int run)
{
    bool has_overlays = sandbox->layout->has_home;
    for (size_t i = 0; i < sandbox->layout->count; i++)
        has_overlays |= sandbox->layout->views[i].has_layer;
    const char *const names[] = {has_overlays ? STAGE_SYSTEM : NULL,
                                 sandbox->spec->base.is_setup ? STAGE_SYSTEM "/" LAYER_ROOT : NULL,
                                 sandbox->backend->work_directory};
    FOR_EACH (name, names) {
        if (!*name)
            continue;
        AUTO_CLOSE int made = make_owned(run, *name, sandbox->container.owner);
        if (made < 0)
            return fail_errno("cannot make the run's %s directory", *name);
    }
    return 0;
}

static int add_home_files(const struct view_setup *setup, int run, uid_t owner)
{
    const struct sandbox *sandbox = setup->sandbox;
    json_auto_t *lent = json_object();
    if (agent_home_write(setup->agent_home, run, owner, lent) < 0)
        return -1;
    int too_old = conversations_lend(
        &(struct conversations_request){sandbox->control->state, setup->record, setup->agent_home->profile,
                                        sandbox->spec->keeps_conversations, owner, lent});
    if (too_old < 0)
        return -1;
    if (too_old)
        strv_take(
            &setup->agent_home->advice,
            xformat("%d older files of history stay outside. To resume one, give its id on the command line.",
                    too_old));
    const struct note *store = setup->home_note;
    return store->contents.length ? stage_add_to_home(run, store->path, store->contents.data,
                                                      store->contents.length, true, owner)
                                  : 0;
}

static int prepare_stage(const struct view_setup *setup, int project)
{
    struct sandbox *sandbox = setup->sandbox;
    const struct run_control *control = sandbox->control;
    int run = setup->record->dir;
    uid_t owner = sandbox->container.owner;
    if (stage_create(run, project, owner) < 0)
        return -1;
    if (layout_has_git(sandbox->layout) && stage_create_for_git(run, owner) < 0)
        return -1;
    if (setup->earlier && inherit_from_earlier(setup) < 0)
        return -1;
    if (sandbox->spec->initial_out && stage_add_directory(run, STAGE_OUT, sandbox->spec->initial_out, owner,
                                                          control->limits->of[LIMIT_DISK]) < 0)
        return -1;
    const struct delivery *delivery = sandbox->spec->delivery;
    if (delivery && stage_inherit(run, delivery->stage, owner, UNLIMITED) < 0)
        return -1;
    if (!sandbox->spec->cluster &&
        (make_work_directories(sandbox, run) < 0 || add_home_files(setup, run, owner) < 0))
        return -1;
    if (inputs_copy(setup->inputs, control->state, run, owner, control->limits->of[LIMIT_DISK]) < 0)
        return -1;
    return sandbox->spec->cluster ? 0 : container_send_stage(&sandbox->container, sandbox->layout, run);
}

static int hand_over_system(struct sandbox *sandbox)
{
    /* The descriptor holds the copy, and stays open until this process exits. */
    AUTO_FREE char *copy = NULL;
    if (system_copy_acquire(sandbox->control->state, sandbox->container.owner, &copy) < 0)
        return -1;
    return container_send_system(&sandbox->container, copy);
}

/* An earlier run may have edited a scrubbed copy of a file. That copy must never replace the real file. */
static void store_inherited_copies(const struct view_setup *setup, const struct view *workspace)
{
    AUTO_MASK struct mask copies = {0};
    AUTO_CLOSE int upper = open_directory(setup->record->dir, STAGE_UPPER);
    STRV_FOR_EACH (path, &setup->earlier->record.scrubbed) {
        AUTO_CLOSE int copy = open_beneath(upper, *path, O_PATH | O_NOFOLLOW);
        if (copy >= 0)
            strv_add(&copies.scrubbed, *path);
    }
    sandbox_spec_store_mask(setup->record, workspace, &copies);
}

/* Puts the changes that the run starts with into its writable layer, and for `workspace: copy` all else too.
 */
static int fill_workspace(const struct view_setup *setup)
{
    const struct sandbox *sandbox = setup->sandbox;
    const struct sandbox_spec *spec = sandbox->spec;
    struct record *record = setup->record;
    bool is_copy = spec->policy.role.choices[CHOICE_WORKSPACE] == WORKSPACE_COPY && !spec->cluster;
    if (!is_copy && !spec->initial_changes && !setup->earlier)
        return 0;
    AUTO_CLOSE int snapshot = spec->base.tree ? open_directory(AT_FDCWD, spec->base.tree) : -1;
    AUTO_LAYERS struct layers lower = {0};
    AUTO_LAYERS struct layers git = {0};
    AUTO_CHANGESET struct changeset inherited = {0};
    AUTO_CHANGESET struct changeset with_git = {0};
    if (!stage_open_lower(record->dir, "", snapshot, &lower) ||
        (layout_has_git(sandbox->layout) && !held_base_add_layers(record->dir, STAGE_GIT_BASE, &git)))
        return fail_errno("cannot open the run's base");
    if (setup->earlier && earlier_run_merge(setup->earlier, record, &lower, &inherited) < 0)
        return fail_context("cannot go on from run %s", setup->earlier->record.id.text);
    const struct git_restore restore = {setup->earlier ? &setup->earlier->record : spec->git_state_of,
                                        spec->initial_changes ?: &inherited, record, setup->earlier != NULL};
    if (restore.earlier && git_state_restore(&restore, &with_git) < 0)
        return fail_context("cannot go on from run %s", restore.earlier->id.text);
    if (stage_restore(record->dir, restore.earlier ? &with_git : restore.changes, &lower, &git,
                      sandbox->container.owner, false) < 0)
        return fail_context("cannot lay out the changes that the run starts with");
    return is_copy ? copy_workspace(record->dir, &lower, sandbox->container.owner,
                                    sandbox->control->limits->of[LIMIT_DISK])
                   : 0;
}

static int send_base(const struct view_setup *setup, const struct view *view, const struct stored_base *base,
                     unsigned flags)
{
    struct sandbox *sandbox = setup->sandbox;
    AUTO_STRV struct strv layers = {0};
    AUTO_FREE char *store =
        xformat("%s/" BASES_DIRECTORY "/%s", sandbox->control->state->path, base->hold.items[HOLD_KEY]);
    struct stat status;
    if (stat(view->path, &status) < 0)
        return fail_errno("cannot examine %s", view->path);
    for (size_t line = HOLD_FIRST_LAYER; line < base->hold.count; line++)
        strv_take(&layers, path_join(base->hold.items[line], BASE_FILES));
    if (view->kind == VIEW_GIT)
        sandbox->workspace_hash = hash_name(sandbox->workspace_hash, base->hold.items[HOLD_ID]);
    return container_send_base(&sandbox->container, store, &layers, &status,
                               flags | (setup->job->tracked.count ? VIEW_HIDES_TRACKED : 0));
}

static int stage_workspace(const struct view_setup *setup, struct project_base *base)
{
    struct sandbox *sandbox = setup->sandbox;
    const struct view *view = &sandbox->layout->views[0];
    AUTO_CLOSE int project = open_directory(AT_FDCWD, view->path);
    if (project < 0)
        return fail_errno("cannot open %s", view->path);
    struct record *record = setup->record;
    const struct base_request request = {setup->mount_plan,        sandbox->control->state, record->dir, "",
                                         sandbox->container.owner, sandbox->control};
    if (prepare_stage(setup, project) < 0 || project_base_acquire(base, &request) < 0)
        return -1;
    if (base->tree.was_updated)
        disk_meter_restart(&sandbox->meter->disk);
    project_base_describe(base, &request, &record->base);
    if (!mask_is_empty(&base->secrets))
        sandbox_spec_store_mask(record, view, &base->secrets);
    strv_add_all(&setup->job->tracked, &base->tree.notes[NOTE_TRACKED]);
    if (fill_workspace(setup) < 0)
        return -1;
    if (setup->earlier)
        store_inherited_copies(setup, view);
    sandbox->workspace_hash = base->mask_hash;
    return 0;
}

static int hand_over_git(const struct view_setup *setup, const struct view *view,
                         const struct stored_base *base)
{
    const struct mask secrets = {.hidden = base->notes[NOTE_HIDDEN], .scrubbed = base->notes[NOTE_SCRUBBED]};
    sandbox_spec_store_mask(setup->record, view, &secrets);
    return send_base(setup, view, base, 0);
}

/* A grant may have the very objects that the base has only a clean copy of. */
static void hide_originals(const struct strv *originals, const struct view *view, int root, struct mask *mask)
{
    STRV_FOR_EACH (original, originals) {
        AUTO_FREE char *real = realpath(*original, NULL);
        AUTO_CLOSE int top = real && path_below(view->path, real) ? open_directory(root, ".") : -1;
        AUTO_STRV struct strv names = {0};
        if (top >= 0)
            list_names(top, &names);
        else if (real && path_below(real, view->path))
            strv_add(&names, path_below(real, view->path));
        STRV_FOR_EACH (name, &names)
            strv_add_once(&mask->hidden, *name);
    }
}

static int hand_over_view(const struct view_setup *setup, size_t index, const struct project_base *base)
{
    struct sandbox *sandbox = setup->sandbox;
    const struct view *view = &sandbox->layout->views[index];
    AUTO_CLOSE int tree = -1;
    AUTO_CLOSE int root = container_open_view(&sandbox->container, sandbox->layout, view, &tree);
    AUTO_MASK struct mask mask = {0};
    if (root < 0 || (view->is_directory && mount_plan_scan(setup->mount_plan, view, root, &mask) < 0))
        return -1;
    if (view->kind != VIEW_SYSTEM && !mask_is_empty(&mask))
        sandbox_spec_store_mask(setup->record, view, &mask);
    if (view->kind == VIEW_GRANT && view->is_directory) {
        hide_originals(&base->tree.notes[NOTE_ORIGINALS], view, root, &mask);
        hide_originals(&base->git.notes[NOTE_ORIGINALS], view, root, &mask);
    }

    /* A granted directory always gets an overlay, because a host's socket leads nowhere through one. */
    bool masked = !mask_is_empty(&mask) || (view->kind == VIEW_GRANT && view->is_directory);
    AUTO_FREE char *name = container_mask_name(index);
    if (masked && mask_write(&mask, root, setup->record->dir, name, sandbox->container.owner) < 0)
        return -1;
    return container_send_view(&sandbox->container, tree, masked ? VIEW_IS_MASKED : 0);
}

static void notice_pointers(const struct view_setup *setup, const struct project_base *base)
{
    struct sandbox *sandbox = setup->sandbox;
    AUTO_STRV struct strv pairs = {0};
    if (sandbox->spec->quiet || sandbox->layout->tree)
        return;
    strv_add_all(&pairs, &base->git.notes[NOTE_POINTERS]);
    strv_add_all(&pairs, &base->tree.notes[NOTE_POINTERS]);
    /* With a network, the package manager may fetch what it needs. */
    if (!sandbox->spec->policy.role.network.count && layout_has_own_paths(sandbox->layout))
        pointers_find_caches(setup->mount_plan->project, &pairs);
    pointers_select_missing(setup->mount_plan, &pairs, &sandbox->missing);
}

int prepare_views(const struct view_setup *setup)
{
    const struct layout *layout = setup->sandbox->layout;
    AUTO_PROJECT_BASE struct project_base base = {0};
    int result = stage_workspace(setup, &base);
    if (setup->earlier)
        earlier_run_release(setup->earlier);
    if (setup->sandbox->spec->cluster) {
        for (size_t line = HOLD_ID; line < base.git.hold.count; line++)
            setup->sandbox->workspace_hash =
                hash_name(setup->sandbox->workspace_hash, base.git.hold.items[line]);
        return result;
    }
    if (result == 0)
        result = send_base(setup, layout->views, &base.tree, base.mask_hash ? VIEW_IS_MASKED : 0);
    if (result == 0 && !layout->tree)
        result = hand_over_system(setup->sandbox);
    for (size_t i = 1; result == 0 && i < layout->count; i++) {
        const struct view *view = &layout->views[i];
        result =
            view->kind == VIEW_GIT ? hand_over_git(setup, view, &base.git) : hand_over_view(setup, i, &base);
    }
    if (result == 0)
        notice_pointers(setup, &base);
    return result;
}
