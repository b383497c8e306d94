/*
 * The sandbox inside the guest. It looks as a container does, but none of this protects the host, so there is
 * no filter: an agent can make sandboxes of its own.
 */
#include "confined/guest/guest.h"

#include "common/base/dir.h"
#include "common/base/path.h"
#include "common/protocol/init.h"
#include "common/protocol/sandbox_paths.h"
#include "common/protocol/vm.h"
#include "confined/init/serve.h"

#include <grp.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define ROOT MOUNTS "/root"
#define EXTRAS MOUNTS "/" DRIVE_EXTRAS
#define IMAGE MOUNTS "/" DRIVE_WORKSPACE
#define SYSTEM MOUNTS "/" DRIVE_SYSTEM

struct sandbox {
    const struct guest_setup *setup;
    unsigned user;
    char *home, *workspace; /* below ROOT, once they are mounted */
    int writable_mounts[2]; /* see INIT_WRITABLE_MOUNT_FD */
};

static int mount_image(const char *serial, const char *path)
{
    if (mount(guest_drive(serial), path, "erofs", MS_RDONLY | MS_NOSUID | MS_NODEV, NULL) < 0)
        return fail_errno("cannot mount the image '%s'", serial);
    return 0;
}

static int mount_share(void)
{
    if (mount(SHARE_TAG, SHARE, "9p", MS_RDONLY | MS_NOSUID | MS_NODEV,
              "trans=virtio,version=9p2000.L,cache=loose,access=any,msize=512000,noxattr") < 0)
        return fail_errno("cannot mount the host's directories");
    return 0;
}

static int bind(const char *from, const char *to)
{
    if (mount(from, to, NULL, MS_BIND | MS_REC, NULL) < 0)
        return fail_errno("cannot mount %s", to + strlen(ROOT));
    return 0;
}

static int restrict_mount(const char *path, uint64_t attributes)
{
    if (mount_setattr(AT_FDCWD, path, 0, &(struct mount_attr){.attr_set = attributes},
                      sizeof(struct mount_attr)) < 0)
        return fail_errno("cannot restrict %s", path + strlen(ROOT));
    return 0;
}

/*
 * Makes a part's directory on the disk. The sandbox sees its mode and times, so they are copied from `like`.
 */
static int make_part(const struct sandbox *sandbox, const char *path, const char *like)
{
    struct stat top;
    if (stat(like, &top) < 0 || mkdir(path, top.st_mode & 0777) < 0 ||
        chown(path, sandbox->user, sandbox->user) < 0 ||
        utimensat(AT_FDCWD, path, (struct timespec[]){top.st_atim, top.st_mtim}, 0) < 0)
        return fail_errno("cannot make %s", path);
    return 0;
}

static bool is_empty(const char *path)
{
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int dir = open_directory(AT_FDCWD, path);
    return list_names(dir, &names) == 0 && names.count == 0;
}

/* What is written goes to the disk's `part`, which the host reads afterwards. `under` may be NULL. */
static int mount_writable(const struct sandbox *sandbox, const char *part, const char *lower,
                          const char *under, const char *to)
{
    AUTO_FREE char *upper = xformat(GUEST_DISK "/%s", part);
    AUTO_FREE char *options = xformat("lowerdir=%s%s%s,upperdir=%s,workdir=" GUEST_DISK
                                      "/work-%s,index=off,xino=off,metacopy=off,redirect_dir=off",
                                      lower, under ? ":" : "", under ?: "", upper, part);
    if (make_part(sandbox, upper, lower) < 0)
        return -1;
    if (!under && is_empty(lower))
        return bind(upper, to);
    if (mount("overlay", to, "overlay", MS_NOSUID | MS_NODEV, options) < 0)
        return fail_errno("cannot mount the sandbox's %s", part);
    return 0;
}

/* The host shares the path with its secrets hidden already. */
static int mount_layered(const struct sandbox *sandbox, const char *from, const char *name, const char *to)
{
    AUTO_FREE char *part = path_join(GUEST_LAYERS, name);
    AUTO_FREE char *work = xformat(GUEST_DISK "/work-%s", part);
    /* It is named by a descriptor, so that no character in its path can be taken for an option. */
    AUTO_CLOSE int lower = open(from, O_PATH | O_CLOEXEC);
    AUTO_FREE char *lower_path = xformat("/proc/self/fd/%d/.", lower);
    if (make_path(GUEST_DISK "/" GUEST_LAYERS, 0755) < 0 || make_path(work, 0755) < 0)
        return fail_errno("cannot write on the disk");
    return mount_writable(sandbox, part, lower_path, NULL, to);
}

