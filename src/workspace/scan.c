/* The walk that finds secrets. It reads directories only, and opens just the few files that it must. */
#include "workspace/mask.h"

#include "base/dir.h"
#include "base/error.h"
#include "base/path.h"
#include "workspace/gitconfig.h"
#include "workspace/secrets.h"

#include <fnmatch.h>

enum {
    DEEPEST = 256,     /* what lies deeper is hidden unseen */
    LONGEST = 3800,    /* and so is a directory whose path would be too long to mask anything in */
    MOST_INCLUDES = 8, /* levels of git's includes */
};

struct scan {
    struct mask *mask;
    const struct scan_options *options;
    int root;
    struct buf path; /* of the directory being read */
};

static void hide(struct scan *scan, const char *name)
{
    strv_take(&scan->mask->hidden, path_join(buf_text(&scan->path), name));
}

/* Where `path`, from the directory `dir` of the tree, really leads; NULL if that is outside the tree. */
static char *resolve_within(const struct scan *scan, const char *dir, const char *path)
{
    AUTO_FREE char *base = path_join(scan->options->path, dir);
    AUTO_FREE char *absolute = path_absolute(path, base);
    AUTO_FREE char *real = realpath(absolute, NULL);
    const char *below = real ? path_below(real, scan->options->path) : NULL;
    return below && *below ? xstrdup(below) : NULL;
}

/* Hiding a link is no use while its target can be read under another name. */
static void hide_link_target(struct scan *scan, const char *name)
{
    AUTO_FREE char *target = resolve_within(scan, buf_text(&scan->path), name);
    bool is_ancestor = target && path_below(scan->path.data, target);
    bool is_example =
        target && after_prefix(path_name(target), ".env.") && !is_secret_name(path_name(target));
    if (target && !is_ancestor && !is_example)
        strv_take(&scan->mask->hidden, TAKE(target));
}

static void scrub(struct scan *scan, const char *dir, const char *name, int level)
{
    AUTO_FREE char *path = resolve_within(scan, dir, name);
    if (!path || strv_contains(&scan->mask->scrubbed, path))
        return;
    struct stat status;
    AUTO_BUF struct buf text = {0};
    AUTO_CLOSE int fd = open_regular(scan->root, path, &status);
    if (fd < 0)
        return;
    if (read_all(fd, &text, GITCONFIG_MOST_BYTES) < 0) {
        strv_take(&scan->mask->hidden, TAKE(path));
        return;
    }
    AUTO_BUF struct buf clean = {0};
    AUTO_STRV struct strv includes = {0};
    if (gitconfig_scrub(buf_text(&text), text.length, &clean, &includes)) {
        strv_add(&scan->mask->scrubbed, path);
        strv_take(&scan->mask->scrubbed_text, buf_take(&clean));
    }
    /* The budget shrinks with breadth too, so that files which include each other soon run out. */
    AUTO_FREE char *parent = path_parent(path);
    for (size_t i = 0; i < includes.count && level + (int)i < MOST_INCLUDES; i++)
        scrub(scan, parent, includes.items[i], level + (int)i + 1);
}

static bool pattern_matches(const char *pattern, const char *path)
{
    const char *slash = strchr(pattern, '/');
    bool anchored = slash && slash[1] != '\0';
    return path_matches(pattern, anchored ? path : path_name(path));
}

bool mask_pattern_covers(const char *pattern, const char *path)
{
    AUTO_FREE char *part = xstrdup(path);
    for (char *slash = strchr(part, '\0'); slash; slash = strrchr(part, '/')) {
        *slash = '\0';
        if (*part && pattern_matches(pattern, part))
            return true;
    }
    return false;
}

static bool matches_a_pattern(struct scan *scan, const char *name, unsigned char type)
{
    const struct strv *patterns = scan->options->patterns;
    if (!patterns || patterns->count == 0)
        return false;
    AUTO_FREE char *path = path_join(buf_text(&scan->path), name);
    STRV_FOR_EACH (pattern, patterns)
        if ((type != DT_REG || !has_suffix(*pattern, "/")) && pattern_matches(*pattern, path))
            return true;
    return false;
}

