#include "disk/place.h"

#include "base/dir.h"
#include "disk/protocol.h"

#include <stdio.h>

#define CHUNK ((size_t)256 << 10)

static char new_bytes[CHUNK], old_bytes[CHUNK];

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static int set_permissions(struct folder *folder, mode_t permissions)
{
    if (folder->permissions != permissions && fchmod(folder->fd, permissions) < 0)
        return -1;
    folder->permissions = permissions;
    return 0;
}

int folder_allow(struct folder *folder, mode_t needed)
{
    return set_permissions(folder, folder->permissions | needed);
}

int folder_finish(struct folder *folder, mode_t permissions, const struct timespec *modified)
{
    struct stat status;
    if (fstat(folder->fd, &status) < 0)
        return -1;
    if (modified && !is_same_time(status.st_mtim, *modified) &&
        futimens(folder->fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, *modified}) < 0)
        return -1;
    return set_permissions(folder, permissions);
}

static int unlock(int dir, const char *name)
{
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if ((status.st_mode & S_IRWXU) == S_IRWXU)
        return 0;
    AUTO_MESSAGE struct message answer = {0};
    if (message_send_attached(DISK_FD_CHANNEL, DISK_UNLOCK, 0, name, strlen(name), dir) < 0 ||
        message_receive(DISK_FD_CHANNEL, &answer) < 0)
        return -1;
    errno = answer.type == DISK_UNLOCKED ? answer.value : EPIPE;
    return errno ? -1 : 0;
}

