#include "trusted/wording/explain_path.h"

#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"
#include "trusted/sandbox/system_files.h"
#include "trusted/secrets/names.h"

/* The hidden link that leads to `path`, or NULL. */
static const char *find_link_to(const struct view *view, const struct mask *mask, const char *path)
{
    STRV_FOR_EACH (hidden, &mask->hidden) {
        AUTO_FREE char *link = path_join(view->path, *hidden);
        AUTO_FREE char *target = realpath(link, NULL);
        if (target && !streq(link, path) && streq(target, path))
            return *hidden;
    }
    return NULL;
}

static void explain_hiding(const struct mount_plan *mount_plan, const struct view *view,
                           const struct mask *mask, const char *hidden, struct buf *why)
{
    const struct role *role = &mount_plan->policy->role;
    AUTO_FREE char *path = path_join(view->path, hidden);
    const char *pattern = hiding_pattern(&role->hide, hidden, KIND_ANY);
    const char *link = is_secret_file(path) ? NULL : find_link_to(view, mask, path);
    if (pattern) {
        buf_printf(why, "%s %s the hide pattern %s (%s)", hidden,
                   pattern_covers(pattern, hidden) ? "matches" : "is named like a copy of what matches",
                   pattern, role_origin(role, "hide", pattern));
        return;
    }
    if (link) {
        buf_printf(why, "%s is hidden, since the hidden link %s leads to it", hidden, link);
        return;
    }
    if (view->kind == VIEW_GIT) {
        buf_printf(why, "%s is hidden, as a secret or as another working tree's", hidden);
        return;
    }
    buf_printf(why, "%s is hidden, as %s", hidden,
               is_private_path(&mount_plan->private_paths, path)
                   ? "a key that the policy names"
                   : "a secret; if it is none, list it under 'reveal'");
}

static int explain_view(const struct mount_plan *mount_plan, const struct view *view, const char *below,
                        struct buf *why)
{
    const struct role *role = &mount_plan->policy->role;
    AUTO_MASK struct mask mask = {0};
    AUTO_CLOSE int root = view->is_directory ? open_directory(AT_FDCWD, view->path) : -1;
    if (view->is_directory && (root < 0 || mount_plan_scan(mount_plan, view, root, &mask) < 0))
        return root < 0 ? fail_errno("cannot open %s", view->path) : -1;
    STRV_FOR_EACH (hidden, &mask.hidden) {
        if (path_below(below, *hidden)) {
            explain_hiding(mount_plan, view, &mask, *hidden, why);
            return REACH_NONE;
        }
    }
    if (view->kind >= VIEW_GIT && is_secret_path(below, KIND_ANY) && !patterns_cover(&role->reveal, below) &&
        faccessat(root, below, F_OK, AT_SYMLINK_NOFOLLOW) < 0) {
        buf_printf(why, "%s does not exist, and would be hidden as a secret if it did", below);
        return REACH_NONE;
    }
    bool writable = view->kind >= VIEW_GIT && role->choices[CHOICE_CAPABILITY] != CAPABILITY_READ;
    if (view->kind == VIEW_WORKSPACE)
        buf_printf(why, "it is in the workspace, and the capability is %s (%s)%s",
                   role_choice(role, CHOICE_CAPABILITY), role_origin(role, "capability", NULL) ?: "built in",
                   writable ? "; writes go to a copy" : "");
    else if (view->kind == VIEW_GIT)
        buf_printf(why, "it is in the project's git directory, which the sandbox has at " SANDBOX_GIT "%s",
                   writable ? "; writes go to a copy" : "");
    else if (view->kind != VIEW_GRANT)
        buf_printf(why, "it is in %s, %s", view->path,
                   view->kind == VIEW_SYSTEM ? "which is the system's"
                                             : "a toolchain that your PATH leads to");
    STRV_FOR_EACH (grant, &role->read) {
        AUTO_FREE char *real = view->kind == VIEW_GRANT && !why->length ? realpath(*grant, NULL) : NULL;
        if (real && streq(real, view->path))
            buf_printf(why, "%s is granted (%s)", *grant, role_origin(role, "read", *grant));
    }
    if (view->has_layer)
        buf_puts(why, "; what is written there is thrown away");
    if (strv_contains(&mask.scrubbed, below))
        buf_puts(why, "; its credentials are removed");
    return writable || view->has_layer ? REACH_WRITE : REACH_READ;
}

static const struct view *view_of(const struct mount_plan *mount_plan, const char *path)
{
    const struct view *nearest = NULL;
    for (const struct view *view = mount_plan->layout.views;
         view < mount_plan->layout.views + mount_plan->layout.count; view++)
        if (path_below(path, view->path) &&
            (!nearest || (nearest->kind != VIEW_WORKSPACE && strlen(view->path) >= strlen(nearest->path))))
            nearest = view;
    return nearest;
}

int explain_path(const struct mount_plan *mount_plan, const char *path, struct buf *why)
{
    const char *const own[] = {
        mount_plan->layout.home, SANDBOX_HOME, SANDBOX_OUT, "/tmp", "/var/tmp", "/dev/shm"};
    static const char *const made[] = {SANDBOX_NOTES, SANDBOX_IN,    "/dev",       "/proc",
                                       "/sys",        "/etc/passwd", "/etc/group", "/etc/hosts"};
    const char *inside =
        path_below(mount_plan->project, SANDBOX_WORKSPACE) && layout_has_own_paths(&mount_plan->layout)
            ? NULL
            : path_below(path, SANDBOX_WORKSPACE);
    const char *in_git = mount_plan->git.common ? path_below(path, SANDBOX_GIT) : NULL;
    AUTO_FREE char *on_host = inside   ? path_join(mount_plan->project, inside)
                              : in_git ? path_join(mount_plan->git.common, in_git)
                                       : xstrdup(path);
    AUTO_FREE char *real = realpath(on_host, NULL);
    /* A link that is hidden leads nowhere, so the path counts both as given and as it resolves. */
    const struct view *given = view_of(mount_plan, on_host), *resolved = view_of(mount_plan, real ?: on_host);
    int reach = given && real && !streq(real, on_host)
                    ? explain_view(mount_plan, given, path_below(on_host, given->path), why)
                    : REACH_READ;
    if (reach <= REACH_NONE)
        return reach;
    buf_resize(why, 0);
    if (resolved)
        return explain_view(mount_plan, resolved, path_below(real ?: on_host, resolved->path), why);
    FOR_EACH (place, made) {
        if (path_below(path, *place) && !path_below(path, "/dev/shm")) {
            buf_printf(why, "cordon makes the sandbox's %s, which is not the host's", *place);
            return REACH_READ;
        }
    }
    if (system_file_is_public(path)) {
        buf_puts(why,
                 "it is one of the system's files that everyone may read; any credential in it is removed");
        return REACH_READ;
    }
    FOR_EACH (place, own) {
        if (streq(path, *place) || (path_below(path, *place) && !real)) {
            buf_printf(why, "the sandbox has a %s of its own, with none of the host's files", *place);
            return REACH_WRITE;
        }
    }
    buf_puts(why, "nothing grants the host's file at this path. To grant one: --read PATH");
    return REACH_NONE;
}
