#include "trusted/container/container.h"

#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/confine/privilege.h"
#include "common/protocol/vm.h"
#include "trusted/container/enter.h"
#include "trusted/workspace/stage.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/wait.h>

/* The network namespace is the slowest to make, so the child does that while the supervisor works. */
#define NAMESPACES (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS)

void container_list_layers(const struct container_traits *traits, struct strv *layers, struct strv *dropped)
{
    static const char *const names[] = {
        "user_namespace",
        "mount_namespace",
        "pid_namespace",
        "network_namespace",
        "ipc_namespace",
        "uts_namespace",
        "cgroup_namespace",
        "non_root_user",
        "no_capabilities",
        "no_new_privs",
        "seccomp",
        "landlock",
        "private_terminal",
        "read_only_system",
        "copy_on_write_workspace",
        "hidden_secrets",
        "no_inner_namespaces",
    };
    FOR_EACH (name, names) {
        bool prevents_nesting = streq(*name, "landlock") || streq(*name, "no_inner_namespaces");
        bool prevents_setup = streq(*name, "non_root_user") || streq(*name, "no_capabilities") ||
                              streq(*name, "read_only_system");
        bool is_dropped = (prevents_nesting && traits->is_nested) || (prevents_setup && traits->is_setup);
        strv_add(is_dropped ? dropped : layers, *name);
    }
    if (traits->is_read_only) {
        strv_add(layers, "read_only_workspace");
        strv_add(layers, "no_new_programs");
    }
}

char *container_mask_name(size_t view)
{
    return xformat(STAGE_MASK_PREFIX "%zu", view);
}

/* What is done to a child that has failed fails too. Its own reason is then in the channel. Returns -1. */
static int prefer_childs_error(const struct container *container)
{
    AUTO_MESSAGE struct message last = {0};
    if (!is_readable(container->channel) || message_receive(container->channel, &last) < 0)
        return -1;
    return last.type == MESSAGE_ERROR ? message_adopt_error(&last) : fail("the sandbox ended during set-up");
}

