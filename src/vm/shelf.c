#include "vm/shelf.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/error.h"

#include <stdio.h>
#include <sys/file.h>

#define DRAFT "draft"
#define FACTS "facts.json"
#define DAY (SECOND * 24 * 60 * 60)
#define FRESH_FOR DAY
#define KEPT_FOR (14 * DAY)

enum {
    MOST_FACTS = 65536
};

int shelf_lock(const char *path)
{
    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return fail_errno("cannot make %s", path);
    AUTO_CLOSE int shelf = open_directory(AT_FDCWD, path);
    if (shelf < 0 || flock(shelf, LOCK_EX) < 0)
        return fail_errno("cannot lock %s", path);
    return take_fd(&shelf);
}

static bool is_older(int dir, const char *name, uint64_t age)
{
    struct stat status;
    return fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
           nanoseconds(status.st_mtim) + age < clock_wall();
}

json_t *shelf_peek(int dir, const char *path)
{
    AUTO_CLOSE int entry = open_directory(dir, path);
    AUTO_BUF struct buf text = {0};
    if (entry < 0 || is_older(entry, ".", FRESH_FOR) || read_file(entry, FACTS, &text, MOST_FACTS) < 0)
        return NULL;
    json_auto_t *facts = json_parse_object(buf_text(&text), text.length);
    const char *name;
    json_t *size;
    json_object_foreach (json_object_get(facts, "sizes"), name, size) {
        struct stat status;
        if (fstatat(entry, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            status.st_size != json_integer_value(size))
            return NULL;
    }
    return TAKE(facts);
}

json_t *shelf_renew(int shelf, const char *name)
{
    return utimensat(shelf, name, NULL, AT_SYMLINK_NOFOLLOW) < 0 ? NULL : shelf_peek(shelf, name);
}

int shelf_draft(int shelf)
{
    int draft =
        remove_tree(shelf, DRAFT) < 0 || mkdirat(shelf, DRAFT, 0700) < 0 ? -1 : open_directory(shelf, DRAFT);
    return draft < 0 ? fail_errno("cannot make a directory in the cache") : draft;
}

/* Makes the files readable whatever the umask, and puts them on the disk. Sets errno. */
static int settle(int draft, json_t *facts)
{
    AUTO_STRV struct strv names = {0};
    json_t *sizes = json_object();
    json_object_set_new(facts, "sizes", sizes);
    if (list_names(draft, &names) < 0)
        return -1;
    STRV_FOR_EACH (name, &names) {
        struct stat status;
        AUTO_CLOSE int fd = open_regular(draft, *name, &status);
        if (fd < 0 || fchmod(fd, 0644) < 0 || fsync(fd) < 0)
            return -1;
        json_set_number(sizes, *name, (uint64_t)status.st_size);
    }
    AUTO_BUF struct buf text = {0};
    json_add_line(&text, facts);
    return create_file(draft, FACTS, 0600, text.data, text.length) < 0 ? -1 : fchmod(draft, 0755);
}

int shelf_commit(int shelf, const char *name, json_t *facts)
{
    AUTO_CLOSE int draft = open_directory(shelf, DRAFT);
    if (draft < 0 || settle(draft, facts) < 0 || remove_tree(shelf, name) < 0 ||
        renameat(shelf, DRAFT, shelf, name) < 0)
        return fail_errno("cannot add to the cache");
    return 0;
}

void shelf_sweep(int shelf)
{
    AUTO_STRV struct strv names = {0};
    list_names(shelf, &names);
    STRV_FOR_EACH (name, &names)
        if (streq(*name, DRAFT) || is_older(shelf, *name, KEPT_FOR))
            remove_tree(shelf, *name);
}
