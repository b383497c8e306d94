/* Which of a repository's paths are secret, in any commit. */
#include "trusted/clean_objects/repository.h"

#include "common/base/dir.h"
#include "common/base/path.h"
#include "trusted/git/config_file.h"
#include "trusted/git/directories.h"
#include "trusted/git/index.h"
#include "trusted/secrets/names.h"
#include "trusted/workspace/manifest.h"

#include <limits.h>

enum {
    MAX_DEPTH = 64
};

static void add_tree(struct repository *repository, const char *from, const char *path)
{
    AUTO_FREE char *absolute = path_absolute(path, from);
    const char *tree = path_below(absolute, repository->request->project);
    if (tree)
        strv_add_once(&repository->trees, tree);
}

static void add_linked_trees(struct repository *repository)
{
    STRV_FOR_EACH (directory, &repository->indexes) {
        AUTO_FREE char *own = path_join(repository->path, *directory);
        AUTO_FREE char *file = path_join(own, "gitdir");
        AUTO_BUF struct buf text = {0};
        if (git_read_file(file, &text, PATH_MAX) == 0) {
            AUTO_FREE char *tree = path_parent(buf_text(&text));
            add_tree(repository, own, tree);
        }
    }
}

static void find_trees(struct repository *repository)
{
    AUTO_FREE char *file = path_join(repository->path, "config");
    AUTO_BUF struct buf config = {0};
    AUTO_GIT_DIRECTORIES struct git_directories project = {0};
    git_read_file(file, &config, GITCONFIG_MAX_BYTES);
    AUTO_FREE char *format = gitconfig_get(buf_text(&config), config.length, "extensions", "objectformat");
    AUTO_FREE char *tree = gitconfig_get(config.data, config.length, "core", "worktree");
    repository->is_sha256 = format && streq(format, "sha256");
    if (tree)
        add_tree(repository, repository->path, tree);
    if (streq(path_name(repository->path), ".git"))
        add_tree(repository, repository->path, "..");
    if (git_directories_find(&project, repository->request->project) &&
        streq(project.common, repository->path))
        strv_add_once(&repository->trees, "");
    add_linked_trees(repository);
    /* A submodule that is not checked out is named after its place. */
    const char *module = strstr(repository->path + strlen(repository->request->root), "/modules/");
    if (module && !repository->trees.count)
        strv_add(&repository->trees, module + strlen("/modules/"));
}

static bool is_in_git_directory(const char *path)
{
    return path_below(path, ".git") || strstr(path, "/.git/");
}

bool secret_paths_load(struct repository *repository)
{
    const struct clean_request *request = repository->request;
    find_trees(repository);
    STRV_FOR_EACH (pattern, request->hide)
        hide_set_add(&repository->hide, *pattern);
    STRV_FOR_EACH (path, request->secrets)
        STRV_FOR_EACH (tree, &repository->trees)
            if ((!**tree || path_below(*path, *tree)) && !is_in_git_directory(*path))
                strv_add(&repository->secrets, *path);
    if (repository->trees.count)
        return repository->secrets.count || request->hide->count;
    strv_add(&repository->trees, "");
    return false;
}

/* Whether the policy hides the path, or the sorted `paths` name it or a directory above it. */
static bool is_covered(struct repository *repository, const struct strv *paths, const char *path,
                       enum entry_kind kind)
{
    const struct clean_request *request = repository->request;
    const char *const trees[] = {request->project, request->main_tree};
    for (size_t i = 0; i < COUNT(trees) && trees[i]; i++) {
        AUTO_FREE char *absolute = path_join(trees[i], path);
        if (is_private_path(request->private_paths, absolute))
            return true;
    }
    AUTO_FREE char *part = xstrdup(path);
    for (char *slash = strchr(part, '\0'); slash; slash = strrchr(part, '/')) {
        *slash = '\0';
        if (strv_sorted_contains(paths, part))
            return true;
    }
    return hide_set_covers(&repository->hide, path, kind);
}

static bool has_secret_name(const struct repository *repository, const char *path)
{
    AUTO_FREE char *absolute = path_join("/", path);
    return is_secret_path(absolute, KIND_FILE) && !patterns_cover(repository->request->reveal, path);
}

bool is_secret_by_rule(struct repository *repository, const char *path)
{
    return is_covered(repository, &(struct strv){0}, path, KIND_FILE) || has_secret_name(repository, path);
}

static bool is_secret_in(struct repository *repository, const char *tree, const char *path)
{
    AUTO_FREE char *whole = path_join(tree, path);
    return is_covered(repository, &repository->secrets, whole, KIND_FILE) ||
           has_secret_name(repository, whole);
}

bool path_is_secret(struct repository *repository, const char *path)
{
    STRV_FOR_EACH (tree, &repository->trees)
        if (is_secret_in(repository, *tree, path))
            return true;
    return false;
}

