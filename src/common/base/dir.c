#include "common/base/dir.h"

#include <errno.h>
#include <stdio.h>
#include <sys/xattr.h>

#define OPAQUE "user.overlay.opaque"

static bool is_dots(const char *name)
{
    return name[0] == '.' && (name[1] == '\0' || (name[1] == '.' && name[2] == '\0'));
}

static struct dirent64 *entry_at(const struct listing *listing, size_t offset)
{
    return (struct dirent64 *)(void *)(listing->records.data + offset);
}

int listing_read(struct listing *listing, int dir)
{
    struct buf *records = &listing->records;
    if (lseek(dir, 0, SEEK_SET) < 0)
        return -1;
    for (;;) {
        size_t step = records->length < 2048 ? 4096 : 32768;
        ssize_t got = getdents64(dir, buf_reserve(records, step + sizeof(struct dirent64)), step);
        if (got < 0)
            return -1;
        if (got == 0)
            break;
        buf_resize(records, records->length + (size_t)got);
    }
    for (size_t at = 0; at < records->length; at += entry_at(listing, at)->d_reclen) {
        struct dirent64 *entry = entry_at(listing, at);
        struct stat status;
        if (entry->d_type == DT_UNKNOWN)
            entry->d_type = fstatat(dir, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0
                                ? (unsigned char)IFTODT(status.st_mode)
                                : DT_REG;
    }
    return 0;
}

const struct dirent64 *listing_next(struct listing *listing)
{
    while (listing->next < listing->records.length) {
        const struct dirent64 *entry = entry_at(listing, listing->next);
        listing->next += entry->d_reclen;
        if (!is_dots(entry->d_name))
            return entry;
    }
    return NULL;
}

void listing_free(struct listing *listing)
{
    buf_free(&listing->records);
    listing->next = 0;
}

int list_names(int dir, struct strv *names)
{
    AUTO_LISTING struct listing listing = {0};
    if (listing_read(&listing, dir) < 0)
        return -1;
    for (const struct dirent64 *entry; (entry = listing_next(&listing));)
        strv_add(names, entry->d_name);
    strv_sort(names);
    return 0;
}

int make_beneath(int dir, const char *path, mode_t mode)
{
    AUTO_STRV struct strv parts = {0};
    strv_split(&parts, path, "/");
    AUTO_CLOSE int current = open_beneath(dir, "", O_PATH | O_DIRECTORY);
    for (size_t i = 0; i < parts.count && current >= 0; i++) {
        if (mkdirat(current, parts.items[i], mode) < 0 && errno != EEXIST)
            return -1;
        AUTO_CLOSE int parent = current;
        current = open_beneath(parent, parts.items[i], O_PATH | O_DIRECTORY);
    }
    return take_fd(&current);
}

int make_owned(int dir, const char *path, uid_t owner)
{
    AUTO_STRV struct strv parts = {0};
    strv_split(&parts, path, "/");
    AUTO_CLOSE int current = open_directory(dir, ".");
    for (size_t i = 0; i < parts.count && current >= 0; i++) {
        AUTO_CLOSE int parent = current;
        bool is_new = mkdirat(parent, parts.items[i], 0755) == 0;
        current =
            is_new || errno == EEXIST ? open_beneath(parent, parts.items[i], O_RDONLY | O_DIRECTORY) : -1;
        if (current >= 0 && is_new && (fchown(current, owner, owner) < 0 || fchmod(current, 0755) < 0))
            return -1;
    }
    return take_fd(&current);
}

int make_opaque(int dir, const char *name)
{
    AUTO_CLOSE int fd = open_beneath(dir, name, O_RDONLY | O_DIRECTORY);
    return fd < 0 ? -1 : fsetxattr(fd, OPAQUE, "y", 1, 0);
}

bool is_opaque(int dir)
{
    char value;
    return fgetxattr(dir, OPAQUE, &value, 1) == 1 && value == 'y';
}

int make_path(const char *path, mode_t mode)
{
    AUTO_FREE char *partial = xstrdup(path);
    int cause = ENOENT;
    for (char *slash = partial; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(partial, mode) < 0 && errno != EEXIST && errno != ENOENT)
            cause = errno; /* If it matters, the last mkdir fails too. */
        *slash = '/';
    }
    if (mkdir(path, mode) == 0 || errno == EEXIST)
        return 0;
    errno = errno == ENOENT ? cause : errno;
    return -1;
}

/*
 * A sandbox can nest directories deeper than any stack or descriptor table. So whatever lies below
 * this depth is moved up into the top directory, and removed from there in a later pass.
 */
enum {
    MAX_REMOVAL_DEPTH = 64
};

struct removal {
    int top;
    unsigned moved;
    int (*unlock)(int dir, const char *name);
};

static int move_to_top(struct removal *removal, int dir, const char *name)
{
    for (;;) {
        char spare[32];
        snprintf(spare, sizeof spare, ".deep-%u", removal->moved++);
        if (renameat2(dir, name, removal->top, spare, RENAME_NOREPLACE) == 0)
            return 0;
        if (errno != EEXIST)
            return -1;
    }
}

static int remove_entry(struct removal *removal, int dir, const char *name, bool is_directory, int depth);

static int remove_contents(struct removal *removal, int dir, int depth)
{
    AUTO_LISTING struct listing listing = {0};
    if (listing_read(&listing, dir) < 0)
        return -1;
    for (const struct dirent64 *entry; (entry = listing_next(&listing));)
        if (remove_entry(removal, dir, entry->d_name, entry->d_type == DT_DIR, depth + 1) < 0)
            return -1;
    return 0;
}

static int remove_entry(struct removal *removal, int dir, const char *name, bool is_directory, int depth)
{
    if (unlinkat(dir, name, is_directory ? AT_REMOVEDIR : 0) == 0 || errno == ENOENT)
        return 0;
    if (errno == ENOTDIR)
        return unlinkat(dir, name, 0);
    if (errno != ENOTEMPTY && errno != EEXIST)
        return -1;

    if (removal->unlock(dir, name) < 0)
        return -1;
    if (depth > MAX_REMOVAL_DEPTH)
        return move_to_top(removal, dir, name);
    AUTO_CLOSE int inner = open_directory(dir, name);
    if (inner < 0)
        return -1;
    if (depth == 0)
        removal->top = inner;
    unsigned moved_before;
    do {
        moved_before = removal->moved;
        if (remove_contents(removal, inner, depth) < 0)
            return -1;
    } while (depth == 0 && removal->moved != moved_before);
    return unlinkat(dir, name, AT_REMOVEDIR) < 0 && errno != ENOENT ? -1 : 0;
}

int remove_tree_with(int dir, const char *name, int (*unlock)(int dir, const char *name))
{
    struct removal removal = {.top = -1, .unlock = unlock};
    return remove_entry(&removal, dir, name, true, 0);
}

static int unlock_by_name(int dir, const char *name)
{
    return fchmodat(dir, name, 0700, 0);
}

int remove_tree(int dir, const char *name)
{
    return remove_tree_with(dir, name, unlock_by_name);
}
