/* Mounting the workspace, the home, and what the sandbox may read of the host. */
#include "trusted/container/enter.h"

#include "common/base/dir.h"
#include "common/base/path.h"
#include "trusted/workspace/stage.h"

#include <sys/mount.h>

struct sources {
    int stage;
    int tree; /* the snapshot's, or -1 */
};

static void add_lower_if_there(struct overlay *overlay, int dir, const char *name)
{
    if (dir >= 0 && faccessat(dir, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        overlay_add_lower(overlay, dir, name);
}

/* Returns a mount of the workspace or the git directory: the run's layer over its base. */
static int build_on_base(const struct view *view, const struct sources *from, struct message *handed)
{
    bool is_git = view->kind == VIEW_GIT;
    struct overlay overlay = {.dir = from->stage,
                              .upper = is_git ? STAGE_GIT_UPPER : STAGE_UPPER,
                              .work = is_git ? STAGE_GIT "/" STAGE_WORK : STAGE_WORK};
    AUTO_STRV struct strv layers = {0};
    AUTO_CLOSE int store = mount_reach(handed->fd_count ? &handed->fds[0] : NULL, handed->body);
    if (store < 0)
        return fail_errno("cannot open the run's base");
    strv_split(&layers, handed->body + strlen(handed->body) + 1, ":");
    if (handed->value & VIEW_IS_MASKED)
        overlay_add_lower(&overlay, from->stage, STAGE_MASK_PREFIX "0");
    STRV_FOR_EACH (layer, &layers)
        overlay_add_lower(&overlay, store, *layer);
    if (!is_git && from->tree >= 0)
        overlay_add_lower(&overlay, from->tree, LAYER_WORKSPACE);
    int tree = overlay_mount(&overlay);
    return tree < 0 ? overlay_failure(view->path) : tree;
}

/* Makes the layer that takes a view's writes. Its top is what the sandbox sees as the directory itself. */
static int mount_with_layer(const struct layout *layout, size_t index, int lower, struct overlay *overlay)
{
    struct stat top;
    AUTO_FREE char *name = layout_layer_name(layout, index);
    AUTO_FREE char *upper = path_join(STAGE_LAYERS, name);
    AUTO_FREE char *work = xformat(STAGE_SYSTEM "/work-%zu", index);
    AUTO_CLOSE int made = make_beneath(overlay->dir, upper, 0755);
    if (made < 0 || fstat(lower, &top) < 0 ||
        utimensat(overlay->dir, upper, (struct timespec[]){top.st_atim, top.st_mtim}, 0) < 0)
        return -1;
    struct overlay layered = {overlay->lowers, overlay->dir, upper, work};
    overlay->lowers = (struct buf){0};
    return overlay_make_and_mount(&layered);
}

static int clone_view(const struct view *view)
{
    int tree = open_tree(AT_FDCWD, view->path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    return tree < 0 ? fail_errno("cannot mount %s", view->path) : tree;
}

/* Returns a mount of any other view, with its mask and all other layers that lie over it. */
static int build_view(const struct entry *entry, const struct sources *from, size_t index,
                      struct message *handed)
{
    const struct view *view = &entry->spec->layout->views[index];
    int *given = handed->fd_count ? &handed->fds[0] : NULL;
    AUTO_FREE char *mask = container_mask_name(index);
    AUTO_FREE char *pinned = xformat(LAYER_HOST "%s", view->path);
    AUTO_FREE char *upper = path_join(STAGE_SYSTEM, pinned);
    AUTO_FREE char *work = xformat(STAGE_SYSTEM "/work-%zu", index);
    struct overlay overlay = {.dir = from->stage};
    if (handed->value & VIEW_IS_MASKED)
        overlay_add_lower(&overlay, from->stage, mask);
    if (view->kind == VIEW_SYSTEM)
        add_lower_if_there(&overlay, from->tree, pinned);
    bool is_set_up = entry_may_set_up(entry, view), has_layer = view->has_layer && entry->jail < 0;
    bool needs_overlay = is_set_up || overlay.lowers.length;
    if (!needs_overlay && !has_layer)
        return given ? take_fd(given) : clone_view(view);
    if (is_set_up) {
        overlay.upper = upper;
        overlay.work = work;
    }
    AUTO_CLOSE int lower = mount_reach(given, view->path);
    overlay_add_lower(&overlay, lower, "");
    int tree = -1;
    if (lower >= 0 && has_layer)
        tree = mount_with_layer(entry->spec->layout, index, lower, &overlay);
    else if (lower >= 0)
        tree = is_set_up ? overlay_make_and_mount(&overlay) : overlay_mount(&overlay);
    if (tree >= 0 || needs_overlay || given)
        return tree < 0 ? overlay_failure(view->path) : tree;
    /* No overlay can lie over a toolchain with a mount inside. It does without a layer, and is only read. */
    entry->spec->layout->views[index].has_layer = false;
    return clone_view(view);
}

struct built_view {
    int tree;
    bool hides_tracked;
};

static int receive_view(const struct entry *entry, const struct sources *from, size_t index,
                        struct built_view *built)
{
    const struct view *view = &entry->spec->layout->views[index];
    AUTO_MESSAGE struct message handed;
    if (message_expect(entry->channel, CONTAINER_VIEW, 0, &handed) < 0)
        return -1;
    built->hides_tracked = handed.value & VIEW_HIDES_TRACKED;
    if (view->kind == VIEW_WORKSPACE && entry->spec->is_copy) {
        built->tree = open_tree(from->stage, STAGE_UPPER, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
        return built->tree < 0 ? fail_errno("cannot mount %s", view->path) : 0;
    }
    built->tree =
        view->kind >= VIEW_GIT ? build_on_base(view, from, &handed) : build_view(entry, from, index, &handed);
    return built->tree < 0 ? -1 : 0;
}

/* `writable_mount` may be NULL. */
static int attach_view(const struct entry *entry, const struct view *view, struct built_view built,
                       uint64_t attributes, int *writable_mount)
{
    AUTO_CLOSE int tree = built.tree;
    if (mount_attach(tree, view_place(entry->spec->layout, view), view->is_directory, attributes) < 0)
        return fail_errno("cannot mount %s", view->path);
    if (!writable_mount || !built.hides_tracked || !entry->spec->read_only)
        return 0;
    *writable_mount = open_tree(tree, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    return *writable_mount < 0 ? fail_errno("cannot mount %s a second time", view->path) : 0;
}

/*
 * A guest's workspace is moved away, so an empty directory has to stay beneath it. That must be nowhere else
 * in the share: a guest that finds one directory at two paths moves it, with what it has mounted there.
 */
static int cover_with_nothing(const char *path)
{
    AUTO_CLOSE int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    AUTO_CLOSE int empty = fsmount(context, FSMOUNT_CLOEXEC, 0);
    return mount_attach(empty, path, true, MOUNT_PLAIN | MOUNT_ATTR_RDONLY);
}

/* Where the project lies inside another view, the workspace is all that keeps the live files from sight. */
static int attach_workspace(struct entry *entry, struct built_view built)
{
    const struct container_spec *spec = entry->spec;
    const struct layout *layout = spec->layout;
    bool is_inside_view = layout_covers(layout, layout->workspace);
    if (is_inside_view && entry->jail >= 0 && cover_with_nothing(layout->workspace) < 0)
        return fail_errno("cannot cover %s", layout->workspace);
    /* Landlock's rule for that view would let an earlier agent's programs start. */
    bool bars_programs = is_inside_view && spec->read_only && spec->has_earlier_changes;
    return attach_view(entry, &layout->views[0], built, MOUNT_PLAIN | (bars_programs ? MOUNT_ATTR_NOEXEC : 0),
                       &entry->writable_mount);
}

static int mount_from_stage(int stage, const char *name, const char *path)
{
    AUTO_CLOSE int tree = open_tree(stage, name, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (tree < 0 || mount_attach(tree, path, true, MOUNT_PLAIN) < 0)
        return fail_errno("cannot mount the sandbox's %s", path);
    return 0;
}

static int mount_home(const struct entry *entry, const struct sources *from)
{
    const struct layout *layout = entry->spec->layout;
    if (layout->is_setup) /* the home is then part of the root, and so of the snapshot */
        return 0;
    if (entry->jail >= 0) { /* the guest mounts its own */
        AUTO_CLOSE int place = make_beneath(AT_FDCWD, layout->home, 0755);
        return place < 0 ? fail_errno("cannot make %s", layout->home) : 0;
    }
    if (layout->has_home)
        return snapshot_home_mount(from->stage, from->tree);
    return mount_from_stage(from->stage, STAGE_HOME, layout->home);
}

static int mount_host_system(const struct entry *entry)
{
    AUTO_MESSAGE struct message handed;
    if (message_expect(entry->channel, CONTAINER_SYSTEM, 0, &handed) < 0)
        return -1;
    AUTO_CLOSE int copy = mount_reach(handed.fd_count ? &handed.fds[0] : NULL, handed.body);
    return copy < 0 ? fail_errno("cannot open the copy of the system's files") : system_mount(entry, copy);
}

/*
 * The workspace is built first, while the supervisor looks at the system's files. It is mounted last, since
 * it may lie inside anything else.
 */
static int mount_all(struct entry *entry, const struct sources *from)
{
    const struct layout *layout = entry->spec->layout;
    struct built_view workspace, other;
    if ((layout->tree && snapshot_root_mount(entry, from->stage, from->tree) < 0) ||
        mount_from_stage(from->stage, STAGE_OUT, SANDBOX_OUT) < 0 ||
        (entry->spec->has_inputs && mount_from_stage(from->stage, STAGE_IN, SANDBOX_IN) < 0) ||
        receive_view(entry, from, 0, &workspace) < 0 || (!layout->tree && mount_host_system(entry) < 0) ||
        mount_home(entry, from) < 0)
        return -1;
    for (size_t i = 1; i < layout->count; i++) {
        const struct view *view = &layout->views[i];
        int *writable_mount = view->kind == VIEW_GIT ? &entry->git_writable_mount : NULL;
        if (receive_view(entry, from, i, &other) < 0 ||
            attach_view(entry, view, other, MOUNT_PLAIN, writable_mount) < 0)
            return -1;
    }
    return attach_workspace(entry, workspace);
}

int views_mount(struct entry *entry)
{
    const struct layout *layout = entry->spec->layout;
    AUTO_MESSAGE struct message handed;
    if (message_expect(entry->channel, CONTAINER_STAGE, 0, &handed) < 0)
        return -1;
    AUTO_CLOSE int stage = mount_reach(handed.fd_count ? &handed.fds[0] : NULL, entry->spec->stage);
    AUTO_CLOSE int tree =
        layout->tree ? mount_reach(handed.fd_count ? &handed.fds[1] : NULL, layout->tree) : -1;
    if (stage < 0 || (layout->tree && tree < 0))
        return fail_errno("cannot open the %s", stage < 0 ? "run's directory" : "snapshot");
    if (mount_all(entry, &(struct sources){stage, tree}) < 0 || notes_cover_files(entry) < 0)
        return -1;
    if (entry->spec->lent_directories)
        entry->lent[COUNT(entry->lent) - 1] = fcntl(stage, F_DUPFD_CLOEXEC, 0);
    return entry->jail < 0 ? 0 : jail_arrange(entry, stage, tree);
}
