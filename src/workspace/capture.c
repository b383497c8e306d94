/*
 * Turning an overlay's writable layer into a changeset.
 *
 * The layer and the project are walked side by side, by descriptor, following no link. Only what the layer
 * holds is visited, so the cost grows with the change and not with the project. In the layer, a 0:0 device
 * marks a deletion, and an opaque directory replaces the project's instead of merging with it.
 *
 * A private copy is a layer that is opaque throughout, less what its baseline says was never touched.
 */
#include "workspace/stage.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/error.h"
#include "base/path.h"
#include "workspace/copy.h"
#include "workspace/gitlink.h"
#include "workspace/ignore.h"
#include "workspace/inventory.h"
#include "workspace/project.h"

enum {
    DEEPEST = 256,
    LONGEST = 3800,
};

/* Holes cost the sandbox nothing, and would be written out in full here and by `apply`. */
#define MOST_HOLES ((uint64_t)1 << 30)

struct capture {
    const struct capture_input *input;
    struct changeset *set;
    struct buf path;
    struct buf inventory;
    struct buf baseline; /* empty unless the workspace is a copy */
    uint64_t holes;
    int git_upper; /* the layer over a git directory outside the project, or -1 */
};

/* One directory, as the layer and the project have it. Either descriptor may be -1. */
struct level {
    int upper, lower;
    bool opaque;        /* what the project has here and the layer lacks is deleted */
    bool swapped;       /* the user has put another directory here, or above */
    bool lower_changed; /* the user may have removed entries here */
    enum withheld withheld;
    int depth;
};

static bool changed_since_start(const struct capture *capture, const struct stat *status)
{
    return nanoseconds(status->st_ctim) > capture->input->started;
}

static struct change *add_change(struct capture *capture, struct change change)
{
    struct change *slot = APPEND(capture->set->changes, capture->set->count);
    *slot = change;
    slot->path = xstrdup(capture->path.data);
    return slot;
}

