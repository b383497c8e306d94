#include "run/ground.h"

#include "base/dir.h"
#include "base/path.h"
#include "run/run.h"
#include "workspace/stage.h"
#include "workspace/tree.h"

#include <stdio.h>

void ground_add_variables(const struct ground *ground, struct strv *env)
{
    AUTO_STRV struct strv all = {0};
    if (!ground->tree)
        return;
    strv_add_all(&all, &ground->env);
    strv_set_variables(&all, env);
    AUTO_FREE char *path = xformat("%s%s%s", ground->has_agents ? AGENTS_PREFIX "/node_modules/.bin:" : "",
                                   strv_variable(&ground->env, "PATH") ?: strv_variable(env, "PATH") ?: "",
                                   ground->is_setup ? ":/usr/local/sbin:/usr/sbin:/sbin" : "");
    strv_set_variable(&all, "PATH", path);
    strv_set_variables(env, &all);
}

/* They get the present time, so that a build sees that they are newer than its outputs. */
static int lay_out_current(const struct run *run, int project)
{
    const struct ground *ground = &run->options->ground;
    uid_t owner = run->container.owner;
    AUTO_CLOSE int layer = make_owned(run->record.dir, STAGE_CURRENT, owner);
    AUTO_CLOSE int tree = open_directory(AT_FDCWD, ground->tree);
    STRV_FOR_EACH (path, &ground->changed) {
        if (tree_copy_one(project, *path, layer, owner, false) < 0)
            return fail_errno("cannot copy %s", *path);
        AUTO_FREE char *top = xstrndup(*path, strcspn(*path, "/"));
        AUTO_FREE char *pinned = path_join(LAYER_WORKSPACE, top);
        bool is_new = faccessat(tree, pinned, F_OK, AT_SYMLINK_NOFOLLOW) < 0;
        if (is_new && !streq(top, *path) && make_opaque(layer, top) < 0)
            return fail_errno("cannot lay out %s", top);
    }
    return 0;
}

