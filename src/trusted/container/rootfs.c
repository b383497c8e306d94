/*
 * The sandbox's root file system. It is built in a tmpfs that is mounted on top of the old root. Until the
 * pivot, an absolute path still means the host's file, and a relative one means the sandbox's.
 */
#include "trusted/container/enter.h"

#include "common/base/dir.h"
#include "common/base/path.h"
#include "common/protocol/loopback.h"
#include "common/protocol/vm.h"

#include <sys/mount.h>
#include <sys/param.h>
#include <sys/syscall.h>

static int bind_file(const char *source, const char *target)
{
    if (mknod(target, S_IFREG | 0444, 0) < 0)
        return -1;
    return mount(source, target, NULL, MS_BIND, NULL);
}

static int make_root(uint64_t max_bytes)
{
    /* A tmpfs with no size keeps no count, so even "unlimited" is a number. */
    uint64_t bytes = MIN(max_bytes, (uint64_t)1 << 50);
    AUTO_FREE char *size = xformat("%ju", (uintmax_t)bytes);
    AUTO_FREE char *inodes = xformat("%ju", (uintmax_t)MIN(bytes / 512, UINT32_MAX));
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return fail_errno("cannot detach the sandbox's mounts from the host's");
    AUTO_CLOSE int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "mode", "755", 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "size", size, 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "nr_inodes", inodes, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return fail_errno("cannot make the sandbox's root");
    AUTO_CLOSE int root = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    if (root < 0 || move_mount(root, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0 || fchdir(root) < 0)
        return fail_errno("cannot mount the sandbox's root");
    return 0;
}

/* These are parts of the root's tmpfs, each mounted on itself so that it can stay writable. */
static const char *const scratch[] = {"tmp", "var/tmp", "dev/shm"};

static int make_directories(bool is_guests)
{
    static const char *const directories[] = {"dev", "dev/pts",         "etc", "home", "proc",
                                              "run", &SANDBOX_NOTES[1], "sys", "var"};
    FOR_EACH (path, directories)
        if (mkdir(*path, 0755) < 0)
            return fail_errno("cannot make /%s", *path);
    FOR_EACH (path, scratch)
        if (mkdir(*path, 01777) < 0 || (!is_guests && mount(*path, *path, NULL, MS_BIND, NULL) < 0))
            return fail_errno("cannot make /%s", *path);
    return 0;
}

static int make_devices(bool nested)
{
    static const char *const devices[] = {"/dev/null",   "/dev/zero",    "/dev/full",
                                          "/dev/random", "/dev/urandom", "/dev/tty"};
    static const char *const links[][2] = {
        {"dev/ptmx", "pts/ptmx"},          {"dev/fd", "/proc/self/fd"},
        {"dev/stdin", "/proc/self/fd/0"},  {"dev/stdout", "/proc/self/fd/1"},
        {"dev/stderr", "/proc/self/fd/2"},
    };
    FOR_EACH (device, devices)
        if (bind_file(*device, *device + 1) < 0)
            return fail_errno("cannot mount %s", *device);
    FOR_EACH (link, links)
        if (symlink((*link)[1], (*link)[0]) < 0)
            return fail_errno("cannot make /%s", (*link)[0]);
    if (mount("devpts", "dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=0666,mode=0620,max=256") < 0)
        return fail_errno("cannot mount /dev/pts");
    if (mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return fail_errno("cannot mount /proc");
    if (loopback_open_low_ports("proc") < 0)
        return fail_errno("cannot open the low ports of the sandbox's loopback");
    /*
     * Keyrings have no namespace, so /proc/keys would list the user's, and is covered. A nested sandbox does
     * without that, since no new /proc can be mounted while one is partly covered.
     */
    if (!nested && mount("/dev/null", "proc/keys", NULL, MS_BIND, NULL) < 0 && errno != ENOENT)
        return fail_errno("cannot cover /proc/keys");
    return 0;
}

static int write_notes(const struct notes *notes)
{
    for (const struct note *note = notes->items; note < notes->items + notes->count; note++) {
        AUTO_FREE char *parent = path_parent(note->path);
        AUTO_CLOSE int dir = make_beneath(AT_FDCWD, parent, 0755);
        if (create_file(dir, path_name(note->path), 0444, note->contents.data, note->contents.length) < 0)
            return fail_errno("cannot write %s", note->path);
    }
    return 0;
}

/* A link that cannot be made is no error: it only means that one of the host's paths leads nowhere inside. */
void links_make(const struct layout *layout, const char *top)
{
    const struct strv *links = &layout->links;
    for (size_t i = 0; i < links->count; i += 2) {
        AUTO_FREE char *parent = path_parent(links->items[i]);
        AUTO_CLOSE int dir = path_below(parent, top) ? make_beneath(AT_FDCWD, parent, 0755) : -1;
        if (dir < 0 || symlinkat(links->items[i + 1], dir, path_name(links->items[i])) < 0)
            continue;
    }
}

static int make_writable(const char *path)
{
    struct mount_attr writable = {.attr_clr = MOUNT_ATTR_RDONLY};
    if (mount_setattr(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, &writable, sizeof writable) < 0)
        return fail_errno("cannot make /%s writable", path);
    return 0;
}

/* Everything becomes read-only, and then the few exceptions are named. */
static int seal(const struct entry *entry)
{
    const struct container_spec *spec = entry->spec;
    const struct layout *layout = spec->layout;
    const char *const writable[] = {spec->is_jail ? &JAIL_STAGE[1] : &SANDBOX_OUT[1],
                                    spec->is_jail      ? "tmp"
                                    : layout->is_setup ? "."
                                                       : layout->home + 1,
                                    "proc", "dev/pts"};
    struct mount_attr sealed = {.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID};
    if (mount_setattr(AT_FDCWD, ".", AT_RECURSIVE, &sealed, sizeof sealed) < 0)
        return fail_errno("cannot make the system read-only");
    FOR_EACH (path, writable)
        if (make_writable(*path) < 0)
            return -1;
    FOR_EACH (path, scratch)
        if (make_writable(*path) < 0)
            return -1;
    for (const struct view *view = layout->views; view < layout->views + layout->count; view++)
        if (entry_may_set_up(entry, view) && make_writable(view->path + 1) < 0)
            return -1;
    if (spec->read_only || spec->is_jail)
        return 0;
    for (const struct view *view = layout->views; view < layout->views + layout->count; view++)
        if (view->has_layer && make_writable(view->path + 1) < 0)
            return -1;
    if (layout_has_git(spec->layout) && make_writable(&SANDBOX_GIT[1]) < 0)
        return -1;
    return make_writable(layout->workspace + 1);
}

/*
 * Keeps the new root as the jail's, and moves into JAIL_GUEST, so that all that follows builds the guest's
 * root.
 */
static int begin_guest(struct entry *entry)
{
    entry->jail = open(".", O_PATH | O_CLOEXEC);
    if (jail_add_kvm(entry) < 0)
        return -1;
    if (mkdir(&JAIL_GUEST[1], 0755) < 0 || chdir(&JAIL_GUEST[1]) < 0 || make_directories(true) < 0)
        return fail_errno("cannot make the guest's root");
    return 0;
}

int rootfs_enter(struct entry *entry)
{
    umask(0);
    if (make_root(entry->spec->max_temporary) < 0 || make_directories(false) < 0 ||
        make_devices(entry->spec->nested) < 0)
        return container_explain_namespace_error();
    if ((entry->spec->is_jail ? begin_guest(entry) : machine_size_show(entry)) < 0 ||
        write_notes(entry->spec->notes) < 0 || views_mount(entry) < 0)
        return -1;
    links_make(entry->spec->layout, "/");
    if (entry->jail >= 0 && fchdir(entry->jail) < 0)
        return fail_errno("cannot return to the jail's root");
    if (seal(entry) < 0)
        return -1;
    /* The old root lands on top of the new one, and is then cut loose with all that was below it. */
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return fail_errno("cannot leave the host's file system");
    return 0;
}
