/*
 * Bringing a layer up to date. The project is scanned for secrets, and then walked beside the old manifest.
 * Only the directories that have changed are listed.
 *
 * The user may be at work meanwhile. An entry that is newer than the scan may be a secret that it missed, and
 * a new ref may name objects that the walk has missed. Such an entry is put off, and the scan and the walk
 * are repeated. One that is new again next time is copied, and kept if it is surely no secret.
 */
#include "trusted/base_store/update.h"

#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"
#include "trusted/changeset/ignore.h"

#include <sys/sysmacros.h>

#define DRAFT BASE_MANIFEST ".draft"
#define MIN_LINKED_BYTES (64 << 20)

enum {
    MAX_ROUNDS = 4,
    MAX_DEPTH = 300, /* the scan hides what is this deep, but it does not enter git's objects */
};

struct round {
    const struct layer_update *update;
    struct mask mask;
    struct grafts grafts;
    struct ignore_rules ignored;
    struct manifest draft;
    struct manifest_directory old; /* the latest one read from the old manifest */
    struct buf path;
    bool has_new_mask, must_verify, is_last;
    const struct strv *put_off_before; /* sorted paths */
    struct strv put_off;
    struct strv unscanned; /* directories that were taken although the scan may have missed them */
    bool must_repeat, has_changed;
    uint64_t stored;
};

struct level {
    struct level *parent; /* NULL at the top */
    const char *name;
    int depth;
    enum directory_kind kind;
    bool is_unscanned;
    int from, to; /* -1 until they are needed */
    struct manifest_directory record;
};

static bool is_fresh(const struct round *round, struct timespec time)
{
    /* A file system without fractions of a second may count in steps of two. */
    return nanoseconds(time) + (time.tv_nsec ? 0 : 2 * SECOND) >= round->update->comparison->began;
}

/* Returns the level's directory in the layer, writable. */
static int open_target(struct round *round, struct level *level)
{
    if (level->to >= 0)
        return level->to;
    int parent = level->parent ? open_target(round, level->parent) : round->update->layer;
    if (parent < 0 || (mkdirat(parent, level->name, 0700) < 0 &&
                       (errno != EEXIST || fchmodat(parent, level->name, 0700, 0) < 0)))
        return -1;
    round->has_changed = true;
    level->to = open_directory(parent, level->name);
    return level->to;
}

static bool is_in_layer_below(const struct round *round)
{
    AUTO_CLOSE int fd = round->update->below < 0
                            ? -1
                            : open_beneath(round->update->below, round->path.data, O_PATH | O_NOFOLLOW);
    return fd >= 0;
}

static bool is_stored(const struct manifest_entry *entry)
{
    return entry->name && entry->kind != MANIFEST_LEFT_OUT;
}

/* Makes room for a new entry, or with `hides` for none. Only a layer above another can have a whiteout there.
 */
static int clear_entry(struct round *round, struct level *level, const char *name, bool was_stored,
                       bool hides)
{
    if (hides && !was_stored)
        return 0;
    int to = open_target(round, level);
    if (to < 0 || ((was_stored || round->update->below >= 0) && remove_tree(to, name) < 0))
        return -1;
    return hides && is_in_layer_below(round) ? mknodat(to, name, S_IFCHR, makedev(0, 0)) : 0;
}

static enum manifest_kind choose_kind(const struct round *round, const struct level *level, const char *name,
                                      const struct stat *status)
{
    /* The user's git may be holding a lock just now, and in the base nothing would ever release it. */
    bool is_lock = level->kind >= DIRECTORY_GIT && (has_suffix(name, ".lock") || streq(name, "gc.pid"));
    if (is_lock || S_ISCHR(status->st_mode) || S_ISBLK(status->st_mode) || level->depth > MAX_DEPTH ||
        strv_sorted_contains(&round->mask.hidden, round->path.data))
        return MANIFEST_LEFT_OUT;
    if (!S_ISREG(status->st_mode))
        return S_ISDIR(status->st_mode) ? MANIFEST_DIRECTORY : MANIFEST_COPY;
    if (mask_clean_text(&round->mask, round->path.data))
        return MANIFEST_REPLACEMENT;
    if (level->kind >= DIRECTORY_GIT)
        return level->kind == DIRECTORY_GIT_OBJECTS ? MANIFEST_LINK : MANIFEST_COPY;
    bool is_linked = level->kind == DIRECTORY_IGNORED || status->st_size >= MIN_LINKED_BYTES;
    return is_linked && !round->update->source->only ? MANIFEST_LINK : MANIFEST_COPY;
}

