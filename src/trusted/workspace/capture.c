/*
 * Turning an overlay's writable layer into a changeset.
 *
 * The layer ("upper") and the run's base ("lower") are walked side by side, by descriptor, following no link.
 * Only what the layer holds is visited, so the cost grows with the change and not with the project. In the
 * layer, a 0:0 device (a whiteout) marks a deletion, and an opaque directory replaces the base's instead of
 * merging with it. The sandbox wrote the layer, so its names, modes, sizes and depth are hostile. In a live
 * run it may even be changing them, if it has got round its pause.
 *
 * A run that has no base, or whose snapshot is gone, is compared with the project as it is now. Wherever that
 * may have changed since the run began, the change is stale.
 *
 * A private copy of the project is treated as a layer that is opaque throughout. Entries that its baseline
 * shows to be untouched are skipped; see copy.h.
 */
#include "trusted/workspace/stage.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"
#include "trusted/workspace/access.h"
#include "trusted/workspace/catalog.h"
#include "trusted/workspace/copy.h"
#include "trusted/workspace/hashes.h"
#include "trusted/workspace/held_base.h"
#include "trusted/workspace/manifest.h"

#include <sys/xattr.h>

enum {
    MAX_DEPTH = 256,
    MAX_PATH_BYTES = 3800,
};

struct capture {
    const struct record *record;
    const struct capture_input *input;
    struct changeset *set;
    struct buf path;
    struct buf baseline; /* empty unless the workspace is a copy */
    bool has_base;
    bool has_suspects;      /* a file of the base may be a hard link that the user has written to */
    struct layers unpinned; /* on a snapshot: the base alone */
    struct strv code;       /* and the catalog of what the snapshot has of the project */
    int project;            /* -1 if it is gone */
    int data;
    uint64_t hole_bytes;
    int git_upper; /* the layer over a git directory outside the project, or -1 */
};

/* One directory, as the layer and the base have it. Either may lack it. */
struct level {
    int upper;
    struct layers lower;
    bool opaque;     /* what the base has here and the layer lacks is deleted */
    bool is_suspect; /* without a base: the user may have replaced this directory, or one above it */
    enum withheld withheld;
    int depth;
};

static bool changed_since_start(const struct capture *capture, const struct stat *status)
{
    return nanoseconds(status->st_ctim) > (capture->record->checked_ns ?: capture->record->started_ns);
}

static int open_data(struct capture *capture)
{
    if (capture->data < 0)
        capture->data = changeset_open_scratch(capture->set, capture->record->dir);
    return capture->data < 0 ? -1 : 0;
}

static int read_new_version(struct capture *capture, int upper, const char *name, const struct stat *status,
                            struct version *version)
{
    AUTO_ACCESS struct access access = access_force(upper, name, status);
    int result = version_read_at_most(upper, name, capture->data, (uint64_t)status->st_size, version);
    version->mode = status->st_mode & 0777;
    version->modified = version->type == ENTRY_FILE ? nanoseconds(status->st_mtim) : 0;
    return result;
}

/*
 * Whether a new file is a renamed file of the project. Overlayfs marks each file that it copies up, and the
 * mark survives a rename. A private copy has no such marks, and on a snapshot the files that set-up made have
 * them too, so in those cases the answer is unknown.
 */
static enum lineage lineage_of(const struct capture *capture, const struct level *level, const char *name)
{
    struct stat status;
    if (layers_find(&level->lower, name, &status) >= 0)
        return LINEAGE_NONE;
    if (capture->record->snapshot || capture->baseline.length)
        return LINEAGE_UNKNOWN;
    AUTO_CLOSE int fd = open_regular(level->upper, name, &status);
    return fd >= 0 && fgetxattr(fd, "user.overlay.origin", NULL, 0) >= 0 ? LINEAGE_RENAMED : LINEAGE_NONE;
}

/* Whether the lower entry at the current path is a snapshot's, and none of the project's. */
static bool is_from_snapshot(const struct capture *capture)
{
    struct stat status;
    return capture->unpinned.count && layers_stat(&capture->unpinned, capture->path.data, &status) < 0;
}

/* What set-up made is not in the project, and what it changed is there as it was before. */
static int undo_setup(struct capture *capture, struct version *old)
{
    const char *line = catalog_find(&capture->code, capture->path.data), *name;
    if (!line) {
        *old = (struct version){0};
        return 0;
    }
    struct digest pinned = catalog_digest_in(line);
    struct version now;
    AUTO_CLOSE int dir =
        streq(pinned.text, old->digest.text) ? -1 : open_parent(capture->project, capture->path.data, &name);
    if (dir < 0 || version_read(dir, name, -1, &now) < 0 || !streq(pinned.text, now.digest.text))
        return 0;
    return version_read(dir, name, capture->data, old);
}

