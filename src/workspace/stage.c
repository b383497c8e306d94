#include "workspace/stage.h"

#include "base/dir.h"
#include "base/error.h"
#include "base/path.h"
#include "base/release.h"

static int give(int dir, const char *name, uid_t owner)
{
    return owner == (uid_t)-1 ? 0 : fchownat(dir, name, owner, owner, AT_SYMLINK_NOFOLLOW);
}

int stage_create(int run, int project, uid_t owner)
{
    static const char *const names[] = {STAGE_UPPER, STAGE_WORK, STAGE_HOME};
    FOR_EACH (name, names)
        if (mkdirat(run, *name, 0700) < 0 || give(run, *name, owner) < 0)
            return fail_errno("cannot make the run's %s directory", *name);

    /* The top of the writable layer is what the sandbox sees as the project's own directory. */
    struct stat top;
    if (fstat(project, &top) < 0 || fchmodat(run, STAGE_UPPER, top.st_mode & 0777, 0) < 0 ||
        utimensat(run, STAGE_UPPER, (struct timespec[]){top.st_atim, top.st_mtim}, 0) < 0)
        return fail_errno("cannot mirror the project's directory");
    return 0;
}

int stage_add_to_home(int run, const char *path, const char *text, uid_t owner)
{
    AUTO_STRV struct strv parts = {0};
    strv_split(&parts, path, "/");
    AUTO_CLOSE int dir = open_directory(run, STAGE_HOME);
    for (size_t i = 0; dir >= 0 && i + 1 < parts.count; i++) {
        AUTO_CLOSE int parent = dir;
        dir = make_beneath(parent, parts.items[i], 0700);
        if (dir >= 0 && give(parent, parts.items[i], owner) < 0)
            close_fd(&dir);
    }
    if (dir >= 0 && create_file(dir, path_name(path), 0600, text, strlen(text)) == 0)
        return give(dir, path_name(path), owner) < 0 ? fail_errno("cannot hand over ~/%s", path) : 0;
    return errno == EEXIST ? 0 : fail_errno("cannot write ~/%s for the sandbox", path);
}

void stage_hold(int run)
{
    static const char *const paths[] = {
        STAGE_UPPER,
        STAGE_HOME,
        STAGE_INVENTORY,
        STAGE_WORK,
        STAGE_WORK "/work",
        STAGE_WORK "/work/incompat",
        STAGE_WORK "/work/incompat/volatile",
    };
    FOR_EACH (path, paths) {
        /* Overlayfs makes its own directories with no permissions at all. */
        if (after_prefix(*path, STAGE_WORK "/") && fchmodat(run, *path, 0700, 0) < 0)
            return;
        release_later(openat(run, *path, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    }
}

int stage_remove(int run)
{
    AUTO_STRV struct strv names = {0};
    if (list_names(run, &names) < 0)
        return fail_errno("cannot list the run's directory");
    STRV_FOR_EACH (name, &names) {
        bool is_stage = streq(*name, STAGE_UPPER) || streq(*name, STAGE_WORK) ||
                        streq(*name, STAGE_INVENTORY) || streq(*name, STAGE_SOCKET) ||
                        after_prefix(*name, STAGE_MASK_PREFIX);
        if (is_stage && remove_tree(run, *name) < 0)
            return fail_errno("cannot remove the run's %s", *name);
    }
    unlinkat(run, STAGE_HOME, AT_REMOVEDIR);
    return 0;
}
