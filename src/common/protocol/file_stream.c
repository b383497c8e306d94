#include "common/protocol/file_stream.h"

#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/path.h"

#include <limits.h>
#include <sys/param.h>

enum {
    MAX_DEPTH = 256,
    ENTRY_BYTES = 4096, /* what an entry takes of the budget, besides its contents */
    MAX_LEFT_OUT = 10000,
};

/* Some files, such as those in /proc, cannot be spliced. */
static ssize_t move_some(int from, int to, size_t max)
{
    char chunk[65536];
    ssize_t moved = splice(from, NULL, to, NULL, max, 0);
    if (moved >= 0 || errno != EINVAL)
        return moved;
    moved = read(from, chunk, MIN(max, sizeof chunk));
    return moved > 0 && write_all(to, chunk, (size_t)moved) < 0 ? -1 : moved;
}

int64_t file_stream_move(int from, int to, uint64_t max)
{
    uint64_t total = 0;
    for (ssize_t moved = 1; moved > 0 && total < max; total += (size_t)moved) {
        moved = move_some(from, to, MIN(max - total, FILE_STREAM_PIPE_BYTES));
        if (moved < 0)
            return -1;
    }
    return (int64_t)total;
}

/* The contents are `text`, or with NULL, are in `fd`. */
static int send_entry(struct file_sender *sender, const char *path, const struct stat *status, int fd,
                      const char *text)
{
    AUTO_BUF struct buf head = {0};
    uint64_t in_file = !text && S_ISREG(status->st_mode) ? (uint64_t)status->st_size : 0;
    const struct file_entry entry = {status->st_mode, (uint32_t)strlen(path), text ? strlen(text) : in_file,
                                     status->st_mtim};
    buf_add(&head, &entry, sizeof entry);
    buf_join(&head, path, text);
    int64_t moved =
        write_all(sender->to, head.data, head.length) < 0 ? -1 : file_stream_move(fd, sender->to, in_file);
    if (moved < 0)
        return fail_errno("cannot send it");
    sender->bytes += head.length + in_file;
    sender->files += S_ISREG(status->st_mode);
    return (uint64_t)moved == in_file ? 0 : fail("it shrank while it was read");
}

static int send_opened(struct file_sender *sender, int fd, const char *name, const char *path,
                       const char *text, int depth);