static bool is_stale(struct capture *capture, const struct level *level, const char *name)
{
    struct stat status;
    if (layers_find(&level->lower, name, &status) < 0 || S_ISDIR(status.st_mode))
        return false;
    if (capture->has_base) {
        capture->has_suspects |= changed_since_start(capture, &status);
        return strv_sorted_contains(&capture->record->overwritten, capture->path.data);
    }
    /* On a snapshot, the sandbox may never have seen the file that it seems to have deleted. */
    return level->is_suspect || changed_since_start(capture, &status) ||
           (capture->record->snapshot && level->opaque) ||
           strv_contains(&capture->record->conflicts, capture->path.data);
}

/* Records the entry itself, unless both sides are the same. `upper` is NULL if it was deleted. */
static int record_entry(struct capture *capture, const struct level *level, const char *name,
                        const struct stat *upper, enum withheld withheld)
{
    struct change change = {.withheld = withheld};
    if (open_data(capture) < 0)
        return -1;
    int data = capture->data;
    off_t start = lseek(data, 0, SEEK_CUR);
    if (upper && read_new_version(capture, level->upper, name, upper, &change.new) < 0)
        return -1;
    change.lineage = change.new.type == ENTRY_FILE ? lineage_of(capture, level, name) : LINEAGE_NONE;
    if (!withheld) {
        struct stat status;
        if (version_read(layers_find(&level->lower, name, &status), name, data, &change.old) < 0)
            return -1;
        if (version_has_contents(&change.old) && !version_equal(&change.old, &change.new) &&
            is_from_snapshot(capture) && undo_setup(capture, &change.old) < 0)
            return -1;
        if (version_equal(&change.old, &change.new))
            return lseek(data, start, SEEK_SET) < 0 || ftruncate(data, start) < 0
                       ? fail_errno("cannot write the changeset")
                       : 0;
        /* This comes after the read, so that an edit made during the read counts. */
        change.stale = is_stale(capture, level, name);
    }
    changeset_add(capture->set, capture->path.data, change);
    return 0;
}

/* A hard link in the base is the user's own file. If they have written to it, what the run began with is
 * gone. */
static void mark_rewritten_links(const struct capture *capture, const struct layers *lower)
{
    AUTO_FREE char *file = held_base_manifest(capture->record->dir, STAGE_BASE);
    AUTO_MANIFEST struct manifest manifest = {0};
    AUTO_MANIFEST_DIRECTORY struct manifest_directory directory = {0};
    struct manifest_entry entry;
    struct stat status;
    manifest_open(&manifest, capture->record->dir, file ?: "");
    while (manifest_next(&manifest, &directory)) {
        for (size_t at = 0; manifest_next_entry(&directory, &at, &entry);) {
            AUTO_FREE char *path =
                entry.kind == MANIFEST_LINK ? path_join(directory.body.data, entry.name) : NULL;
            struct change *change = path ? (struct change *)changeset_find(capture->set, path) : NULL;
            if (change && !change->withheld && layers_stat(lower, path, &status) == 0)
                change->stale |= manifest_stamp(MANIFEST_LINK, &status) != entry.stamp;
        }
    }
}

/*
 * The walk and compare functions return -1, 0, or 1. 1 means that something of the project's stays in place
 * although the sandbox deleted it.
 */
static int walk(struct capture *capture, const struct level *level);

static int descend(struct capture *capture, const struct level *level, const char *name,
                   const struct stat *upper, const struct stat *lower, enum withheld withheld)
{
    bool in_upper = upper && S_ISDIR(upper->st_mode), in_lower = lower && S_ISDIR(lower->st_mode);
    AUTO_ACCESS struct access access = access_force(level->upper, name, in_upper ? upper : NULL);
    AUTO_CLOSE int upper_fd = in_upper ? open_directory(level->upper, name) : -1;
    AUTO_LAYERS struct layers below = {0};
    if ((in_upper && upper_fd < 0) || (in_lower && layers_enter(&level->lower, name, &below) < 0))
        return fail_errno("cannot open it");
    struct level inner = {
        .upper = upper_fd,
        .lower = below,
        .opaque = level->opaque || !in_upper || is_opaque(upper_fd),
        .is_suspect = level->is_suspect || (in_lower && changed_since_start(capture, lower)),
        .withheld = withheld,
        .depth = level->depth + 1,
    };
    return walk(capture, &inner);
}

