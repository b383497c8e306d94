#include "snapshot/host.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/error.h"
#include "base/path.h"
#include "container/layout.h"
#include "run/ground.h"
#include "snapshot/archive.h"
#include "snapshot/layer.h"
#include "workspace/secrets.h"
#include "workspace/tree.h"

#include <regex.h>

#define SEEN "snapshots/seen"

#define RPM_DATABASE "/var/lib/rpm/rpmdb.sqlite"

enum {
    FIRST_PERSON = 1000, /* accounts below this are the system's */
    DEEPEST = 64,
};

static bool holds_a_login(int dir, const char *path)
{
    AUTO_BUF struct buf text = {0};
    regex_t login;
    if (read_file(dir, path, &text, 1 << 20) < 0 ||
        regcomp(&login, "://[^/[:space:]]*@", REG_EXTENDED | REG_NOSUB))
        return true;
    bool found = regexec(&login, buf_text(&text), 0, NULL, 0) == 0;
    regfree(&login);
    return found;
}

/* Only what every user of the host can read. */
static int copy_public(int from, const char *path, int to, uid_t owner)
{
    struct stat status;
    if (fstatat(from, path, &status, AT_SYMLINK_NOFOLLOW) < 0 || !(status.st_mode & S_IROTH))
        return 0;
    if (S_ISREG(status.st_mode) && path_below(path, "apt") && holds_a_login(from, path))
        return 0;
    if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode))
        return tree_copy_one(from, path, to, owner, true) < 0 && errno != ELOOP
                   ? fail_errno("cannot copy /etc/%s", path)
                   : 0;
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int dir = status.st_mode & S_IXOTH ? open_directory(from, path) : -1;
    AUTO_CLOSE int made = dir < 0 ? -1 : make_owned(to, path, owner);
    if (dir >= 0 && (made < 0 || list_names(dir, &names) < 0))
        return fail_errno("cannot copy /etc/%s", path);
    STRV_FOR_EACH (name, &names) {
        AUTO_FREE char *inner = path_join(path, *name);
        if (copy_public(from, inner, to, owner) < 0)
            return -1;
    }
    return 0;
}

/* Packages name the system's accounts. The passwords, the people and their groups stay out. */
static int copy_accounts(int from, const char *name, int to, uid_t owner)
{
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf kept = {0};
    AUTO_STRV struct strv lines = {0};
    read_file(from, name, &text, 64 << 20);
    strv_split(&lines, buf_text(&text), "\n");
    STRV_FOR_EACH (line, &lines) {
        const char *password = strchr(*line, ':'), *rest = password ? strchr(password + 1, ':') : NULL;
        unsigned long id = rest ? strtoul(rest + 1, NULL, 10) : FIRST_PERSON;
        if (!rest || (id >= FIRST_PERSON && id != 65534))
            continue;
        int length = streq(name, "group") ? (int)(strrchr(rest, ':') + 1 - rest) : (int)strlen(rest);
        buf_printf(&kept, "%.*s:x%.*s\n", (int)(password - *line), *line, length, rest);
    }
    return create_file(to, name, 0644, buf_text(&kept), kept.length) < 0 ||
                   fchownat(to, name, owner, owner, 0) < 0
               ? fail_errno("cannot write /etc/%s", name)
               : 0;
}

