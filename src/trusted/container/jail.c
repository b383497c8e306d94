/*
 * A virtual machine's jail. The sandbox's file system is built as for a container, in JAIL_GUEST. Then what
 * the guest gets as disks is moved to where the images are made from, and the jail's own root gets what the
 * monitor needs.
 */
#include "trusted/container/enter.h"

#include "common/base/dir.h"
#include "common/base/path.h"
#include "common/protocol/vm.h"
#include "trusted/workspace/stage.h"

#include <sys/mount.h>

#define EXTRAS JAIL_SOURCES "/" DRIVE_EXTRAS
#define WORKSPACE JAIL_SOURCES "/" DRIVE_WORKSPACE
#define MAX_LEVELS 300

/* Mounts a copy of `name` in `from`, or with `moves` that very mount, at `path` in the jail. */
static int place(const struct entry *entry, int from, const char *name, const char *path, bool moves)
{
    AUTO_CLOSE int to = make_beneath(entry->jail, path, 0755);
    AUTO_CLOSE int tree = open_tree(
        from, name, OPEN_TREE_CLOEXEC | AT_SYMLINK_NOFOLLOW | (moves ? 0 : OPEN_TREE_CLONE | AT_RECURSIVE));
    if (to < 0 || tree < 0 ||
        move_mount(tree, "", to, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return fail_errno("cannot mount %s in the jail", path);
    return 0;
}

/* QEMU and the image tools are always the host's own, whatever a snapshot has. */
static int add_programs(const struct entry *entry)
{
    static const char *const paths[] = {
        "/usr/bin",           "/usr/sbin", "/usr/lib", "/usr/lib64", "/usr/share/qemu",
        "/usr/share/seabios", "/bin",      "/sbin",    "/lib",       "/lib64"};
    FOR_EACH (path, paths) {
        AUTO_FREE char *target = read_link(AT_FDCWD, *path);
        bool is_directory = !target && errno == EINVAL;
        if (target && symlinkat(target, entry->jail, *path + 1) < 0)
            return fail_errno("cannot make %s in the jail", *path);
        if (is_directory && place(entry, AT_FDCWD, *path, *path, false) < 0)
            return -1;
    }
    return 0;
}

/*
 * Makes a tree readable by its owner, since an image gets only the files that can be read. In the run's own
 * home, a changed mode is better than a lost file.
 */
static void make_readable(int parent, const char *name, int levels)
{
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || S_ISLNK(status.st_mode))
        return;
    mode_t needed = S_ISDIR(status.st_mode) ? 0500 : 0400;
    if ((status.st_mode & needed) != needed &&
        fchmodat(parent, name, (status.st_mode & 0777) | needed, 0) < 0)
        return;
    AUTO_LISTING struct listing listing = {0};
    AUTO_CLOSE int dir = S_ISDIR(status.st_mode) && levels ? open_directory(parent, name) : -1;
    if (dir >= 0)
        listing_read(&listing, dir);
    for (const struct dirent64 *entry; (entry = listing_next(&listing));)
        make_readable(dir, entry->d_name, levels - 1);
}

/* Root's jail runs as a user who may not open the host's device, so it gets one of its own. */
static int make_kvm_mount(uid_t owner)
{
    struct stat device;
    AUTO_CLOSE int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    if (context < 0 || stat("/dev/kvm", &device) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "mode", "755", 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    AUTO_CLOSE int tree = fsmount(context, FSMOUNT_CLOEXEC, 0);
    if (tree < 0 || mknodat(tree, "kvm", S_IFCHR | 0600, device.st_rdev) < 0 ||
        fchownat(tree, "kvm", owner, owner, 0) < 0)
        return -1;
    return take_fd(&tree);
}

int jail_lend(struct entry *entry, uid_t owner)
{
    const struct strv *directories = entry->spec->lent_directories;
    for (size_t i = 0; i < directories->count; i++) {
        entry->lent[i] =
            make_path(directories->items[i], 0700) < 0 ? -1 : open(directories->items[i], O_PATH | O_CLOEXEC);
        if (entry->lent[i] < 0)
            return fail_errno("cannot open %s", directories->items[i]);
    }
    entry->kvm = entry->as_root ? make_kvm_mount(owner) : -1;
    return entry->as_root && entry->kvm < 0 ? fail_errno("cannot make a /dev/kvm for Firecracker's jail") : 0;
}

int jail_add_kvm(const struct entry *entry)
{
    if (!entry->spec->lent_directories)
        return 0;
    AUTO_CLOSE int device =
        entry->as_root ? -1 : open_tree(AT_FDCWD, "/dev/kvm", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (entry->as_root ? mount_attach(entry->kvm, "/dev/kvm-mount", true, 0) < 0 ||
                             symlink("kvm-mount/kvm", "dev/kvm") < 0
                       : mount_attach(device, "/dev/kvm", false, 0) < 0)
        return fail_errno("cannot give the jail /dev/kvm");
    return 0;
}

int jail_arrange(const struct entry *entry, int stage, int tree)
{
    const struct container_spec *spec = entry->spec;
    const struct {
        bool is_wanted;
        int from;
        const char *name, *path;
        bool moves;
    } places[] = {
        {true, AT_FDCWD, spec->layout->workspace + 1, WORKSPACE "/tree", true},
        {layout_has_git(spec->layout), AT_FDCWD, &SANDBOX_GIT[1], WORKSPACE "/git", true},
        {true, stage, STAGE_HOME, EXTRAS "/home", false},
        {true, AT_FDCWD, &SANDBOX_OUT[1], EXTRAS "/out", true},
        {spec->has_inputs, AT_FDCWD, &SANDBOX_IN[1], EXTRAS "/in", true},
        {tree >= 0, AT_FDCWD, &SANDBOX_NOTES[1], EXTRAS "/notes", false},
        {tree >= 0, entry->jail, &JAIL_GUEST "/upper"[1], EXTRAS "/skeleton", false},
        {tree >= 0, tree, LAYER_ROOT, JAIL_SOURCES "/" DRIVE_SYSTEM, false},
        {true, stage, STAGE_VM "/" VM_CHANGES, EXTRAS "/" VM_CHANGES, false},
        {true, stage, STAGE_VM, JAIL_STAGE, false},
    };
    make_readable(stage, STAGE_HOME, MAX_LEVELS);
    FOR_EACH (one, places)
        if (one->is_wanted && place(entry, one->from, one->name, one->path, one->moves) < 0)
            return -1;
    return add_programs(entry);
}
