#include "trusted/container/enter.h"

#include "common/base/dir.h"
#include "common/confine/landlock.h"
#include "common/confine/privilege.h"
#include "common/confine/seccomp.h"
#include "common/protocol/loopback.h"
#include "common/protocol/vm.h"

#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define HOSTNAME "cordon"

/* A socket stays in the namespace that made it, whoever accepts on it. That is the only way out. */
static int listen_on(int fd, uint16_t port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0)
        return fail_errno("cannot listen on port %u in the sandbox", port);
    return 0;
}

static int hand_over_ports(const struct entry *entry)
{
    const struct ports *ports = entry->spec->ports;
    for (size_t i = 0; i < ports->count; i++) {
        if (ports->items[i].from_host)
            continue;
        AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (listen_on(fd, ports->items[i].port) < 0)
            return -1;
        if (message_send_fds(entry->channel, CONTAINER_LISTENER, (int32_t)i, &fd, 1) < 0)
            return fail_errno("the supervisor has gone");
    }
    return 0;
}

/* Returns a TCP socket in the new namespace. */
static int enter_network(bool listening)
{
    if (unshare(CLONE_NEWNET) < 0) {
        fail_errno("cannot create the sandbox's network namespace");
        return container_explain_namespace_error();
    }
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || loopback_bring_up(fd, listening) < 0) {
        fail_errno("cannot bring up the sandbox's loopback");
        return container_explain_namespace_error();
    }
    return listening && listen_on(fd, PROXY_PORT) < 0 ? -1 : take_fd(&fd);
}

static int take_identity(const struct entry *entry)
{
    AUTO_MESSAGE struct message mapped;
    unsigned id = container_inner_id(entry->spec);
    if (message_expect(entry->channel, CONTAINER_MAPPED, 0, &mapped) < 0 ||
        (entry->as_root && privilege_become(id, id) < 0))
        return -1;
    /*
     * This comes after the change of user, which would clear it. If the supervisor died even earlier, the
     * channel is closed: sending CONTAINER_READY fails, and no command starts.
     */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || sethostname(HOSTNAME, strlen(HOSTNAME)) < 0 ||
        setdomainname("", 0) < 0)
        return fail_errno("cannot take on the sandbox's identity");
    return 0;
}

/*
 * Each entry at the top gets its own rule, since one for the root would cover all that is mounted below it.
 */
static int allow_snapshots_programs(const struct landlock *ruleset)
{
    static const char *const holders[] = {"home", "var"};
    AUTO_CLOSE int root = open_directory(AT_FDCWD, "/");
    AUTO_LISTING struct listing listing = {0};
    if (root < 0 || listing_read(&listing, root) < 0)
        return fail_errno("cannot list the snapshot's root");
    for (const struct dirent64 *entry; (entry = listing_next(&listing));) {
        AUTO_FREE char *path = xformat("/%s", entry->d_name);
        bool is_wanted = entry->d_type != DT_LNK && !layout_is_reserved(path);
        FOR_EACH (name, holders)
            is_wanted &= !streq(entry->d_name, *name);
        if (is_wanted && landlock_allow(ruleset, path, LANDLOCK_READ_EXECUTE) < 0)
            return -1;
    }
    return 0;
}

/*
 * Landlock repeats what the mounts allow, so that it holds even if a mount is wrong, or a descriptor leads
 * outside them.
 */
static int restrict_files(const struct entry *entry)
{
    const struct container_spec *spec = entry->spec;
    const char *const writable[] = {spec->layout->home, SANDBOX_OUT, "/tmp", "/var/tmp", "/dev/shm"};
    enum landlock_access own = spec->read_only ? LANDLOCK_DATA : LANDLOCK_EVERYTHING;
    struct landlock ruleset;
    if (landlock_start(&ruleset, false) < 0 ||
        landlock_allow_fd(&ruleset, entry->init, LANDLOCK_READ_EXECUTE) < 0 ||
        landlock_allow(&ruleset, "/", spec->read_only ? LANDLOCK_READ : LANDLOCK_READ_EXECUTE) < 0 ||
        landlock_allow(&ruleset, "/dev", LANDLOCK_WRITE_EXISTING) < 0 ||
        landlock_allow(&ruleset, "/proc", LANDLOCK_WRITE_EXISTING) < 0 ||
        ((!spec->read_only || entry->writable_mount >= 0) &&
         landlock_allow(&ruleset, spec->layout->workspace, own) < 0))
        return -1;
    if ((layout_has_git(spec->layout) && landlock_allow(&ruleset, SANDBOX_GIT, own) < 0) ||
        (spec->layout->is_setup && landlock_allow(&ruleset, "/", own) < 0) ||
        (spec->is_jail && landlock_allow(&ruleset, JAIL_STAGE, LANDLOCK_DATA) < 0) ||
        (spec->layout->tree && spec->read_only && allow_snapshots_programs(&ruleset) < 0))
        return -1;
    /* Firecracker reopens its descriptors by name. The bridge narrows this before a guest runs. */
    FOR_EACH (fd, entry->lent)
        if (*fd >= 0 && landlock_allow_fd(&ruleset, *fd, LANDLOCK_READ) < 0)
            return -1;
    FOR_EACH (path, writable)
        if (landlock_allow(&ruleset, *path, own) < 0)
            return -1;
    for (size_t i = 0; !spec->is_jail && i < spec->layout->count; i++)
        if (spec->layout->views[i].has_layer &&
            landlock_allow(&ruleset, spec->layout->views[i].path, own) < 0)
            return -1;
    for (size_t i = 0; spec->read_only && i < spec->layout->count; i++) {
        const struct view *view = &spec->layout->views[i];
        if (view->kind != VIEW_GIT && !(view->kind == VIEW_WORKSPACE && spec->has_earlier_changes) &&
            landlock_allow(&ruleset, view_place(spec->layout, view), LANDLOCK_READ_EXECUTE) < 0)
            return -1;
    }
    return landlock_enforce(&ruleset);
}

