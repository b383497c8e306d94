/* Deciding which repositories need clean objects, and whether those in the cache will do. */
#include "trusted/clean_objects/repository.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"
#include "trusted/git/directories.h"
#include "trusted/secrets/rules.h"
#include "trusted/workspace/manifest.h"

#define UNUSED_FOR (14 * 86400 * SECOND)

static void repository_free(struct repository *repository)
{
    reader_close(repository);
    close_fd(&repository->dir);
    close_fd(&repository->cache);
    free(repository->path);
    free(repository->cache_path);
    pattern_set_free(&repository->hide);
    struct strv *const lists[] = {&repository->trees, &repository->secrets, &repository->tips,
                                  &repository->stashes, &repository->indexes};
    FOR_EACH (list, lists)
        strv_free(*list);
    FOR_EACH (list, repository->ledger)
        strv_free(list);
}

static uint64_t hash_stamp(uint64_t hash, int dir, const char *path)
{
    struct stat status = {0};
    fstatat(dir, path, &status, AT_SYMLINK_NOFOLLOW);
    return hash_number(hash, manifest_stamp(MANIFEST_COPY, &status));
}

/* A file such as .env may come and go without changing it, since its history is banned either way. */
static uint64_t make_key(struct repository *repository)
{
    uint64_t key = hash_name(hash_name(HASH_ROOT, CORDON_VERSION), secret_rules()->version);
    key = hash_number(hash_list(key, &repository->trees), repository->objects_status.st_ino);
    key = hash_number(hash_number(key, repository->objects_status.st_uid), repository->is_sha256);
    STRV_FOR_EACH (path, &repository->secrets)
        if (!is_secret_by_rule(repository, *path))
            key = hash_name(key, *path);
    return hash_stamp(key, repository->dir, "shallow");
}

static int check_stashes(struct repository *repository)
{
    if (find_stashes(repository) < 0)
        return -1;
    uint64_t hash = hash_list(HASH_ROOT, &repository->stashes);
    if (ledger_has_hash(repository, LEDGER_STASH, hash) ||
        (!repository->stashes.count && !repository->ledger[LEDGER_STASHED].count))
        return 0;
    ledger_set_hash(repository, LEDGER_STASH, hash);
    return search_stashes(repository) < 0 ? -1 : ledger_save(repository);
}

/* An index that the base lacks still shows that a secret is among the objects, but none of its own is needed.
 */
static void drop_hidden_indexes(struct repository *repository)
{
    AUTO_STRV struct strv all = repository->indexes;
    repository->indexes = (struct strv){0};
    STRV_FOR_EACH (directory, &all) {
        AUTO_FREE char *path = path_join(*directory, "index");
        if (!is_left_out(repository, path))
            strv_add(&repository->indexes, *directory);
    }
}

static int bring_up_to_date(struct repository *repository)
{
    AUTO_STRV struct strv files = {0};
    AUTO_STRV struct strv stamps = {0};
    drop_hidden_indexes(repository);
    if (find_tips(repository) < 0)
        return -1;
    list_secret_files(repository->request, &files, &stamps);
    uint64_t input = hash_list(hash_list(HASH_ROOT, &repository->tips), &stamps);
    input = hash_list(input, &repository->ledger[LEDGER_STASHED]);
    STRV_FOR_EACH (directory, &repository->indexes) {
        AUTO_FREE char *path = path_join(*directory, "index");
        input = hash_stamp(input, repository->dir, path);
    }
    if (ledger_has_hash(repository, LEDGER_INPUT, input))
        return 0;

    struct strv *known = &repository->ledger[LEDGER_TIPS];
    AUTO_STRV struct strv tips = {0};
    AUTO_STRV struct strv banned = {0};
    AUTO_STRV struct strv met = {0};
    AUTO_STRV struct strv skipped = {0};
    if (find_new_tips(repository, &tips) < 0 ||
        find_banned(repository, &tips, &files, &stamps, &banned, &skipped) < 0 ||
        ledger_open_cache(repository) < 0 || packs_update(repository, &tips, &banned, &met) < 0 ||
        placeholders_update(repository, &banned, &met) < 0 || sparse_update(repository, &skipped) < 0)
        return -1;
    strv_free(known);
    strv_add_all(known, &repository->tips);
    ledger_set_hash(repository, LEDGER_INPUT, input);
    return ledger_save(repository);
}

