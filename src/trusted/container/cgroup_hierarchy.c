#include "trusted/container/cgroup_hierarchy.h"

#include "common/base/fd.h"
#include "common/base/path.h"
#include "trusted/container/systemd.h"

#include <errno.h>
#include <sys/xattr.h>

#define LEAF "cordon-supervisor"
#define SYSTEMD_TOP "/sys/fs/cgroup"
#define SHARED "cordon"
#define SUPERVISORS "supervisors"

static const char *const names[CONTROLLER_COUNT] = {"memory", "pids", "cpu", "cpuacct"};

static bool list_has(const char *list, const char *separators, const char *word)
{
    AUTO_STRV struct strv words = {0};
    strv_split(&words, list, separators);
    return strv_contains(&words, word);
}

/* This process's group, from lines such as "4:cpu,cpuacct:/path". A NULL controller means version 2. */
static char *own_group(const struct strv *groups, const char *controller)
{
    STRV_FOR_EACH (line, groups) {
        const char *first = strchr(*line, ':'), *second = first ? strchr(first + 1, ':') : NULL;
        AUTO_FREE char *list = second ? xstrndup(first + 1, (size_t)(second - first - 1)) : NULL;
        if (list && (controller ? list_has(list, ",", controller) : !*list))
            return xstrdup(second + 1);
    }
    return NULL;
}

static char *directory_of(const struct strv *groups, const struct strv *mounts, const char *controller)
{
    AUTO_FREE char *group = own_group(groups, controller);
    /* The latest mount first, since it may cover an earlier one. */
    for (size_t i = mounts->count; group && i-- > 0;) {
        const char *type = strstr(mounts->items[i], controller ? " - cgroup " : " - cgroup2 ");
        if (!type || (controller && !list_has(strrchr(type, ' '), " ,", controller)))
            continue;
        AUTO_STRV struct strv fields = {0};
        strv_split(&fields, mounts->items[i], " ");
        const char *below = fields.count > 4 ? path_below(group, fields.items[3]) : NULL;
        if (below && !strstr(group, "/.."))
            return path_join(fields.items[4], below);
    }
    return NULL;
}

static void read_lines(const char *path, struct strv *lines)
{
    AUTO_BUF struct buf text = {0};
    read_file(AT_FDCWD, path, &text, 16 << 20);
    strv_split(lines, buf_text(&text), "\n");
}

static void forget_parents(struct hierarchy *hierarchy)
{
    FOR_EACH (parent, hierarchy->parents)
        free(TAKE(*parent));
}

void hierarchy_find(struct hierarchy *hierarchy)
{
    AUTO_STRV struct strv groups = {0};
    AUTO_STRV struct strv mounts = {0};
    read_lines("/proc/self/cgroup", &groups);
    read_lines("/proc/self/mountinfo", &mounts);
    AUTO_FREE char *legacy =
        own_group(&groups, names[CONTROLLER_MEMORY]) ?: own_group(&groups, names[CONTROLLER_PIDS]);
    forget_parents(hierarchy);
    hierarchy->unified = !legacy;
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++)
        hierarchy->parents[controller] = directory_of(&groups, &mounts, legacy ? names[controller] : NULL);
}

static bool file_has(const char *group, const char *file, const char *word)
{
    char text[512];
    AUTO_FREE char *path = path_join(group, file);
    return read_short_file(AT_FDCWD, path, text, sizeof text) > 0 && list_has(text, " \n", word);
}

static int write_to(const char *group, const char *file, const char *text)
{
    AUTO_FREE char *path = path_join(group, file);
    return write_setting(AT_FDCWD, path, text);
}

static bool has_systemd(void)
{
    return access("/run/systemd/system", F_OK) == 0;
}