static int enter_limits(const struct entry *entry)
{
    AUTO_MESSAGE struct message task_files;
    if (message_expect(entry->channel, CONTAINER_CGROUPS, 0, &task_files) < 0)
        return -1;
    for (size_t i = 0; i < task_files.fd_count; i++)
        if (write_all(task_files.fds[i], "0", 1) < 0)
            return fail_errno("cannot enter the sandbox's cgroup");
    /* The cgroup namespace is made only now, so that the sandbox sees its own group as the root. */
    if (unshare(CLONE_NEWCGROUP) < 0) {
        fail_errno("cannot create the sandbox's cgroup namespace");
        return container_explain_namespace_error();
    }
    /*
     * With a cgroup namespace of its own, a nested sandbox could mount the user's groups, and raise its
     * limits.
     */
    if (entry->spec->bar_cgroups && write_setting(AT_FDCWD, "/proc/sys/user/max_cgroup_namespaces", "0") < 0)
        return fail_errno("cannot keep an inner sandbox from its cgroup");
    /* It can undo this, so this alone is no limit. */
    if (entry->spec->cpus != UNLIMITED)
        sched_setaffinity(0, sizeof entry->processors, &entry->processors);
    /* In a user namespace, RLIMIT_NPROC counts the tasks of that namespace alone. */
    struct rlimit tasks;
    if (getrlimit(RLIMIT_NPROC, &tasks) == 0 && entry->spec->max_tasks < tasks.rlim_max) {
        tasks.rlim_cur = tasks.rlim_max = entry->spec->max_tasks;
        if (setrlimit(RLIMIT_NPROC, &tasks) < 0)
            return fail_errno("cannot bound the sandbox's processes");
    }
    return 0;
}

static int become_init(const struct entry *entry)
{
    char *const argv[] = {entry->spec->is_jail ? BRIDGE_PROGRAM : INIT_PROGRAM, NULL}, *const envp[] = {NULL};
    const int program = INIT_GIT_WRITABLE_MOUNT_FD + 1;
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    const int kept[] = {null,
                        null,
                        null,
                        entry->channel,
                        entry->writable_mount < 0 ? null : entry->writable_mount,
                        entry->git_writable_mount < 0 ? null : entry->git_writable_mount,
                        entry->init};
    if (null < 0 || keep_only_fds(kept, COUNT(kept)) < 0)
        return fail_errno("cannot close inherited descriptors");
    fcntl(program, F_SETFD, FD_CLOEXEC);
    execveat(program, "", argv, envp, AT_EMPTY_PATH);
    fail_errno("cannot run %s", argv[0]);
    fail_remedy("Every user must be able to execute it: chmod a+rx on that file.");
    message_send_error(INIT_CHANNEL_FD);
    _exit(STATUS_ERROR);
}

static int enter(struct entry *entry)
{
    /* Away from the user's terminal first, so that its signals and input are the supervisor's alone. */
    if (setsid() < 0)
        return fail_errno("cannot start a session");
    int listener = enter_network(entry->spec->listen);
    if (listener < 0 || take_identity(entry) < 0)
        return -1;
    /* Mounting needs the capabilities that come with the new user namespace, and Landlock forbids it. */
    if (rootfs_enter(entry) < 0 || enter_limits(entry) < 0 || hand_over_ports(entry) < 0)
        return -1;
    int handed[] = {
        [READY_MOUNTS] = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC),
        [READY_PROC] = open_directory(AT_FDCWD, "/proc"),
        [READY_TMP] = open_directory(AT_FDCWD, "/tmp"),
        [READY_LISTENER] = listener,
    };
    if (handed[READY_MOUNTS] < 0 || handed[READY_PROC] < 0 || handed[READY_TMP] < 0)
        return fail_errno("cannot open the sandbox for its supervisor");
    /* no_new_privs is what lets a process without capabilities apply the next two. */
    bool is_setup = entry->spec->layout->is_setup;
    if ((is_setup ? privilege_drop_for_setup() : privilege_drop()) < 0 ||
        (!entry->spec->nested && restrict_files(entry) < 0) ||
        (is_setup && seccomp_pretend_ownership() < 0) ||
        (entry->spec->is_jail && seccomp_protect_borrowed_files() < 0))
        return -1;
    enum seccomp_profile profile = entry->spec->nested ? SECCOMP_NESTING : SECCOMP_SANDBOX;
    handed[READY_HELD_CALLS] = entry->spec->memory == UNLIMITED || entry->spec->is_jail
                                   ? seccomp_enforce(profile)
                                   : seccomp_enforce_holding_sysinfo(profile);
    if (handed[READY_HELD_CALLS] < 0)
        return -1;
    if (message_send_fds(entry->channel, CONTAINER_READY, 0, handed, COUNT(handed) - !entry->spec->listen) <
        0)
        return fail_errno("the supervisor has gone");
    return become_init(entry);
}

void container_enter(struct entry *entry)
{
    enter(entry);
    /* A security module can refuse any step. */
    if (!*last_error()->remedy && (last_error()->code == EPERM || last_error()->code == EACCES))
        container_explain_apparmor();
    message_send_error(entry->channel);
    _exit(STATUS_ERROR);
}