int place_examine(struct place *place)
{
    if (fstatat(place->folder->fd, place->name, &place->old, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    place->old = (struct stat){0};
    return errno == ENOENT ? 0 : -1;
}

int place_remove(const struct place *place)
{
    if (folder_allow(place->folder, S_IRWXU) < 0)
        return -1;
    return remove_tree_with(place->folder->fd, place->name, unlock);
}

static int begin(const struct place *place)
{
    return folder_allow(place->top, S_IRWXU) < 0 ? -1 : folder_allow(place->folder, S_IRWXU);
}

static int abandon(const struct place *place)
{
    int cause = errno;
    remove_tree_with(place->top->fd, DISK_SPARE, unlock);
    errno = cause;
    return -1;
}

/* Between a directory and anything else, a plain rename is refused. */
static int exchange(const struct place *place)
{
    int top = place->top->fd, dir = place->folder->fd;
    if (S_ISDIR(place->old.st_mode) && unlock(dir, place->name) < 0)
        return -1;
    if (renameat2(top, DISK_SPARE, dir, place->name, RENAME_EXCHANGE) == 0)
        return remove_tree_with(top, DISK_SPARE, unlock);
    return errno != EINVAL || place_remove(place) < 0 ? -1 : renameat(top, DISK_SPARE, dir, place->name);
}

static int commit(const struct place *place)
{
    int result = S_ISDIR(place->old.st_mode)
                     ? exchange(place)
                     : renameat(place->top->fd, DISK_SPARE, place->folder->fd, place->name);
    return result < 0 ? abandon(place) : 0;
}

static int date_and_commit(const struct place *place, const struct node *node)
{
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, node->modified};
    return utimensat(place->top->fd, DISK_SPARE, times, AT_SYMLINK_NOFOLLOW) < 0 ? abandon(place)
                                                                                 : commit(place);
}

static bool looks_the_same(const struct place *place, const struct node *node)
{
    return place->old.st_mode == (node->type | (node->type == S_IFLNK ? 0777 : node->permissions)) &&
           is_same_time(place->old.st_mtim, node->modified);
}

static size_t chunk_of(uint64_t left)
{
    return left < CHUNK ? (size_t)left : CHUNK;
}

static bool holds_zeros(int fd, uint64_t at, uint64_t end)
{
    while (at < end) {
        off_t data = lseek(fd, (off_t)at, SEEK_DATA);
        if (data < 0 || (uint64_t)data >= end)
            return data >= 0 || errno == ENXIO;
        size_t length = chunk_of(end - (uint64_t)data);
        if (read_exactly_at(fd, old_bytes, length, (uint64_t)data) < 0 || old_bytes[0] ||
            memcmp(old_bytes, old_bytes + 1, length - 1) != 0)
            return false;
        at = (uint64_t)data + length;
    }
    return true;
}

static bool holds_run(int fd, const struct run *run)
{
    for (uint64_t at = 0; at < run->length; at += CHUNK) {
        size_t length = chunk_of(run->length - at);
        if (read_exactly_at(DISK_FD_DISK, new_bytes, length, run->on_disk + at) < 0 ||
            read_exactly_at(fd, old_bytes, length, run->in_file + at) < 0 ||
            memcmp(old_bytes, new_bytes, length) != 0)
            return false;
    }
    return true;
}

/* A file that its owner cannot read counts as different, unless it is empty. */
static bool is_same_file(const struct place *place, const struct node *node, const struct runs *runs)
{
    if (!looks_the_same(place, node) || (uint64_t)place->old.st_size != node->size)
        return false;
    if (node->size == 0)
        return true;
    AUTO_CLOSE int fd = open_beneath(place->folder->fd, place->name, O_RDONLY | O_NONBLOCK);
    uint64_t end = 0;
    for (size_t i = 0; i < runs->count && fd >= 0; i++) {
        const struct run *run = &runs->items[i];
        if (!holds_zeros(fd, end, run->in_file) || !holds_run(fd, run))
            return false;
        end = run->in_file + run->length;
    }
    return fd >= 0 && holds_zeros(fd, end, node->size);
}

static int fill(int fd, const struct node *node, const struct runs *runs)
{
    uint64_t end = 0;
    for (size_t i = 0; i < runs->count; i++) {
        const struct run *run = &runs->items[i];
        if (run->in_file != end && lseek(fd, (off_t)run->in_file, SEEK_SET) < 0) {
            errno = EFBIG;
            return -1;
        }
        for (uint64_t at = 0; at < run->length; at += CHUNK) {
            size_t length = chunk_of(run->length - at);
            if (read_exactly_at(DISK_FD_DISK, new_bytes, length, run->on_disk + at) < 0 ||
                write_all(fd, new_bytes, length) < 0)
                return -1;
        }
        end = run->in_file + run->length;
    }
    return end < node->size ? ftruncate(fd, (off_t)node->size) : 0;
}

int place_file(const struct place *place, const struct node *node, const struct runs *runs)
{
    if (is_same_file(place, node, runs))
        return 0;
    if (begin(place) < 0)
        return -1;
    AUTO_CLOSE int fd =
        openat(place->top->fd, DISK_SPARE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0 || fill(fd, node, runs) < 0 || fchmod(fd, node->permissions) < 0)
        return abandon(place);
    return date_and_commit(place, node);
}

int place_symlink(const struct place *place, const struct node *node, const char *target)
{
    AUTO_FREE char *old = looks_the_same(place, node) ? read_link(place->folder->fd, place->name) : NULL;
    if (old && streq(old, target))
        return 0;
    if (begin(place) < 0 || symlinkat(target, place->top->fd, DISK_SPARE) < 0)
        return -1;
    return date_and_commit(place, node);
}

int place_special(const struct place *place, const struct node *node)
{
    if (node->is_whiteout ? S_ISCHR(place->old.st_mode) && !place->old.st_rdev : looks_the_same(place, node))
        return 0;
    if (begin(place) < 0 || mknodat(place->top->fd, DISK_SPARE, node->type | node->permissions, 0) < 0)
        return -1;
    return date_and_commit(place, node);
}

int place_link(const struct place *place, const char *path)
{
    const char *name;
    struct stat first;
    AUTO_CLOSE int dir = open_parent(place->top->fd, path, &name);
    if (dir < 0 || fstatat(dir, name, &first, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (place->old.st_mode && place->old.st_ino == first.st_ino && place->old.st_dev == first.st_dev)
        return 0;
    if (begin(place) < 0 || linkat(dir, name, place->top->fd, DISK_SPARE, 0) < 0)
        return -1;
    return commit(place);
}

static int make_folder(const struct place *place, bool is_layer)
{
    if (!place->old.st_mode)
        return folder_allow(place->folder, S_IRWXU) < 0 ? -1
                                                        : mkdirat(place->folder->fd, place->name, S_IRWXU);
    if (begin(place) < 0 || mkdirat(place->top->fd, DISK_SPARE, S_IRWXU) < 0 ||
        (is_layer && make_opaque(place->top->fd, DISK_SPARE) < 0) || exchange(place) < 0)
        return abandon(place);
    return 0;
}

int place_folder(const struct place *place, bool is_layer, struct folder *folder)
{
    const mode_t readable = S_IRUSR | S_IXUSR;
    if (!S_ISDIR(place->old.st_mode) && make_folder(place, is_layer) < 0)
        return -1;
    if (S_ISDIR(place->old.st_mode) && (place->old.st_mode & readable) != readable &&
        unlock(place->folder->fd, place->name) < 0)
        return -1;
    struct stat status;
    AUTO_CLOSE int fd = open_directory(place->folder->fd, place->name);
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    *folder = (struct folder){take_fd(&fd), status.st_mode & ALLPERMS};
    return 0;
}