/* Returns 1 if the repository has a secret, and its clean objects are ready; 0 if it has none. */
static int clean(struct repository *repository)
{
    if (repository->dir < 0 || fstatat(repository->dir, "objects", &repository->objects_status, 0) < 0)
        return fail_errno("cannot open it");
    find_indexes(repository);
    bool has_secret = secret_paths_load(repository);
    STRV_FOR_EACH (directory, &repository->indexes)
        has_secret = has_secret || index_names_secret(repository, *directory);
    ledger_load(repository, make_key(repository));
    if (check_stashes(repository) < 0)
        return -1;
    if (!has_secret && !repository->ledger[LEDGER_STASHED].count)
        return 0;
    return bring_up_to_date(repository) < 0 ? -1 : 1;
}

/* These may quote a file, and git works without them. */
static void list_other_copies(const struct repository *repository, bool has_failed, struct strv *paths)
{
    static const char *const names[] = {"COMMIT_EDITMSG", "rr-cache",           "lost-found",
                                        "lfs/tmp",        "rebase-merge/patch", "rebase-apply/patch",
                                        "lfs/incomplete"};
    AUTO_STRV struct strv inner = {0};
    FOR_EACH (name, names) {
        strv_add(&inner, *name);
        STRV_FOR_EACH (directory, &repository->indexes)
            strv_take(&inner, path_join(*directory, *name));
    }
    strv_add_all(&inner, &repository->ledger[LEDGER_LFS]);
    if (has_failed)
        strv_add(&inner, "lfs");
    STRV_FOR_EACH (path, &inner)
        strv_take(paths, path_join(repository->name, *path));
}

static uint64_t find_version(const struct repository *repository)
{
    AUTO_STRV struct strv packs = {0};
    AUTO_CLOSE int dir = open_beneath(repository->cache, "objects/pack", O_RDONLY | O_DIRECTORY);
    list_names(dir, &packs);
    uint64_t hash = hash_list(hash_list(HASH_ROOT, &packs), &repository->ledger[LEDGER_WITHHELD]);
    return hash_number(hash, repository->objects_status.st_uid);
}

static void remove_unused_caches(const char *path)
{
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int dir = open_directory(AT_FDCWD, path);
    struct stat status;
    if (dir >= 0)
        list_names(dir, &names);
    STRV_FOR_EACH (name, &names) {
        AUTO_FREE char *ledger = path_join(*name, "ledger");
        if (fstatat(dir, *name, &status, 0) == 0 && nanoseconds(status.st_mtim) + UNUSED_FOR < clock_wall()) {
            unlinkat(dir, ledger, 0);
            remove_tree(dir, *name);
        }
    }
}

int clean_objects_make(const struct clean_request *request, struct mask *mask, struct grafts *grafts)
{
    /* Roles that hide different things take turns at one store, so each has its own cache. */
    uint64_t role = hash_list(hash_list(HASH_ROOT, request->hide), request->reveal);
    AUTO_STRV struct strv copies = {0};
    STRV_FOR_EACH (key, request->private_paths)
        if (path_below(*key, request->project) ||
            (request->main_tree && path_below(*key, request->main_tree)))
            role = hash_name(role, *key);
    strv_sort(&mask->hidden);
    STRV_FOR_EACH (name, &mask->git_directories) {
        AUTO(repository_free)
        struct repository repository = {
            .request = request,
            .left_out = &mask->hidden,
            .name = *name,
            .path = path_join(request->root, *name),
            .cache_path = xformat("%s/%016jx", request->cache, (uintmax_t)hash_name(role, *name)),
            .cache = -1,
        };
        repository.dir = open_directory(AT_FDCWD, repository.path);
        int result = is_left_out(&repository, "objects") ? 0 : clean(&repository);
        if (result == 0)
            continue;
        struct graft *graft = APPEND(grafts->items, grafts->count);
        graft->path = path_join(*name, "objects");
        list_other_copies(&repository, result < 0, &copies);
        AUTO_FREE char *objects = path_join(repository.path, "objects");
        strv_add(&grafts->originals, repository.path);
        git_list_object_directories(objects, &grafts->originals);
        if (result > 0) {
            graft->from = path_join(repository.cache_path, "objects");
            graft->version = find_version(&repository);
            sparse_graft(&repository, mask, grafts);
            continue;
        }
        if (last_error()->code == ECANCELED)
            return -1;
        strv_take(
            &grafts->failures,
            xformat(
                "git will not work inside: the objects of %s are left out, because they may hold a secret "
                "that could not be removed: %s%s%s",
                repository.path, last_error()->message, *last_error()->remedy ? "\n" : "",
                last_error()->remedy));
    }
    strv_add_all(&mask->hidden, &copies);
    remove_unused_caches(request->cache);
    return 0;
}

void grafts_free(struct grafts *grafts)
{
    for (size_t i = 0; i < grafts->count; i++) {
        free(grafts->items[i].path);
        free(grafts->items[i].from);
    }
    free(grafts->items);
    strv_free(&grafts->originals);
    strv_free(&grafts->failures);
    *grafts = (struct grafts){0};
}
