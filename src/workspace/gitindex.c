#include "workspace/gitindex.h"

#include "base/fd.h"

#include <errno.h>

enum {
    MOST_BYTES = 512 << 20,
    HEADER_BYTES = 12,
    STAT_BYTES = 40,
    IS_EXTENDED = 0x4000,
    LENGTH_MASK = 0xfff,
};

static uint32_t number_at(const struct buf *bytes, size_t at, size_t length)
{
    uint32_t value = 0;
    for (size_t i = at; i < at + length && i < bytes->length; i++)
        value = value << 8 | (unsigned char)bytes->data[i];
    return value;
}

/* In version 4, a path begins with how much to take off the end of the one before. */
static size_t read_cut(const struct buf *bytes, size_t *at)
{
    uint32_t byte = number_at(bytes, (*at)++, 1);
    size_t cut = byte & 0x7f;
    while ((byte & 0x80) && cut < LENGTH_MASK) {
        byte = number_at(bytes, (*at)++, 1);
        cut = (cut + 1) << 7 | (byte & 0x7f);
    }
    return cut;
}

static bool read_entries(struct git_index *index, const struct buf *bytes, size_t hash_bytes)
{
    uint32_t version = number_at(bytes, 4, 4);
    AUTO_BUF struct buf path = {0};
    size_t at = HEADER_BYTES, total = 0;
    strv_free(&index->paths);
    for (uint32_t left = number_at(bytes, 8, 4); left; left--) {
        size_t start = at;
        uint32_t flags = number_at(bytes, at + STAT_BYTES + hash_bytes, 2);
        at += STAT_BYTES + hash_bytes + (flags & IS_EXTENDED ? 4 : 2);
        size_t cut = version == 4 ? read_cut(bytes, &at) : path.length;
        if (at >= bytes->length || cut > path.length)
            return false;
        size_t length = strnlen(bytes->data + at, bytes->length - at);
        buf_resize(&path, path.length - cut);
        buf_add(&path, bytes->data + at, length);
        if (path.length == 0 || path.length != (flags & LENGTH_MASK) || (total += path.length) > MOST_BYTES)
            return false;
        strv_add(&index->paths, path.data);
        at = version == 4 ? at + length + 1 : start + ((at + length - start + 8) & ~(size_t)7);
    }
    for (; at + 8 + hash_bytes <= bytes->length; at += 8 + (size_t)number_at(bytes, at + 4, 4))
        if (memcmp(bytes->data + at, "link", 4) == 0)
            return false;
    return at + hash_bytes == bytes->length;
}

void git_index_parse(struct git_index *index, const struct buf *bytes)
{
    uint32_t version = number_at(bytes, 4, 4);
    index->is_known = version >= 2 && version <= 4 && memcmp(bytes->data, "DIRC", 4) == 0 &&
                      (read_entries(index, bytes, 20) || read_entries(index, bytes, 32));
}

void git_index_load(struct git_index *index, int top)
{
    char pointer[4096] = "";
    struct stat status;
    AUTO_CLOSE int file = open_regular(top, ".git", &status);
    bool is_elsewhere =
        file >= 0 && read(file, pointer, sizeof pointer - 1) > 0 && after_prefix(pointer, "gitdir: ");
    pointer[strcspn(pointer, "\r\n")] = '\0';
    AUTO_CLOSE int git =
        openat(top, is_elsewhere ? pointer + strlen("gitdir: ") : ".git", O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = git < 0 ? -1 : open_regular(git, "index", &status);
    AUTO_BUF struct buf bytes = {0};
    *index = (struct git_index){.is_loaded = true, .is_known = git >= 0 && fd < 0 && errno == ENOENT};
    if (fd >= 0 && read_all(fd, &bytes, MOST_BYTES) == 0)
        git_index_parse(index, &bytes);
}

static const char *first_from(const struct strv *sorted, const char *path)
{
    size_t low = 0;
    for (size_t high = sorted->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(sorted->items[middle], path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < sorted->count ? sorted->items[low] : "";
}

bool git_index_may_have(const struct git_index *index, const char *path)
{
    AUTO_FREE char *inside = xformat("%s/", path);
    return !index->is_known || streq(first_from(&index->paths, path), path) ||
           after_prefix(first_from(&index->paths, inside), inside);
}

void git_index_free(struct git_index *index)
{
    strv_free(&index->paths);
    *index = (struct git_index){0};
}
