/*
 * The interface to a tier of isolation. Nothing outside this folder asks which tier a run has.
 *
 * Every sandbox begins as a container, which the supervisor fills with the same views whatever the tier. In
 * the container tier its first process is cordon-init, which runs the command. In a VM tier the container is
 * the jail of the machine's monitor, and its first process relays init's protocol to and from the guest.
 *
 * To add a tier, write one more `struct backend`, and choose it in backend.c.
 */
#pragma once

#include "trusted/container/container.h"
#include "trusted/control/run_control.h"
#include "trusted/spec/sandbox_spec.h"

/* The states that the tables of a sandbox's messages refer to, in the order in which it passes them. */
enum sandbox_state {
    SANDBOX_BUILDING = 1 << 0, /* its container has not reported that it is confined */
    SANDBOX_BOOTING = 1 << 1,  /* see is_booting */
    SANDBOX_STARTING_SERVICES = 1 << 2,
    SANDBOX_SERVICE_FAILED = 1 << 3, /* so the command will never start */
    SANDBOX_RUNNING = 1 << 4,

    SANDBOX_UP = SANDBOX_STARTING_SERVICES | SANDBOX_SERVICE_FAILED | SANDBOX_RUNNING,
};

/* What a sandbox writes, as bits. */
enum {
    PART_WORKSPACE = 1 << 0, /* with its git directory */
    PART_OUT = 1 << 1,
    PART_HOME = 1 << 2,
    PART_SYSTEM = 1 << 3,
};

struct sandbox {
    /* The supervisor sets these before `plan`. */
    const struct backend *backend;
    struct sandbox_spec *spec;
    struct run_control *control;
    struct meter *meter;
    struct layout *layout;
    bool listens_for_proxy, has_inputs;

    struct amounts host_limits; /* on its processes on the host: the run's, unless `plan` changes them */
    struct cgroup cgroup;
    struct container container;
    uint64_t workspace_hash; /* of its mask, and of the base of a git directory outside the project */
    /* Until the back end clears this, the sandbox takes no command, and what it uses is not counted. */
    bool is_booting;
    uint64_t stop_deadline; /* when it is killed, once `request_stop` has succeeded; else 0 */
    struct strv missing;    /* see pointers_select_missing */
    const struct strv *dropped_git_settings; /* see struct user_git */
    bool wrote_to_grant;                     /* known once it has finished */
    void *backend_state;
};

struct backend {
    uint64_t max_automatic_memory; /* caps a memory limit that the policy leaves to cordon */
    unsigned self_reported_limits; /* see struct meter */
    bool has_own_kernel;           /* which a snapshot must pin, and which the host cannot look into */
    bool keeps_rename_marks;       /* the overlay's marks of renamed files reach the changeset */
    bool shares_clock;             /* a deadline on the host's clock means the same inside */
    bool buffers_output;           /* it may go on passing output after it has reported the command's end */
    const char *work_directory;    /* one more directory that it needs in the run's, or NULL */

    /* A run calls these in this order. */

    /* Fails if the host lacks something that the tier needs. */
    int (*check_host)(const struct role *role);
    /* Decides all that is particular to the tier, once the layout is known. It starts nothing. */
    int (*plan)(struct sandbox *sandbox);
    /* Waits for whatever it shares with other runs. */
    int (*acquire)(struct sandbox *sandbox);
    /* Completes the container's specification, and clones its first process. */
    int (*start)(struct sandbox *sandbox, struct container_spec *container_spec);
    /* Called only if `plan` set is_booting, once the run is on record and can be killed. */
    int (*boot)(struct sandbox *sandbox);
    /*
     * What its first process may send, such as its usage, besides the table in supervisor/sandbox_messages.c.
     * Each handler gets the struct sandbox. If one fails, the run ends with an error.
     */
    const struct message_rule *messages;
    size_t message_count;
    /* Asks it to save its work and end. Returns false if it is to be killed at once instead. */
    bool (*request_stop)(struct sandbox *sandbox);
    /* Once it is dead: brings its changes into the run's directory. That can still change the outcome. */
    void (*finish)(struct sandbox *sandbox);
    /* For KEEP_LAYER: arranges the changes to the system as a snapshot's layer has them. */
    int (*arrange_layer)(const struct sandbox *sandbox);

    /* Does the work of `finish` from the record alone, if it is still to do. Returns 1 if some were lost. */
    int (*collect_changes)(struct audit *audit);

    /*
     * NULL if a paused sandbox's files are in the run's directory. Otherwise it copies the `parts` of them
     * into `to`, as the run's directory would have them. The sandbox must have written them out.
     */
    int (*copy_paused)(const struct record *record, unsigned parts, int to);

    /* Sets the record's layers of protection: those that it has, and those that the role does without. */
    void (*describe_layers)(const struct sandbox *sandbox, struct record *record);
    /* What enforces a limit, if the tier does that itself; else NULL. */
    const char *(*describe_enforcer)(enum limit limit);
    /* A remark for the banner, to follow the tier's name. It may be empty. */
    const char *(*describe)(const struct sandbox *sandbox);
    /* Adds the tier's own fields to what a selftest must match, as far as they are known. */
    void (*describe_for_selftest)(const struct sandbox *sandbox, json_t *subject);
};

extern const struct backend container_backend, vm_backend, remote_backend;

const struct backend *backend_for_role(const struct role *role);
const struct backend *backend_for_record(const struct record *record);
