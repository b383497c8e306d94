#include "trusted/workspace/tree_copy.h"

#include "common/base/dir.h"
#include "common/base/path.h"
#include "trusted/changeset/changeset.h"
#include "trusted/workspace/access.h"
#include "trusted/workspace/mask.h"
#include "trusted/workspace/stage.h"

#include <errno.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

enum {
    MAX_DEPTH = 256,
    MAX_PACKED_DEPTH = 250, /* these two leave room for the directories above it in the archive */
    MAX_PACKED_PATH_BYTES = 3800,
    MAX_FOUND_PATH_BYTES = 1024,
    MAX_UNSEARCHED_BYTES = 1 << 20, /* a file this small that fills its blocks is not searched for holes */
};

struct level {
    int from, to;
    const char *path;
    int depth;
};

/* A file that has shrunk meanwhile is copied as far as it goes. */
static int copy_range(int from, int to, off_t at, off_t end)
{
    ssize_t sent = 1;
    while (at < end && sent > 0)
        sent = sendfile(to, from, &at, (size_t)(end - at));
    return sent < 0 ? -1 : 0;
}

int tree_copy_contents(int from, int to, const struct stat *status)
{
    static dev_t unclonable; /* the last file system that a reflink could not be made from */
    if (status->st_size == 0 || (status->st_dev != unclonable && ioctl(to, FICLONE, from) == 0))
        return 0;
    unclonable = status->st_dev;
    if (status->st_blocks * 512 >= status->st_size && status->st_size <= MAX_UNSEARCHED_BYTES)
        return copy_range(from, to, 0, status->st_size);
    for (off_t at = 0, end; (at = lseek(from, at, SEEK_DATA)) >= 0; at = end) {
        end = lseek(from, at, SEEK_HOLE);
        if (end < 0 || lseek(to, at, SEEK_SET) < 0 || copy_range(from, to, at, end) < 0)
            return -1;
    }
    return errno == ENXIO ? ftruncate(to, status->st_size) : -1;
}

static int copy_entries(struct tree_copy *copy, const struct level *level);

static int copy_opened(struct tree_copy *copy, const struct level *level, const char *name,
                       const struct stat *status)
{
    bool is_directory = S_ISDIR(status->st_mode), is_exact = copy->use <= TREE_LAYER;
    mode_t mode = (status->st_mode & 0777) | (copy->use != TREE_TO_PACK ? 0U : is_directory ? 0700U : 0400U);
    mode_t default_mode = is_directory || (copy->use == TREE_FOR_ROLE && (mode & 0100)) ? 0777 : 0666;
    AUTO_ACCESS struct access access = access_force(level->from, name, status);
    struct stat opened;
    if (is_directory && mkdirat(level->to, name, default_mode) < 0)
        return -1;
    AUTO_CLOSE int source =
        is_directory ? open_directory(level->from, name) : open_regular(level->from, name, &opened);
    AUTO_CLOSE int target =
        is_directory ? open_directory(level->to, name)
                     : openat(level->to, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, default_mode);
    AUTO_FREE char *path = path_join(level->path, name);
    if (source < 0 || target < 0)
        return -1;
    int copied = is_directory ? copy_entries(copy, &(struct level){source, target, path, level->depth + 1})
                              : tree_copy_contents(source, target, status);
    if (copied < 0)
        return -1;
    copy->files += !is_directory;
    return is_exact && fchmod(target, mode) < 0 ? -1 : 0;
}

static bool is_wanted(const struct tree_copy *copy, const struct level *level, const char *name, mode_t mode)
{
    /* Without its HEAD, a bare repository is only files. */
    if (copy->use == TREE_FOR_HOST &&
        (is_git_name(name) || (streq(name, "HEAD") && is_git_directory(level->from))))
        return false;
    return S_ISREG(mode) || (S_ISDIR(mode) && level->depth < MAX_DEPTH) ||
           (S_ISLNK(mode) && copy->use <= TREE_LAYER) || (S_ISCHR(mode) && copy->use == TREE_LAYER);
}

static bool fits_in_archive(struct tree_copy *copy, int depth, const char *path, const struct stat *status)
{
    uint64_t size = (uint64_t)status->st_size, stored = (uint64_t)status->st_blocks * 512;
    uint64_t holes = size > stored + (1 << 20) ? size - stored : 0;
    if (depth >= MAX_PACKED_DEPTH || strlen(path) > MAX_PACKED_PATH_BYTES ||
        holes > STAGE_MAX_HOLE_BYTES - copy->hole_bytes)
        return false;
    copy->hole_bytes += holes;
    return true;
}

