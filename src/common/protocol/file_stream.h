/*
 * A file or a tree, as it passes through a pipe into or out of a sandbox.
 *
 * It is a list of entries, parents first, and ends with one whose mode is 0. Each is followed by its path,
 * without a NUL, and then by a file's contents or a link's target. The first has the empty path, and is the
 * file or the directory itself.
 */
#pragma once

#include "common/base/buf.h"

#include <time.h>

#define FILE_STREAM_PIPE_BYTES (1 << 20)

struct file_entry {
    uint32_t mode; /* with the type */
    uint32_t path_length;
    uint64_t size;
    struct timespec modified;
};

struct file_sender {
    int to; /* a pipe */
    /* Unless NULL, it says whether to send an entry, and may set `*text` to contents that replace a file's.
     */
    bool (*admit)(void *context, const char *path, const char **text);
    void *context;
    uint64_t files, bytes; /* so far; `bytes` counts all of the stream */
};

/* `fd` is open for reading, and `name` is for messages. No link below it is followed. */
int file_stream_send(struct file_sender *sender, int fd, const char *name);

struct file_receiver {
    int from;
    /*
     * The sender is not trusted. Only files and directories are made, with plain modes, and nothing is
     * replaced. What else comes is listed in `left_out`.
     */
    bool is_hostile;
    uint64_t budget; /* bytes that may yet be written */
    struct strv left_out;
};

/* What comes becomes `name` in `dir`. No link is followed. */
int file_stream_receive(struct file_receiver *receiver, int dir, const char *name);

/* Moves up to `max` bytes, of which one side is a pipe, and returns how many there were; or -1 with errno. */
int64_t file_stream_move(int from, int to, uint64_t max);
