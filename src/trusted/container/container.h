/*
 * A container, from the supervisor's side. Every back end builds on one: see trusted/backend/backend.h.
 *
 * container_start clones a child into new namespaces, and the child begins to build its root file system
 * at once. Meanwhile the supervisor prepares the workspace and hands over each view, in the layout's order.
 * The child then confines itself, answers CONTAINER_READY or an error, and becomes cordon-init, which
 * speaks common/protocol/init.h on the same channel.
 */
#pragma once

#include "common/base/json.h"
#include "common/base/process.h"
#include "common/protocol/init.h"
#include "trusted/container/cgroup.h"
#include "trusted/policy/policy.h"
#include "trusted/sandbox/layout.h"
#include "trusted/sandbox/notes.h"

#include <sys/stat.h>

enum {
    CONTAINER_MAPPED = JOB_MESSAGES_END, /* the child's ids are mapped */
    CONTAINER_STAGE,  /* from root, with mounts of the run's directory and of a snapshot's */
    CONTAINER_SYSTEM, /* after the first view, unless on a snapshot. Body: the copy's path; from root, a mount
                         of it */
    CONTAINER_VIEW,   /* value: VIEW_* flags; from root, with a mount. See container_send_base for the body */
    CONTAINER_CGROUPS,  /* descriptors: the groups' task files, unless it is in them already */
    CONTAINER_LISTENER, /* value: a forwarded port's index; descriptor: its socket */
    CONTAINER_READY,    /* descriptors: those below */
};

enum {
    VIEW_IS_MASKED = 1 << 0,
    VIEW_HIDES_TRACKED = 1 << 1, /* so git's index has to be written, even if the role may only read */
};

enum {
    READY_MOUNTS, /* the mount namespace */
    READY_PROC,
    READY_TMP,
    READY_HELD_CALLS, /* see seccomp_enforce */
    READY_LISTENER,   /* the proxy's listening socket, if there is to be one */
};

struct container_spec {
    const struct layout *layout;
    const char *stage;     /* the run's directory */
    const char *gitconfig; /* settings to append to /etc/gitconfig */
    const struct notes *notes;
    const struct ports *ports;
    bool listen, has_inputs;
    bool read_only;           /* the workspace is read-only, and no program can start from a writable place */
    bool has_earlier_changes; /* so the workspace may hold programs that an agent wrote */
    bool is_copy;             /* the workspace is a directory of the stage, and no overlay */
    bool nested, bar_cgroups;
    bool is_jail; /* it confines a VM monitor, and becomes cordon-bridge */
    const struct strv
        *lent_directories; /* for Firecracker, or NULL: those whose files it gets as descriptors */
    int cgroup;            /* the group to clone it into, or -1 */
    uint64_t max_temporary, max_tasks; /* or UNLIMITED */
    uint64_t memory, cpus;             /* the limits that programs are to size themselves by; or UNLIMITED */
};

static inline unsigned container_inner_id(const struct container_spec *spec)
{
    return spec->layout->is_setup ? 0 : SANDBOX_ID;
}

struct container {
    struct process init;
    int channel;
    bool in_cgroup;
    uid_t owner; /* the sandbox's id on the host when root started it, else -1: it is the user's own */
    struct {
        uid_t uid;
        gid_t gid;
        int fd;
    } mapping; /* the last one made for an idmapped mount */
};

#define CONTAINER_NONE                                      \
    {                                                       \
        .channel = -1, .owner = (uid_t)-1, .mapping.fd = -1 \
    }

/* Fails if root lacks a capability that it needs for a container. */
int container_check_host(void);
/* The calling process must have one thread. */
int container_start(struct container *container, const struct container_spec *spec);
int container_send_stage(struct container *container, const struct layout *layout, int run);
int container_send_system(struct container *container, const char *copy);
/* Opens a view as the sandbox will have it, to be searched. `*tree` is for container_send_view. */
int container_open_view(struct container *container, const struct layout *layout, const struct view *view,
                        int *tree);
int container_send_view(struct container *container, int tree, unsigned flags);
/* Sends a view that shows a base: the directory `store`, and the `layers` in that. `like` has the project's
 * owner. */
int container_send_base(struct container *container, const char *store, const struct strv *layers,
                        const struct stat *like, unsigned flags);
int container_send_cgroups(struct container *container, const struct cgroup *cgroup);
/* Kills it if need be, and returns once every process is dead. Returns init's wait status, or -1. */
int container_destroy(struct container *container);

/* The name, in the run's directory, of the mask for the view at this index. */
char *container_mask_name(size_t view);

struct container_traits {
    bool is_nested, is_setup, is_read_only;
};

/* Lists the layers of protection that such a container has, and those that it does without. */
void container_list_layers(const struct container_traits *traits, struct strv *layers, struct strv *dropped);
/* Adds a remedy to the last error if an AppArmor profile is enforced on this process, and returns whether so.
 */
bool container_explain_apparmor(void);
/* Adds a remedy to the last error, if this host restricts user namespaces. Returns -1. */
int container_explain_namespace_error(void);
