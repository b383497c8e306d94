#include "workspace/mask.h"

#include "base/dir.h"
#include "base/error.h"
#include "base/path.h"

#include <sys/sysmacros.h>

bool mask_is_empty(const struct mask *mask)
{
    return mask->hidden.count == 0 && mask->scrubbed.count == 0;
}

void mask_free(struct mask *mask)
{
    strv_free(&mask->hidden);
    strv_free(&mask->scrubbed);
    strv_free(&mask->scrubbed_text);
    strv_free(&mask->repositories);
}

/* Whether a directory above `path` is in the sorted list. */
static bool is_below_any(const char *path, const struct strv *sorted)
{
    AUTO_FREE char *copy = xstrdup(path);
    for (char *slash; (slash = strrchr(copy, '/'));) {
        *slash = '\0';
        if (strv_sorted_contains(sorted, copy))
            return true;
    }
    return false;
}

static void drop_repeats(struct strv *list)
{
    struct strv kept = {0};
    strv_sort(list);
    for (size_t i = 0; i < list->count; i++)
        if ((i == 0 || !streq(list->items[i], list->items[i - 1])) && !is_below_any(list->items[i], list))
            strv_add(&kept, list->items[i]);
    strv_free(list);
    *list = kept;
}

struct layer {
    int fd;
    int root;
    uid_t owner;
    struct strv directories; /* parents before children */
};

static int make_parents(struct layer *layer, const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    for (char *slash = copy; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        if (mkdirat(layer->fd, copy, 0700) == 0)
            strv_add(&layer->directories, copy);
        else if (errno != EEXIST)
            return -1;
    }
    return 0;
}

/* The layer's entries stand in front of the host's, so they must look the same. */
static int copy_attributes(const struct layer *layer, const char *path)
{
    struct stat real = {.st_mode = S_IFDIR | 0755}; /* for what only a snapshot has */
    if (fstatat(layer->root, path, &real, 0) < 0 && errno != ENOENT && errno != ENOTDIR)
        return -1;
    const struct timespec times[] = {real.st_atim, real.st_mtim};
    if (layer->owner != (uid_t)-1 && fchownat(layer->fd, path, layer->owner, layer->owner, 0) < 0)
        return -1;
    if (fchmodat(layer->fd, path, real.st_mode & (S_ISDIR(real.st_mode) ? 03777 : 0777), 0) < 0)
        return -1;
    return utimensat(layer->fd, path, times, 0);
}

static int fill_layer(struct layer *layer, const struct mask *mask)
{
    STRV_FOR_EACH (path, &mask->hidden)
        if (make_parents(layer, *path) < 0 || mknodat(layer->fd, *path, S_IFCHR, makedev(0, 0)) < 0)
            return fail_errno("cannot hide %s", *path);
    for (size_t i = 0; i < mask->scrubbed.count; i++) {
        const char *path = mask->scrubbed.items[i], *text = mask->scrubbed_text.items[i];
        if (strv_sorted_contains(&mask->hidden, path) || is_below_any(path, &mask->hidden))
            continue;
        if (make_parents(layer, path) < 0 || create_file(layer->fd, path, 0600, text, strlen(text)) < 0 ||
            copy_attributes(layer, path) < 0)
            return fail_errno("cannot write a clean copy of %s", path);
    }
    for (size_t i = layer->directories.count; i-- > 0;)
        if (copy_attributes(layer, layer->directories.items[i]) < 0)
            return fail_errno("cannot mirror %s", layer->directories.items[i]);
    return copy_attributes(layer, ".") < 0 ? fail_errno("cannot mirror the top directory") : 0;
}

int mask_write(struct mask *mask, int root, int dir, const char *name, uid_t owner)
{
    drop_repeats(&mask->hidden);
    AUTO_CLOSE int fd = mkdirat(dir, name, 0700) < 0 ? -1 : open_directory(dir, name);
    if (fd < 0)
        return fail_errno("cannot make the layer that hides secrets");
    struct layer layer = {.fd = fd, .root = root, .owner = owner};
    int result = fill_layer(&layer, mask);
    strv_free(&layer.directories);
    return result;
}

/* Drops from `paths` those that git's index surely lacks. This saves starting git in the usual case. */
static void keep_maybe_tracked(int root, const char *repository, struct strv *paths)
{
    enum {
        OVERLAP = 4100,
        CHUNK = 65536,
        MOST_SEARCHES = 16
    };
    AUTO_FREE char *index = path_join(repository, ".git/index");
    struct stat status;
    AUTO_CLOSE int fd = open_regular(root, index, &status);
    if (fd < 0) {
        if (errno == ENOENT) /* ENOTDIR means a submodule, whose index is elsewhere */
            strv_free(paths);
        return;
    }
    if (paths->count > MOST_SEARCHES)
        return;

    AUTO_FREE char *window = xcalloc(OVERLAP + CHUNK, 1);
    AUTO_STRV struct strv found = {0};
    for (off_t offset = 0; offset < status.st_size; offset += CHUNK) {
        ssize_t got = pread(fd, window, OVERLAP + CHUNK, offset);
        /* Version 4 abbreviates paths, and a split index keeps them in another file. */
        if (got < 0 || (offset == 0 && window[7] > 3) || memmem(window, (size_t)got, "link\0\0", 6))
            return;
        STRV_FOR_EACH (path, paths) {
            AUTO_FREE char *as_directory = xformat("%s/", *path);
            if (memmem(window, (size_t)got, *path, strlen(*path) + 1) ||
                memmem(window, (size_t)got, as_directory, strlen(as_directory)))
                strv_add_once(&found, *path);
        }
    }
    strv_free(paths);
    strv_add_all(paths, &found);
}

static void add_paths_in(const struct mask *mask, const char *repository, const struct strv *from,
                         struct strv *to)
{
    STRV_FOR_EACH (path, from) {
        const char *nearest = NULL;
        STRV_FOR_EACH (candidate, &mask->repositories)
            if ((!**candidate || path_below(*path, *candidate)) &&
                (!nearest || strlen(*candidate) > strlen(nearest)))
                nearest = *candidate;
        const char *inner = nearest != repository ? "" : *repository ? path_below(*path, repository) : *path;
        if (*inner && !path_below(inner, ".git"))
            strv_add(to, inner);
    }
}

void mask_list_tracked(const struct mask *mask, int root, struct strv *pairs)
{
    STRV_FOR_EACH (repository, &mask->repositories) {
        AUTO_STRV struct strv paths = {0};
        add_paths_in(mask, *repository, &mask->hidden, &paths);
        add_paths_in(mask, *repository, &mask->scrubbed, &paths);
        if (paths.count)
            keep_maybe_tracked(root, *repository, &paths);
        STRV_FOR_EACH (path, &paths) {
            strv_add(pairs, *repository);
            strv_add(pairs, *path);
        }
    }
}
