/* Mounting the workspace, the home, and what the sandbox may read of the host. */
#include "container/enter.h"

#include "base/dir.h"
#include "base/path.h"
#include "workspace/stage.h"

#include <stdio.h>
#include <sys/mount.h>

/* Returns a descriptor for `path` that overlayfs will accept: one on a mount in this namespace. */
static int reach(struct message *handed, const char *path)
{
    if (handed->fd_count == 0)
        return open(path, O_PATH | O_CLOEXEC);
    /* It is parked in the old root, and goes when that does. Nothing needs /dev by its path any more. */
    if (move_mount(handed->fds[0], "", AT_FDCWD, "/dev", MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return -1;
    return take_fd(&handed->fds[0]);
}

/* Layers are named by descriptor, so that no character in a path can be taken for an option. */
static int make_overlay(int stage, const char *mask, int lower, enum view_kind kind)
{
    bool writable = kind >= VIEW_GIT;
    const char *within = kind == VIEW_GIT ? STAGE_GIT "/" : "";
    AUTO_FREE char *layers = mask ? xformat("/proc/self/fd/%d/%s:/proc/self/fd/%d", stage, mask, lower)
                                  : xformat("/proc/self/fd/%d", lower);
    AUTO_FREE char *upper = xformat("/proc/self/fd/%d/%s" STAGE_UPPER, stage, within);
    AUTO_FREE char *work = xformat("/proc/self/fd/%d/%s" STAGE_WORK, stage, within);
    AUTO_CLOSE int context = fsopen("overlay", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_FLAG, "userxattr", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "lowerdir", layers, 0) < 0)
        return -1;
    /* Without "volatile", unmounting would flush the whole file system that holds the state directory. */
    if (writable && (fsconfig(context, FSCONFIG_SET_STRING, "upperdir", upper, 0) < 0 ||
                     fsconfig(context, FSCONFIG_SET_STRING, "workdir", work, 0) < 0 ||
                     fsconfig(context, FSCONFIG_SET_FLAG, "volatile", NULL, 0) < 0))
        return -1;
    if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC, 0);
}

static int overlay_failure(const struct view *view)
{
    fail_errno("cannot lay an overlay over %s", view->path);
    if (errno == ENODEV)
        return fail_remedy("Load the kernel's overlay file system: sudo modprobe overlay");
    return fail_remedy(
        "No other file system may be mounted below it. The state directory must be on a local file "
        "system with extended attributes, and not on an overlay or NFS: set CORDON_STATE_DIR.");
}

/* The place is made without following links, since an earlier run may have left one in the home. */
static int attach(int tree, const char *path, bool is_directory)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_CLOSE int dir = make_beneath(AT_FDCWD, parent, 0755);
    const char *name = path_name(path);
    if (dir < 0 || ((is_directory ? mkdirat(dir, name, 0755) : mknodat(dir, name, S_IFREG | 0444, 0)) < 0 &&
                    errno != EEXIST))
        return -1;
    AUTO_CLOSE int place = open_beneath(dir, name, O_PATH);
    struct mount_attr plain = {.attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, .propagation = MS_PRIVATE};
    if (place < 0 || mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &plain, sizeof plain) < 0)
        return -1;
    return move_mount(tree, "", place, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

static int mount_view(struct entry *entry, int stage, size_t index)
{
    const struct view *view = &entry->spec->layout->views[index];
    AUTO_MESSAGE struct message handed;
    if (message_expect(entry->channel, CONTAINER_VIEW, 0, &handed) < 0)
        return -1;
    bool is_workspace = view->kind == VIEW_WORKSPACE;
    AUTO_CLOSE int tree = -1;
    if (is_workspace && entry->spec->is_copy) {
        tree = open_tree(stage, STAGE_UPPER, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    } else if (handed.value || view->kind >= VIEW_GIT) {
        AUTO_FREE char *mask = handed.value ? container_mask_name(index) : NULL;
        AUTO_CLOSE int lower = reach(&handed, view->path);
        tree = lower < 0 ? -1 : make_overlay(stage, mask, lower, view->kind);
        if (tree < 0)
            return overlay_failure(view);
    } else {
        tree = handed.fd_count
                   ? take_fd(&handed.fds[0])
                   : open_tree(AT_FDCWD, view->path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    }
    if (tree < 0 || attach(tree, view_place(view), view->is_directory) < 0)
        return fail_errno("cannot mount %s", view->path);
    int *twin = is_workspace ? &entry->twin : &entry->git_twin;
    if (view->kind >= VIEW_GIT && handed.value && entry->spec->read_only &&
        (*twin = open_tree(tree, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH)) < 0)
        return fail_errno("cannot mount %s a second time", view->path);
    return 0;
}

static int mount_from_stage(int stage, const char *name, const char *path)
{
    AUTO_CLOSE int tree = stage < 0 ? -1 : open_tree(stage, name, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return tree < 0 || attach(tree, path, true) < 0 ? fail_errno("cannot mount the sandbox's %s", path) : 0;
}

int views_mount(struct entry *entry)
{
    AUTO_MESSAGE struct message handed;
    if (message_expect(entry->channel, CONTAINER_STAGE, 0, &handed) < 0)
        return -1;
    AUTO_CLOSE int stage = reach(&handed, entry->spec->stage);
    if (mount_from_stage(stage, STAGE_HOME, SANDBOX_HOME) < 0 ||
        mount_from_stage(stage, STAGE_OUT, SANDBOX_OUT) < 0 ||
        (entry->spec->has_inputs && mount_from_stage(stage, STAGE_IN, SANDBOX_IN) < 0))
        return -1;
    for (size_t i = 0; i < entry->spec->layout->count; i++)
        if (mount_view(entry, stage, i) < 0)
            return -1;
    return 0;
}
