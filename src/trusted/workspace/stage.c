#include "trusted/workspace/stage.h"

#include "common/base/deferred_close.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"
#include "trusted/record/approval.h"
#include "trusted/workspace/held_base.h"

static int set_owner(int dir, const char *name, uid_t owner)
{
    return owner == (uid_t)-1 ? 0 : fchownat(dir, name, owner, owner, AT_SYMLINK_NOFOLLOW);
}

int stage_create(int run, int project, uid_t owner)
{
    static const char *const names[] = {STAGE_UPPER, STAGE_WORK, STAGE_HOME, STAGE_OUT};
    FOR_EACH (name, names)
        if (mkdirat(run, *name, 0700) < 0 || set_owner(run, *name, owner) < 0)
            return fail_errno("cannot make the run's %s directory", *name);

    /* The top of the writable layer is what the sandbox sees as the project's own directory. */
    struct stat top;
    if (fstat(project, &top) < 0 || fchmodat(run, STAGE_UPPER, top.st_mode & 0777, 0) < 0 ||
        utimensat(run, STAGE_UPPER, (struct timespec[]){top.st_atim, top.st_mtim}, 0) < 0)
        return fail_errno("cannot mirror the project's directory");
    return 0;
}

int stage_create_for_git(int run, uid_t owner)
{
    static const char *const names[] = {STAGE_GIT, STAGE_GIT_UPPER, STAGE_GIT "/" STAGE_WORK};
    FOR_EACH (name, names)
        if (mkdirat(run, *name, 0700) < 0 || set_owner(run, *name, owner) < 0)
            return fail_errno("cannot make the run's %s directory", *name);
    return 0;
}

bool stage_open_lower(int run, const char *prefix, int snapshot, struct layers *lower)
{
    AUTO_FREE char *mask = path_join(prefix, STAGE_MASK_PREFIX "0");
    AUTO_FREE char *base = path_join(prefix, STAGE_BASE);
    if ((snapshot < 0 || layers_add(lower, run, mask) == 0 || errno == ENOENT) &&
        held_base_add_layers(run, base, lower) &&
        (snapshot < 0 || layers_add(lower, snapshot, LAYER_WORKSPACE) == 0))
        return true;
    layers_close(lower);
    return false;
}

static int copy_from_run(struct tree_copy *copy, int other_run, const char *name, int run, const char *path)
{
    AUTO_CLOSE int to = make_beneath(run, path, 0755);
    int result = to < 0 ? -1 : tree_copy(copy, other_run, name, to);
    strv_free(&copy->left_out);
    if (result == 0 || errno != EDQUOT)
        return result == 0 ? 0 : fail_errno("cannot copy its %s directory", name);
    fail("its %s directory is larger than the disk limit", name);
    return fail_remedy("Raise it with --limit disk=SIZE.");
}

int stage_inherit(int run, int earlier_run, uid_t owner, uint64_t max_bytes)
{
    struct tree_copy copy = {.use = TREE_EXACT_COPY, .owner = owner, .budget = max_bytes};
    if (copy_from_run(&copy, earlier_run, STAGE_HOME, run, STAGE_HOME) < 0)
        return -1;
    return copy_from_run(&copy, earlier_run, STAGE_OUT, run, STAGE_OUT);
}

int stage_add_directory(int run, const char *path, const char *directory, uid_t owner, uint64_t max_bytes)
{
    struct tree_copy copy = {.use = TREE_EXACT_COPY, .owner = owner, .budget = max_bytes};
    AUTO_FREE char *above = path_parent(directory);
    AUTO_CLOSE int parent = open_directory(AT_FDCWD, above);
    return parent < 0 ? fail_errno("cannot open %s", above)
                      : copy_from_run(&copy, parent, path_name(directory), run, path);
}

int stage_add_input(int run, int other_run, const char *name, struct tree_copy *copy)
{
    AUTO_FREE char *path = path_join(STAGE_IN, name);
    return copy_from_run(copy, other_run, STAGE_OUT, run, path);
}

/*
 * Opens the directory `name`, making it if need be. With `replace`, an obstacle is removed first: an earlier
 * run could otherwise block the file, and supply its own instructions to the next run.
 */
static int ensure_directory(int parent, const char *name, bool replace)
{
    struct stat status;
    if (replace && fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
        int cleared = S_ISDIR(status.st_mode) ? fchmodat(parent, name, status.st_mode | 0700, 0)
                                              : unlinkat(parent, name, 0);
        if (cleared < 0)
            return -1;
    }
    return make_beneath(parent, name, 0700);
}

int stage_add_to_home(int run, const char *path, const char *text, size_t length, bool replace, uid_t owner)
{
    AUTO_STRV struct strv parts = {0};
    strv_split(&parts, path, "/");
    AUTO_CLOSE int dir = open_directory(run, STAGE_HOME);
    for (size_t i = 0; dir >= 0 && i + 1 < parts.count; i++) {
        AUTO_CLOSE int parent = dir;
        dir = ensure_directory(parent, parts.items[i], replace);
        if (dir >= 0 && set_owner(parent, parts.items[i], owner) < 0)
            close_fd(&dir);
    }
    if (dir >= 0 && (!replace || remove_tree(dir, path_name(path)) == 0) &&
        create_file(dir, path_name(path), 0600, text, length) == 0)
        return set_owner(dir, path_name(path), owner) < 0 ? fail_errno("cannot hand over ~/%s", path) : 0;
    return errno == EEXIST && !replace ? 0 : fail_errno("cannot write ~/%s for the sandbox", path);
}

