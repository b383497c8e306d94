#include "confined/init/transfer.h"

#include "common/base/dir.h"
#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/base/units.h"
#include "common/protocol/file_stream.h"

#include <linux/openat2.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* A link in /proc could lead to one of init's own descriptors. */
static int open_path(const char *path, int flags, struct stat *status)
{
    struct open_how how = {.flags = (unsigned)flags | O_NONBLOCK | O_NOCTTY,
                           .mode = flags & O_CREAT ? 0666 : 0,
                           .resolve = RESOLVE_NO_MAGICLINKS};
    AUTO_CLOSE int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    if (fd < 0 || fstat(fd, status) < 0)
        return fail_errno("cannot %s %s", flags & O_WRONLY ? "write" : "read", path);
    if (S_ISREG(status->st_mode) || S_ISDIR(status->st_mode))
        return take_fd(&fd);
    return fail("%s is not a regular file", path);
}

static int fail_too_large(const char *path, uint64_t max)
{
    fail("%s is larger than %s", path, units_format(UNIT_SIZE, max).text);
    last_error()->code = EFBIG;
    return -1;
}

static int read_one(const char *path, uint64_t max, uint64_t *sent)
{
    struct stat status;
    AUTO_CLOSE int fd = open_path(path, O_RDONLY, &status);
    if (fd < 0)
        return -1;
    if (S_ISREG(status.st_mode) && (uint64_t)status.st_size > max)
        return fail_too_large(path, max);
    int64_t moved = file_stream_move(fd, STDOUT_FILENO, max);
    if (moved < 0)
        return fail_errno("cannot read %s", path);
    *sent = (uint64_t)moved;
    ssize_t more = *sent < max ? 0 : read(fd, &(char){0}, 1);
    return more < 0 ? fail_errno("cannot read %s", path) : more ? fail_too_large(path, max) : 0;
}

static int make_parents(const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    return make_path(parent, 0777) < 0 ? fail_errno("cannot write %s", path) : 0;
}

/* Not with splice, which would keep the caller from filling the pipe while the file is written. */
static int take_input(int fd, const char *path, uint64_t size)
{
    char chunk[128 << 10];
    uint64_t total = 0;
    for (ssize_t got; (got = read(STDIN_FILENO, chunk, sizeof chunk)) != 0; total += (size_t)got)
        if (got < 0 || write_all(fd, chunk, (size_t)got) < 0)
            return fail_errno("cannot write %s", path);
    return total == size ? 0 : fail("the contents of %s were cut off", path);
}

/* A file is replaced only by a whole one, unless it has other names or its directory cannot be written. */
static int write_one(const char *path, uint64_t size)
{
    struct stat status;
    bool is_new = lstat(path, &status) < 0;
    errno = EISDIR;
    if (has_suffix(path, "/"))
        return fail_errno("cannot write %s", path);
    AUTO_CLOSE int fd = make_parents(path) < 0 ? -1 : open_path(path, O_WRONLY | O_CREAT, &status);
    if (fd < 0)
        return -1;
    AUTO_FREE char *real = realpath(path, NULL), *parent = path_parent(real ?: path);
    AUTO_FREE char *draft = path_join(parent, ".cordon-write-XXXXXX");
    AUTO_CLOSE int beside = real && !is_new && status.st_nlink == 1 ? mkstemp(draft) : -1;
    int result = beside < 0 && ftruncate(fd, 0) < 0 ? fail_errno("cannot write %s", path)
                                                    : take_input(beside < 0 ? fd : beside, path, size);
    if (result == 0 && beside >= 0 && (fchmod(beside, status.st_mode & 0777) < 0 || rename(draft, real) < 0))
        result = fail_errno("cannot write %s", path);
    if (result < 0 && (is_new || beside >= 0))
        unlink(is_new ? path : draft);
    return result;
}

static int read_tree(const char *path, uint64_t *sent)
{
    struct stat status;
    struct file_sender sender = {.to = STDOUT_FILENO};
    AUTO_CLOSE int fd = open_path(path, O_RDONLY, &status);
    if (fd < 0 || file_stream_send(&sender, fd, path) < 0)
        return -1;
    *sent = sender.bytes;
    return 0;
}

/* As with cp, what is copied to a directory goes into it. */
static int write_tree(const char *path, const char *name)
{
    struct stat status;
    struct file_receiver receiver = {.from = STDIN_FILENO, .budget = UINT64_MAX};
    bool goes_into = has_suffix(path, "/") || (stat(path, &status) == 0 && S_ISDIR(status.st_mode));
    AUTO_FREE char *whole = goes_into ? xformat("%s/%s", path, name) : xstrdup(path);
    AUTO_FREE char *real = realpath(whole, NULL);
    AUTO_FREE char *parent = path_parent(real ?: whole);
    AUTO_CLOSE int dir = make_parents(whole) < 0 ? -1 : open_path(parent, O_RDONLY | O_DIRECTORY, &status);
    if (dir < 0)
        return -1;
    int result = file_stream_receive(&receiver, dir, path_name(real ?: whole));
    return result < 0 ? fail_context("in %s", parent) : 0;
}

static int transfer_files(const struct job_request *request, uint64_t *sent)
{
    AUTO_FREE char *path = job_path(request->argv.items[0], request->directory.items[0], &request->env);
    switch (request->settings.kind) {
    case JOB_KIND_READ:
        return read_one(path, request->settings.max_bytes, sent);
    case JOB_KIND_WRITE:
        return write_one(path, request->settings.max_bytes);
    case JOB_KIND_READ_TREE:
        return read_tree(path, sent);
    default:
        return write_tree(path, request->argv.items[1] ?: ".");
    }
}

pid_t transfer_start(const struct job_request *request, const int streams[3], struct transfer **transfer)
{
    struct transfer *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t pid = shared == MAP_FAILED ? -1 : fork();
    if (pid != 0) {
        *transfer = pid < 0 ? NULL : shared;
        return pid;
    }
    int result =
        keep_only_fds(streams, 3) < 0 ? fail_errno("cannot start") : transfer_files(request, &shared->sent);
    shared->error = *last_error();
    _exit(result < 0 ? STATUS_ERROR : 0);
}