bool is_git_directory(int dir)
{
    return faccessat(dir, "HEAD", F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
           (faccessat(dir, "refs", F_OK, 0) == 0 || faccessat(dir, "commondir", F_OK, 0) == 0);
}

static void look_at_file(struct scan *scan, int dir, const char *name)
{
    if (name[0] == 'c' &&
        (streq(name, "config") || after_prefix(name, "config.") || streq(name, "config~")) &&
        is_git_directory(dir)) {
        scrub(scan, buf_text(&scan->path), name, 0);
    } else if (name[0] == '.' && streq(name, ".gitmodules")) {
        scrub(scan, buf_text(&scan->path), name, MOST_INCLUDES); /* git follows no includes from it */
    } else if (has_suffix(name, ".pub")) {
        AUTO_FREE char *half = xstrndup(name, strlen(name) - strlen(".pub"));
        if (is_private_half(dir, half))
            hide(scan, half);
    }
}

static bool is_left_out(const struct scan *scan, const char *name, int depth)
{
    const struct strv *only = scan->options->only;
    return depth == 1 && only && only->count && !strv_contains(only, name);
}

static int walk(struct scan *scan, int dir, uint64_t hash, int depth);

static int descend(struct scan *scan, int dir, const char *name, uint64_t hash, int depth)
{
    if (depth == scan->options->depth || (name[0] == 'o' && streq(name, "objects") && is_git_directory(dir)))
        return 0;
    bool too_deep = depth > DEEPEST || scan->path.length + strlen(name) > LONGEST;
    AUTO_CLOSE int inner = too_deep ? -1 : open_directory(dir, name);
    if (inner < 0) {
        if (!too_deep && errno != EACCES && errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
            return fail_errno("cannot read %s/%s", buf_text(&scan->path), name);
        hide(scan, name); /* what cannot be listed may still be entered, and may hold anything */
        return 0;
    }
    size_t length = scan->path.length;
    buf_puts(&scan->path, length ? "/" : "");
    buf_puts(&scan->path, name);
    int result = walk(scan, inner, hash, depth + 1);
    buf_resize(&scan->path, length);
    return result;
}

static int walk(struct scan *scan, int dir, uint64_t hash, int depth)
{
    AUTO_LISTING struct listing listing = {0};
    if (listing_read(&listing, dir) < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot list ./%s", buf_text(&scan->path));

    struct stat status;
    if (scan->options->inventory && fstat(dir, &status) == 0)
        inventory_add(scan->options->inventory, inventory_identity(hash, status.st_ino));

    for (const struct dirent64 *entry; (entry = listing_next(&listing));) {
        const char *name = entry->d_name;
        uint64_t own_hash = inventory_hash(hash, name);
        if (scan->options->inventory)
            inventory_add(scan->options->inventory, own_hash);
        if (name[0] == '.' && streq(name, ".git"))
            strv_add(&scan->mask->repositories, buf_text(&scan->path));

        /* Through an overlay a host's socket or FIFO is dead anyway; a plain mount needs them gone. */
        bool is_channel = entry->d_type == DT_SOCK || entry->d_type == DT_FIFO;
        bool is_users = !scan->options->only_patterns;
        if (is_left_out(scan, name, depth)) {
            hide(scan, name);
        } else if ((is_users && is_secret(dir, name, entry->d_type)) ||
                   matches_a_pattern(scan, name, entry->d_type) || (is_channel && scan->options->depth > 0)) {
            hide(scan, name);
            if (entry->d_type == DT_LNK)
                hide_link_target(scan, name);
        } else if (entry->d_type != DT_DIR) {
            if (is_users)
                look_at_file(scan, dir, name);
        } else if (descend(scan, dir, name, own_hash, depth) < 0) {
            return -1;
        }
    }
    return 0;
}

int mask_scan(struct mask *mask, int root, const struct scan_options *options)
{
    struct scan scan = {.mask = mask, .options = options, .root = root};
    int result = options->depth == 0 ? 0 : walk(&scan, root, INVENTORY_ROOT, 1);
    buf_free(&scan.path);
    return result < 0 ? fail_context("cannot look for secrets in %s", options->path) : 0;
}
