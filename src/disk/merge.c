/*
 * The disk and a part are walked side by side. What cannot be taken off the disk is a loss, and whatever the
 * part has by that name stays. A directory with a loss among its own entries removes nothing that it lacks.
 *
 * An entry is charged for whether or not the part has it already, so that a second attempt takes no more.
 */
#include "disk/merge.h"

#include "base/dir.h"
#include "disk/place.h"

#include <search.h>

enum {
    DEEPEST = 260, /* beyond what a changeset takes, so that it shows what is too deep */
    MOST_ENTRIES = 1 << 22,
    ENTRY_COST = 256,
    LONGEST_SHOWN = 160,
};

/* Besides these, the functions of the walk return -1 for an error, which they describe. */
enum {
    KEPT,
    LOST,
};

struct merge {
    ext2_filsys disk;
    uint64_t bytes_left;
    size_t entries;
    int losses;
    struct buf path; /* the part's name, and then the path in it */

    bool is_layer;
    struct folder top;
    void *seen; /* a tree of struct sighting */
};

/* A directory that was entered, or a file with several names that was placed. */
struct sighting {
    ext2_ino_t number;
    char path[];
};

struct level {
    struct folder *folder;
    struct entries entries;
    bool is_whole;
    bool replaces;  /* what the disk lacks here is deleted */
    bool is_sealed; /* nothing lies beneath it that a whiteout could hide */
    int depth;
};

static int compare_sightings(const void *a, const void *b)
{
    ext2_ino_t first = ((const struct sighting *)a)->number, second = ((const struct sighting *)b)->number;
    return (first > second) - (first < second);
}

static const char *recall(const struct merge *merge, ext2_ino_t number)
{
    struct sighting **found = tfind(&(struct sighting){number}, &merge->seen, compare_sightings);
    return found ? (*found)->path : NULL;
}

static void remember(struct merge *merge, ext2_ino_t number, const char *path)
{
    struct sighting *sighting = xcalloc(1, sizeof *sighting + strlen(path) + 1);
    sighting->number = number;
    memcpy(sighting->path, path, strlen(path) + 1);
    struct sighting **slot = must_exist(tsearch(sighting, &merge->seen, compare_sightings));
    if (*slot != sighting)
        free(*slot);
    *slot = sighting;
}

static int lose(struct merge *merge, const char *why)
{
    if (merge->losses++ < DISK_MOST_LOSSES) {
        AUTO_FREE char *line = xformat("%.*s%s %s", LONGEST_SHOWN, buf_text(&merge->path),
                                       merge->path.length > LONGEST_SHOWN ? "..." : "", why);
        (void)message_send_body(DISK_FD_CHANNEL, DISK_LOSS, 0, line, strlen(line));
    }
    return LOST;
}

static int lose_to_damage(struct merge *merge)
{
    return lose(merge, "is damaged");
}

static int lose_to_limit(struct merge *merge)
{
    return lose(merge, "does not fit in the limit");
}

/* For the result of a change to the part. */
static int judge(struct merge *merge, int result)
{
    if (result >= 0)
        return KEPT;
    if (errno == EFBIG || errno == ENAMETOOLONG || errno == EILSEQ || errno == EMLINK)
        return lose(merge, "is more than the host's file system can hold");
    return fail_errno("cannot write %.*s", LONGEST_SHOWN, buf_text(&merge->path));
}

static bool charge(struct merge *merge, uint64_t bytes)
{
    if (bytes > merge->bytes_left)
        return false;
    merge->bytes_left -= bytes;
    return true;
}

static int merge_file(struct merge *merge, const struct place *place, const struct node *node)
{
    /* Where the first name is out of reach, a copy will do. */
    const char *first = recall(merge, node->number);
    if (first && place_link(place, first) == 0)
        return KEPT;
    AUTO_RUNS struct runs runs = {0};
    if (!ext4_read_runs(merge->disk, node, &runs))
        return lose_to_damage(merge);
    uint64_t blocks = 0;
    for (size_t i = 0; i < runs.count; i++)
        blocks += (runs.items[i].length + EXT4_BLOCK - 1) / EXT4_BLOCK;
    if (!charge(merge, blocks * EXT4_BLOCK))
        return lose_to_limit(merge);
    int result = judge(merge, place_file(place, node, &runs));
    if (result == KEPT && node->has_other_names)
        remember(merge, node->number, strchr(buf_text(&merge->path), '/') + 1);
    return result;
}

static int merge_symlink(struct merge *merge, const struct place *place, const struct node *node)
{
    char target[EXT4_BLOCK];
    if (!ext4_read_link(merge->disk, node, target))
        return lose_to_damage(merge);
    if (node->size >= sizeof node->inode.i_block && !charge(merge, EXT4_BLOCK))
        return lose_to_limit(merge);
    return judge(merge, place_symlink(place, node, target));
}

static int merge_whiteout(struct merge *merge, const struct level *level, const struct place *place,
                          const struct node *node)
{
    if (merge->is_layer && (!level->is_sealed || S_ISCHR(place->old.st_mode)))
        return judge(merge, place_special(place, node));
    return place->old.st_mode ? judge(merge, place_remove(place)) : KEPT;
}

static int walk(struct merge *merge, struct level *level);

