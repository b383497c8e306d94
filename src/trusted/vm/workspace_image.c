#include "trusted/vm/workspace_image.h"

#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/protocol/vm.h"
#include "trusted/helpers/confined.h"
#include "trusted/vm/cache.h"
#include "trusted/vm/erofs.h"
#include "trusted/workspace/held_base.h"
#include "trusted/workspace/manifest.h"
#include "trusted/workspace/stage.h"
#include "trusted/workspace/tree_copy.h"

#include <sys/file.h>
#include <sys/param.h>

#define ERASED "erased"
#define CHANGES STAGE_VM "/" VM_CHANGES
/* Each start copies the changes again, so past these a new image is the cheaper. */
#define MAX_CHANGED_PATHS 1000
#define MAX_CHANGED_BYTES ((uint64_t)64 << 20)

/*
 * Adds the entries of `one` that `other` does not have alike. Both lists are sorted. Fails if one is a graft,
 * since no manifest says what is in that.
 */
static int compare_entries(const struct manifest_directory *one, const struct manifest_directory *other,
                           struct strv *paths)
{
    struct manifest_entry entry, twin;
    size_t at = 0, other_at = 0;
    bool has_twin = other && manifest_next_entry(other, &other_at, &twin);
    while (manifest_next_entry(one, &at, &entry)) {
        while (has_twin && strcmp(twin.name, entry.name) < 0)
            has_twin = manifest_next_entry(other, &other_at, &twin);
        if (has_twin && streq(twin.name, entry.name) && twin.kind == entry.kind &&
            twin.stamp == entry.stamp && entry.stamp != STAMP_UNSETTLED)
            continue;
        if (entry.kind == MANIFEST_GRAFT)
            return -1;
        strv_take(paths, path_join(one->body.data, entry.name));
    }
    return 0;
}

/* Adds what `one` has that `other` lacks, or has otherwise. Directories that both have go in any `kept` too.
 */
static int compare_manifests(struct manifest *one, struct manifest *other, struct strv *paths,
                             struct strv *kept)
{
    AUTO_MANIFEST_DIRECTORY struct manifest_directory directory = {0};
    AUTO_MANIFEST_DIRECTORY struct manifest_directory twin = {0};
    manifest_rewind(one);
    manifest_rewind(other);
    while (paths->count <= 2 * MAX_CHANGED_PATHS && manifest_next(one, &directory)) {
        bool has_twin = manifest_seek(other, directory.body.data, &twin);
        if (!has_twin || twin.head.names != directory.head.names) { /* which covers its mode */
            strv_add(paths, directory.body.data);
            if (has_twin && kept)
                strv_add(kept, directory.body.data);
        }
        if (compare_entries(&directory, has_twin ? &twin : NULL, paths) < 0)
            return -1;
    }
    return 0;
}

static void add_erased(int entry, struct strv *paths)
{
    AUTO_BUF struct buf text = {0};
    read_file(entry, ERASED, &text, SIZE_MAX / 8);
    for (size_t at = 0; at < text.length; at += strlen(text.data + at) + 1)
        strv_add(paths, text.data + at);
}

/* Sorted, each once. Fails if a layer will not do. */
static int list_changes(const struct workspace_image *image, int entry, int run, struct strv *paths,
                        struct strv *kept)
{
    AUTO_MANIFEST struct manifest before = {0};
    AUTO_MANIFEST struct manifest now = {0};
    AUTO_STRV struct strv found = {0};
    AUTO_FREE char *current = held_base_manifest(run, STAGE_BASE);
    if (!current || !manifest_open(&before, entry, BASE_MANIFEST) || !manifest_open(&now, run, current))
        return -1;
    if (!streq(before.header.id, now.header.id) &&
        (before.header.mask != now.header.mask || compare_manifests(&before, &now, &found, kept) < 0 ||
         compare_manifests(&now, &before, &found, NULL) < 0))
        return -1;
    bool is_cut_short = found.count > 2 * MAX_CHANGED_PATHS;
    add_erased(entry, &found);
    strv_sort(&found);
    strv_sort(kept);
    STRV_FOR_EACH (path, &found)
        if (path == found.items || !streq(*path, path[-1]))
            strv_add(paths, *path);
    return is_cut_short || paths->count > (image->takes_changes ? MAX_CHANGED_PATHS : 0) ? -1 : 0;
}