/* After a power failure, a copy may be there without its contents. */
static bool is_copy_whole(const struct round *round, const struct stat *status)
{
    struct stat copy;
    AUTO_FREE char *path = path_join(BASE_FILES, round->path.data);
    return (fstatat(round->update->layer, path, &copy, AT_SYMLINK_NOFOLLOW) == 0 ||
            fstatat(round->update->below, round->path.data, &copy, AT_SYMLINK_NOFOLLOW) == 0) &&
           copy.st_size == status->st_size;
}

static bool is_current(const struct round *round, const struct manifest_entry *old, enum manifest_kind kind,
                       const struct stat *status)
{
    bool is_same_kind = old->kind == kind || (old->kind == MANIFEST_COPY && kind == MANIFEST_LINK);
    if (!old->name || !is_same_kind || old->stamp != manifest_stamp(old->kind, status))
        return false;
    if (kind == MANIFEST_REPLACEMENT)
        return !round->has_new_mask && !round->must_verify;
    return old->kind != MANIFEST_COPY || !round->must_verify || is_copy_whole(round, status);
}

static bool must_put_off(struct round *round, const struct level *level, const struct manifest_entry *old,
                         const struct stat *status)
{
    if (level->kind == DIRECTORY_GIT_OBJECTS || !is_fresh(round, status->st_ctim))
        return false;
    bool is_busy = strv_sorted_contains(round->put_off_before, round->path.data);
    bool is_put_off = !is_busy && !(round->is_last && is_stored(old));
    round->must_repeat |= is_put_off || level->kind == DIRECTORY_GIT;
    if (is_put_off)
        strv_add(&round->put_off, round->path.data);
    return is_put_off;
}