static bool has_entry(int dir, const char *name)
{
    return dir >= 0 && faccessat(dir, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Whether the user's files now have a directory at `path`, or something else above it. */
static bool is_replaced(int current, const char *path)
{
    AUTO_CLOSE int fd = current < 0 ? -1 : open_beneath(current, path, O_PATH);
    return current >= 0 && (fd >= 0 || errno != ENOENT);
}

static int hide_for_role(const struct run *run, const int layers[2], struct mask *mask)
{
    const struct sight *sight = &run->sight;
    struct scan_options options = {
        .path = sight->project, .depth = -1, .patterns = &sight->policy->role.hide, .only_patterns = true};
    for (size_t i = 0; i < 2 && options.patterns->count; i++)
        if (layers[i] >= 0 && mask_scan(mask, layers[i], &options) < 0)
            return -1;
    return 0;
}

int ground_mask_workspace(const struct run *run, int project, struct inventory_writer *inventory,
                          struct mask *mask, struct mask *noted)
{
    const struct ground *ground = &run->options->ground;
    struct scan_options options = {.path = run->sight.project,
                                   .depth = ground->sees_git ? -1 : 1,
                                   .patterns = &run->sight.policy->role.hide,
                                   .only = &unpinned_names,
                                   .inventory = inventory};
    if ((ground->changed.count && lay_out_current(run, project) < 0) ||
        mask_scan(mask, project, &options) < 0)
        return -1;
    for (size_t at = 0; at < ground->inventory.length; at += sizeof(uint64_t))
        inventory_add(inventory, *(const uint64_t *)(const void *)(ground->inventory.data + at));

    AUTO_FREE char *path = path_join(ground->tree, LAYER_WORKSPACE);
    AUTO_CLOSE int pinned = open_directory(AT_FDCWD, path);
    AUTO_CLOSE int current = ground->changed.count ? open_directory(run->record.dir, STAGE_CURRENT) : -1;
    AUTO_STRV struct strv found = mask->hidden;
    AUTO_STRV struct strv unpinned = {0};
    mask->hidden = (struct strv){0};
    STRV_FOR_EACH (name, &found) {
        if (strchr(*name, '/') || is_unpinned(*name))
            strv_add(&mask->hidden, *name);
        else if (!has_entry(pinned, *name) && !has_entry(current, *name))
            strv_add(&unpinned, *name);
    }
    if (hide_for_role(run, (int[]){pinned, current}, mask) < 0)
        return -1;
    STRV_FOR_EACH (key, &run->sight.private_paths)
        if (path_below(*key, run->sight.project))
            strv_add(&mask->hidden, path_below(*key, run->sight.project));

    strv_add_all(&noted->hidden, &mask->hidden);
    strv_add_all(&noted->scrubbed, &mask->scrubbed);
    strv_add_all(&noted->repositories, &mask->repositories);
    STRV_FOR_EACH (secret, &ground->secrets)
        strv_add_once(&noted->hidden, *secret);
    strv_add_all(&mask->hidden, &unpinned);
    STRV_FOR_EACH (gone, &ground->deleted)
        if (!is_replaced(current, *gone))
            strv_add(&mask->hidden, *gone);
    STRV_FOR_EACH (name, &unpinned_names)
        if (!ground->sees_git && has_entry(project, *name))
            strv_add(&mask->hidden, *name);
    return 0;
}

/* A guest has the host's system as part of its root. A layer keeps what lies over that apart. */
static int separate_host(const struct run *run)
{
    const struct layout *layout = &run->sight.layout;
    AUTO_CLOSE int system = open_directory(run->record.dir, STAGE_SYSTEM);
    for (const struct view *view = layout->views; view < layout->views + layout->count; view++) {
        const char *name;
        AUTO_FREE char *made = xformat(LAYER_ROOT "%s", view->path);
        AUTO_CLOSE int from = view->kind == VIEW_SYSTEM ? open_parent(system, made, &name) : -1;
        AUTO_CLOSE int changed = from < 0 ? -1 : open_beneath(from, name, O_PATH | O_DIRECTORY);
        AUTO_FREE char *parent =
            xformat(LAYER_HOST "%.*s", (int)(path_name(view->path) - view->path), view->path);
        AUTO_CLOSE int to = changed < 0 ? -1 : make_owned(system, parent, run->container.owner);
        if (changed >= 0 && (to < 0 || renameat(from, name, to, name) < 0))
            return fail_errno("cannot keep what the step made in %s", view->path);
    }
    return 0;
}

int ground_harvest(const struct run *run)
{
    static const char *const moves[][2] = {
        {STAGE_OUT, STAGE_OUT},
        {STAGE_UPPER, LAYER_WORKSPACE},
        {STAGE_SYSTEM "/" LAYER_ROOT, LAYER_ROOT},
        {STAGE_SYSTEM "/" LAYER_HOST, LAYER_HOST},
    };
    const struct run_options *options = run->options;
    bool is_wanted = options->results && run->ending.outcome == OUTCOME_COMPLETED;
    if (is_wanted && run->guest.is_wanted && options->ground.is_setup && separate_host(run) < 0)
        return -1;
    for (size_t i = 0; is_wanted && i < (options->ground.is_setup ? COUNT(moves) : 1); i++) {
        AUTO_FREE char *place = path_join(options->results, moves[i][1]);
        if ((fchmodat(run->record.dir, moves[i][0], 0755, 0) < 0 ||
             renameat(run->record.dir, moves[i][0], AT_FDCWD, place) < 0) &&
            errno != ENOENT)
            return fail_errno("cannot keep what the step made");
    }
    static const char *const leftovers[] = {STAGE_UPPER, STAGE_HOME, STAGE_OUT};
    FOR_EACH (name, leftovers)
        if (remove_tree(run->record.dir, *name) < 0)
            return fail_errno("cannot remove what the step made");
    return 0;
}
