/*
 * The walk that finds secrets. Each entry is judged by its name. A file that git does not track is also
 * searched by its contents, unless it is in a dependency or build tree. A tracked file is never opened, but
 * for the few kinds that are scrubbed.
 */
#include "trusted/workspace/scan.h"

#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"
#include "trusted/git/index.h"
#include "trusted/secrets/contents.h"
#include "trusted/secrets/names.h"

#include <linux/magic.h>
#include <sys/vfs.h>

enum {
    MAX_DEPTH = 256,       /* anything deeper is hidden without being scanned */
    MAX_PATH_BYTES = 3800, /* so is a directory whose path is too long for a mask to name things in it */
};

struct repository {
    size_t path_length; /* how much of the scan's path is the repository's top, with a trailing slash */
    struct git_index index;
};

/* The state that applies to all entries of one directory. */
struct level {
    int dir;
    dev_t device; /* of the directory above it, or at the top its own */
    int depth;
    size_t path_length;            /* the length of the directory's path, with a trailing slash */
    struct repository *repository; /* the nearest, or NULL */
    bool is_unsearched;          /* a dependency or build tree, where files are mostly judged by name alone */
    bool has_git_names;          /* its entries are named after branches, so their names say nothing */
    bool is_in_secret_directory; /* it is a secret, and is only entered in case the role reveals something in
                                    it */
};

enum verdict {
    VERDICT_SHOW,
    VERDICT_HIDE,
    VERDICT_SCRUB,
};

static const char *relative_path(const struct scan *scan)
{
    return scan->path.length < scan->root_length ? "" : scan->path.data + scan->root_length;
}

static void hide(struct scan *scan)
{
    strv_add(&scan->mask->hidden, relative_path(scan));
}

/* Hiding a link is no use while its target can be read under another name. */
static void hide_link_target(struct scan *scan)
{
    AUTO_FREE char *target = scan_resolve(scan, scan->path.data);
    if (!target || path_below(relative_path(scan), target))
        return;
    struct entry_name name = entry_name_of(target, KIND_FILE);
    if (!(pattern_set_match(&secret_rules()->names, &name) & NAME_EXCEPTION))
        strv_take(&scan->mask->hidden, TAKE(target));
}

static void load_index(struct scan *scan, struct repository *repository)
{
    struct stat status;
    AUTO_FREE char *top = xstrndup(scan->path.data, repository->path_length);
    AUTO_FREE char *index = path_join(top, ".git/index");
    bool has_index = lstat(index, &status) == 0;
    if (has_index || errno == ENOENT)
        scan_cache_watch(&scan->cache, index, has_index ? &status : NULL);
    else
        scan_cache_invalidate(&scan->cache);
    AUTO_CLOSE int dir = open(top, O_PATH | O_DIRECTORY | O_CLOEXEC);
    git_index_load(&repository->index, dir);
}

/* Whether git tracks the current entry or something below it. True if the index cannot be read. */
static bool may_be_tracked(struct scan *scan, struct repository *repository)
{
    if (!repository)
        return false;
    if (!repository->index.is_loaded)
        load_index(scan, repository);
    return git_index_may_have(&repository->index, scan->path.data + repository->path_length);
}

static bool is_tracked(struct scan *scan, struct repository *repository)
{
    return may_be_tracked(scan, repository) && repository->index.is_known;
}

