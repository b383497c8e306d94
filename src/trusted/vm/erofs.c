/* The format is that of the kernel's Documentation/filesystems/erofs.rst. */
#include "trusted/vm/erofs.h"

#include "common/base/error.h"
#include "common/base/fd.h"

#include <sys/param.h>

#define MAGIC 0xe0f5e1e2U

enum {
    SUPERBLOCK_AT = 1024,
    SLOT_BYTES = 32,  /* inodes are numbered in these */
    ENTRY_BYTES = 12, /* of a directory */
    MAX_BLOCK_BITS = 16,
    LAYOUT_PLAIN = 0,
    LAYOUT_INLINE = 2, /* the last part of a block follows the inode */
};

struct image {
    int fd;
    uint64_t block_size, inodes_at;
};

struct inode {
    uint64_t mode, links;
    struct extent parts[2];
};

static uint64_t number_at(const unsigned char *bytes, size_t at, size_t width)
{
    uint64_t value = 0;
    while (width--)
        value = value << 8 | bytes[at + width];
    return value;
}

static int fail_to_read(void)
{
    return fail("the image is not as expected");
}

static int read_inode(const struct image *image, uint64_t number, struct inode *inode)
{
    unsigned char bytes[2 * SLOT_BYTES] = {0};
    uint64_t at = image->inodes_at + number * SLOT_BYTES;
    if (pread(image->fd, bytes, sizeof bytes, (off_t)at) < SLOT_BYTES)
        return fail_to_read();
    uint64_t format = number_at(bytes, 0, 2), layout = format >> 1;
    bool is_long = format & 1;
    uint64_t size = number_at(bytes, 8, is_long ? 8 : 4);
    uint64_t tail = layout == LAYOUT_INLINE && size ? (size - 1) % image->block_size + 1 : 0;
    *inode = (struct inode){number_at(bytes, 4, 2),
                            is_long ? number_at(bytes, 44, 4) : number_at(bytes, 6, 2),
                            {{number_at(bytes, 16, 4) * image->block_size, size - tail},
                             {at + (is_long ? 2 : 1) * (uint64_t)SLOT_BYTES, tail}}};
    bool has_attributes = number_at(bytes, 2, 2);
    return has_attributes || (layout != LAYOUT_PLAIN && layout != LAYOUT_INLINE) ? fail_to_read() : 0;
}

/* A block has its entries, and then their names. Returns whether one is `name`. */
static bool search_block(const unsigned char *block, size_t length, const char *name, uint64_t *number)
{
    size_t count = length < ENTRY_BYTES ? 0 : MIN(number_at(block, 8, 2), length) / ENTRY_BYTES;
    for (size_t i = 0; i < count; i++) {
        size_t start = number_at(block, i * ENTRY_BYTES + 8, 2);
        size_t end = i + 1 < count ? number_at(block, (i + 1) * ENTRY_BYTES + 8, 2) : length;
        if (start < end && end <= length &&
            strnlen((const char *)block + start, end - start) == strlen(name) &&
            memcmp(block + start, name, strlen(name)) == 0) {
            *number = number_at(block, i * ENTRY_BYTES, 8);
            return true;
        }
    }
    return false;
}

/* Replaces a directory's inode with that of its entry. Returns 0 if there is none. */
static int descend(const struct image *image, struct inode *inode, const char *name)
{
    static unsigned char block[1 << MAX_BLOCK_BITS];
    uint64_t number;
    FOR_EACH (part, inode->parts) {
        for (uint64_t done = 0; S_ISDIR(inode->mode) && done < part->length; done += image->block_size) {
            size_t length = MIN(image->block_size, part->length - done);
            if (read_exactly_at(image->fd, block, length, part->offset + done) < 0)
                return fail_to_read();
            if (search_block(block, length, name, &number))
                return read_inode(image, number, inode) < 0 ? -1 : 1;
        }
    }
    return 0;
}

/* Returns 0 if there is none. */
static int look_up(int fd, const char *path, struct inode *inode)
{
    unsigned char head[128];
    AUTO_STRV struct strv names = {0};
    if (read_exactly_at(fd, head, sizeof head, SUPERBLOCK_AT) < 0 || number_at(head, 0, 4) != MAGIC ||
        head[12] < 9 || head[12] > MAX_BLOCK_BITS ||
        number_at(head, 80, 4)) /* the last: incompatible features */
        return fail_to_read();
    const struct image image = {fd, (uint64_t)1 << head[12], number_at(head, 40, 4) << head[12]};
    if (read_inode(&image, number_at(head, 14, 2), inode) < 0)
        return -1;
    strv_split(&names, path, "/");
    STRV_FOR_EACH (name, &names) {
        int found = descend(&image, inode, *name);
        if (found <= 0)
            return found;
    }
    return 1;
}

int erofs_has(int fd, const char *path)
{
    return look_up(fd, path, &(struct inode){0});
}

int erofs_locate(int fd, const char *path, struct buf *extents)
{
    struct inode inode;
    int found = look_up(fd, path, &inode);
    if (found <= 0)
        return found;
    if (!S_ISREG(inode.mode) && !S_ISLNK(inode.mode))
        return 0;
    if (inode.links != 1)
        return fail("%s has hard links", path);
    FOR_EACH (part, inode.parts)
        if (part->length)
            buf_add(extents, part, sizeof *part);
    return 0;
}
