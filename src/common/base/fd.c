#include "common/base/fd.h"

#include <errno.h>
#include <limits.h>
#include <linux/openat2.h>
#include <poll.h>
#include <stdio.h>
#include <sys/syscall.h>

void close_fd(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(take_fd(fd));
    errno = saved;
}

bool is_readable(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) > 0;
}

int write_all(int fd, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t wrote = write(fd, (const char *)bytes + done, length - done);
        if (wrote >= 0)
            done += (size_t)wrote;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return -1;
    }
    return 0;
}

int read_exactly(int fd, void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        errno = ENODATA;
        ssize_t got = read(fd, (char *)bytes + done, length - done);
        if (got <= 0)
            return -1;
        done += (size_t)got;
    }
    return 0;
}

int read_exactly_at(int fd, void *bytes, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t got = pread(fd, (char *)bytes + done, length - done, (off_t)(offset + done));
        if (got == 0)
            errno = ENODATA;
        if (got <= 0)
            return -1;
        done += (size_t)got;
    }
    return 0;
}

int read_all(int fd, struct buf *out, size_t max)
{
    for (size_t total = 0;;) {
        size_t step = total < 4096 ? 4096 : 65536;
        ssize_t got = read(fd, buf_reserve(out, step), step);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return (int)got;
        buf_resize(out, out->length + (size_t)got);
        total += (size_t)got;
        if (total > max) {
            errno = EFBIG;
            return -1;
        }
    }
}

int read_file(int dir, const char *path, struct buf *out, size_t max)
{
    AUTO_CLOSE int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    return fd < 0 ? -1 : read_all(fd, out, max);
}

ssize_t read_short_file(int dir, const char *path, char *out, size_t size)
{
    AUTO_CLOSE int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    ssize_t got = fd < 0 ? -1 : read(fd, out, size - 1);
    out[got < 0 ? 0 : got] = '\0';
    return got;
}

int write_setting(int dir, const char *path, const char *text)
{
    AUTO_CLOSE int fd = openat(dir, path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? -1 : write_all(fd, text, strlen(text));
}

int create_file(int dir, const char *name, mode_t mode, const void *bytes, size_t length)
{
    AUTO_CLOSE int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return fd < 0 ? -1 : write_all(fd, bytes, length);
}

int replace_file(int dir, const char *name, const void *bytes, size_t length)
{
    AUTO_FREE char *draft = xformat("%s.%d.new", name, getpid());
    unlinkat(dir, draft, 0);
    if (create_file(dir, draft, 0600, bytes, length) == 0 && renameat(dir, draft, dir, name) == 0)
        return 0;
    int saved = errno;
    unlinkat(dir, draft, 0);
    errno = saved;
    return -1;
}

int replace_file_durably(int dir, const char *name, const void *bytes, size_t length)
{
    AUTO_FREE char *draft = xformat("%s.new", name);
    AUTO_CLOSE int parent = open_directory(dir, ".");
    AUTO_CLOSE int fd = openat(dir, draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (parent < 0 || fd < 0 || write_all(fd, bytes, length) < 0 || fsync(fd) < 0 ||
        renameat(dir, draft, dir, name) < 0)
        return -1;
    return fsync(parent);
}

int open_beneath(int dir, const char *path, int flags)
{
    struct open_how how = {
        .flags = (unsigned)flags | O_CLOEXEC,
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
    };
    return (int)syscall(SYS_openat2, dir, *path ? path : ".", &how, sizeof how);
}

int open_directory(int dir, const char *name)
{
    return openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int open_parent(int dir, const char *path, const char **name)
{
    const char *slash = strrchr(path, '/');
    AUTO_FREE char *parent = xstrndup(path, slash ? (size_t)(slash - path) : 0);
    *name = slash ? slash + 1 : path;
    return open_beneath(dir, parent, O_PATH | O_DIRECTORY);
}

int open_regular(int dir, const char *name, struct stat *status)
{
    AUTO_CLOSE int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, status) < 0)
        return -1;
    if (!S_ISREG(status->st_mode)) {
        errno = EINVAL;
        return -1;
    }
    return take_fd(&fd);
}

int change_mode(int fd, mode_t mode)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return chmod(path, mode & ALLPERMS);
}

char *read_link(int dir, const char *name)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(dir, name, target, sizeof target);
    return length < 0 ? NULL : xstrndup(target, (size_t)length);
}

int keep_only_fds(const int *fds, size_t count)
{
    int moved[16];
    if (count > COUNT(moved)) {
        errno = EINVAL;
        return -1;
    }
    /* Out of the way first, since a source may be another's destination. */
    for (size_t i = 0; i < count; i++) {
        moved[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, (int)count);
        if (moved[i] < 0)
            return -1;
    }
    for (size_t i = 0; i < count; i++)
        if (dup2(moved[i], (int)i) < 0)
            return -1;
    return close_range((unsigned)count, ~0U, 0);
}

int ensure_standard_fds(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return -1;
    return 0;
}