char *widest_secret(struct repository *repository, const char *path)
{
    for (const char *slash = path; repository->trees.count == 1 && (slash = strchr(slash, '/')); slash++) {
        AUTO_FREE char *directory = xstrndup(path, (size_t)(slash - path));
        AUTO_FREE char *whole = path_join(repository->trees.items[0], directory);
        if (is_covered(repository, &repository->secrets, whole, KIND_DIRECTORY))
            return TAKE(directory);
    }
    return xstrdup(path);
}

void list_visible_files(struct repository *repository, const char *path, struct strv *files)
{
    AUTO_CLOSE int project = open_directory(AT_FDCWD, repository->request->project);
    STRV_FOR_EACH (tree, &repository->trees) {
        struct stat status;
        AUTO_FREE char *whole = path_join(*tree, path);
        AUTO_CLOSE int fd = open_beneath(project, whole, O_PATH);
        if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && path_is_plain(whole) &&
            faccessat(project, whole, R_OK, AT_EACCESS) == 0 && !is_secret_in(repository, *tree, path))
            strv_take(files, path_join(repository->request->project, whole));
    }
}

unsigned untracked_path_tags(const struct repository *repository, const char *path)
{
    AUTO_FREE char *whole = path_join(repository->trees.items[0], path);
    AUTO_FREE char *part = path_join("/", whole);
    if (patterns_cover(repository->request->reveal, whole))
        return NAME_UNSEARCHED;
    unsigned tags = 0;
    enum entry_kind kind = KIND_FILE;
    for (char *slash = strchr(part, '\0'); slash > part; slash = strrchr(part, '/'), kind = KIND_DIRECTORY) {
        *slash = '\0';
        AUTO_STRV struct strv originals = {0};
        struct entry_name name = entry_name_of(part, kind);
        tags |= secret_name_tags(&name, &originals);
    }
    return tags & ~(unsigned)(NAME_HIDE | (tags & NAME_UNSEARCHED ? NAME_HIDE_OWN : 0));
}

struct index_search {
    struct repository *repository;
    char *directory;     /* that has the index */
    struct buf previous; /* the directory of the entry before, with its slash */
    bool has_secret;
};

/* Nearly every entry is in the same directory as the one before, and then its name alone rules it out. */
static void visit_entry(void *context, const char *path)
{
    struct index_search *search = context;
    AUTO_STRV struct strv originals = {0};
    struct entry_name name = entry_name_of(path, KIND_FILE);
    size_t length = (size_t)(name.name - path);
    if (length && length == search->previous.length && memcmp(path, search->previous.data, length) == 0 &&
        !(secret_name_tags(&name, &originals) & NAME_HIDE))
        return;
    buf_resize(&search->previous, 0);
    buf_add(&search->previous, path, length);
    search->has_secret |= path_is_secret(search->repository, path);
}

static int open_beside_index(const char *name, void *context)
{
    AUTO_FREE char *path = path_join(((struct index_search *)context)->directory, name);
    return git_open_file(path);
}

bool index_names_secret(struct repository *repository, const char *directory)
{
    AUTO_FREE char *absolute = path_join(repository->path, directory);
    struct index_search search = {.repository = repository, .directory = absolute};
    AUTO_CLOSE int fd = open_beside_index("index", &search);
    AUTO(git_index_free) struct git_index index = {.visit = visit_entry};
    git_index_read(&index, fd, open_beside_index, &search);
    buf_free(&search.previous);
    return search.has_secret;
}

/* It enters no mount, since one may be hidden for being the kernel's. */
static void add_files(const char *path, dev_t device, int depth, struct strv *paths, struct strv *stamps)
{
    struct stat status;
    AUTO_STRV struct strv names = {0};
    if (lstat(path, &status) < 0 || faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) < 0)
        return;
    if (S_ISREG(status.st_mode) && status.st_size > 0) {
        strv_add(paths, path);
        strv_take(stamps, xformat("%jx", (uintmax_t)manifest_stamp(MANIFEST_COPY, &status)));
    }
    if (!S_ISDIR(status.st_mode) || status.st_dev != device || depth == MAX_DEPTH)
        return;
    AUTO_CLOSE int dir = open_directory(AT_FDCWD, path);
    list_names(dir, &names);
    STRV_FOR_EACH (name, &names) {
        AUTO_FREE char *inner = path_join(path, *name);
        add_files(inner, device, depth + 1, paths, stamps);
    }
}

void list_secret_files(const struct clean_request *request, struct strv *paths, struct strv *stamps)
{
    const char *const trees[] = {request->project, request->main_tree};
    for (size_t i = 0; i < COUNT(trees) && trees[i]; i++) {
        STRV_FOR_EACH (secret, request->secrets) {
            AUTO_FREE char *path = path_join(trees[i], *secret);
            AUTO_FREE char *parent = path_parent(path);
            struct stat status;
            if (!is_in_git_directory(*secret) && stat(parent, &status) == 0)
                add_files(path, status.st_dev, 0, paths, stamps);
        }
    }
}