static int open_data(struct capture *capture)
{
    struct changeset *set = capture->set;
    if (set->data < 0)
        set->data = openat(capture->input->run, CHANGESET_DATA, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
    return set->data < 0 ? fail_errno("cannot write the changeset") : 0;
}

/* The sandbox may have left an entry closed even to its owner. Returns the mode to put back, or 0. */
static mode_t force_access(int dir, const char *name, const struct stat *status)
{
    mode_t needed = S_ISDIR(status->st_mode) ? 0500 : 0400;
    if (S_ISLNK(status->st_mode) || (status->st_mode & needed) == needed)
        return 0;
    return fchmodat(dir, name, (status->st_mode & 0777) | needed, 0) == 0 ? status->st_mode : 0;
}

static int read_new(struct capture *capture, int upper, const char *name, const struct stat *status,
                    struct version *version)
{
    mode_t closed = force_access(upper, name, status);
    int result = version_read(upper, name, capture->set->data, version);
    if (closed && fchmodat(upper, name, closed & 0777, 0) < 0)
        return fail_errno("cannot restore its mode");
    version->mode = status->st_mode & 0777;
    version->modified = version->type == ENTRY_FILE ? nanoseconds(status->st_mtim) : 0;
    return result;
}

static int was_there_at_start(struct capture *capture, uint64_t hash)
{
    if (!capture->inventory.data &&
        inventory_load(capture->input->run, STAGE_INVENTORY, &capture->inventory) < 0)
        return fail_errno("cannot read the list of the project's files");
    return inventory_contains(&capture->inventory, hash);
}

/* Whether the project's directory at the current path is another than when the run began. */
static bool is_swapped(struct capture *capture, const struct stat *lower)
{
    uint64_t identity = inventory_identity(inventory_hash_path(buf_text(&capture->path)), lower->st_ino);
    return changed_since_start(capture, lower) && was_there_at_start(capture, identity) <= 0;
}

/* Whether the user changed, or removed, what is at the current path since the run began. */
static int is_stale(struct capture *capture, const struct level *level, const char *name)
{
    struct stat status;
    if (level->lower >= 0 && fstatat(level->lower, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return level->swapped || changed_since_start(capture, &status);
    if (!level->lower_changed && !level->swapped)
        return false;
    return was_there_at_start(capture, inventory_hash_path(capture->path.data));
}

/* Records the entry itself, unless both sides are the same. `upper` is NULL if it was deleted. */
static int record_entry(struct capture *capture, const struct level *level, const char *name,
                        const struct stat *upper, enum withheld withheld)
{
    struct change change = {.withheld = withheld};
    if (open_data(capture) < 0)
        return -1;
    int data = capture->set->data;
    off_t start = lseek(data, 0, SEEK_CUR);
    if (upper && read_new(capture, level->upper, name, upper, &change.new) < 0)
        return -1;
    if (withheld) {
        add_change(capture, change);
        return 0;
    }
    if (version_read(level->lower, name, data, &change.old) < 0)
        return -1;
    if (version_equal(&change.old, &change.new)) {
        if (lseek(data, start, SEEK_SET) < 0 || ftruncate(data, start) < 0)
            return fail_errno("cannot write the changeset");
        return 0;
    }
    /* After the read, so that an edit made during it counts. */
    int stale = is_stale(capture, level, name);
    /* A directory's time moves with its entries, which answer for themselves. */
    change.stale = stale > 0 && (change.old.type != ENTRY_DIRECTORY || change.new.type == ENTRY_DIRECTORY);
    change.stale |= strv_sorted_contains(capture->input->conflicts, capture->path.data);
    /* An earlier run's removal of a directory also covers what the user has put there since. */
    STRV_FOR_EACH (conflict, capture->input->conflicts)
        change.stale |= change.new.type == ENTRY_NONE &&path_below(capture->path.data, *conflict);
    add_change(capture, change);
    return stale < 0 ? -1 : 0;
}

/* These return 1 if something of the project's stays in place although the sandbox deleted it. */
static int walk(struct capture *capture, const struct level *level);

static int descend(struct capture *capture, const struct level *level, const char *name,
                   const struct stat *upper, const struct stat *lower, enum withheld withheld)
{
    bool in_upper = upper && S_ISDIR(upper->st_mode), in_lower = lower && S_ISDIR(lower->st_mode);
    mode_t closed = in_upper ? force_access(level->upper, name, upper) : 0;
    AUTO_CLOSE int upper_fd = in_upper ? open_directory(level->upper, name) : -1;
    AUTO_CLOSE int lower_fd = in_lower ? open_directory(level->lower, name) : -1;
    if ((in_upper && upper_fd < 0) || (in_lower && lower_fd < 0))
        return fail_errno("cannot open it");
    struct level inner = {
        .upper = upper_fd,
        .lower = lower_fd,
        .opaque = level->opaque || !in_upper || is_opaque(upper_fd),
        .lower_changed = in_lower ? changed_since_start(capture, lower) : level->lower_changed,
        .swapped = level->swapped || (in_lower && !withheld && is_swapped(capture, lower)),
        .withheld = withheld,
        .depth = level->depth + 1,
    };
    int result = walk(capture, &inner);
    if (closed)
        fchmod(upper_fd, closed & 0777);
    return result;
}

static enum withheld reason_to_drop(struct capture *capture, const struct level *level,
                                    const struct stat *upper)
{
    if (!S_ISREG(upper->st_mode) && !S_ISDIR(upper->st_mode) && !S_ISLNK(upper->st_mode))
        return WITHHELD_SPECIAL;
    /* A second name for a file takes no space either. */
    uint64_t size = S_ISREG(upper->st_mode) ? (uint64_t)upper->st_size : 0;
    uint64_t stored = (uint64_t)upper->st_blocks * 512 / (upper->st_nlink > 2 ? upper->st_nlink : 1);
    uint64_t holes = size > stored + (1 << 20) ? size - stored : 0;
    if (level->depth > DEEPEST || capture->path.length > LONGEST || holes > MOST_HOLES - capture->holes)
        return WITHHELD_OVERSIZE;
    capture->holes += holes;
    return WITHHELD_NOT;
}

static void forget_change(struct changeset *set, size_t index)
{
    free(set->changes[index].path);
    set->count--;
    memmove(set->changes + index, set->changes + index + 1, (set->count - index) * sizeof *set->changes);
}

/* Whether a layer of the stage has anything at the current path. */
static bool is_staged(const struct capture *capture, const char *layer)
{
    AUTO_FREE char *path = path_join(layer, capture->path.data);
    AUTO_CLOSE int fd = open_beneath(capture->input->run, path, O_PATH | O_NOFOLLOW);
    return fd >= 0;
}

/*
 * On a snapshot, whether this difference from the project was there when the run began: set-up made it, or
 * it is something that git ignores and the sandbox never saw.
 */
static bool is_inherited(struct capture *capture, const struct level *level, const char *name,
                         const struct stat *upper)
{
    const char *last;
    struct version given, left;
    if (!upper && was_there_at_start(capture, inventory_hash_path(capture->path.data)) <= 0)
        return true;
    bool is_comparable =
        !upper || S_ISLNK(upper->st_mode) || (S_ISREG(upper->st_mode) && (upper->st_mode & S_IRUSR));
    if (capture->input->pinned < 0 || !is_comparable || is_unpinned(capture->path.data) ||
        is_staged(capture, STAGE_CURRENT) || is_staged(capture, STAGE_MASK_PREFIX "0"))
        return false;
    struct stat status;
    AUTO_CLOSE int dir = open_parent(capture->input->pinned, capture->path.data, &last);
    if (dir < 0 || fstatat(dir, last, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return !upper;
    return upper && upper->st_size == status.st_size && version_read(dir, last, -1, &given) == 0 &&
           version_read(level->upper, name, -1, &left) == 0 && version_equal(&given, &left);
}

/* `upper` is what the sandbox left at this name, or NULL if it deleted it. `lower` is the project's. */
static int compare(struct capture *capture, const struct level *level, const char *name,
                   const struct stat *upper, const struct stat *lower)
{
    /* What cannot be read cannot be shown as the old side, so it is left alone as a secret is. */
    bool unreadable =
        lower && !S_ISLNK(lower->st_mode) && faccessat(level->lower, name, R_OK, 0) < 0 && errno == EACCES;
    bool masked = unreadable || strv_sorted_contains(capture->input->masked, capture->path.data);
    enum withheld withheld = level->withheld
                                 ?: is_git_name(name) ? WITHHELD_GIT
                                : masked              ? WITHHELD_HIDDEN
                                                      : WITHHELD_NOT;
    if (!upper && (!lower || masked || level->depth > DEEPEST))
        return lower != NULL;
    if (!withheld && capture->input->is_pinned && is_inherited(capture, level, name, upper))
        return !upper;
    if (!upper && withheld)
        return record_entry(capture, level, name, NULL, withheld) < 0 ? -1 : 1;
    enum withheld dropped = upper ? reason_to_drop(capture, level, upper) : WITHHELD_NOT;
    if (dropped) {
        add_change(capture, (struct change){.new.type = ENTRY_SPECIAL, .withheld = dropped});
        return lower != NULL;
    }

    size_t index = capture->set->count;
    if (record_entry(capture, level, name, upper, withheld) < 0)
        return -1;
    bool upper_is_dir = upper && S_ISDIR(upper->st_mode);
    bool lower_is_dir = lower && S_ISDIR(lower->st_mode) && !masked && (upper_is_dir || !withheld);
    if (!upper_is_dir && !lower_is_dir)
        return masked;
    int kept = descend(capture, level, name, upper, lower_is_dir ? lower : NULL, withheld);
    if (kept > 0 && !upper_is_dir && capture->set->count > index) {
        /* The directory stays for the sake of what is hidden in it, so nothing can take its place. */
        struct change *own = &capture->set->changes[index];
        if (upper)
            *own = (struct change){.path = own->path, .new = own->new, .withheld = WITHHELD_HIDDEN};
        else
            forget_change(capture->set, index);
    }
    return kept;
}

/* A directory of a copy that is as it was made counts only for the sake of changes in it. */
static int compare_contents(struct capture *capture, const struct level *level, const char *name,
                            const struct stat *upper, const struct stat *lower)
{
    size_t index = capture->set->count;
    if (lower && S_ISDIR(lower->st_mode) && !level->withheld && !is_git_name(name) &&
        faccessat(level->lower, name, R_OK, 0) == 0)
        return descend(capture, level, name, upper, lower, WITHHELD_NOT);
    int kept = compare(capture, level, name, upper, lower);
    if (kept >= 0 && capture->set->count == index + 1 &&
        streq(capture->set->changes[index].path, capture->path.data))
        forget_change(capture->set, index);
    return kept;
}

static int compare_copy(struct capture *capture, const struct level *level, const char *name,
                        const struct stat *upper, const struct stat *lower)
{
    uint64_t hash = inventory_hash_path(capture->path.data);
    if (!upper && !inventory_contains(&capture->baseline, hash))
        return lower != NULL;
    if (!upper || !inventory_contains(&capture->baseline, copy_stamp(hash, upper)))
        return compare(capture, level, name, upper, lower);
    return S_ISDIR(upper->st_mode) ? compare_contents(capture, level, name, upper, lower) : 0;
}

/* What was written to a git directory outside the project is kept as if that were its .git. */
static int walk_outside_git(struct capture *capture)
{
    AUTO_GIT_LINK struct git_link link = {0};
    AUTO_CLOSE int lower =
        git_link_read(&link, capture->input->project) ? open_directory(AT_FDCWD, link.common) : -1;
    struct buf baseline = capture->baseline; /* which is the project's alone */
    capture->baseline = (struct buf){0};
    int result = walk(
        capture,
        &(struct level){.upper = capture->git_upper, .lower = lower, .withheld = WITHHELD_GIT, .depth = 1});
    capture->baseline = baseline;
    return result;
}

static int visit(struct capture *capture, const struct level *level, const char *name)
{
    if (level->depth == 0 && capture->git_upper >= 0 && streq(name, ".git"))
        return walk_outside_git(capture);
    struct stat upper, lower;
    bool in_upper = level->upper >= 0 && fstatat(level->upper, name, &upper, AT_SYMLINK_NOFOLLOW) == 0;
    if (level->upper >= 0 && !in_upper && errno != ENOENT)
        return fail_errno("cannot examine it");
    bool in_lower = level->lower >= 0 && fstatat(level->lower, name, &lower, AT_SYMLINK_NOFOLLOW) == 0;
    bool deleted = !in_upper || (S_ISCHR(upper.st_mode) && upper.st_rdev == 0);
    if (capture->baseline.length)
        return compare_copy(capture, level, name, in_upper ? &upper : NULL, in_lower ? &lower : NULL);
    return compare(capture, level, name, deleted ? NULL : &upper, in_lower ? &lower : NULL);
}

static int walk(struct capture *capture, const struct level *level)
{
    AUTO_STRV struct strv names = {0};
    if (level->depth == 0 && capture->git_upper >= 0)
        strv_add(&names, ".git");
    if ((level->upper >= 0 && list_names(level->upper, &names) < 0) ||
        (level->opaque && level->lower >= 0 && list_names(level->lower, &names) < 0))
        return fail_errno("cannot list it");

    int kept = 0;
    size_t length = capture->path.length;
    for (size_t i = 0; i < names.count; i++) {
        if (i && streq(names.items[i], names.items[i - 1]))
            continue;
        buf_printf(&capture->path, "%s%s", length ? "/" : "", names.items[i]);
        int result = visit(capture, level, names.items[i]);
        if (result < 0)
            return -1; /* with the path left as it is, for the message */
        kept |= result;
        buf_resize(&capture->path, length);
    }
    return kept;
}

static int walk_from_top(struct capture *capture)
{
    const struct capture_input *input = capture->input;
    struct stat status;
    if (fstatat(input->run, STAGE_UPPER, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot examine the workspace");
    /* No command ran in a copy that was never finished. */
    if (faccessat(input->run, STAGE_UNFINISHED_BASELINE, F_OK, 0) == 0)
        return 0;
    if (inventory_load(input->run, STAGE_BASELINE, &capture->baseline) < 0 && errno != ENOENT)
        return fail_errno("cannot read the list of what was copied");
    force_access(input->run, STAGE_UPPER, &status);
    AUTO_CLOSE int upper = open_directory(input->run, STAGE_UPPER);
    if (upper < 0)
        return fail_errno("cannot open the workspace");
    if (fstatat(input->run, STAGE_GIT_UPPER, &status, AT_SYMLINK_NOFOLLOW) == 0) {
        force_access(input->run, STAGE_GIT_UPPER, &status);
        if ((capture->git_upper = open_directory(input->run, STAGE_GIT_UPPER)) < 0)
            return fail_errno("cannot open the git directory's layer");
    }
    /* If the project is gone, the agent's files are still worth keeping. */
    AUTO_CLOSE int lower = open(input->project, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lower < 0 && errno != ENOENT)
        return fail_errno("cannot open %s", input->project);
    bool gone = lower < 0 || fstat(lower, &status) < 0;
    struct level top = {
        .upper = upper,
        .lower = lower,
        .opaque = capture->baseline.length > 0,
        .swapped = gone || is_swapped(capture, &status),
        .lower_changed = gone || changed_since_start(capture, &status),
    };
    if (walk(capture, &top) < 0)
        return fail_context("%s", buf_text(&capture->path));
    ignore_mark(capture->set, lower);
    return 0;
}

static void remove_changeset(int run)
{
    unlinkat(run, CHANGESET_MANIFEST, 0);
    unlinkat(run, CHANGESET_DATA, 0);
}

int stage_capture(const struct capture_input *input, struct changeset *set)
{
    struct capture capture = {.input = input, .set = set, .git_upper = -1};
    if (faccessat(input->run, STAGE_UPPER, F_OK, 0) < 0 &&
        faccessat(input->run, CHANGESET_MANIFEST, F_OK, 0) == 0)
        return fail(
            "the run has a changeset that its record does not name: the record was altered or damaged");
    remove_changeset(input->run); /* what an interrupted attempt left */
    int result = walk_from_top(&capture) < 0 ? -1 : changeset_store(set, input->run);
    if (result < 0 || (set->count == 0 && set->data >= 0))
        remove_changeset(input->run);
    buf_free(&capture.path);
    buf_free(&capture.inventory);
    buf_free(&capture.baseline);
    close_fd(&capture.git_upper);
    return result < 0 ? fail_context("cannot collect the run's changes") : 0;
}
