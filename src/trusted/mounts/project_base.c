#include "trusted/mounts/project_base.h"

#include "common/base/fd.h"
#include "common/base/path.h"
#include "trusted/base_store/head.h"
#include "trusted/mounts/pointers.h"
#include "trusted/mounts/snapshot_mask.h"
#include "trusted/secrets/rules.h"
#include "trusted/workspace/manifest.h"
#include "trusted/workspace/project.h"
#include "trusted/workspace/stage.h"

#define CHECK_INTERVAL (50 * MILLISECOND)
#define QUIET_TIME SECOND
#define REPORT_INTERVAL_IN_LOG (10 * SECOND)

struct acquisition {
    const struct base_request *request;
    const struct stored_base *tree;
    uint64_t next_check, next_report;
    bool has_open_line;  /* on the terminal */
    const char *root;    /* of the base that is being made */
    char *main_tree;     /* as in struct clean_request, once it has been searched */
    struct strv secrets; /* the project's hidden and scrubbed paths, once they are known */
};

/* Without `stored`, it says what is being done in the words of `activity`. */
static int report(struct acquisition *acquisition, uint64_t stored, const char *activity)
{
    struct run_control *control = acquisition->request->control;
    uint64_t now = clock_now();
    if (!control || now < acquisition->next_check)
        return 0;
    acquisition->next_check = now + CHECK_INTERVAL;
    if (now >= acquisition->next_report && !control->quiet) {
        AUTO_FREE char *text =
            stored ? xformat("copying the project: %ju files so far; later runs copy only what changes",
                             (uintmax_t)stored)
                   : xstrdup(activity);
        acquisition->has_open_line = isatty(STDERR_FILENO);
        acquisition->next_report = now + (acquisition->has_open_line ? 0 : REPORT_INTERVAL_IN_LOG);
        fprintf(stderr, acquisition->has_open_line ? "\r\033[Kcordon: %s" : "cordon: %s\n", text);
    }
    run_sleep(control, 0);
    return run_is_going(control) ? 0 : fail("it was stopped");
}

static int tick(void *context, uint64_t stored)
{
    return report(context, stored, "waiting for the project's copy to be brought up to date");
}

static int tick_in_git(void *context)
{
    return report(context, 0,
                  "removing secrets from a copy of git's history; later runs read only new commits");
}

/* `notes` are those of the project's base. A snapshot's own secrets are not among them. */
static void list_secrets(struct acquisition *acquisition, const struct strv *notes)
{
    const struct mask *pinned = &acquisition->request->mount_plan->base->secrets;
    const struct strv *const lists[] = {&notes[NOTE_HIDDEN], &notes[NOTE_SCRUBBED], &pinned->hidden,
                                        &pinned->scrubbed};
    strv_free(&acquisition->secrets);
    FOR_EACH (list, lists)
        strv_add_all(&acquisition->secrets, *list);
    strv_sort(&acquisition->secrets);
}