static int write_map(pid_t pid, const char *file, unsigned inside, unsigned outside)
{
    char path[64], line[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    snprintf(line, sizeof line, "%u %u 1\n", inside, outside);
    return write_setting(AT_FDCWD, path, line);
}

static int map_ids(const struct container *container, unsigned inside)
{
    pid_t pid = container->init.pid;
    bool as_root = container->owner != (uid_t)-1;
    char setgroups[64];
    snprintf(setgroups, sizeof setgroups, "/proc/%d/setgroups", pid);
    if ((!as_root && write_setting(AT_FDCWD, setgroups, "deny") < 0) ||
        write_map(pid, "uid_map", inside, as_root ? container->owner : geteuid()) < 0 ||
        write_map(pid, "gid_map", inside, as_root ? container->owner : getegid()) < 0) {
        fail_errno("cannot map the sandbox's user");
        container_explain_namespace_error();
        return prefer_childs_error(container);
    }
    return 0;
}

/* Takes the result of sending a message to the child. */
static int check_sent(struct container *container, int result)
{
    if (result == 0)
        return 0;
    fail_errno("cannot reach the sandbox");
    return prefer_childs_error(container);
}

static int send_to_child(struct container *container, uint32_t type, int32_t value, const int *fds,
                         size_t count)
{
    return check_sent(container, message_send_fds(container->channel, type, value, fds, count));
}

/* Some schedulers queue a child behind its parent, and then the two halves of the set-up do not overlap. */
static void start_on_another_processor(pid_t child)
{
    cpu_set_t allowed, others;
    int current = sched_getcpu();
    if (current < 0 || sched_getaffinity(0, sizeof allowed, &allowed) < 0 || CPU_COUNT(&allowed) < 2)
        return;
    others = allowed;
    CPU_CLR((size_t)current, &others);
    if (sched_setaffinity(child, sizeof others, &others) == 0)
        sched_setaffinity(child, sizeof allowed, &allowed);
}

int container_start(struct container *container, const struct container_spec *spec)
{
    if (geteuid() == 0 && privilege_spare_id(HOST_ID_SANDBOX, &container->owner) < 0)
        return -1;
    AUTO_FREE char *program = shipped_file(spec->is_jail ? BRIDGE_PROGRAM : INIT_PROGRAM);
    AUTO_CLOSE int init = open(program, O_RDONLY | O_CLOEXEC);
    if (init < 0) {
        fail_errno("cannot open %s", program);
        return fail_remedy(SHIPPED_FILE_REMEDY);
    }
    int ends[2];
    if (message_pair(ends) < 0)
        return fail_errno("cannot make a channel to the sandbox");
    container->channel = ends[0];
    AUTO_CLOSE int child_end = ends[1];

    struct entry entry = {spec, child_end,    init, container->owner != (uid_t)-1, -1, -1, -1,
                          -1,   {-1, -1, -1}, {{0}}};
    if (spec->lent_directories && jail_lend(&entry, container->owner) < 0)
        return -1;
    machine_size_choose_processors(spec->cpus, &entry.processors);
    int side = process_clone(&container->init, NAMESPACES, spec->cgroup);
    container->in_cgroup = side > 0 && spec->cgroup >= 0;
    if (side < 0 && spec->cgroup >= 0)
        side = process_clone(&container->init, NAMESPACES, -1);
    if (side == 0) {
        close(ends[0]); /* so that the supervisor's death shows as the end of the channel */
        container_enter(&entry);
    }
    if (side < 0) {
        fail_errno("cannot create the sandbox's namespaces");
        return container_explain_namespace_error();
    }
    close_fd(&child_end);
    close_fd(&entry.kvm);
    FOR_EACH (fd, entry.lent)
        close_fd(fd);
    start_on_another_processor(container->init.pid);
    if (map_ids(container, container_inner_id(spec)) < 0)
        return -1;
    return send_to_child(container, CONTAINER_MAPPED, 0, NULL, 0);
}

/*
 * The child of an ordinary user opens paths for itself. Root's child runs as an unprivileged user who cannot,
 * so root opens them, and shifts their owner to that user with an idmapped mount.
 */
int container_send_stage(struct container *container, const struct layout *layout, int run)
{
    bool as_root = container->owner != (uid_t)-1;
    AUTO_CLOSE int tree =
        as_root ? open_tree(run, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH) : -1;
    if (as_root && tree < 0) {
        fail_errno("cannot mount the run's directory");
        return container_explain_namespace_error();
    }
    AUTO_CLOSE int pinned =
        as_root && layout->tree ? open_tree(AT_FDCWD, layout->tree, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC) : -1;
    if (as_root && layout->tree && pinned < 0)
        return fail_errno("cannot mount %s", layout->tree);
    return send_to_child(container, CONTAINER_STAGE, 0, (int[]){tree, pinned},
                         (size_t)(tree >= 0) + (pinned >= 0));
}

int container_send_system(struct container *container, const char *copy)
{
    if (container->owner == (uid_t)-1)
        return check_sent(container,
                          message_send_body(container->channel, CONTAINER_SYSTEM, 0, copy, strlen(copy)));
    AUTO_CLOSE int tree = open_tree(AT_FDCWD, copy, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    return tree < 0 ? fail_errno("cannot mount %s", copy)
                    : send_to_child(container, CONTAINER_SYSTEM, 0, &tree, 1);
}

static int exit_at_once(void *unused)
{
    (void)unused;
    return 0;
}

/* Returns a user namespace for an idmapped mount, in which the files of `owner` appear as the sandbox's. */
static int mapping_for(struct container *container, const struct stat *owner)
{
    if (container->mapping.fd >= 0 && container->mapping.uid == owner->st_uid &&
        container->mapping.gid == owner->st_gid)
        return container->mapping.fd;
    close_fd(&container->mapping.fd);

    /*
     * The process exits at once. Only its namespace is wanted, which can be opened until the process is
     * reaped.
     */
    static _Alignas(16) char stack[16384];
    pid_t pid = clone(exit_at_once, stack + sizeof stack,
                      CLONE_NEWUSER | CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, NULL);
    if (pid < 0)
        return -1;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/ns/user", pid);
    if (write_map(pid, "uid_map", owner->st_uid, container->owner) == 0 &&
        write_map(pid, "gid_map", owner->st_gid, container->owner) == 0)
        container->mapping.fd = open(path, O_RDONLY | O_CLOEXEC);
    container->mapping.uid = owner->st_uid;
    container->mapping.gid = owner->st_gid;
    int saved = errno;
    waitpid(pid, NULL, 0);
    errno = saved;
    return container->mapping.fd;
}

static int shift_owner(struct container *container, int tree, const struct stat *owner)
{
    int mapping = mapping_for(container, owner);
    struct mount_attr shift = {
        .attr_set = MOUNT_ATTR_IDMAP | MOUNT_ATTR_RDONLY,
        .propagation = MS_PRIVATE,
        .userns_fd = (unsigned)mapping,
    };
    if (mapping < 0)
        return -1;
    return mount_setattr(tree, "", AT_EMPTY_PATH, &shift, sizeof shift);
}

/*
 * An overlay does not show mounts below its layer. The kernel refuses an ordinary user such an overlay, but
 * root would silently get whatever lies under the mount.
 */
static int check_no_mounts_below(const char *path)
{
    AUTO_BUF struct buf mounts = {0};
    AUTO_BUF struct buf needle = {0};
    for (const char *at = path; *at; at++)
        buf_printf(&needle, strchr(" \t\n\\", *at) ? "\\%03o" : "%c", *at);
    buf_putc(&needle, '/');
    if (read_file(AT_FDCWD, "/proc/self/mounts", &mounts, 16 << 20) < 0)
        return fail_errno("cannot list the mounts");
    AUTO_STRV struct strv lines = {0};
    strv_split(&lines, buf_text(&mounts), "\n");
    STRV_FOR_EACH (line, &lines) {
        const char *place = strchr(*line, ' ');
        if (place && after_prefix(place + 1, needle.data)) {
            fail("another file system is mounted at %.*s, and an overlay cannot show it",
                 (int)strcspn(place + 1, " "), place + 1);
            return fail_remedy("Unmount it, or mount it elsewhere and grant it with --read.");
        }
    }
    return 0;
}

int container_open_view(struct container *container, const struct layout *layout, const struct view *view,
                        int *tree)
{
    *tree = -1;
    if (container->owner != (uid_t)-1 && (view->kind != VIEW_SYSTEM || layout->is_setup)) {
        if (view->kind != VIEW_TOOLCHAIN && check_no_mounts_below(view->path) < 0)
            return -1;
        *tree = open_tree(AT_FDCWD, view->path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
        if (*tree < 0)
            return fail_errno("cannot mount %s", view->path);
        /*
         * A read-only view does not need the shift. It is then read with the permissions that any other user
         * has.
         */
        struct stat status;
        if (fstat(*tree, &status) == 0)
            shift_owner(container, *tree, &status);
    }
    int flags = O_CLOEXEC | (view->is_directory ? O_RDONLY | O_DIRECTORY : O_PATH);
    int fd = *tree >= 0 && view->is_directory ? openat(*tree, ".", flags) : open(view->path, flags);
    return fd < 0 ? fail_errno("cannot open %s", view->path) : fd;
}

int container_send_view(struct container *container, int tree, unsigned flags)
{
    return send_to_child(container, CONTAINER_VIEW, (int32_t)flags, &tree, tree >= 0);
}

/* The body is the store's path, a NUL, and the layers with a colon between them. */
int container_send_base(struct container *container, const char *store, const struct strv *layers,
                        const struct stat *like, unsigned flags)
{
    AUTO_BUF struct buf body = {0};
    AUTO_FREE char *names = strv_join(layers, ":");
    buf_add(&body, store, strlen(store) + 1);
    buf_puts(&body, names);
    if (body.length >= sizeof(struct message){0}.body)
        return fail("the state directory's path is too long");
    if (container->owner == (uid_t)-1)
        return check_sent(container, message_send_body(container->channel, CONTAINER_VIEW, (int32_t)flags,
                                                       body.data, body.length));
    AUTO_CLOSE int tree = open_tree(AT_FDCWD, store, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (tree < 0 || shift_owner(container, tree, like) < 0) {
        fail_errno("cannot lend %s to the sandbox's user", store);
        return fail_remedy("Root needs a file system with idmapped mounts, such as ext4, XFS or Btrfs. Set "
                           "CORDON_STATE_DIR to a directory on one, or run cordon as an ordinary user.");
    }
    return check_sent(container, message_send_attached(container->channel, CONTAINER_VIEW, (int32_t)flags,
                                                       body.data, body.length, tree));
}

int container_send_cgroups(struct container *container, const struct cgroup *cgroup)
{
    AUTO_MESSAGE struct message task_files = {0};
    if (!container->in_cgroup && cgroup_open_task_files(cgroup, task_files.fds, &task_files.fd_count) < 0)
        return -1;
    return send_to_child(container, CONTAINER_CGROUPS, 0, task_files.fds, task_files.fd_count);
}

int container_destroy(struct container *container)
{
    close_fd(&container->mapping.fd);
    int status = process_kill_and_wait(&container->init);
    close_fd(&container->channel);
    return status;
}