static bool holds_secret(struct scan *scan, const struct level *level, const char *name, unsigned tags)
{
    struct stat status;
    if (fstatat(level->dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno != ENOENT;
    bool is_unsearched = (level->is_unsearched || (tags & NAME_UNSEARCHED)) && !(tags & NAME_ALWAYS_SEARCHED);
    if (status.st_size == 0 || (is_unsearched && (status.st_mode & 077))) {
        scan_cache_watch(&scan->cache, relative_path(scan), &status);
        return false;
    }
    if (!scan_cache_knows_clean(&scan->cache, &status)) {
        AUTO_CLOSE int fd = open_regular(level->dir, name, &status);
        /* What this user may not read, the sandbox cannot read either. */
        bool is_secret =
            fd < 0 ? errno != EACCES && errno != ENOENT : file_holds_secret(fd, &status, tags & NAME_COPY);
        if (is_secret) {
            scan_cache_watch(&scan->cache, relative_path(scan), &status);
            return true;
        }
    }
    scan_cache_note_clean(&scan->cache, relative_path(scan), &status);
    return false;
}

static enum verdict judge_entry(struct scan *scan, const struct level *level, const struct dirent64 *entry,
                                unsigned tags)
{
    if (level->is_in_secret_directory)
        return VERDICT_HIDE;
    if (tags & NAME_HIDE)
        return entry->d_type == DT_DIR && is_python_environment(level->dir, entry->d_name) ? VERDICT_SHOW
                                                                                           : VERDICT_HIDE;
    if ((tags & (level->is_unsearched ? NAME_HIDE_UNTRACKED : NAME_ANY_HIDE)) &&
        !is_tracked(scan, level->repository))
        return VERDICT_HIDE;
    if (tags & NAME_SCRUB)
        return VERDICT_SCRUB;
    bool is_searched =
        (tags & (NAME_KEY | NAME_ALWAYS_SEARCHED)) || !(level->is_unsearched || (tags & NAME_UNSEARCHED));
    if (entry->d_type != DT_REG || !is_searched || is_tracked(scan, level->repository))
        return VERDICT_SHOW;
    return holds_secret(scan, level, entry->d_name, tags) ? VERDICT_HIDE : VERDICT_SHOW;
}

static bool is_private(const struct scan *scan, const struct level *level, const char *name)
{
    const struct strv *paths = scan->options->private_paths;
    for (size_t i = 0; paths && i < paths->count; i++)
        if (strncmp(paths->items[i], scan->path.data, level->path_length) == 0 &&
            streq(paths->items[i] + level->path_length, name))
            return true;
    return false;
}

static bool is_linked_key(const struct scan *scan, int dir, const struct dirent64 *entry)
{
    struct stat status;
    for (size_t i = 0; i < scan->linked_key_count; i++)
        if (entry->d_ino == scan->linked_keys[i].st_ino &&
            fstatat(dir, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            status.st_dev == scan->linked_keys[i].st_dev)
            return true;
    return false;
}

/* Whether the policy hides the entry, or one that it is a copy of. No `reveal` undoes that. */
static bool is_hidden_by_policy(struct scan *scan, const struct level *level, struct entry_name name,
                                const struct strv *originals)
{
    name.directory += scan->top_length;
    name.directory_length -= scan->top_length;
    if (pattern_set_match(&scan->role_patterns, &name))
        return true;
    STRV_FOR_EACH (original, originals) {
        name.name = *original;
        if (pattern_set_match(&scan->role_patterns, &name) || is_private(scan, level, *original))
            return true;
    }
    return false;
}

/* Goes by the files that git itself looks for, since a git directory may have any name. */
bool is_git_directory(int dir)
{
    return faccessat(dir, "HEAD", F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
           (faccessat(dir, "refs", F_OK, 0) == 0 || faccessat(dir, "commondir", F_OK, 0) == 0);
}

static bool is_repository_settings(int dir, const char *name)
{
    return (streq(name, "config") || after_prefix(name, "config.")) && is_git_directory(dir);
}

/* A reflog has the command line of each pull and fetch. */
static void scrub_reflog(struct scan *scan, const struct level *level, const char *name)
{
    struct stat status;
    size_t found = scan->mask->scrubbed.count + scan->mask->hidden.count;
    if (!strstr(relative_path(scan), "logs/") || fstatat(level->dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    if (!scan_cache_knows_clean(&scan->cache, &status))
        scan_scrub(scan, scan->path.data, NAME_SCRUB_URLS);
    if (found == scan->mask->scrubbed.count + scan->mask->hidden.count)
        scan_cache_note_clean(&scan->cache, relative_path(scan), &status);
}

static int walk(struct scan *scan, struct level level);

/* Adjusts `inner` for the parts of a git directory. Returns false for one that need not be read. */
static bool enter_git_part(struct scan *scan, const struct level *level, const char *name,
                           struct level *inner)
{
    bool is_objects = streq(name, "objects"), is_hooks = streq(name, "hooks");
    bool is_refs = streq(name, "refs") || streq(name, "logs");
    inner->is_unsearched |= streq(name, ".git");
    if (!(is_objects || is_hooks || is_refs) || !is_git_directory(level->dir))
        return true;
    inner->is_unsearched = !is_hooks;
    inner->has_git_names = is_refs;
    if (is_objects)
        strv_take(&scan->mask->git_directories,
                  strchr(relative_path(scan), '/') ? path_parent(relative_path(scan)) : xstrdup(""));
    return !is_objects;
}

static int descend(struct scan *scan, const struct level *level, const char *name, struct level inner)
{
    if (level->depth == scan->options->depth || !enter_git_part(scan, level, name, &inner))
        return 0;
    bool too_deep = level->depth > MAX_DEPTH || strlen(relative_path(scan)) > MAX_PATH_BYTES;
    AUTO_CLOSE int dir = too_deep ? -1 : open_directory(level->dir, name);
    if (dir >= 0) {
        inner.dir = dir;
        return walk(scan, inner);
    }
    if (!too_deep && errno != EACCES && errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
        return fail_errno("cannot read %s", relative_path(scan));
    hide(scan); /* A directory that cannot be listed may still be entered, and may hold anything. */
    scan_cache_invalidate(&scan->cache);
    return 0;
}

/*
 * Hides a secret directory whole. If the role reveals something in it, hides everything else in it instead.
 */
static int hide_secret_directory(struct scan *scan, const struct level *level, const char *name,
                                 struct level inner)
{
    struct strv *hidden = &scan->mask->hidden;
    size_t count = hidden->count, revealed = scan->revealed;
    inner.is_in_secret_directory = true;
    if (scan->options->reveal && scan->options->reveal->count && descend(scan, level, name, inner) < 0)
        return -1;
    if (scan->revealed > revealed)
        return 0;
    while (hidden->count > count)
        strv_drop_last(hidden);
    hide(scan);
    return 0;
}

static bool is_left_out(const struct scan *scan, const struct level *level, const struct dirent64 *entry)
{
    const struct strv *only = scan->options->only;
    /*
     * Through an overlay, a host's socket or FIFO leads nowhere. A toolchain may be a plain mount, where it
     * would work.
     */
    bool is_socket_or_fifo = entry->d_type == DT_SOCK || entry->d_type == DT_FIFO;
    return (is_socket_or_fifo && scan->options->is_toolchain) ||
           (level->depth == 1 && only && only->count && !strv_contains(only, entry->d_name));
}

static enum entry_kind kind_of(const struct dirent64 *entry)
{
    return entry->d_type == DT_DIR ? KIND_DIRECTORY : entry->d_type == DT_REG ? KIND_FILE : KIND_ANY;
}

/* Decides whether one entry is shown, hidden or scrubbed. The scan's path must be that of the entry. */
static int visit(struct scan *scan, const struct level *level, const struct dirent64 *entry)
{
    const struct scan_options *options = scan->options;
    struct entry_name name = {scan->path.data, level->path_length, entry->d_name, kind_of(entry)};
    AUTO_STRV struct strv originals = {0};
    unsigned tags = level->has_git_names ? 0 : secret_name_tags(&name, &originals);
    tags = options->only_patterns ? 0 : tags;
    if (is_left_out(scan, level, entry)) {
        hide(scan);
        return 0;
    }
    bool must_hide = is_hidden_by_policy(scan, level, name, &originals) ||
                     is_linked_key(scan, level->dir, entry) ||
                     (strv_contains(&originals, "config") && is_git_directory(level->dir));
    if (!must_hide && !options->only_patterns && is_repository_settings(level->dir, entry->d_name))
        scan_scrub(scan, scan->path.data, NAME_SCRUB_GIT);
    if (!must_hide && !options->only_patterns && level->has_git_names && entry->d_type == DT_REG)
        scrub_reflog(scan, level, entry->d_name);

    enum verdict verdict = must_hide ? VERDICT_HIDE : VERDICT_SHOW;
    if (!must_hide && !options->only_patterns)
        verdict = judge_entry(scan, level, entry, tags);
    bool is_revealed = verdict != VERDICT_SHOW && !must_hide && options->reveal &&
                       patterns_cover(options->reveal, scan->path.data + scan->top_length);
    scan->revealed += is_revealed;
    verdict = is_revealed ? VERDICT_SHOW : verdict;
    if (entry->d_type == DT_DIR && !must_hide) {
        struct level inner = {.device = level->device,
                              .depth = level->depth + 1,
                              .repository = level->repository,
                              .has_git_names = level->has_git_names};
        inner.is_unsearched =
            level->is_unsearched || ((tags & NAME_UNSEARCHED) && !may_be_tracked(scan, level->repository));
        return verdict == VERDICT_HIDE ? hide_secret_directory(scan, level, entry->d_name, inner)
                                       : descend(scan, level, entry->d_name, inner);
    }
    if (verdict == VERDICT_SHOW && !options->is_outside &&
        (entry->d_type == DT_LNK || streq(entry->d_name, "pyvenv.cfg")))
        strv_add(&scan->mask->pointers, relative_path(scan));
    if (verdict == VERDICT_SCRUB)
        scan_scrub(scan, scan->path.data, tags);
    if (verdict == VERDICT_HIDE)
        hide(scan);
    if (verdict == VERDICT_HIDE && entry->d_type == DT_LNK)
        hide_link_target(scan);
    return 0;
}

/* Finds what changes how all of a directory is judged: a .git, or the mark of a dependency or build tree. */
static void find_markers(struct listing *listing, bool *has_git, bool *has_marker)
{
    const struct strv *markers = &secret_rules()->unsearched_markers;
    bool initials[256] = {0};
    STRV_FOR_EACH (marker, markers)
        initials[(unsigned char)**marker] = true;
    for (const struct dirent64 *entry; (entry = listing_next(listing));) {
        const char *name = entry->d_name;
        *has_git |= *name == '.' && streq(name, ".git");
        if (initials[(unsigned char)*name])
            *has_marker |= strv_contains(markers, name);
    }
    listing->next = 0;
}

/* Whether what is mounted on the directory is the kernel's view of the host, or cordon's state. */
static bool is_forbidden_mount(const struct scan *scan, const struct level *level, const struct stat *status)
{
    static const unsigned long kinds[] = {PROC_SUPER_MAGIC,    SYSFS_MAGIC,        CGROUP_SUPER_MAGIC,
                                          CGROUP2_SUPER_MAGIC, DEVPTS_SUPER_MAGIC, DEBUGFS_MAGIC,
                                          TRACEFS_MAGIC,       SECURITYFS_MAGIC};
    struct statfs system;
    if (status->st_dev != level->device && fstatfs(level->dir, &system) == 0)
        FOR_EACH (kind, kinds)
            if ((unsigned long)system.f_type == *kind)
                return true;
    return status->st_dev == scan->state.st_dev && status->st_ino == scan->state.st_ino;
}

static int walk(struct scan *scan, struct level level)
{
    AUTO_LISTING struct listing listing = {0};
    struct stat status;
    if (fstat(level.dir, &status) < 0 || listing_read(&listing, level.dir) < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot list ./%s", relative_path(scan));
    scan_cache_watch(&scan->cache, relative_path(scan), &status);
    if (level.depth > 1 && is_forbidden_mount(scan, &level, &status)) {
        hide(scan);
        return 0;
    }
    level.device = status.st_dev;

    bool has_git = false, has_marker = false;
    find_markers(&listing, &has_git, &has_marker);
    if (has_git)
        strv_add(&scan->mask->repositories, relative_path(scan));
    else if (has_marker && (level.depth > 1 || scan->options->is_outside))
        level.is_unsearched |= !may_be_tracked(scan, level.repository);
    size_t length = scan->path.length;
    buf_putc(&scan->path, '/');
    level.path_length = scan->path.length;
    struct repository own = {.path_length = level.path_length};
    level.repository = has_git ? &own : level.repository;

    int result = 0;
    while (result == 0) {
        const struct dirent64 *entry = listing_next(&listing);
        if (!entry)
            break;
        buf_resize(&scan->path, level.path_length);
        buf_puts(&scan->path, entry->d_name);
        result = visit(scan, &level, entry);
    }
    buf_resize(&scan->path, length);
    git_index_free(&own.index);
    return result;
}

/* The length, with a slash, of the nearest directory above `path` that has a .git; or 0. */
static size_t repository_above(const char *path)
{
    for (size_t length = strlen(path); length > 0; length--) {
        AUTO_FREE char *marker = path[length - 1] == '/' ? xformat("%.*s.git", (int)length, path) : NULL;
        if (marker && access(marker, F_OK) == 0)
            return length;
    }
    return 0;
}

/*
 * Whether the root is, or lies in, a dependency or build tree. A grant or a part of a toolchain may start
 * inside one, and then the name or marker file that says so is above the root.
 */
static bool is_dependency_tree(const struct scan_options *options)
{
    AUTO_FREE char *part = xstrdup(options->path);
    unsigned wanted = NAME_UNSEARCHED;
    for (char *slash = strchr(part, '\0'); slash; slash = strrchr(part, '/'), wanted = NAME_DEPENDENCIES) {
        *slash = '\0';
        struct entry_name name = entry_name_of(part, KIND_DIRECTORY);
        if (pattern_set_match(&secret_rules()->names, &name) & wanted)
            return true;
    }
    if (!options->is_toolchain || streq(path_name(options->path), "bin"))
        return false;
    STRV_FOR_EACH (marker, &secret_rules()->unsearched_markers) {
        AUTO_FREE char *beside = xformat("%s/../%s", options->path, *marker);
        if (access(beside, F_OK) == 0)
            return true;
    }
    return false;
}

/* A hard link to a key file exposes the key as much as the file's own name does. */
static void list_linked_keys(struct scan *scan)
{
    const struct strv *paths = scan->options->private_paths;
    for (size_t i = 0; paths && i < paths->count; i++) {
        struct stat status;
        if (stat(paths->items[i], &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink > 1)
            *APPEND(scan->linked_keys, scan->linked_key_count) = status;
    }
}

static int walk_from_root(struct scan *scan)
{
    const struct scan_options *options = scan->options;
    bool has_own = faccessat(scan->root, ".git", F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    struct repository above = {.path_length = has_own ? 0 : repository_above(options->path)};
    struct level top = {.dir = scan->root,
                        .depth = 1,
                        .repository = above.path_length ? &above : NULL,
                        .is_unsearched = options->is_git_directory ||
                                         (options->is_outside && is_dependency_tree(options))};
    list_linked_keys(scan);
    if (options->state)
        stat(options->state, &scan->state);
    for (size_t i = 0; options->hide && i < options->hide->count; i++)
        hide_set_add(&scan->role_patterns, options->hide->items[i]);
    buf_puts(&scan->path, options->path);
    scan->root_length = scan->path.length + 1;
    scan->top_length = strlen(options->top ?: options->path) + 1;
    int result = walk(scan, top);
    git_index_free(&above.index);
    pattern_set_free(&scan->role_patterns);
    free(scan->linked_keys);
    buf_free(&scan->path);
    return result;
}

int mask_scan(struct mask *mask, int root, const struct scan_options *options)
{
    struct scan scan = {.mask = mask, .options = options, .root = root};
    if (options->depth == 0)
        return 0;
    if (secret_rules_load() < 0)
        return -1;
    scan_cache_open(&scan.cache, options);
    bool is_cached = scan_cache_lookup(&scan.cache, root, mask);
    int result = is_cached ? 0 : walk_from_root(&scan);
    if (result == 0 && !is_cached)
        scan_cache_store(&scan.cache, mask);
    scan_cache_free(&scan.cache);
    return result < 0 ? fail_context("cannot look for secrets in %s", options->path) : 0;
}

bool is_secret_file(const char *path)
{
    struct stat status;
    AUTO_STRV struct strv originals = {0};
    AUTO_FREE char *parent = path_parent(path);
    AUTO_CLOSE int dir = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = open_regular(dir, path_name(path), &status);
    struct entry_name name = entry_name_of(path, KIND_FILE);
    unsigned tags = secret_name_tags(&name, &originals);
    if (is_repository_settings(dir, name.name))
        tags |= NAME_SCRUB_GIT;
    if ((tags & NAME_HIDE) || (fd >= 0 && (tags & NAME_SCRUB) && file_needs_scrubbing(fd, tags)))
        return true;
    if (!(tags & NAME_ANY_HIDE) && (fd < 0 || !file_holds_secret(fd, &status, tags & NAME_COPY)))
        return false;
    struct scan scan = {0};
    struct repository repository = {.path_length = repository_above(path)};
    buf_puts(&scan.path, path);
    bool is_committed = repository.path_length && is_tracked(&scan, &repository);
    git_index_free(&repository.index);
    scan_cache_free(&scan.cache);
    buf_free(&scan.path);
    return !is_committed;
}

bool may_be_secret(const char *top, const char *path, const struct strv *hide, int copies)
{
    struct stat status;
    AUTO_STRV struct strv originals = {0};
    AUTO_FREE char *absolute = path_join(top, path);
    AUTO_FREE char *absolute_parent = path_parent(absolute);
    AUTO_CLOSE int dir = open(absolute_parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fstatat(copies, path_name(path), &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        hiding_pattern(hide, path, entry_kind_of(status.st_mode)))
        return true;
    struct entry_name name = entry_name_of(absolute, S_ISDIR(status.st_mode) ? KIND_DIRECTORY : KIND_FILE);
    unsigned tags = secret_name_tags(&name, &originals);
    strv_add(&originals, name.name);
    STRV_FOR_EACH (original, &originals)
        if (is_repository_settings(dir, *original))
            return true;
    AUTO_CLOSE int fd = open_regular(copies, name.name, &status);
    return (tags & (NAME_ANY_HIDE | NAME_SCRUB)) ||
           (fd >= 0 && file_holds_secret(fd, &status, tags & NAME_COPY));
}
