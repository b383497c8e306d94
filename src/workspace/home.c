/* Copying an earlier run's home. A sandbox made that tree, so the copy is bounded and follows no link. */
#include "workspace/stage.h"

#include "base/dir.h"
#include "base/error.h"

#include <sys/sendfile.h>

enum {
    DEEPEST = 256
};

struct copy {
    uid_t owner;
    uint64_t budget;
};

/* Holes stay holes. */
static int copy_contents(int from, int to, off_t size)
{
    for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) >= 0;) {
        off_t end = lseek(from, at, SEEK_HOLE);
        if (end < 0 || lseek(to, at, SEEK_SET) < 0)
            return -1;
        while (at < end)
            if (sendfile(to, from, &at, (size_t)(end - at)) <= 0)
                return -1;
    }
    return errno == ENXIO ? ftruncate(to, size) : -1;
}

static int copy_entries(struct copy *copy, int from, int to, int depth);

static int copy_opened(struct copy *copy, int from, int to, const char *name, const struct stat *status,
                       int depth)
{
    bool is_directory = S_ISDIR(status->st_mode);
    if (fchmodat(from, name, (status->st_mode & 0777) | (is_directory ? 0500 : 0400), 0) < 0 ||
        (is_directory && mkdirat(to, name, 0700) < 0))
        return -1;
    AUTO_CLOSE int source = openat(from, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    AUTO_CLOSE int target = is_directory ? open_directory(to, name)
                                         : openat(to, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (source < 0 || target < 0 ||
        (is_directory ? copy_entries(copy, source, target, depth + 1)
                      : copy_contents(source, target, status->st_size)) < 0)
        return -1;
    return fchmod(source, status->st_mode & 0777) < 0 ? -1 : fchmod(target, status->st_mode & 0777);
}

static int copy_entry(struct copy *copy, int from, int to, const char *name, int depth)
{
    struct stat status;
    if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if ((uint64_t)status.st_blocks * 512 > copy->budget) {
        errno = EDQUOT;
        return -1;
    }
    copy->budget -= (uint64_t)status.st_blocks * 512;
    if (S_ISLNK(status.st_mode)) {
        AUTO_FREE char *text = read_link(from, name);
        if (!text || symlinkat(text, to, name) < 0)
            return -1;
    } else if (!S_ISREG(status.st_mode) && !(S_ISDIR(status.st_mode) && depth < DEEPEST)) {
        return 0;
    } else if (copy_opened(copy, from, to, name, &status, depth) < 0) {
        return -1;
    }
    if (copy->owner != (uid_t)-1 && fchownat(to, name, copy->owner, copy->owner, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    return utimensat(to, name, (struct timespec[]){status.st_atim, status.st_mtim}, AT_SYMLINK_NOFOLLOW);
}

static int copy_entries(struct copy *copy, int from, int to, int depth)
{
    AUTO_LISTING struct listing listing = {0};
    if (listing_read(&listing, from) < 0)
        return -1;
    for (const struct dirent64 *entry; (entry = listing_next(&listing));)
        if (copy_entry(copy, from, to, entry->d_name, depth) < 0)
            return -1;
    return 0;
}

int stage_copy_home(int run, int earlier_run, uid_t owner, uint64_t most_bytes)
{
    if (fchmodat(earlier_run, STAGE_HOME, 0700, 0) < 0 && errno == ENOENT)
        return 0;
    AUTO_CLOSE int from = open_directory(earlier_run, STAGE_HOME);
    AUTO_CLOSE int to = open_directory(run, STAGE_HOME);
    if (from >= 0 && to >= 0 && copy_entries(&(struct copy){owner, most_bytes}, from, to, 0) == 0)
        return 0;
    if (errno != EDQUOT)
        return fail_errno("cannot copy the home directory");
    fail("the home directory is larger than the disk limit");
    return fail_remedy("Raise it with --limit disk=SIZE.");
}
