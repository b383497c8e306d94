/* Starting a run from where an earlier one stopped: its changes become the overlay's writable layer. */
#include "trusted/workspace/stage.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"

#include <sys/sysmacros.h>

struct restore {
    const struct layers *lower;
    uid_t owner;
    bool has_stand_ins;
    int upper;
    /* the directories made, parents first, and the mode that each is to get */
    struct strv directories, modes;
};

static int set_owner_and_time(int dir, const char *name, uid_t owner, uint64_t modified)
{
    struct timespec time = {(time_t)(modified / SECOND), (long)(modified % SECOND)};
    if (owner != (uid_t)-1 && fchownat(dir, name, owner, owner, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return modified ? utimensat(dir, name, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW) : 0;
}

static int make_directory(struct restore *restore, const char *path, mode_t mode)
{
    const char *name;
    AUTO_CLOSE int dir = open_parent(restore->upper, path, &name);
    if (dir < 0 || mkdirat(dir, name, 0700) < 0)
        return errno == EEXIST ? 0 : -1;
    strv_add(&restore->directories, path);
    strv_take(&restore->modes, xformat("%o", mode));
    return set_owner_and_time(dir, name, restore->owner, 0);
}

static int make_parents(struct restore *restore, const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    for (char *slash = copy; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        struct stat status;
        bool is_there = layers_stat(restore->lower, copy, &status) == 0 && S_ISDIR(status.st_mode);
        if (make_directory(restore, copy, is_there ? status.st_mode & 0777 : 0755) < 0)
            return -1;
    }
    return 0;
}

/* What a capture leaves out again, for the same reason. */
static int make_stand_in(int dir, const char *name, enum withheld withheld)
{
    if (withheld != WITHHELD_OVERSIZE)
        return mkfifoat(dir, name, 0600);
    AUTO_CLOSE int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? -1 : ftruncate(fd, 2 * (off_t)STAGE_MAX_HOLE_BYTES);
}

static int restore_change(struct restore *restore, const struct change *change)
{
    struct stat status;
    /* A whiteout with nothing under it would show in listings. */
    if ((change->new.type == ENTRY_SPECIAL && !restore->has_stand_ins) ||
        (change->new.type == ENTRY_NONE &&layers_stat(restore->lower, change->path, &status) < 0))
        return 0;
    if (make_parents(restore, change->path) < 0)
        return fail_errno("cannot make its directory");
    if (change->new.type == ENTRY_DIRECTORY) {
        if (make_directory(restore, change->path, change->new.mode) < 0)
            return fail_errno("cannot create it");
        return 0;
    }
    const char *name;
    AUTO_CLOSE int dir = open_parent(restore->upper, change->path, &name);
    if (change->new.type == ENTRY_SPECIAL)
        return make_stand_in(dir, name, change->withheld) < 0 ? fail_errno("cannot create it") : 0;
    if (change->new.type == ENTRY_NONE)
        return mknodat(dir, name, S_IFCHR, makedev(0, 0)) < 0 ? fail_errno("cannot mark it deleted") : 0;
    if (version_extract(&change->new, dir, name) < 0)
        return -1;
    if (set_owner_and_time(dir, name, restore->owner, change->new.modified) < 0)
        return fail_errno("cannot hand it over");
    return 0;
}

static int restore_all(struct restore *restore, const struct changeset *set)
{
    const char *covered = NULL; /* a path that is no directory any more, so that nothing is below it */
    CHANGESET_FOR_EACH (change, set) {
        if (covered && path_below(change->path, covered))
            continue;
        covered = change->new.type == ENTRY_DIRECTORY ? NULL : change->path;
        if (restore_change(restore, change) < 0)
            return fail_context("%s", change->path);
    }
    for (size_t i = restore->directories.count; i-- > 0;) {
        const char *path = restore->directories.items[i];
        AUTO_CLOSE int dir = open_beneath(restore->upper, path, O_RDONLY | O_DIRECTORY);
        if (dir < 0 || fchmod(dir, (mode_t)strtoul(restore->modes.items[i], NULL, 8)) < 0)
            return fail_errno("%s", path);
    }
    return 0;
}

static int restore_layer(struct restore restore, int run, const char *layer, const struct changeset *set)
{
    AUTO_CLOSE int upper = open_directory(run, layer);
    restore.upper = upper;
    int result = upper < 0 ? fail_errno("cannot open the workspace") : restore_all(&restore, set);
    strv_free(&restore.directories);
    strv_free(&restore.modes);
    return result;
}

int stage_restore(int run, const struct changeset *set, const struct layers *lower, const struct layers *git,
                  uid_t owner, bool with_stand_ins)
{
    AUTO_CHANGESET struct changeset in_tree = {0};
    AUTO_CHANGESET struct changeset in_git = {0};
    CHANGESET_FOR_EACH (change, set) {
        const char *inner = git->count ? after_prefix(change->path, ".git/") : NULL;
        if (!change->is_done)
            changeset_add(inner ? &in_git : &in_tree, inner ?: change->path, *change);
    }
    if (restore_layer((struct restore){.lower = lower, .owner = owner, .has_stand_ins = with_stand_ins}, run,
                      STAGE_UPPER, &in_tree) < 0)
        return -1;
    return in_git.count ? restore_layer(
                              (struct restore){.lower = git, .owner = owner, .has_stand_ins = with_stand_ins},
                              run, STAGE_GIT_UPPER, &in_git)
                        : 0;
}