/* These two run confined, with the image as their stdin. This one prints a byte for each path. */
static int print_presence(const void *context)
{
    const struct strv *paths = context;
    STRV_FOR_EACH (path, paths) {
        AUTO_FREE char *whole = path_join("tree", *path);
        int found = erofs_has(STDIN_FILENO, whole);
        if (found < 0)
            return -1;
        putchar(found);
    }
    return 0;
}

static int print_extents(const void *context)
{
    const struct strv *paths = context;
    AUTO_BUF struct buf extents = {0};
    STRV_FOR_EACH (path, paths) {
        AUTO_FREE char *whole = path_join("tree", *path);
        if (erofs_locate(STDIN_FILENO, whole, &extents) < 0)
            return -1;
    }
    fwrite(buf_text(&extents), 1, extents.length, stdout);
    return 0;
}

static int ask_image(int fd, int (*print)(const void *), const struct strv *paths, struct buf *answer)
{
    return run_confined(
        &(struct confined_job){
            .name = "the reader of images", .function = print, .context = paths, .stream = &fd},
        answer);
}

static int write_zeros(int entry, const struct buf *extents)
{
    AUTO_CLOSE int fd = fchmodat(entry, DRIVE_WORKSPACE, 0644, 0) < 0
                            ? -1
                            : openat(entry, DRIVE_WORKSPACE, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || fchmod(fd, 0444) < 0)
        return -1;
    for (size_t at = 0; extents->length - at >= sizeof(struct extent); at += sizeof(struct extent)) {
        struct extent extent;
        memcpy(&extent, extents->data + at, sizeof extent);
        if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)extent.offset,
                      (off_t)extent.length) < 0)
            return -1;
    }
    return fdatasync(fd);
}

/* Meanwhile the entry has no manifest, so that one which a crash has interrupted is not used again. */
static int erase(int entry, int fd, const struct strv *paths)
{
    AUTO_STRV struct strv erased = {0};
    AUTO_STRV struct strv more = {0};
    AUTO_BUF struct buf extents = {0};
    AUTO_BUF struct buf list = {0};
    add_erased(entry, &erased);
    STRV_FOR_EACH (path, paths) {
        if (!strv_sorted_contains(&erased, *path))
            strv_add(&more, *path);
        buf_add(&list, *path, strlen(*path) + 1);
    }
    if (more.count && ask_image(fd, print_extents, &more, &extents) < 0)
        return -1;
    if (!extents.length)
        return 0;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 || renameat(entry, BASE_MANIFEST, entry, "erasing") < 0 ||
        fsync(entry) < 0 || write_zeros(entry, &extents) < 0 ||
        replace_file_durably(entry, ERASED, list.data, list.length) < 0)
        return -1;
    return renameat(entry, "erasing", entry, BASE_MANIFEST);
}

struct laying {
    const struct layers *lower;
    int to;
    uid_t owner, reader;
    uint64_t bytes;
};

/*
 * An image is made with the sandbox's rights, and lacks what those cannot read. A layer is made with the
 * supervisor's, so it will do only for what the sandbox can surely read.
 */
static bool sandbox_can_read(const struct laying *laying, const struct stat *status)
{
    mode_t one = S_ISDIR(status->st_mode) ? S_IROTH | S_IXOTH : S_IROTH;
    mode_t needed = status->st_uid == laying->reader ? one << 6 : one << 3 | one;
    return (status->st_mode & needed) == needed;
}

/*
 * A directory is made empty, as its entries have their own turns. What has gone gets a whiteout, but only if
 * the image has it: in a directory that the layer alone has, the guest would see the whiteout.
 */
static int lay_change(struct laying *laying, const char *path, bool is_in_image)
{
    struct stat status;
    AUTO_LAYERS struct layers parent = {0};
    AUTO_FREE char *directory = path_parent(path);
    if (layers_enter_parent(laying->lower, path, &parent) < 0)
        return -1;
    if (!*path || !parent.count)
        return 0;
    AUTO_CLOSE int dir = make_owned(laying->to, directory, laying->owner);
    int from = layers_find(&parent, path_name(path), &status);
    if (dir < 0 || (from < 0 && errno != ENOENT))
        return -1;
    if (from < 0)
        return is_in_image ? mknodat(dir, path_name(path), S_IFCHR, 0) : 0;
    if (S_ISDIR(status.st_mode)) {
        AUTO_CLOSE int made = make_owned(dir, path_name(path), laying->owner);
        return made < 0 ? -1 : 0;
    }
    laying->bytes += (uint64_t)status.st_size;
    if (laying->bytes > MAX_CHANGED_BYTES || !sandbox_can_read(laying, &status) || (status.st_mode & 07000))
        return -1;
    return tree_copy_one(from, path_name(path), dir, laying->owner);
}