static enum withheld reason_to_drop(struct capture *capture, const struct level *level,
                                    const struct stat *upper)
{
    if (!S_ISREG(upper->st_mode) && !S_ISDIR(upper->st_mode) && !S_ISLNK(upper->st_mode))
        return WITHHELD_SPECIAL;
    /* Extra hard links cost the sandbox no space either, so they count like holes. */
    uint64_t size = S_ISREG(upper->st_mode) ? (uint64_t)upper->st_size : 0;
    uint64_t stored = (uint64_t)upper->st_blocks * 512 / (upper->st_nlink > 2 ? upper->st_nlink : 1);
    uint64_t hole_bytes = size > stored + (1 << 20) ? size - stored : 0;
    if (level->depth > MAX_DEPTH || capture->path.length > MAX_PATH_BYTES ||
        hole_bytes > STAGE_MAX_HOLE_BYTES - capture->hole_bytes)
        return WITHHELD_OVERSIZE;
    capture->hole_bytes += hole_bytes;
    return WITHHELD_NOT;
}

static void remove_change(struct changeset *set, size_t index)
{
    free(set->changes[index].path);
    set->count--;
    memmove(set->changes + index, set->changes + index + 1, (set->count - index) * sizeof *set->changes);
}

static bool is_unreadable(const struct level *level, const char *name)
{
    struct stat status;
    int dir = layers_find(&level->lower, name, &status);
    return dir >= 0 && !S_ISLNK(status.st_mode) && faccessat(dir, name, R_OK, 0) < 0 && errno == EACCES;
}

/* `upper` is what the sandbox left at this name, or NULL if it deleted it. `lower` is the base's. */
static int compare(struct capture *capture, const struct level *level, const char *name,
                   const struct stat *upper, const struct stat *lower)
{
    /* An unreadable file cannot be shown as the old side of a diff, so it is treated like a hidden secret. */
    bool masked = (lower && is_unreadable(level, name)) ||
                  strv_sorted_contains(&capture->record->hidden, capture->path.data);
    enum withheld withheld = level->withheld;
    if (!withheld && is_git_name(name))
        withheld = WITHHELD_GIT;
    else if (!withheld && masked)
        withheld = WITHHELD_HIDDEN;
    bool was_hidden = masked && !strv_sorted_contains(&capture->record->scrubbed, capture->path.data);
    if (!upper && (!lower || was_hidden || level->depth > MAX_DEPTH))
        return lower != NULL;
    if (!upper && !S_ISDIR(lower->st_mode) && is_from_snapshot(capture) &&
        !catalog_find(&capture->code, capture->path.data))
        return 1; /* Set-up made it, so the project's file of that name is not the one that was deleted. */
    if (!upper && withheld)
        return record_entry(capture, level, name, NULL, withheld) < 0 ? -1 : 1;
    enum withheld dropped = upper ? reason_to_drop(capture, level, upper) : WITHHELD_NOT;
    if (dropped) {
        changeset_add(capture->set, capture->path.data,
                      (struct change){.new.type = ENTRY_SPECIAL, .withheld = dropped});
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
    if (kept == 0 && !upper_is_dir)
        kept = record_hides_within(capture->record, capture->path.data);
    if (kept > 0 && !upper_is_dir && capture->set->count > index) {
        /* The directory holds something hidden and must stay, so it can be neither deleted nor replaced. */
        struct change *own = &capture->set->changes[index];
        if (upper)
            *own = (struct change){.path = own->path, .new = own->new, .withheld = WITHHELD_HIDDEN};
        else
            remove_change(capture->set, index);
    }
    return kept;
}

/* In a private copy, an untouched directory is recorded only if something inside it changed. */
static int compare_untouched_directory(struct capture *capture, const struct level *level, const char *name,
                                       const struct stat *upper, const struct stat *lower)
{
    size_t index = capture->set->count;
    if (lower && S_ISDIR(lower->st_mode) && !level->withheld && !is_git_name(name) &&
        !is_unreadable(level, name))
        return descend(capture, level, name, upper, lower, WITHHELD_NOT);
    int kept = compare(capture, level, name, upper, lower);
    if (kept >= 0 && capture->set->count == index + 1 &&
        streq(capture->set->changes[index].path, capture->path.data))
        remove_change(capture->set, index);
    return kept;
}

static int compare_copy(struct capture *capture, const struct level *level, const char *name,
                        const struct stat *upper, const struct stat *lower)
{
    uint64_t hash = hash_path(capture->path.data);
    if (!upper && !hashes_contain(&capture->baseline, hash))
        return lower != NULL;
    if (!upper || !hashes_contain(&capture->baseline, copy_stamp(hash, upper)))
        return compare(capture, level, name, upper, lower);
    return S_ISDIR(upper->st_mode) ? compare_untouched_directory(capture, level, name, upper, lower) : 0;
}

/* Writes to a git directory outside the project are recorded as if it were the project's .git. */
static int walk_outside_git(struct capture *capture)
{
    AUTO_LAYERS struct layers lower = {0};
    held_base_add_layers(capture->record->dir, STAGE_GIT_BASE, &lower);
    struct buf baseline = capture->baseline; /* The baseline covers only the project, so set it aside. */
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
    bool in_lower = layers_find(&level->lower, name, &lower) >= 0;
    if (!in_lower && errno != ENOENT && errno != EACCES)
        return fail_errno("cannot examine it");
    bool deleted = !in_upper || is_whiteout(&upper);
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
        (level->opaque && layers_list(&level->lower, &names) < 0))
        return fail_errno("cannot list it");

    int kept = 0;
    size_t length = capture->path.length;
    for (size_t i = 0; i < names.count; i++) {
        if (i && streq(names.items[i], names.items[i - 1]))
            continue;
        buf_printf(&capture->path, "%s%s", length ? "/" : "", names.items[i]);
        int result = visit(capture, level, names.items[i]);
        if (result < 0)
            return -1; /* The path is left as it is, for the error message. */
        kept |= result;
        buf_resize(&capture->path, length);
    }
    return kept;
}