/* Whether this process is alone in the group, and nobody else manages what is below it. */
static bool is_ours(const char *group)
{
    char members[32], mark;
    struct stat status;
    AUTO_FREE char *path = path_join(group, "cgroup.procs");
    AUTO_FREE char *only_us = xformat("%d\n", getpid());
    if (access(group, W_OK) < 0 || read_short_file(AT_FDCWD, path, members, sizeof members) < 0 ||
        !streq(members, only_us))
        return false;
    return !has_systemd() || (stat(group, &status) == 0 && status.st_uid != 0) ||
           getxattr(group, "trusted.delegate", &mark, 1) == 1;
}

static void enable_controllers(const char *group)
{
    for (enum controller controller = 0; controller < CONTROLLER_CPU_TIME; controller++) {
        AUTO_FREE char *enable = xformat("+%s", names[controller]);
        write_to(group, "cgroup.subtree_control", enable);
    }
}

static char *user_manager_unit(void)
{
    return xformat("user@%u.service", geteuid());
}

char *hierarchy_shared_group(void)
{
    AUTO_FREE char *unit = user_manager_unit();
    return geteuid() == 0 ? xstrdup(SYSTEMD_TOP "/" SHARED)
                          : xformat(SYSTEMD_TOP "/user.slice/user-%u.slice/%s/" SHARED, geteuid(), unit);
}

/*
 * The kernel lets a process be cloned into a group if the caller may write where that group's path and its
 * own part. A desktop's terminal lies below the user's manager, so that holds. A login session lies beside
 * it, so systemd has to move this process there first.
 */
static bool use_shared_group(struct hierarchy *hierarchy)
{
    AUTO_FREE char *shared = hierarchy_shared_group(), *top = path_parent(shared);
    AUTO_FREE char *unit = user_manager_unit(), *own = path_join(shared, SUPERVISORS);
    if (!file_has(shared, "cgroup.subtree_control", names[CONTROLLER_CPU])) {
        mkdir(shared, 0755);
        enable_controllers(top);
        enable_controllers(shared);
    }
    if (access(shared, W_OK) < 0 || (!path_below(hierarchy->parents[0], top) &&
                                     ((mkdir(own, 0755) < 0 && errno != EEXIST) ||
                                      systemd_move_self(unit, "/" SHARED "/" SUPERVISORS) < 0)))
        return false;
    forget_parents(hierarchy);
    FOR_EACH (parent, hierarchy->parents)
        *parent = xstrdup(shared);
    return true;
}

static void move_to_leaf(struct hierarchy *hierarchy, const char *group)
{
    AUTO_FREE char *leaf = path_join(group, LEAF);
    mkdir(leaf, 0755);
    if (write_to(leaf, "cgroup.procs", "0") < 0) {
        rmdir(leaf);
        return;
    }
    enable_controllers(group);
    hierarchy->leaf = TAKE(leaf);
}

void hierarchy_delegate(struct hierarchy *hierarchy)
{
    const char *group = hierarchy->parents[0];
    if (!hierarchy->unified || !group)
        return;
    /* Only the root group can have both processes and controllers to give. */
    if (!file_has(group, "cgroup.subtree_control", names[CONTROLLER_MEMORY]) || access(group, W_OK) < 0) {
        if (is_ours(group)) {
            move_to_leaf(hierarchy, group);
        } else if (!has_systemd() || !has_suffix(group, ".scope") || !use_shared_group(hierarchy)) {
            /* A service is never left, since the sandbox would then escape that service's limits. */
            forget_parents(hierarchy);
            return;
        }
    }
    for (enum controller controller = CONTROLLER_CPU_TIME; controller-- > 0;)
        if (!file_has(hierarchy->parents[controller], "cgroup.subtree_control", names[controller]))
            free(TAKE(hierarchy->parents[controller]));
}

void hierarchy_leave(struct hierarchy *hierarchy)
{
    if (hierarchy->leaf) {
        AUTO_FREE char *group = path_parent(hierarchy->leaf);
        write_to(group, "cgroup.subtree_control", "-memory -pids -cpu");
        write_to(group, "cgroup.procs", "0");
        rmdir(hierarchy->leaf);
    }
    free(TAKE(hierarchy->leaf));
    forget_parents(hierarchy);
}