/* The sandbox sees the layer's directories, so they get the modes and times of the real ones. */
static int match_directories(const struct laying *laying, const struct layers *lower, int dir)
{
    struct stat status;
    AUTO_LISTING struct listing listing = {0};
    if (!lower->count || fstat(lower->fds[0], &status) < 0 || !sandbox_can_read(laying, &status) ||
        listing_read(&listing, dir) < 0)
        return -1;
    for (const struct dirent64 *entry; (entry = listing_next(&listing));) {
        AUTO_LAYERS struct layers inner = {0};
        AUTO_CLOSE int child = entry->d_type == DT_DIR ? open_directory(dir, entry->d_name) : -1;
        if (entry->d_type == DT_DIR &&
            (layers_enter(lower, entry->d_name, &inner) < 0 || match_directories(laying, &inner, child) < 0))
            return -1;
    }
    return fchmod(dir, (status.st_mode & ALLPERMS) | 0500) < 0
               ? -1
               : futimens(dir, (struct timespec[]){status.st_atim, status.st_mtim});
}

/* One of `kept` that the image lacks could not be read then, and its unchanged files are in neither. */
static int lay_changes(const struct workspace_image *image, int fd, const struct strv *paths,
                       const struct strv *kept, int run, uid_t owner)
{
    AUTO_LAYERS struct layers lower = {0};
    AUTO_BUF struct buf presence = {0};
    AUTO_CLOSE int snapshot = image->snapshot ? open_directory(AT_FDCWD, image->snapshot) : -1;
    AUTO_CLOSE int to = open_directory(run, CHANGES);
    struct laying laying = {.lower = &lower, .to = to, .owner = owner, .reader = image->reader};
    if (to < 0 || ask_image(fd, print_presence, paths, &presence) < 0 || presence.length != paths->count ||
        !stage_open_lower(run, "", snapshot, &lower))
        return -1;
    for (size_t i = 0; i < paths->count; i++) {
        bool is_in_image = presence.data[i];
        if ((!is_in_image && strv_sorted_contains(kept, paths->items[i])) ||
            lay_change(&laying, paths->items[i], is_in_image) < 0)
            return -1;
    }
    return match_directories(&laying, &lower, to);
}

/* The entry's own lock makes each start's reading and erasing one step. */
int workspace_image_open(const struct workspace_image *image, const char *cache, int run, uid_t owner,
                         bool *has_changes)
{
    AUTO_STRV struct strv paths = {0};
    AUTO_STRV struct strv kept = {0};
    AUTO_CLOSE int entry = image->entry ? cache_open(cache, image->entry) : -1;
    AUTO_CLOSE int fd =
        entry < 0 || flock(entry, LOCK_EX) < 0 ? -1 : openat(entry, DRIVE_WORKSPACE, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || list_changes(image, entry, run, &paths, &kept) < 0 ||
        (paths.count &&
         (lay_changes(image, fd, &paths, &kept, run, owner) < 0 || erase(entry, fd, &paths) < 0)) ||
        flock(fd, LOCK_SH) < 0)
        return -1;
    *has_changes = paths.count > 0;
    return take_fd(&fd);
}

int workspace_image_store(const struct workspace_image *image, const char *cache, int run, const char *name,
                          int fd)
{
    static const char draft[] = STAGE_VM "-entry";
    struct stat status;
    if (!image->entry)
        return 0;
    AUTO_FREE char *path = held_base_manifest(run, STAGE_BASE);
    AUTO_CLOSE int manifest = open_regular(run, path ?: "", &status);
    AUTO_CLOSE int dir = make_owned(run, draft, (uid_t)-1);
    AUTO_CLOSE int copy = openat(dir, BASE_MANIFEST, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (manifest < 0 || copy < 0 || tree_copy_contents(manifest, copy, &status) < 0 ||
        flock(fd, LOCK_SH) < 0 || linkat(run, name, dir, DRIVE_WORKSPACE, 0) < 0)
        return fail_errno("cannot keep the image of the workspace");
    return cache_store(cache, image->entry, run, draft);
}
