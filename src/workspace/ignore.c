#include "workspace/ignore.h"

#include "base/fd.h"
#include "base/path.h"
#include "workspace/gitindex.h"

#include <fnmatch.h>

enum {
    MOST_RULE_BYTES = 1 << 20,
    MOST_PATTERNS = 4096,
};

/* One for each directory from the project's top down to a change. */
struct ignore_level {
    char *path;
    struct strv patterns;
    bool is_ignored;
    size_t repository; /* the level that has the nearest .git, or SIZE_MAX */
    struct git_index index;
};

static void add_patterns(struct strv *patterns, int dir, const char *name)
{
    struct stat status;
    AUTO_CLOSE int fd = open_regular(dir, name, &status);
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv lines = {0};
    if (fd >= 0 && read_all(fd, &text, MOST_RULE_BYTES) == 0)
        strv_split(&lines, after_prefix(buf_text(&text), "\xef\xbb\xbf") ?: text.data, "\r\n");
    STRV_FOR_EACH (line, &lines) {
        size_t length = strlen(*line);
        while (length && (*line)[length - 1] == ' ' && (length < 2 || (*line)[length - 2] != '\\'))
            length--;
        if (length && **line != '#' && patterns->count < MOST_PATTERNS)
            strv_take(patterns, xstrndup(*line, length));
    }
}

static bool matches(const char *pattern, const char *below, bool is_directory)
{
    bool wants_directory = has_suffix(pattern, "/");
    AUTO_FREE char *bare = xstrndup(pattern, strlen(pattern) - wants_directory);
    if (wants_directory && !is_directory)
        return false;
    if (!strchr(bare, '/'))
        return fnmatch(bare, path_name(below), 0) == 0;
    /* In git, a final ** is what is inside a directory, and not the directory itself. */
    AUTO_FREE char *inside = has_suffix(bare, "/**") ? xformat("%s/*", bare) : xstrdup(bare);
    return path_matches(inside + (*inside == '/'), below);
}

/* Of the deepest level's entry. The last pattern that matches decides, and nothing comes back out of an
 * ignored directory. */
static bool is_ignored(const struct ignore_rules *walk, const char *path, bool is_directory)
{
    const struct ignore_level *parent = &walk->levels[walk->depth - 1];
    if (parent->repository == SIZE_MAX || parent->is_ignored)
        return parent->is_ignored;
    for (size_t i = walk->depth; i-- > parent->repository;) {
        const struct ignore_level *level = &walk->levels[i];
        for (size_t n = level->patterns.count; n-- > 0;) {
            const char *pattern = level->patterns.items[n];
            if (matches(pattern + (*pattern == '!'), path + strlen(level->path) + (i > 0), is_directory))
                return *pattern != '!';
        }
    }
    return false;
}

static void descend(struct ignore_rules *walk, char *path)
{
    struct ignore_level level = {
        .path = path, .repository = walk->depth ? walk->levels[walk->depth - 1].repository : SIZE_MAX};
    AUTO_CLOSE int dir = open_beneath(walk->project, path, O_PATH | O_DIRECTORY);
    level.is_ignored = walk->depth && is_ignored(walk, path, true);
    if (dir >= 0 && faccessat(dir, ".git", F_OK, AT_SYMLINK_NOFOLLOW) == 0) {
        AUTO_FREE char *global = xdg_path("XDG_CONFIG_HOME", ".config", "git/ignore");
        AUTO_FREE char *real = global ? realpath(global, NULL) : NULL;
        level.repository = walk->depth;
        level.is_ignored = false;
        if (real)
            add_patterns(&level.patterns, AT_FDCWD, real);
        add_patterns(&level.patterns, dir, ".git/info/exclude");
    }
    if (dir >= 0 && level.repository != SIZE_MAX && !level.is_ignored)
        add_patterns(&level.patterns, dir, ".gitignore");
    *APPEND(walk->levels, walk->depth) = level;
}

static void ascend(struct ignore_rules *walk)
{
    struct ignore_level *level = &walk->levels[--walk->depth];
    free(level->path);
    strv_free(&level->patterns);
    git_index_free(&level->index);
}

static bool may_be_tracked(struct ignore_rules *walk, const char *path)
{
    size_t at = walk->levels[walk->depth - 1].repository;
    struct ignore_level *top = &walk->levels[at];
    if (!top->index.is_loaded) {
        AUTO_CLOSE int dir = open_beneath(walk->project, top->path, O_PATH | O_DIRECTORY);
        git_index_load(&top->index, dir);
    }
    return git_index_may_have(&top->index, path + strlen(top->path) + (at > 0));
}

bool ignore_rules_cover(struct ignore_rules *walk, const char *path, bool is_directory)
{
    if (walk->depth == 0)
        descend(walk, xstrdup(""));
    while (walk->depth > 1 && !*(path_below(path, walk->levels[walk->depth - 1].path) ?: ""))
        ascend(walk);
    for (const char *slash; (slash = strchr(path + strlen(walk->levels[walk->depth - 1].path) + 1, '/'));)
        descend(walk, xstrndup(path, (size_t)(slash - path)));
    return is_ignored(walk, path, is_directory) && !may_be_tracked(walk, path);
}

void ignore_rules_free(struct ignore_rules *walk)
{
    while (walk->depth)
        ascend(walk);
    free(walk->levels);
}

void ignore_mark(struct changeset *set, int project)
{
    AUTO_IGNORE_RULES struct ignore_rules rules = {.project = project};
    for (struct change *change = set->changes; set->count && change < set->changes + set->count; change++)
        change->ignored = !change->withheld &&
                          ignore_rules_cover(&rules, change->path,
                                             (change->new.type ?: change->old.type) == ENTRY_DIRECTORY);
}