/* Sets the entry's kind, and its stamp unless that cannot be relied on. */
static int store(struct round *round, struct level *level, const struct stat *status,
                 struct manifest_entry *entry)
{
    const struct base_source *source = round->update->source;
    if (entry->kind == MANIFEST_DIRECTORY) {
        entry->stamp = manifest_stamp(entry->kind, status);
        if (mkdirat(level->to, entry->name, 0700) < 0)
            return -1;
        return is_in_layer_below(round) ? make_opaque(level->to, entry->name) : 0;
    }
    struct new_entry new = {
        .from = level->from,
        .to = level->to,
        .name = entry->name,
        .status = *status,
        .text = entry->kind == MANIFEST_REPLACEMENT ? mask_clean_text(&round->mask, round->path.data) : NULL,
        .gets_present_time = source->only && level->kind < DIRECTORY_GIT,
    };
    if (store_entry(&new, &entry->kind) == 0) {
        if (!is_fresh(round, entry->kind == MANIFEST_LINK ? status->st_mtim : status->st_ctim))
            entry->stamp = manifest_stamp(entry->kind, status);
        return 0;
    }
    if (errno != ESTALE)
        return -1;
    bool is_there = faccessat(level->to, entry->name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    if (is_there && (round->is_last || strv_sorted_contains(round->put_off_before, round->path.data)))
        return 0;
    round->must_repeat = true;
    strv_add(&round->put_off, round->path.data);
    entry->kind = MANIFEST_LEFT_OUT;
    return clear_entry(round, level, entry->name, true, true);
}

static int drop_if_suspect(struct round *round, struct level *level, const struct stat *status,
                           struct manifest_entry *entry)
{
    const struct base_source *source = round->update->source;
    bool was_scanned =
        !level->is_unscanned && !is_fresh(round, status->st_ctim) && entry->stamp != STAMP_UNSETTLED;
    if (was_scanned || level->kind == DIRECTORY_GIT_OBJECTS || entry->kind == MANIFEST_REPLACEMENT)
        return 0;
    if (!may_be_secret(source->path, round->path.data, source->hide, level->to)) {
        if (entry->kind == MANIFEST_DIRECTORY && !level->is_unscanned)
            strv_add(&round->unscanned, round->path.data);
        return 0;
    }
    round->must_repeat = true;
    *entry = (struct manifest_entry){STAMP_UNSETTLED, MANIFEST_LEFT_OUT, entry->name};
    return clear_entry(round, level, entry->name, true, true);
}

static const struct graft *find_graft(const struct round *round)
{
    for (size_t i = 0; i < round->grafts.count; i++)
        if (streq(round->grafts.items[i].path, round->path.data))
            return &round->grafts.items[i];
    return NULL;
}

/*
 * Counts the grafts in the current directory, which may have changed although it has not. Unless `names` is
 * NULL, it gets those that it lacks, and stays sorted.
 */
static size_t list_grafts(const struct round *round, struct strv *names)
{
    size_t count = 0;
    for (size_t i = 0; i < round->grafts.count; i++) {
        const char *path = round->grafts.items[i].path;
        const char *name = round->path.length ? path_below(path, round->path.data) : path;
        if (!name || !*name || strchr(name, '/'))
            continue;
        count++;
        if (names) {
            strv_add_once(names, name);
            strv_sort(names);
        }
    }
    return count;
}

static int update_graft(struct round *round, struct level *level, const char *name,
                        const struct manifest_entry *old)
{
    const struct graft *graft = find_graft(round);
    struct manifest_entry entry = {graft->version, MANIFEST_GRAFT, name};
    struct new_entry new = {.name = name};
    manifest_add_entry(&level->record, &entry);
    if (old->kind == MANIFEST_GRAFT && old->stamp == entry.stamp && !round->must_verify)
        return 0;
    if (fstat(level->from, &new.status) < 0 || clear_entry(round, level, name, is_stored(old), false) < 0)
        return -1;
    new.to = level->to;
    if (store_graft(&new, graft->from) < 0)
        return -1;
    AUTO_CLOSE int directory = open_directory(level->to, name);
    return directory >= 0 && is_in_layer_below(round) ? make_opaque(level->to, name) : 0;
}

/* `old->name` is NULL if the manifest had no such entry. */
static int update_entry(struct round *round, struct level *level, const char *name,
                        const struct manifest_entry *old)
{
    struct stat status;
    struct manifest_entry entry = {STAMP_UNSETTLED, MANIFEST_LEFT_OUT, name};
    if (find_graft(round))
        return update_graft(round, level, name, old);
    if (fstatat(level->from, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        if (errno != ENOENT && errno != EACCES)
            return -1;
        round->must_repeat |= errno == ENOENT && level->kind >= DIRECTORY_GIT; /* it may have been packed */
    } else {
        enum manifest_kind kind = choose_kind(round, level, name, &status);
        if (is_current(round, old, kind, &status)) {
            manifest_add_entry(&level->record, old);
            return 0;
        }
        if (kind == MANIFEST_LEFT_OUT && !is_fresh(round, status.st_ctim))
            entry.stamp = manifest_stamp(kind, &status);
        if (kind != MANIFEST_LEFT_OUT && !must_put_off(round, level, old, &status))
            entry.kind = kind;
    }
    if (clear_entry(round, level, name, is_stored(old), !is_stored(&entry)) < 0 ||
        (is_stored(&entry) && store(round, level, &status, &entry) < 0) ||
        (is_stored(&entry) && drop_if_suspect(round, level, &status, &entry) < 0))
        return -1;
    round->stored += is_stored(&entry);
    manifest_add_entry(&level->record, &entry);
    return 0;
}

static void set_path(struct round *round, const struct level *level, const char *name)
{
    const char *directory = level->record.body.data;
    buf_resize(&round->path, 0);
    buf_puts(&round->path, directory);
    buf_puts(&round->path, *directory && *name ? "/" : "");
    buf_puts(&round->path, name);
}

static int fail_at_path(const struct round *round)
{
    fail_errno("cannot store ./%s", round->path.data);
    if (errno != ENOSPC && errno != EDQUOT)
        return -1;
    return fail_remedy("Make room, with 'cordon gc' for one; hide what the run does not need; or set "
                       "CORDON_STATE_DIR to a directory on the project's file system, where less is copied.");
}

/* Whether the current path is one of `only`, or is above or below one. */
static bool is_wanted(const struct round *round)
{
    const struct strv *only = round->update->source->only;
    if (!only || strv_sorted_contains(only, round->path.data))
        return true;
    STRV_FOR_EACH (path, only)
        if (**path == *round->path.data &&
            (path_below(*path, round->path.data) || path_below(round->path.data, *path)))
            return true;
    return false;
}

/* `old` is the directory in the old manifest, and is empty if that had none. */
static int update_entries(struct round *round, struct level *level, const struct manifest_directory *old)
{
    const struct base_source *source = round->update->source;
    struct stat status;
    AUTO_STRV struct strv names = {0};
    /* A directory that has gone, or been closed, since its parent was listed counts as empty. */
    level->from = open_beneath(round->update->root, round->path.data, O_RDONLY | O_DIRECTORY);
    if (level->from >= 0 && fstat(level->from, &status) == 0 && list_names(level->from, &names) == 0) {
        level->record.head.names = manifest_hash_names(&status, &names);
        list_grafts(round, &names);
        if (!is_fresh(round, status.st_ctim))
            level->record.head.stamp = manifest_stamp(MANIFEST_COPY, &status);
    } else if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES) {
        round->must_repeat |= errno != EACCES;
    } else {
        return fail_errno("cannot list ./%s", round->path.data);
    }
    bool has_changed = level->record.head.names != old->head.names;
    if (((has_changed && !source->only) || !old->body.length) && open_target(round, level) < 0)
        return fail_at_path(round);

    struct manifest_entry earlier, none = {0};
    size_t at = 0, next = 0;
    for (bool has_earlier = manifest_next_entry(old, &at, &earlier); has_earlier || next < names.count;) {
        int order = !has_earlier ? 1 : next == names.count ? -1 : strcmp(earlier.name, names.items[next]);
        const char *name = order <= 0 ? earlier.name : names.items[next];
        const struct manifest_entry *before = order <= 0 ? &earlier : &none;
        set_path(round, level, name);
        if ((order < 0 || !is_wanted(round) ? clear_entry(round, level, name, is_stored(before), true)
                                            : update_entry(round, level, name, before)) < 0)
            return fail_at_path(round);
        if (source->tick(source->context, round->stored) < 0)
            return -1;
        next += order >= 0;
        if (order <= 0)
            has_earlier = manifest_next_entry(old, &at, &earlier);
    }
    return 0;
}

static enum directory_kind choose_directory_kind(struct round *round, const struct level *parent,
                                                 const char *name)
{
    if (parent->kind == DIRECTORY_GIT_OBJECTS)
        return streq(name, "info") ? DIRECTORY_GIT : DIRECTORY_GIT_OBJECTS;
    if (parent->kind == DIRECTORY_GIT) {
        /* A branch, too, may be named objects/something. */
        AUTO_CLOSE int dir =
            streq(name, "objects") ? open_beneath(round->update->root, parent->record.body.data, O_PATH) : -1;
        bool has_objects = dir >= 0 && (is_git_directory(dir) || streq(parent->name, "lfs"));
        return has_objects ? DIRECTORY_GIT_OBJECTS : DIRECTORY_GIT;
    }
    if (streq(name, ".git"))
        return DIRECTORY_GIT;
    if (!ignore_rules_cover(&round->ignored, round->path.data, true))
        return DIRECTORY_PLAIN;
    AUTO_FREE char *marker = path_join(round->path.data, ".git");
    bool is_repository = faccessat(round->update->root, marker, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    return is_repository ? DIRECTORY_PLAIN : DIRECTORY_IGNORED;
}

static void level_free(struct level *level)
{
    close_fd(&level->from);
    close_fd(&level->to);
    manifest_directory_free(&level->record);
}

/* The round's path is that of the directory. `is_new` says that the layer has just been given an empty one.
 */
static int walk(struct round *round, struct level *level, bool is_new)
{
    const struct layer_update *update = round->update;
    const struct manifest_directory *old = &round->old, none = {0};
    if (is_new || !manifest_seek(update->manifest, buf_text(&round->path), &round->old))
        old = &none;
    if (old != &none && !update->comparison->is_changed[old->number] && old->head.kind == level->kind &&
        !round->has_new_mask && !round->must_verify && !list_grafts(round, NULL)) {
        level->record.head = old->head;
        buf_add(&level->record.body, old->body.data, old->body.length);
    } else {
        level->record.head.kind = level->kind;
        buf_add(&level->record.body, buf_text(&round->path), round->path.length + 1);
        if (update_entries(round, level, old) < 0)
            return -1;
    }
    manifest_write(&round->draft, &level->record);

    /* The walk below reads on in the old manifest, so what it said of the directories here is taken first. */
    AUTO_BUF struct buf kept = {0};
    struct manifest_entry entry;
    for (size_t at = 0; manifest_next_entry(old, &at, &entry);)
        if (entry.kind == MANIFEST_DIRECTORY)
            buf_add(&kept, &(uint64_t){hash_name(entry.stamp, entry.name)}, sizeof(uint64_t));
    hashes_sort(&kept);
    for (size_t at = 0; manifest_next_entry(&level->record, &at, &entry);) {
        if (entry.kind != MANIFEST_DIRECTORY)
            continue;
        set_path(round, level, entry.name);
        AUTO(level_free)
        struct level inner = {.parent = level,
                              .name = entry.name,
                              .depth = level->depth + 1,
                              .kind = choose_directory_kind(round, level, entry.name),
                              .is_unscanned =
                                  level->is_unscanned || strv_contains(&round->unscanned, round->path.data),
                              .from = -1,
                              .to = -1};
        if (walk(round, &inner, !hashes_contain(&kept, hash_name(entry.stamp, entry.name))) < 0)
            return -1;
    }

    struct stat status = {.st_mode = S_IFDIR | 0755};
    set_path(round, level, "");
    if (level->to < 0)
        return 0;
    fstatat(update->root, round->path.data, &status,
            AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH); /* unless it has gone */
    return store_directory_attributes(level->to, &status) < 0 ? fail_at_path(round) : 0;
}

uint64_t hash_of_boot(void)
{
    char id[64] = "";
    read_short_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", id, sizeof id);
    return hash_name(HASH_ROOT, id);
}

static int scan_and_walk(struct round *round, struct strv *notes)
{
    const struct layer_update *update = round->update;
    const struct base_source *source = update->source;
    const struct manifest_header *old = &update->manifest->header;
    struct manifest_header *header = &round->draft.header;
    if (source->scan(source->context, update->root, &round->mask, notes) < 0 ||
        source->graft(source->context, update->cache, &round->mask, &round->grafts) < 0)
        return -1;
    strv_add_all(&notes[NOTE_FAILURES], &round->grafts.failures);
    strv_add_all(&notes[NOTE_ORIGINALS], &round->grafts.originals);
    strv_sort(&round->mask.hidden);
    header->settings = round->grafts.failures.count ? 0 : source->settings;
    header->boot = hash_of_boot();
    header->mask = mask_hash(&round->mask);
    for (size_t i = 0; i < round->grafts.count; i++)
        header->mask = hash_name(header->mask, round->grafts.items[i].path);
    /* What `only` leaves out is as good as masked, and the settings cover that list. */
    round->has_new_mask = header->mask != old->mask || (source->only && source->settings != old->settings);
    round->must_verify = header->boot != old->boot;

    AUTO(level_free)
    struct level top = {.name = BASE_FILES,
                        .kind = source->is_git_directory ? DIRECTORY_GIT : DIRECTORY_PLAIN,
                        .from = -1,
                        .to = -1};
    bool is_first = faccessat(update->layer, BASE_FILES, F_OK, 0) < 0;
    if (manifest_create(&round->draft, update->layer, DRAFT) < 0 ||
        (is_first && open_target(round, &top) < 0))
        return fail_at_path(round);
    manifest_rewind(update->manifest);
    if (walk(round, &top, false) < 0)
        return -1;
    if (round->has_changed)
        random_hex(header->id, BASE_ID_LENGTH);
    else
        memcpy(header->id, old->id, sizeof header->id);
    if (manifest_finish(&round->draft, notes, NOTE_COUNT) < 0)
        return fail_at_path(round);
    manifest_close(update->manifest);
    return manifest_open(update->manifest, update->layer, DRAFT) ? 0 : fail_at_path(round);
}

/* Returns 1 if it must be repeated. It adds to `put_off`, and leaves the new manifest as the draft. */
static int run_round(const struct layer_update *update, struct strv *put_off, bool is_last)
{
    AUTO_BASE struct stored_base result = {0};
    struct round round = {
        .update = update, .ignored.project = update->root, .is_last = is_last, .put_off_before = put_off};
    buf_text(&round.path);
    unlinkat(update->layer, DRAFT, 0);
    int status = scan_and_walk(&round, result.notes);
    strv_add_all(put_off, &round.put_off);
    strv_sort(put_off);
    strv_free(&round.put_off);
    strv_free(&round.unscanned);
    mask_free(&round.mask);
    grafts_free(&round.grafts);
    ignore_rules_free(&round.ignored);
    manifest_close(&round.draft);
    manifest_directory_free(&round.old);
    buf_free(&round.path);
    return status < 0 ? -1 : round.must_repeat && !is_last;
}

int layer_update(const struct layer_update *update)
{
    AUTO_STRV struct strv put_off = {0};
    if (unlinkat(update->layer, BASE_MANIFEST, 0) < 0 && errno != ENOENT)
        return fail_errno("cannot write in the store");
    for (int round = 1;; round++) {
        int result = run_round(update, &put_off, round == MAX_ROUNDS);
        if (result < 0)
            return -1;
        if (result == 0)
            break;
        for (uint64_t now = clock_wall(); clock_file_time() <= now;)
            clock_sleep(MILLISECOND / 2);
        comparison_make(update->comparison, update->manifest, update->root);
    }
    if (renameat(update->layer, DRAFT, update->layer, BASE_MANIFEST) < 0)
        return fail_errno("cannot write in the store");
    return 0;
}