static int open_lower(struct capture *capture, struct layers *lower)
{
    const struct record *record = capture->record;
    int snapshot = capture->input->snapshot;
    capture->has_base =
        (!record->snapshot || snapshot >= 0) && stage_open_lower(record->dir, "", snapshot, lower);
    if (!capture->has_base)
        return capture->project >= 0 && layers_add(lower, capture->project, ".") < 0
                   ? fail_errno("cannot open %s", record->project)
                   : 0;
    if (snapshot < 0)
        return 0;
    held_base_add_layers(record->dir, STAGE_BASE, &capture->unpinned);
    return catalog_load(&capture->code, snapshot, SNAPSHOT_CODE) < 0 ? fail_context("its snapshot") : 0;
}

static bool is_empty(int dir)
{
    AUTO_LISTING struct listing listing = {0};
    return listing_read(&listing, dir) == 0 && !listing_next(&listing);
}

static int walk_from_top(struct capture *capture)
{
    const struct record *record = capture->record;
    int written = capture->input->written;
    struct stat status, git_status;
    if (fstatat(written, STAGE_UPPER, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot examine the workspace");
    /* If the private copy was never finished, no command ran in it. */
    if (faccessat(record->dir, STAGE_UNFINISHED_BASELINE, F_OK, 0) == 0)
        return 0;
    if (copy_load_baseline(record->dir, &capture->baseline) < 0 && errno != ENOENT)
        return fail_errno("cannot read the list of what was copied");
    bool has_git = fstatat(written, STAGE_GIT_UPPER, &git_status, AT_SYMLINK_NOFOLLOW) == 0;
    AUTO_ACCESS struct access access = access_force(written, STAGE_UPPER, &status);
    AUTO_ACCESS struct access git_access =
        access_force(written, STAGE_GIT_UPPER, has_git ? &git_status : NULL);
    AUTO_CLOSE int upper = open_directory(written, STAGE_UPPER);
    capture->git_upper = has_git ? open_directory(written, STAGE_GIT_UPPER) : -1;
    if (upper < 0 || (has_git && capture->git_upper < 0))
        return fail_errno("cannot open the workspace");
    if (!has_git && !capture->baseline.length && is_empty(upper))
        return 0;

    /* If the project is gone, the agent's files are still worth keeping. */
    capture->project = open(record->project, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_LAYERS struct layers lower = {0};
    if (open_lower(capture, &lower) < 0)
        return -1;
    struct level top = {.upper = upper, .lower = lower, .opaque = capture->baseline.length > 0};
    if (walk(capture, &top) < 0)
        return fail_context("%s", buf_text(&capture->path));
    if (capture->has_suspects)
        mark_rewritten_links(capture, &lower);
    return 0;
}

int stage_capture(const struct capture_input *input, struct changeset *set)
{
    struct capture capture = {
        .record = input->record, .input = input, .set = set, .project = -1, .data = -1, .git_upper = -1};
    int result = walk_from_top(&capture);
    buf_free(&capture.path);
    buf_free(&capture.baseline);
    layers_close(&capture.unpinned);
    strv_free(&capture.code);
    close_fd(&capture.project);
    close_fd(&capture.git_upper);
    return result;
}
