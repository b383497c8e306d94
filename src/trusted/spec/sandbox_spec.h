/*
 * The specification of a sandbox: all that it gets, and what is kept of it.
 *
 * Runs, the gate's checks, set-up steps, a flow's runs and selftests all fill in one of these and pass it to
 * run_execute. Each field says what the sandbox gets. None says who asked for it, so the supervisor treats
 * all its callers alike. A field that is zero asks for what a plain `cordon run` gets.
 *
 * The part that confines the sandbox is stored with the run: see trusted/spec/stored_spec.h.
 */
#pragma once

#include "common/base/process.h"
#include "trusted/changeset/changeset.h"
#include "trusted/policy/policy.h"
#include "trusted/spec/delivery.h"
#include "trusted/spec/flow_context.h"
#include "trusted/spec/snapshot_base.h"
#include "trusted/workspace/project.h"

enum keep {
    KEEP_CHANGESET, /* its changes wait at the gate, and a later run can go on from them */
    KEEP_LAYER,     /* if it completes, what it made is moved to `layer_directory` */
    KEEP_NOTHING,   /* apart from its record and its logs */
};

/* Where the proxy records a sandbox's downloads, and where it finds them when there is no network. */
struct download_source {
    int spool;       /* see common/protocol/proxy.h */
    int cache;       /* -1 unless downloads are replayed */
    json_t *replies; /* NULL unless downloads are replayed; see features/prepare/downloads.h */
};

struct record;

struct sandbox_spec {
    /* What runs, and the policy that holds its grants, hidden paths, variables, routes and limits. */
    struct strv command;  /* if it is empty, the sandbox waits for calls, which are judged as tool calls */
    struct process owner; /* the run ends when this process does */
    uint64_t default_idle_time; /* if the policy does not name the limit */
    const char *agent;          /* the name of its profile, if that is not the command's */
    struct policy policy;
    bool is_policy_finished;         /* policy_finish has been called, so the agent's profile adds no model */
    bool skips_selftest_check;       /* it starts even if its role requires a selftest, and none has passed */
    const struct flow_context *flow; /* the budget, deadline and inputs that it shares with others, or NULL */

    /* Where it runs. */
    const struct cluster *cluster; /* in a pod there; NULL for this machine, or wherever its flow's runs go */
    const struct delivery *delivery; /* unless NULL, this is that pod */

    /* The files that it starts with. */
    struct project project;
    bool is_project_temporary; /* nothing that is made from the project is worth caching */
    struct snapshot_base base;
    const char *from;                        /* a run whose changes, home and /out it takes over, or NULL */
    const struct changeset *initial_changes; /* to lay over the project, or NULL */
    const struct record *git_state_of;       /* the run whose state of git those restore, or NULL */
    bool may_hold_exploits;                  /* a run with the capability poc wrote some of these files */
    bool syncs;                              /* the user's later edits are merged in as they are saved */
    struct strv inputs;                      /* runs whose /out it sees below /in */
    const struct record *inputs_of;          /* a run whose /in it sees too, or NULL */
    struct strv
        given; /* alternately a path below /in, and the directory of cordon's own that is copied there */
    const char *initial_out;  /* a directory that /out begins as a copy of, or NULL */
    struct strv hidden_paths; /* absolute; hidden besides those that the scan finds */

    /* What it gets from the host's environment. */
    bool omits_user_variables;       /* those for the user's terminal, language and name */
    struct strv toolchain_variables; /* NAME=VALUE; replace cordon's own when it looks for toolchains */
    const struct download_source *downloads; /* or NULL */
    bool takes_grants;                       /* a human may allow it more hosts while it runs */

    /* What is kept of it. */
    enum keep keep;
    bool keeps_conversations; /* its agent's history comes from earlier runs, and goes to later ones */
    const char *layer_directory;
    const char *name;     /* or NULL */
    bool is_never_latest; /* commands that default to the project's latest run pass over it */

    /* How it is shown to the user. */
    bool quiet, detach;
    const char *jail_report; /* unless NULL, it is printed with the landlock_room of a VM's jail */
    void (*on_recorded)(const struct record *record); /* or NULL; before anyone who waits hears of the end */
    bool announces_as_json;                           /* with `detach`: more than its id is printed */
    bool has_screen;   /* it has a terminal of its own, which the user can leave and return to */
    struct strv flags; /* alternately a flag and its value, for commands that are suggested to the user */
};