static int copy_entry(struct tree_copy *copy, const struct level *level, const char *name)
{
    AUTO_FREE char *path = path_join(level->path, name);
    if (copy->only && !path_below(path, copy->only) && !path_below(copy->only, path))
        return 0;
    struct stat status;
    if (fstatat(level->from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (!is_wanted(copy, level, name, status.st_mode) ||
        (copy->use == TREE_TO_PACK && !fits_in_archive(copy, level->depth, path, &status))) {
        strv_add(&copy->left_out, path);
        return 0;
    }
    if ((uint64_t)status.st_blocks * 512 > copy->budget) {
        errno = EDQUOT;
        return -1;
    }
    copy->budget -= (uint64_t)status.st_blocks * 512;
    if (S_ISLNK(status.st_mode)) {
        AUTO_FREE char *text = read_link(level->from, name);
        if (!text || symlinkat(text, level->to, name) < 0)
            return -1;
    } else if (S_ISCHR(status.st_mode)) {
        return mknodat(level->to, name, S_IFCHR, 0);
    } else if (copy_opened(copy, level, name, &status) < 0) {
        return -1;
    }
    if (copy->owner != (uid_t)-1 &&
        fchownat(level->to, name, copy->owner, copy->owner, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return utimensat(level->to, name, (struct timespec[]){status.st_atim, status.st_mtim},
                     AT_SYMLINK_NOFOLLOW);
}

static int copy_entries(struct tree_copy *copy, const struct level *level)
{
    AUTO_LISTING struct listing listing = {0};
    if (listing_read(&listing, level->from) < 0)
        return -1;
    for (const struct dirent64 *entry; (entry = listing_next(&listing));)
        if (copy_entry(copy, level, entry->d_name) < 0)
            return -1;
    return 0;
}

int tree_copy(struct tree_copy *copy, int from, const char *name, int to)
{
    struct stat status;
    if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : -1;
    AUTO_ACCESS struct access access = access_force(from, name, &status);
    AUTO_CLOSE int top = open_directory(from, name);
    return top < 0 ? -1 : copy_entries(copy, &(struct level){top, to, "", 0});
}

int tree_copy_one(int from, const char *path, int to, uid_t owner)
{
    const char *name;
    struct stat status;
    AUTO_CLOSE int source_dir = open_parent(from, path, &name);
    AUTO_FREE char *parent = xstrndup(path, (size_t)(path_name(path) - path));
    AUTO_CLOSE int dir = make_owned(to, parent, owner);
    if (source_dir < 0 || dir < 0 || fstatat(source_dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (S_ISLNK(status.st_mode)) {
        AUTO_FREE char *text = read_link(source_dir, name);
        if (!text || symlinkat(text, dir, name) < 0)
            return -1;
    } else {
        AUTO_CLOSE int source = open_regular(source_dir, name, &status);
        AUTO_CLOSE int target =
            source < 0 ? -1 : openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (target < 0 || tree_copy_contents(source, target, &status) < 0 ||
            fchmod(target, (status.st_mode & 0777) | 0400) < 0)
            return -1;
    }
    const struct timespec times[] = {status.st_atim, status.st_mtim};
    if (fchownat(dir, name, owner, owner, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW);
}

bool could_match_below(const char *pattern, const char *path)
{
    for (const char *slash = pattern; (slash = strchr(slash, '/')); slash++) {
        AUTO_FREE char *start = xstrndup(pattern, (size_t)(slash - pattern));
        if (path_matches(start, path))
            return true;
    }
    return false;
}

static int search_in(struct tree_search *search, const struct level *parent, const char *name)
{
    struct stat status;
    AUTO_STRV struct strv names = {0};
    if (fstatat(parent->from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT && parent->depth < 0 ? 0 : -1;
    AUTO_FREE char *path = parent->depth < 0 ? xstrdup("") : path_join(parent->path, name);
    bool is_directory = S_ISDIR(status.st_mode), matches = *path && path_matches(search->pattern, path);
    bool is_copied = strlen(path) <= MAX_FOUND_PATH_BYTES &&
                     (S_ISREG(status.st_mode) || (is_directory && parent->depth < MAX_DEPTH));
    bool is_found = is_copied && matches && is_directory == search->wants_directories;
    bool is_left_out = !is_copied && (matches || is_directory || could_match_below(search->pattern, path));
    if (is_found || is_left_out) {
        errno = E2BIG;
        if (search->found.count + search->left_out.count == search->max)
            return -1;
        strv_add(is_copied ? &search->found : &search->left_out, path);
        return 0;
    }
    search->unmatched += !is_directory;
    if (!is_directory)
        return 0;
    if ((status.st_mode & 0500) != 0500 &&
        fchmodat(parent->from, name, (status.st_mode & 0777) | 0500, 0) < 0)
        return -1;
    AUTO_CLOSE int dir = open_directory(parent->from, name);
    if (dir < 0 || list_names(dir, &names) < 0)
        return -1;
    STRV_FOR_EACH (entry, &names)
        if (search_in(search, &(struct level){dir, -1, path, parent->depth + 1}, *entry) < 0)
            return -1;
    return 0;
}

int tree_search(struct tree_search *search, int from, const char *name)
{
    return search_in(search, &(struct level){from, -1, "", -1}, name);
}