/* The system's files come from the host's share or from a snapshot. Only a set-up step may write to them. */
static int mount_system(const struct sandbox *sandbox)
{
    const struct guest_setup *setup = sandbox->setup;
    if (setup->is_setup && setup->has_system)
        return mount_writable(sandbox, "root", EXTRAS "/skeleton", SYSTEM, ROOT);
    if (setup->is_setup)
        return mount_writable(sandbox, "root", SHARE, NULL, ROOT);
    if (!setup->has_system)
        return bind(SHARE, ROOT);
    if (mount("overlay", ROOT, "overlay", MS_RDONLY | MS_NOSUID | MS_NODEV,
              "lowerdir=" EXTRAS "/skeleton:" SYSTEM) < 0)
        return fail_errno("cannot mount the snapshot");
    return 0;
}

static int mount_workspace(const struct sandbox *sandbox, const char *to)
{
    if (sandbox->setup->has_changes)
        return mount_writable(sandbox, "workspace", EXTRAS "/" VM_CHANGES, IMAGE "/tree", to);
    if (!sandbox->setup->is_copy)
        return mount_writable(sandbox, "workspace", IMAGE "/tree", NULL, to);
    if (guest_copy(IMAGE "/tree", GUEST_DISK "/workspace", sandbox->user) < 0)
        return -1;
    return bind(GUEST_DISK "/workspace", to);
}

static int mount_home(const struct sandbox *sandbox, const char *to)
{
    const struct guest_setup *setup = sandbox->setup;
    const char *pinned = setup->has_system ? SYSTEM SANDBOX_HOME : SHARE SANDBOX_HOME;
    return setup->is_setup
               ? 0
               : mount_writable(sandbox, "home", EXTRAS "/home", setup->has_home ? pinned : NULL, to);
}

/* Below a temporary directory or the home, the mount point has to be made first. */
static int mount_place(struct sandbox *sandbox, enum place_kind kind, const char *path, const char *detail)
{
    struct stat status;
    AUTO_FREE char *from = xformat(SHARE "%s", path);
    AUTO_FREE char *to = xformat(ROOT "%s", path);
    AUTO_FREE char *parent = path_parent(path);
    bool is_file = kind == PLACE_SHARED && stat(from, &status) == 0 && !S_ISDIR(status.st_mode);
    AUTO_CLOSE int root = open_directory(AT_FDCWD, ROOT);
    AUTO_CLOSE int made = make_owned(root, is_file || kind == PLACE_LINK ? parent : path, sandbox->user);
    if (is_file)
        mknod(to, S_IFREG | 0444, 0);
    switch (kind) {
    case PLACE_HOME:
        return mount_home(sandbox, sandbox->home = TAKE(to));
    case PLACE_WORKSPACE:
        return mount_workspace(sandbox, sandbox->workspace = TAKE(to));
    case PLACE_LAYERED:
        return mount_layered(sandbox, from, detail, to);
    case PLACE_LINK:
        return symlink(detail, to) < 0 && errno != EEXIST ? fail_errno("cannot make %s", path) : 0;
    default:
        return bind(from, to);
    }
}