static int merge_directory(struct merge *merge, const struct level *outer, const struct place *place,
                           const struct node *node)
{
    if (outer->depth >= DEEPEST)
        return lose(merge, "is nested too deeply");
    if (recall(merge, node->number))
        return lose(merge, "is a second name for a directory");
    if (!charge(merge, EXT4_BLOCK))
        return lose_to_limit(merge);
    AUTO_ENTRIES struct entries entries = {0};
    bool is_marked = false, is_whole = ext4_read_entries(merge->disk, node, &entries);
    is_whole &= ext4_read_opaque(merge->disk, node, &is_marked);
    remember(merge, node->number, "");
    if (!is_whole)
        lose_to_damage(merge);
    if (!is_whole && !entries.count)
        return LOST;

    struct folder folder;
    if (place_folder(place, merge->is_layer, &folder) < 0)
        return judge(merge, -1);
    AUTO_CLOSE int fd = folder.fd;
    bool was_opaque = merge->is_layer && is_opaque(fd);
    struct level level = {.folder = &folder,
                          .entries = entries,
                          .is_whole = is_whole,
                          .replaces = outer->replaces || is_marked,
                          .is_sealed = outer->is_sealed || was_opaque,
                          .depth = outer->depth + 1};
    if (walk(merge, &level) < 0)
        return -1;
    if (merge->is_layer && level.replaces && level.is_whole && !was_opaque &&
        (folder_allow(&folder, S_IRWXU) < 0 || make_opaque(fd, "") < 0))
        return judge(merge, -1);
    return judge(merge, folder_finish(&folder, node->permissions, &node->modified));
}

static int merge_entry(struct merge *merge, const struct level *level, const struct dir_entry *entry)
{
    struct node node;
    struct place place = {.top = &merge->top, .folder = level->folder, .name = entry->name};
    if (level->depth == 0 && streq(entry->name, DISK_SPARE))
        return lose(merge, "has a name that cordon keeps for itself");
    if (++merge->entries > MOST_ENTRIES || !charge(merge, ENTRY_COST + strlen(entry->name)))
        return lose_to_limit(merge);
    if (!ext4_read_node(merge->disk, entry, &node))
        return lose_to_damage(merge);
    if (place_examine(&place) < 0)
        return judge(merge, -1);
    switch (node.type) {
    case S_IFREG:
        return merge_file(merge, &place, &node);
    case S_IFDIR:
        return merge_directory(merge, level, &place, &node);
    case S_IFLNK:
        return merge_symlink(merge, &place, &node);
    case S_IFIFO:
    case S_IFSOCK:
        return judge(merge, place_special(&place, &node));
    default:
        return node.is_whiteout ? merge_whiteout(merge, level, &place, &node) : lose(merge, "is a device");
    }
}

static int remove_the_rest(const struct level *level)
{
    AUTO_LISTING struct listing listing = {0};
    if (listing_read(&listing, level->folder->fd) < 0)
        return -1;
    for (const struct dirent64 *old; (old = listing_next(&listing));)
        if (!entries_find(&level->entries, old->d_name) &&
            place_remove(&(struct place){.folder = level->folder, .name = old->d_name}) < 0)
            return -1;
    return 0;
}

static int walk(struct merge *merge, struct level *level)
{
    size_t length = merge->path.length;
    for (size_t i = 0; i < level->entries.count; i++) {
        buf_printf(&merge->path, "/%s", level->entries.items[i].name);
        int result = merge_entry(merge, level, &level->entries.items[i]);
        buf_resize(&merge->path, length);
        if (result < 0)
            return -1;
        level->is_whole &= result == KEPT;
    }
    return level->replaces && level->is_whole ? judge(merge, remove_the_rest(level)) : KEPT;
}

static int merge_part(struct merge *merge, const struct dir_entry *entry, int fd, enum salvage_mode mode)
{
    struct node node;
    if (!ext4_read_node(merge->disk, entry, &node) || node.type != S_IFDIR || node.number == EXT2_ROOT_INO)
        return lose_to_damage(merge);
    AUTO_ENTRIES struct entries entries = {0};
    bool is_whole = ext4_read_entries(merge->disk, &node, &entries);
    if (!is_whole)
        lose_to_damage(merge);
    struct stat status;
    if (fstat(fd, &status) < 0)
        return judge(merge, -1);
    merge->is_layer = mode == SALVAGE_LAYER;
    merge->top = (struct folder){fd, status.st_mode & ALLPERMS};
    mode_t permissions = streq(entry->name, "workspace") ? node.permissions : merge->top.permissions;
    if (folder_allow(&merge->top, S_IRUSR | S_IXUSR) < 0)
        return judge(merge, -1);

    remember(merge, EXT2_ROOT_INO, "");
    remember(merge, node.number, "");
    struct level level = {
        .folder = &merge->top, .entries = entries, .is_whole = is_whole, .replaces = mode == SALVAGE_MIRROR};
    int result = walk(merge, &level);
    tdestroy(TAKE(merge->seen), free);
    int finished = folder_finish(&merge->top, permissions, &node.modified);
    return result < 0 ? -1 : judge(merge, finished);
}

int merge_disk(const struct disk_request *request)
{
    struct merge merge = {.bytes_left = request->most_bytes};
    struct node top;
    AUTO_ENTRIES struct entries parts = {0};
    buf_puts(&merge.path, "the guest's disk");
    if (!ext4_open(DISK_FD_DISK, &merge.disk, &top) || !ext4_read_entries(merge.disk, &top, &parts))
        lose_to_damage(&merge);
    int result = KEPT;
    for (uint32_t i = 0; i < request->count && result >= 0; i++) {
        const struct dir_entry *part = entries_find(&parts, request->parts[i].name);
        buf_resize(&merge.path, 0);
        buf_puts(&merge.path, request->parts[i].name);
        if (part)
            result = merge_part(&merge, part, DISK_FD_FIRST_PART + (int)i, request->parts[i].mode);
    }
    buf_free(&merge.path);
    return result < 0 ? -1 : merge.losses;
}
