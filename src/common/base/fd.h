/*
 * Descriptors. These helpers behave like system calls: on failure they return -1 and set errno.
 * Every descriptor that they open is close-on-exec.
 */
#pragma once

#include "common/base/buf.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define AUTO_CLOSE AUTO(close_fd)

/* Closes `*fd` if it is open, and sets it to -1. Keeps errno. */
void close_fd(int *fd);

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* Whether a read would not wait. False for -1. */
bool is_readable(int fd);
/* Writes everything, waiting if someone has made `fd` non-blocking. */
int write_all(int fd, const void *bytes, size_t length);
/* These two read exactly `length` bytes; fewer is ENODATA. */
int read_exactly(int fd, void *bytes, size_t length);
int read_exactly_at(int fd, void *bytes, size_t length, uint64_t offset);
/* Appends the rest of `fd` to `out`; more than `max` bytes is EFBIG. */
int read_all(int fd, struct buf *out, size_t max);
int read_file(int dir, const char *path, struct buf *out, size_t max);
/* Reads the start of a small file, such as one in /proc, as a string. Returns its length. */
ssize_t read_short_file(int dir, const char *path, char *out, size_t size);
/* Writes to a file that exists, such as one in /proc. */
int write_setting(int dir, const char *path, const char *text);
/* Creates a file that must not exist yet. */
int create_file(int dir, const char *name, mode_t mode, const void *bytes, size_t length);
/* Replaces a file atomically. The new one has mode 0600. */
int replace_file(int dir, const char *name, const void *bytes, size_t length);

/* The same, and it is on the disk when this returns. */
int replace_file_durably(int dir, const char *name, const void *bytes, size_t length);

/* Opens `path` below `dir`, refusing ".." that leaves it and every symbolic link. "" is `dir` itself. */
int open_beneath(int dir, const char *path, int flags);
int open_directory(int dir, const char *name);
/* Like open_beneath with O_PATH, for the directory that holds `path`. Sets `*name` to the last part. */
int open_parent(int dir, const char *path, const char **name);
/* Opens a regular file for reading. It follows no link in the last part, and never blocks on a FIFO. */
int open_regular(int dir, const char *name, struct stat *status);
/* Like fchmod, but it takes an O_PATH descriptor too. */
int change_mode(int fd, mode_t mode);
/* The target of a link, or NULL. */
char *read_link(int dir, const char *name);

/* Moves `count` descriptors to 0, 1, 2, ..., where they survive exec, and closes all others. */
int keep_only_fds(const int *fds, size_t count);
/* Opens /dev/null on whichever of 0, 1 and 2 is closed, so that no other file lands there. */
int ensure_standard_fds(void);