/* A linked worktree lacks the files that git ignores, but shares a history that may once have had them. */
static int add_main_secrets(struct acquisition *acquisition)
{
    const struct mount_plan *mount_plan = acquisition->request->mount_plan;
    const struct git_link *link = &mount_plan->git;
    if (streq(link->own, link->common) || !streq(path_name(link->common), ".git"))
        return 0;
    acquisition->main_tree = path_parent(link->common);
    const struct view view = {acquisition->main_tree, VIEW_WORKSPACE, true, false};
    AUTO_CLOSE int root = open_directory(AT_FDCWD, view.path);
    AUTO_CLOSE int project = open_directory(AT_FDCWD, mount_plan->project);
    AUTO_MASK struct mask mask = {0};
    if (root >= 0 && mount_plan_scan(mount_plan, &view, root, &mask) < 0)
        return fail_context("cannot search %s for secrets", view.path);
    strv_add_all(&mask.hidden, &mask.scrubbed);
    STRV_FOR_EACH (path, &mask.hidden)
        if (faccessat(project, *path, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
            strv_add(&acquisition->secrets, *path);
    strv_sort(&acquisition->secrets);
    return 0;
}

/* For a base that does not have these files in its manifest, although its git objects depend on them. */
static uint64_t hash_secrets(uint64_t hash, const struct acquisition *acquisition)
{
    STRV_FOR_EACH (secret, &acquisition->secrets) {
        struct stat status = {0};
        AUTO_FREE char *path = path_join(acquisition->request->mount_plan->project, *secret);
        AUTO_FREE char *in_main = acquisition->main_tree ? path_join(acquisition->main_tree, *secret) : NULL;
        if (lstat(path, &status) < 0 && in_main)
            lstat(in_main, &status);
        hash = hash_number(hash_name(hash, *secret), manifest_stamp(MANIFEST_COPY, &status));
    }
    return hash;
}

static int graft_objects(void *context, const char *cache, struct mask *mask, struct grafts *grafts)
{
    struct acquisition *acquisition = context;
    const struct mount_plan *mount_plan = acquisition->request->mount_plan;
    AUTO_STRV struct strv grants = {0};
    for (size_t i = 0; i < mount_plan->layout.count; i++)
        if (mount_plan->layout.views[i].kind == VIEW_GRANT)
            strv_add(&grants, mount_plan->layout.views[i].path);
    const struct clean_request request = {.project = mount_plan->project,
                                          .main_tree = acquisition->main_tree,
                                          .secrets = &acquisition->secrets,
                                          .hide = &mount_plan->policy->role.hide,
                                          .reveal = &mount_plan->policy->role.reveal,
                                          .private_paths = &mount_plan->private_paths,
                                          .grants = &grants,
                                          .root = acquisition->root,
                                          .cache = cache,
                                          .tick = tick_in_git,
                                          .context = acquisition};
    return clean_objects_make(&request, mask, grafts);
}

static void note_secrets(const struct mask *mask, struct strv *notes)
{
    strv_add_all(&notes[NOTE_HIDDEN], &mask->hidden);
    strv_add_all(&notes[NOTE_SCRUBBED], &mask->scrubbed);
}

static int scan_tree(void *context, int root, struct mask *mask, struct strv *notes)
{
    const struct mount_plan *mount_plan = ((struct acquisition *)context)->request->mount_plan;
    const struct layout *layout = &mount_plan->layout;
    if ((layout->tree ? snapshot_scan_unpinned(mount_plan, root, mask)
                      : mount_plan_scan(mount_plan, &layout->views[0], root, mask)) < 0)
        return -1;
    note_secrets(mask, notes);
    list_secrets(context, notes);
    if (!layout->tree)
        mask_list_tracked(mask, root, &notes[NOTE_TRACKED]);
    if (!layout->tree)
        pointers_find(mount_plan->project, root, mask, &notes[NOTE_POINTERS]);
    const struct git_places places = {layout->workspace, SANDBOX_GIT};
    if (layout_has_git(layout))
        git_link_redirect_trees(&mount_plan->git, &places, mask, &notes[NOTE_TREES]);
    return 0;
}

static int scan_git(void *context, int root, struct mask *mask, struct strv *notes)
{
    const struct acquisition *acquisition = context;
    const struct mount_plan *mount_plan = acquisition->request->mount_plan;
    const struct layout *layout = &mount_plan->layout;
    if (mount_plan_scan(mount_plan, &layout->views[layout->count - 1], root, mask) < 0)
        return -1;
    note_secrets(mask, notes);
    pointers_find(mount_plan->git.common, root, mask, &notes[NOTE_POINTERS]);
    const struct git_places places = {layout->workspace, SANDBOX_GIT};
    return git_link_redirect_common(&mount_plan->git, &places, &acquisition->tree->notes[NOTE_TREES], mask);
}

/* All that a scan goes by, other than the files that it scans. */
static uint64_t hash_settings(const struct mount_plan *mount_plan)
{
    const struct role *role = &mount_plan->policy->role;
    const struct strv *const lists[] = {&role->hide, &role->reveal, &mount_plan->private_paths,
                                        mount_plan->hidden_paths};
    uint64_t hash = hash_name(hash_name(HASH_ROOT, CORDON_VERSION), secret_rules()->version);
    FOR_EACH (list, lists)
        hash = hash_list(hash, *list && (*list)->count ? *list : NULL);
    if (!mount_plan->git.own)
        return hash;
    struct stat status = {0};
    AUTO_FREE char *index = path_join(mount_plan->git.own, "index");
    stat(index, &status);
    return hash_number(hash_name(hash_name(hash, mount_plan->layout.workspace), index),
                       manifest_stamp(MANIFEST_COPY, &status));
}

void project_base_describe(const struct project_base *base, const struct base_request *request,
                           struct record_base *description)
{
    const struct git_link *link = &request->mount_plan->git;
    AUTO_FREE char *name = path_join(request->prefix, link->own ? STAGE_GIT_BASE : STAGE_BASE);
    AUTO_LAYERS struct layers top = {0};
    AUTO_LAYERS struct layers git = {0};
    if (held_base_add_layers(request->run, name, &top) && !link->own)
        layers_enter(&top, ".git", &git);
    record_set_string(&description->id, base->tree.hold.items[HOLD_ID]);
    head_read(link->own ? &top : &git, link->own ? path_below(link->own, link->common) : "",
              request->mount_plan->project, description);
}

static int acquire(struct stored_base *base, const struct base_request *request,
                   const struct base_source *source, const char *name)
{
    AUTO_FREE char *path = path_join(request->prefix, name);
    return base_acquire(base, request->state, source, request->run, path);
}

static int acquire_both(struct project_base *base, struct acquisition *acquisition)
{
    const struct mount_plan *mount_plan = acquisition->request->mount_plan;
    const struct snapshot_base *snapshot = mount_plan->base;
    uint64_t settings = hash_settings(mount_plan);
    AUTO_STRV struct strv only = {0};
    struct base_source source = {.path = mount_plan->project,
                                 .variant = "",
                                 .settings = settings,
                                 .hide = &mount_plan->policy->role.hide,
                                 .scan = scan_tree,
                                 .graft = graft_objects,
                                 .tick = tick,
                                 .context = acquisition};
    if (snapshot->tree) {
        if (snapshot->sees_git)
            strv_add_all(&only, &unpinned_names);
        strv_add_all(&only, &snapshot->changed);
        strv_sort(&only);
        source.only = &only;
        source.variant = snapshot->snapshot ?: "set-up";
        source.settings = hash_list(hash_number(settings, mask_hash(&snapshot->secrets)), &only);
        list_secrets(acquisition, base->tree.notes);
        source.settings = hash_secrets(source.settings, acquisition);
    }
    acquisition->root = source.path;
    if (acquire(&base->tree, acquisition->request, &source, STAGE_BASE) < 0)
        return -1;
    if (!layout_has_git(&mount_plan->layout))
        return 0;
    list_secrets(acquisition, base->tree.notes);
    if (add_main_secrets(acquisition) < 0)
        return -1;
    settings = hash_secrets(settings, acquisition);
    acquisition->root = mount_plan->git.common;
    /* Each working tree sees other parts of the git directory. */
    source = (struct base_source){.path = mount_plan->git.common,
                                  .variant = mount_plan->project,
                                  .settings = hash_list(settings, &base->tree.notes[NOTE_TREES]),
                                  .hide = source.hide,
                                  .is_git_directory = true,
                                  .scan = scan_git,
                                  .graft = graft_objects,
                                  .tick = tick,
                                  .context = acquisition};
    return acquire(&base->git, acquisition->request, &source, STAGE_GIT_BASE);
}

static int mask_snapshot(struct project_base *base, const struct base_request *request)
{
    const struct mount_plan *mount_plan = request->mount_plan;
    AUTO_FREE char *hold = path_join(request->prefix, STAGE_BASE);
    AUTO_FREE char *name = path_join(request->prefix, STAGE_MASK_PREFIX "0");
    AUTO_CLOSE int project = open_directory(AT_FDCWD, mount_plan->project);
    AUTO_LAYERS struct layers layers = {0};
    AUTO_MASK struct mask mask = {0};
    if (project < 0 || !held_base_add_layers(request->run, hold, &layers))
        return fail_errno("cannot open the run's base");
    if (snapshot_mask_workspace(mount_plan, project, &layers, &mask, &base->secrets) < 0)
        return -1;
    if (mount_plan->base->sees_git) {
        strv_add(&base->secrets.repositories, "");
        mask_list_tracked(&base->secrets, project, &base->tree.notes[NOTE_TRACKED]);
    }
    if (mask_is_empty(&mask))
        return 0;
    base->mask_hash = mask_hash(&mask) | 1;
    return mask_write(&mask, project, request->run, name, request->owner);
}

static int hold_delivered(struct stored_base *base, const struct base_request *request, const char *key,
                          const char *name)
{
    AUTO_FREE char *hold = xformat(BASES_DIRECTORY "/%s/tree/" BASE_HOLD, key);
    if (!hold_read(request->state->fd, hold, &base->hold) ||
        linkat(request->state->fd, hold, request->run, name, 0) < 0)
        return fail_errno("cannot hold the run's base");
    return 0;
}

int project_base_acquire(struct project_base *base, const struct base_request *request)
{
    const struct delivery *delivery = request->mount_plan->delivery;
    if (delivery) {
        strv_add_all(&base->tree.notes[NOTE_TRACKED], &delivery->tracked);
        return delivery->has_git && hold_delivered(&base->git, request, DELIVERED_GIT, STAGE_GIT_BASE) < 0
                   ? -1
                   : hold_delivered(&base->tree, request, DELIVERED_TREE, STAGE_BASE);
    }
    uint64_t now = clock_now();
    struct acquisition acquisition = {request, &base->tree, now + CHECK_INTERVAL,
                                      .next_report = now + QUIET_TIME};
    int result = acquire_both(base, &acquisition);
    if (acquisition.has_open_line)
        fputs("\r\033[K", stderr);
    strv_free(&acquisition.secrets);
    free(acquisition.main_tree);
    if (result < 0)
        return -1;
    STRV_FOR_EACH (failure, &base->tree.notes[NOTE_FAILURES])
        say("%s", *failure);
    STRV_FOR_EACH (failure, &base->git.notes[NOTE_FAILURES])
        say("%s", *failure);
    strv_add_all(&base->secrets.hidden, &base->tree.notes[NOTE_HIDDEN]);
    strv_add_all(&base->secrets.scrubbed, &base->tree.notes[NOTE_SCRUBBED]);
    return request->mount_plan->layout.tree ? mask_snapshot(base, request) : 0;
}

void project_base_free(struct project_base *base)
{
    base_free(&base->tree);
    base_free(&base->git);
    mask_free(&base->secrets);
}