static int mount_root(struct sandbox *sandbox, const struct strv *places)
{
    const struct guest_setup *setup = sandbox->setup;
    if (mount_system(sandbox) < 0)
        return -1;
    if (bind(GUEST_SCRATCH "/dev", ROOT "/dev") < 0 || bind(GUEST_SCRATCH "/tmp", ROOT "/tmp") < 0 ||
        bind(GUEST_SCRATCH "/var-tmp", ROOT "/var/tmp") < 0 ||
        (setup->is_pinned && bind(EXTRAS "/notes", ROOT SANDBOX_NOTES) < 0))
        return -1;
    if (mount("proc", ROOT "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return fail_errno("cannot mount /proc");
    if (bind("/sys", ROOT "/sys") < 0)
        return -1;
    for (size_t i = 0; i + 1 < places->count; i += 2)
        if (mount_place(sandbox, (enum place_kind)places->items[i][0], places->items[i] + 1,
                        places->items[i + 1]) < 0)
            return -1;
    return 0;
}

static int make_read_only(struct sandbox *sandbox)
{
    const char *const data[] = {sandbox->home, ROOT SANDBOX_OUT, ROOT "/tmp", ROOT "/var/tmp", ROOT "/dev"};
    const char *const trees[] = {sandbox->workspace, ROOT SANDBOX_GIT};
    FOR_EACH (path, data)
        if (restrict_mount(*path, MOUNT_ATTR_NOEXEC) < 0)
            return -1;
    for (size_t i = 0; i < 1U + sandbox->setup->has_git; i++) {
        sandbox->writable_mounts[i] = open_tree(AT_FDCWD, trees[i], OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
        if (restrict_mount(trees[i], MOUNT_ATTR_RDONLY |
                                         (i || sandbox->setup->has_earlier_changes ? MOUNT_ATTR_NOEXEC : 0)) <
            0)
            return -1;
    }
    return sandbox->setup->has_inputs ? restrict_mount(ROOT SANDBOX_IN, MOUNT_ATTR_NOEXEC) : 0;
}

static int mount_all(struct sandbox *sandbox, const struct strv *places)
{
    const struct guest_setup *setup = sandbox->setup;
    if (mount_image(DRIVE_WORKSPACE, IMAGE) < 0 || mount_image(DRIVE_EXTRAS, EXTRAS) < 0 ||
        (setup->has_share && mount_share() < 0) ||
        (setup->has_system && mount_image(DRIVE_SYSTEM, SYSTEM) < 0) || mount_root(sandbox, places) < 0)
        return -1;
    if (mount_writable(sandbox, "out", EXTRAS "/out", NULL, ROOT SANDBOX_OUT) < 0 ||
        (setup->has_git && mount_writable(sandbox, "git", IMAGE "/git", NULL, ROOT SANDBOX_GIT) < 0) ||
        (setup->has_inputs && bind(EXTRAS "/in", ROOT SANDBOX_IN) < 0))
        return -1;
    return setup->read_only ? make_read_only(sandbox) : 0;
}

static int await_setup(int channel, const char *frame, struct guest_setup *setup, struct strv *places)
{
    AUTO_MESSAGE struct message message = {0};
    if (write_setting(AT_FDCWD, GUEST_CGROUP "/cgroup.procs", "0") < 0 ||
        write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "0") < 0 || setsid() < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || message_send(channel, FRAME_HELLO, 0) < 0)
        return fail_errno("cannot make the sandbox's first process");
    if (message_expect(channel, FRAME_SETUP, 0, &message) < 0)
        return -1;
    memcpy(setup, frame, sizeof *setup);
    for (size_t at = sizeof *setup; at < (size_t)message.value; at += strlen(frame + at) + 1)
        strv_add(places, frame + at);
    return 0;
}

static int adopt_settings(const struct guest_setup *setup)
{
    const struct rlimit files = {MIN(setup->files.rlim_cur, MAX_FILES),
                                 MIN(setup->files.rlim_max, MAX_FILES)};
    for (int number = 1; number < NSIG; number++)
        if (setup->ignored_signals >> (number - 1) & 1)
            signal(number, SIG_IGN);
    if (setrlimit(RLIMIT_NOFILE, &files) < 0 || setrlimit(RLIMIT_STACK, &setup->stack) < 0 ||
        setrlimit(RLIMIT_CORE, &setup->core) < 0)
        return fail_errno("cannot set the sandbox's resource limits");
    return 0;
}

/* Init is part of this program, since under emulation starting another costs more than all that it then does.
 */
static int enter(int channel, const char *frame)
{
    struct guest_setup setup;
    AUTO_STRV struct strv places = {0};
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (await_setup(channel, frame, &setup, &places) < 0)
        return -1;
    struct sandbox sandbox = {&setup, setup.is_setup ? 0 : GUEST_USER, NULL, NULL, {null, null}};
    if (mount_all(&sandbox, &places) < 0 || adopt_settings(&setup) < 0)
        return -1;
    if (chdir(ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 ||
        setresgid(sandbox.user, sandbox.user, sandbox.user) < 0 ||
        setresuid(sandbox.user, sandbox.user, sandbox.user) < 0)
        return fail_errno("cannot enter the sandbox");
    message_send(channel, GUEST_ENTERED, 0);
    const int kept[] = {null, null, null, channel, sandbox.writable_mounts[0], sandbox.writable_mounts[1]};
    if (keep_only_fds(kept, COUNT(kept)) < 0)
        return fail_errno("cannot close descriptors");
    _exit(init_serve());
}

void guest_enter(int channel, const char *frame)
{
    enter(channel, frame);
    message_send_error(channel);
    _exit(STATUS_ERROR);
}
