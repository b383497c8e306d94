#include "snapshot/source.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/error.h"
#include "base/path.h"
#include "snapshot/catalog.h"
#include "workspace/copy.h"
#include "workspace/ignore.h"
#include "workspace/mask.h"
#include "workspace/project.h"

#include <search.h>

#define SEEN "snapshots/seen"
/* A file system's clock moves in steps, and an edit in the same step as the survey could keep its stamp. */
#define SETTLING (20 * MILLISECOND)
#define UNSETTLED 0
#define ABSENT 1

enum role_in_source {
    IS_CODE,
    IS_HIDDEN,
    IS_WATCHED, /* it decides what git ignores */
};

struct header {
    uint64_t format;
    struct digest settings, code;
};

/* Each is followed by its path, padded to a multiple of 8 bytes. */
struct item {
    uint64_t stamp, inode;
    uint32_t mode, role;
    struct digest digest;
    char path[];
};

static size_t item_size(const char *path)
{
    return (sizeof(struct item) + strlen(path) + 8) & ~(size_t)7;
}

static const struct item *item_at(const struct buf *records, size_t at)
{
    return at + sizeof(struct item) < records->length ? (const void *)(records->data + at) : NULL;
}

#define ITEMS_FOR_EACH(one, records)                                            \
    for (const struct item *one = item_at(records, sizeof(struct header)); one; \
         one = item_at(records, (size_t)((const char *)one - (records)->data) + item_size(one->path)))

static uint64_t stamp_of(const struct stat *status)
{
    return inventory_hash(copy_stamp(nanoseconds(status->st_ctim), status) + status->st_ino, "/") | 2;
}