static int send_child(struct file_sender *sender, int dir, const struct dirent64 *child, const char *name,
                      const char *path, int depth)
{
    const char *text = NULL;
    if (sender->admit && !sender->admit(sender->context, path, &text))
        return 0;
    bool has_contents = child->d_type == DT_REG || child->d_type == DT_DIR;
    AUTO_CLOSE int fd =
        openat(dir, child->d_name, (has_contents ? O_RDONLY | O_NONBLOCK : O_PATH) | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return fail_errno("cannot read %s/%s", name, path);
    return send_opened(sender, fd, name, path, text, depth);
}

static int send_opened(struct file_sender *sender, int fd, const char *name, const char *path,
                       const char *text, int depth)
{
    struct stat status;
    AUTO_LISTING struct listing listing = {0};
    if (fstat(fd, &status) < 0 || (S_ISDIR(status.st_mode) && listing_read(&listing, fd) < 0))
        return fail_errno("cannot read %s/%s", name, path);
    if (depth > MAX_DEPTH || strlen(path) >= PATH_MAX)
        return fail("%s has more than %d levels, or too long a path", name, MAX_DEPTH);
    if (S_ISREG(status.st_mode) && !status.st_size && pread(fd, &(char){0}, 1, 0) > 0)
        return fail("%s%s%s does not know its size, as is so in /proc. Copy it with cat first", name,
                    *path ? "/" : "", path);
    AUTO_FREE char *target = S_ISLNK(status.st_mode) ? read_link(fd, "") : NULL;
    if (send_entry(sender, path, &status, fd, target ?: text) < 0)
        return fail_context("%s%s%s", name, *path ? "/" : "", path);
    for (const struct dirent64 *child; (child = listing_next(&listing));) {
        AUTO_FREE char *inner = path_join(path, child->d_name);
        if (send_child(sender, fd, child, name, inner, depth + 1) < 0)
            return -1;
    }
    return 0;
}

int file_stream_send(struct file_sender *sender, int fd, const char *name)
{
    if (send_opened(sender, fd, name, "", NULL, 0) < 0)
        return -1;
    return send_entry(sender, "", &(struct stat){0}, -1, NULL);
}

static int fail_cut_off(void)
{
    return fail("the copy was cut off");
}

static int read_text(int from, uint64_t length, struct buf *text)
{
    if (length >= PATH_MAX)
        return fail("a path is too long");
    buf_resize(text, length);
    if (read_exactly(from, buf_text(text), length) < 0)
        return fail_cut_off();
    return strlen(text->data) == length ? 0 : fail("a path is malformed");
}

/* A file that is there is written in place, so that its mode binds and its hard links stay. */
static int receive_file(const struct file_receiver *receiver, const struct file_entry *entry, int dir,
                        const char *name)
{
    struct stat status;
    int flags = O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    AUTO_CLOSE int fd = receiver->is_hostile ? openat(dir, name, flags | O_EXCL, 0666)
                                             : openat(dir, name, flags | O_TRUNC, 0600);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno("cannot write it");
    if (!S_ISREG(status.st_mode))
        return fail("what is there is not a regular file");
    int64_t moved = file_stream_move(receiver->from, fd, entry->size);
    if (moved >= 0 && (uint64_t)moved < entry->size)
        return fail_cut_off();
    if (moved < 0 || (!receiver->is_hostile && fchmod(fd, entry->mode & 0777) < 0))
        return fail_errno("cannot write it");
    futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, entry->modified});
    return 0;
}

static int receive_entry(struct file_receiver *receiver, const struct file_entry *entry, int dir,
                         const char *name, const char *path)
{
    AUTO_BUF struct buf target = {0};
    if (S_ISREG(entry->mode))
        return receive_file(receiver, entry, dir, name);
    if (read_text(receiver->from, entry->size, &target) < 0)
        return -1;
    if (S_ISDIR(entry->mode)) {
        mode_t mode = receiver->is_hostile ? 0777 : (entry->mode & 0777) | 0700;
        if (mkdirat(dir, name, mode) == 0)
            return 0;
        AUTO_CLOSE int there = errno == EEXIST ? open_directory(dir, name) : -1;
        return there < 0 ? fail_errno("cannot make it") : 0;
    }
    if (S_ISLNK(entry->mode) && !receiver->is_hostile) {
        unlinkat(dir, name, 0);
        return symlinkat(target.data, dir, name) < 0 ? fail_errno("cannot make it") : 0;
    }
    if (receiver->left_out.count < MAX_LEFT_OUT)
        strv_add(&receiver->left_out, path);
    return 0;
}

int file_stream_receive(struct file_receiver *receiver, int dir, const char *name)
{
    for (bool is_first = true;; is_first = false) {
        struct file_entry entry;
        AUTO_BUF struct buf path = {0};
        if (read_exactly(receiver->from, &entry, sizeof entry) < 0)
            return fail_cut_off();
        if (entry.mode == 0)
            return 0;
        if (read_text(receiver->from, entry.path_length, &path) < 0)
            return -1;
        if (is_first ? path.length > 0 : !path_is_plain(path.data))
            return fail("a path is malformed");
        if (entry.size > receiver->budget || receiver->budget - entry.size < ENTRY_BYTES)
            return fail("with its hard links and holes, it is larger than the run's disk limit");
        receiver->budget -= entry.size + ENTRY_BYTES;

        const char *last;
        AUTO_FREE char *whole = path_join(name, path.data);
        AUTO_CLOSE int parent = open_parent(dir, whole, &last);
        if (parent < 0)
            return fail_errno("cannot write %s", whole);
        if (receive_entry(receiver, &entry, parent, last, path.data) < 0)
            return fail_context("%s", whole);
    }
}