static void find_private(int usr, const char *path, int depth, struct strv *private)
{
    struct stat status;
    AUTO_STRV struct strv names = {0};
    if (fstatat(usr, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    AUTO_CLOSE int dir = S_ISDIR(status.st_mode) ? open_directory(usr, path) : -1;
    if (!(status.st_mode & S_IROTH) || (dir >= 0 && (!(status.st_mode & S_IXOTH) || depth > DEEPEST)))
        strv_add(private, path);
    else if (dir >= 0)
        list_names(dir, &names);
    STRV_FOR_EACH (name, &names) {
        AUTO_FREE char *inner = path_join(path, *name);
        find_private(usr, inner, depth + 1, private);
    }
}

/* Root's set-up has /usr as its own, so it could read what only root can. Packages put no secrets there. */
static int hide_private(int layer, uid_t owner)
{
    static const char *const unpackaged[] = {"local", "etc", "src"};
    AUTO_MASK struct mask mask = {0};
    AUTO_CLOSE int usr = open_directory(AT_FDCWD, "/usr");
    FOR_EACH (path, unpackaged)
        find_private(usr, *path, 0, &mask.hidden);
    AUTO_CLOSE int host = mask_is_empty(&mask) ? -1 : make_owned(layer, LAYER_HOST, owner);
    return mask_is_empty(&mask) ? 0 : mask_write(&mask, usr, host, "usr", owner);
}

int host_build(const char *layer, uid_t owner)
{
    static const char *const places[] = {"etc/apt/apt.conf.d",
                                         "opt",
                                         "root",
                                         "run/lock",
                                         "srv",
                                         "var/cache/apt/archives/partial",
                                         "var/cache/debconf",
                                         "var/lib/apt/lists/partial",
                                         "var/log/apt"};
    AUTO_STRV struct strv names = {0};
    layout_list_borrowed(&names);
    strv_split(&names,
               "apt/sources.list apt/sources.list.d apt/trusted.gpg apt/trusted.gpg.d apt/keyrings "
               "apt/preferences.d "
               "dpkg/dpkg.cfg dpkg/origins ld.so.conf ld.so.conf.d debconf.conf login.defs adduser.conf "
               "shells ucf.conf "
               "ca-certificates.conf python3/debian_config",
               " ");
    AUTO_CLOSE int top = open_directory(AT_FDCWD, layer);
    AUTO_CLOSE int root = make_owned(top, LAYER_ROOT, owner);
    AUTO_CLOSE int to = make_owned(root, "etc", owner);
    AUTO_CLOSE int from = open_directory(AT_FDCWD, "/etc");
    if (to < 0 || from < 0)
        return fail_errno("cannot copy /etc");
    FOR_EACH (place, places) {
        AUTO_CLOSE int made = make_owned(root, *place, owner);
        if (made < 0)
            return fail_errno("cannot make /%s", *place);
    }
    STRV_FOR_EACH (name, &names)
        if (copy_public(from, *name, to, owner) < 0)
            return -1;
    if (copy_accounts(from, "passwd", to, owner) < 0 || copy_accounts(from, "group", to, owner) < 0)
        return -1;
    return owner == (uid_t)-1 ? 0 : hide_private(top, owner);
}

int host_list_packages(struct strv *packages)
{
    AUTO_CLOSE int root = open_directory(AT_FDCWD, "/");
    AUTO_CLOSE int rpm = open(RPM_DATABASE, O_RDONLY | O_CLOEXEC);
    if (rpm >= 0) /* its packages are not read, but a change shows */
        strv_take(packages, xformat("rpm database %s", digest_of_file(rpm).text));
    return archive_list_packages(root, (uid_t)-1, false, packages) < 0
               ? fail_context("cannot list the host's packages")
               : 0;
}

struct digest packages_digest(const struct strv *packages)
{
    AUTO_FREE char *text = strv_join(packages, "\n");
    return digest_of(text, strlen(text));
}

int host_identify(const struct state *state, struct digest *digest)
{
    static const char *const databases[] = {PACKAGE_DATABASE "/status", "/lib/apk/db/installed",
                                            "/var/lib/pacman/local", RPM_DATABASE};
    AUTO_BUF struct buf note = {0};
    AUTO_STRV struct strv packages = {0};
    char kept[512];
    struct stat status;
    buf_puts(&note, "1 ");
    FOR_EACH (path, databases)
        if (stat(*path, &status) == 0)
            buf_printf(&note, "%ju.%ju.%ju ", (uintmax_t)status.st_ino, (uintmax_t)status.st_size,
                       (uintmax_t)nanoseconds(status.st_ctim));
    read_short_file(state->fd, SEEN "/host", kept, sizeof kept);
    if (digest_parse(after_prefix(kept, note.data), digest))
        return 0;
    if (host_list_packages(&packages) < 0)
        return -1;
    *digest = packages_digest(&packages);
    buf_puts(&note, digest->text);
    AUTO_CLOSE int seen = make_beneath(state->fd, SEEN, 0700);
    replace_file(seen, "host", note.data, note.length);
    return 0;
}