static bool is_unchanged(const struct buf *records, int project)
{
    struct stat status;
    ITEMS_FOR_EACH(item, records)
    if (item->stamp != (fstatat(project, item->path, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0
                            ? ABSENT
                            : stamp_of(&status)))
        return false;
    return true;
}

struct survey {
    int project;
    uint64_t began;
    struct buf records;
    struct mask mask;
    struct ignore_rules ignored;
    void *earlier; /* a tree of the last survey's items, by path */
};

static int compare_items(const void *a, const void *b)
{
    return strcmp(((const struct item *)a)->path, ((const struct item *)b)->path);
}

static struct item *add_item(struct survey *survey, const char *path, enum role_in_source role,
                             const struct stat *status)
{
    struct item *item = memset(buf_reserve(&survey->records, item_size(path)), 0, item_size(path));
    memcpy(item->path, path, strlen(path) + 1);
    item->role = role;
    item->stamp = !status                                                   ? ABSENT
                  : nanoseconds(status->st_ctim) + SETTLING > survey->began ? UNSETTLED
                                                                            : stamp_of(status);
    item->inode = status ? status->st_ino : 0;
    item->mode = status ? status->st_mode : 0;
    buf_resize(&survey->records, survey->records.length + item_size(path));
    return item;
}

static void add_other(struct survey *survey, const char *path, enum role_in_source role)
{
    struct stat status;
    add_item(survey, path, role,
             fstatat(survey->project, path, &status, AT_SYMLINK_NOFOLLOW) == 0 ? &status : NULL);
}

static int add_file(struct survey *survey, int dir, const char *path, const struct stat *status)
{
    struct item *item = add_item(survey, path, IS_CODE, status);
    const struct item *const *earlier = tfind(item, &survey->earlier, compare_items);
    if (!earlier || item->stamp == UNSETTLED || (*earlier)->stamp != item->stamp ||
        (*earlier)->role != IS_CODE)
        return digest_of_entry(dir, path_name(path), &item->digest) < 0 ? fail_context("%s", path) : 0;
    item->digest = (*earlier)->digest;
    return 0;
}

static int walk(struct survey *survey, int dir, const char *path)
{
    AUTO_STRV struct strv names = {0};
    struct stat status;
    if (dir < 0 || fstat(dir, &status) < 0 || list_names(dir, &names) < 0)
        return fail_errno("cannot list ./%s", path);
    add_item(survey, path, IS_CODE, &status);
    STRV_FOR_EACH (name, &names) {
        AUTO_FREE char *inner = path_join(path, *name);
        if (is_unpinned(inner) || strv_sorted_contains(&survey->mask.hidden, inner) ||
            fstatat(dir, *name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        bool is_directory = S_ISDIR(status.st_mode),
             has_contents = S_ISREG(status.st_mode) || S_ISLNK(status.st_mode);
        if ((is_directory ? streq(*name, ".git") : !has_contents) ||
            ignore_rules_cover(&survey->ignored, inner, is_directory))
            continue;
        AUTO_CLOSE int below = is_directory ? open_directory(dir, *name) : -1;
        if ((is_directory ? walk(survey, below, inner) : add_file(survey, dir, inner, &status)) < 0)
            return -1;
    }
    return 0;
}

static int find_hidden(struct survey *survey, const char *project, const struct strv *hide,
                       const struct strv *key_files)
{
    struct strv *hidden = &survey->mask.hidden;
    if (mask_scan(&survey->mask, survey->project,
                  &(struct scan_options){.path = project, .depth = -1, .patterns = hide}) < 0)
        return -1;
    strv_add_all(hidden, &survey->mask.scrubbed);
    STRV_FOR_EACH (file, key_files) {
        AUTO_FREE char *real = realpath(*file, NULL);
        if (real && path_below(real, project))
            strv_add(hidden, path_below(real, project));
    }
    strv_sort(hidden);
    STRV_FOR_EACH (path, hidden)
        if (!path_below(*path, ".git"))
            add_other(survey, *path, IS_HIDDEN);
    return 0;
}

static void forget_nothing(void *item)
{
    (void)item;
}

static struct digest digest_of_settings(const struct strv *hide, const struct strv *key_files)
{
    AUTO_FREE char *patterns = strv_join(hide, "\n");
    AUTO_FREE char *keys = strv_join(key_files, "\n");
    AUTO_FREE char *both = xformat("%s\n\n%s", patterns, keys);
    return digest_of(both, strlen(both));
}

static int survey_afresh(struct source *source, struct survey *survey, const char *project,
                         const struct strv *hide, const struct strv *key_files)
{
    AUTO_STRV struct strv catalog = {0};
    buf_add(&survey->records, &(struct header){0}, sizeof(struct header));
    ITEMS_FOR_EACH(item, &source->records)
    tsearch(item, &survey->earlier, compare_items);
    add_other(survey, ".git/index", IS_WATCHED);
    add_other(survey, ".git/info/exclude", IS_WATCHED);
    int result = find_hidden(survey, project, hide, key_files) < 0 ? -1 : walk(survey, survey->project, "");
    tdestroy(survey->earlier, forget_nothing);
    mask_free(&survey->mask);
    ignore_rules_free(&survey->ignored);
    buf_free(&source->records);
    source->records = survey->records;
    source_catalog(source, &catalog);
    source->digest = catalog_digest(&catalog);
    return result;
}

int source_survey(struct source *source, const struct state *state, const char *project,
                  const struct strv *hide, const struct strv *key_files)
{
    AUTO_FREE char *note = path_join(SEEN, project_key(project).text);
    AUTO_CLOSE int top = open_directory(AT_FDCWD, project);
    struct header header = {.format = 1, .settings = digest_of_settings(hide, key_files)}, earlier = {0};
    if (top < 0)
        return fail_errno("cannot open %s", project);
    if (read_file(state->fd, note, &source->records, SIZE_MAX / 8) == 0 &&
        source->records.length > sizeof earlier)
        memcpy(&earlier, source->records.data, sizeof earlier);
    if (earlier.format != header.format)
        buf_free(&source->records);
    source->digest = earlier.code;
    if (source->records.length && memcmp(&earlier.settings, &header.settings, sizeof header.settings) == 0 &&
        is_unchanged(&source->records, top))
        return 0;

    struct survey survey = {.project = top, .began = clock_wall(), .ignored.project = top};
    if (survey_afresh(source, &survey, project, hide, key_files) < 0)
        return fail_context("cannot read the project");
    header.code = source->digest;
    memcpy(source->records.data, &header, sizeof header);
    /* It only saves time. */
    AUTO_CLOSE int seen = make_beneath(state->fd, SEEN, 0700);
    replace_file(seen, path_name(note), source->records.data, source->records.length);
    return 0;
}

void source_catalog(const struct source *source, struct strv *catalog)
{
    ITEMS_FOR_EACH(item, &source->records)
    if (item->role == IS_CODE && !S_ISDIR(item->mode))
        strv_take(catalog, catalog_line((item->mode & S_IFMT) | (item->mode & S_IXUSR ? 0755 : 0644),
                                        &item->digest, item->path));
    catalog_sort(catalog);
}

void source_list_directories(const struct source *source, struct strv *paths)
{
    ITEMS_FOR_EACH(item, &source->records)
    if (item->role == IS_CODE && S_ISDIR(item->mode))
        strv_add(paths, item->path);
}

void source_describe(const struct source *source, struct strv *secrets, struct buf *inventory)
{
    ITEMS_FOR_EACH(item, &source->records)
    {
        uint64_t hash = inventory_hash_path(item->path),
                 words[] = {hash, inventory_identity(hash, item->inode)};
        if (item->role == IS_HIDDEN)
            strv_add(secrets, item->path);
        if (item->role == IS_CODE)
            buf_add(inventory, words, S_ISDIR(item->mode) ? sizeof words : sizeof hash);
    }
}

void source_free(struct source *source)
{
    buf_free(&source->records);
}
