/*
 * What a run stands on, if that is a snapshot, or the tree of one that is being prepared.
 *
 * Its workspace is then, from the top: the run's changes; the mask; the user's current files, where those
 * were asked for and differ; the snapshot's workspace; and the project itself. Of the project only git's
 * directory, the policy and the lock show, since the snapshot's directories are opaque and the mask hides the
 * rest. Functions describe their errors.
 */
#pragma once

#include "base/json.h"
#include "workspace/mask.h"

#define AGENTS_PREFIX "/opt/cordon/agents"
#define PACKAGE_DATABASE "/var/lib/dpkg" /* on the host base, it goes with /usr */

struct ground {
    char *tree;     /* NULL for the host's system and the project as they are */
    char *snapshot; /* its id; NULL while it is being prepared */
    bool is_on_host, is_setup, has_home, has_agents, sees_git;
    struct strv env;
    char *kernel, *initramfs; /* the digests that are pinned for a guest; or NULL */
    bool allows_drift;

    /* How the project was found to be, and when. */
    uint64_t checked_at;
    struct strv secrets;
    struct buf inventory; /* words, as in workspace/inventory.h */
    struct strv drift;    /* in words, for the record */
    struct strv changed, deleted;
};

/* For a step of `prepare`: where its downloads go, or come from. */
struct download_source {
    int spool;       /* see proxy/protocol.h */
    int cache;       /* offline; else -1 */
    json_t *replies; /* offline; see snapshot/downloads.h */
};

/* Sets the snapshot's variables, but none that cordon has set for the proxy. */
void ground_add_variables(const struct ground *ground, struct strv *env);

struct run;

/* Lays out the current files, and fills in what to hide, and what the record is to list as hidden. */
int ground_mask_workspace(const struct run *run, int project, struct inventory_writer *inventory,
                          struct mask *mask, struct mask *noted);
/* Once a step's sandbox is dead: moves what it made to `options->results`, or else removes that. */
int ground_harvest(const struct run *run);