int stage_make_way(int run, const char *home, const struct strv *places)
{
    STRV_FOR_EACH (place, places) {
        AUTO_STRV struct strv parts = {0};
        strv_split(&parts, path_below(*place, home), "/");
        AUTO_CLOSE int dir = open_directory(run, STAGE_HOME);
        for (size_t i = 0; dir >= 0 && i < parts.count; i++) {
            AUTO_CLOSE int parent = dir;
            bool is_directory = i + 1 < parts.count || has_suffix(*place, "/");
            dir = is_directory ? open_beneath(parent, parts.items[i], O_PATH | O_DIRECTORY) : -1;
            if (dir < 0 ? remove_tree(parent, parts.items[i]) < 0 : change_mode(dir, 0755) < 0)
                return fail_errno("cannot make way for %s", *place);
        }
    }
    return 0;
}

/* Removes a link, an empty file or an empty directory. */
static int remove_place(int home, const char *path)
{
    const char *name;
    struct stat status;
    AUTO_CLOSE int dir = open_parent(home, path, &name);
    if (dir < 0 || fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        (S_ISREG(status.st_mode) && status.st_size))
        return -1;
    return unlinkat(dir, name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0);
}

void stage_remove_from_home(int run, const char *path)
{
    const char *name;
    AUTO_FREE char *above = xstrdup(path);
    AUTO_CLOSE int home = open_directory(run, STAGE_HOME);
    AUTO_CLOSE int dir = open_parent(home, path, &name);
    for (int result = dir < 0 ? -1 : remove_tree(dir, name); result == 0 && strchr(above, '/');) {
        *strrchr(above, '/') = '\0';
        result = remove_place(home, above);
    }
}

void stage_clear_places(int run, const char *home, const struct strv *places)
{
    AUTO_CLOSE int top = places->count ? open_directory(run, STAGE_HOME) : -1;
    STRV_FOR_EACH (place, places) {
        AUTO_FREE char *path = xstrdup(path_below(*place, home));
        if (has_suffix(path, "/"))
            path[strlen(path) - 1] = '\0';
        for (char *slash; remove_place(top, path) == 0 && (slash = strrchr(path, '/'));)
            *slash = '\0';
    }
}

void stage_hold(int run)
{
    static const char *const paths[] = {
        STAGE_UPPER,
        STAGE_HOME,
        STAGE_OUT,
        STAGE_WORK,
        STAGE_WORK "/work",
        STAGE_WORK "/work/incompat",
        STAGE_WORK "/work/incompat/volatile",
    };
    FOR_EACH (path, paths) {
        /* Overlayfs makes its own directories with no permissions at all. */
        if (after_prefix(*path, STAGE_WORK "/") && fchmodat(run, *path, 0700, 0) < 0)
            return;
        close_later(openat(run, *path, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    }
}

bool stage_has_results(int run)
{
    AUTO_LISTING struct listing listing = {0};
    AUTO_CLOSE int out = open_directory(run, STAGE_OUT);
    if (out < 0)
        return errno == EACCES; /* The sandbox made it unreadable, so it may hold anything. */
    return listing_read(&listing, out) < 0 || listing_next(&listing);
}

static bool is_part_of_stage(const char *name)
{
    /* The last two are only in the stage of a run that version 0.1.0 began. */
    static const char *const names[] = {STAGE_UPPER,  STAGE_WORK,  STAGE_IN,       STAGE_SOCKET,
                                        STAGE_GIT,    STAGE_BASE,  STAGE_GIT_BASE, STAGE_SYSTEM,
                                        STAGE_PAUSED, "inventory", "current"};
    static const char *const prefixes[] = {STAGE_VM,   STAGE_BASELINE, STAGE_MASK_PREFIX, STAGE_CHECKPOINT,
                                           STAGE_SYNC, STAGE_PARCEL,   APPROVAL_PREFIX};
    FOR_EACH (one, names)
        if (streq(name, *one))
            return true;
    FOR_EACH (prefix, prefixes)
        if (after_prefix(name, *prefix))
            return true;
    return false;
}

int stage_remove(int run)
{
    AUTO_STRV struct strv names = {0};
    if (list_names(run, &names) < 0)
        return fail_errno("cannot list the run's directory");
    STRV_FOR_EACH (name, &names)
        if (is_part_of_stage(*name) && remove_tree(run, *name) < 0)
            return fail_errno("cannot remove the run's %s", *name);
    unlinkat(run, STAGE_HOME, AT_REMOVEDIR);
    unlinkat(run, STAGE_OUT, AT_REMOVEDIR);
    return 0;
}
