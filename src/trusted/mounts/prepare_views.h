/*
 * Carrying out a mount plan. Each view is handed to the container, which mounts it meanwhile. The workspace
 * comes first, as the run's base, and with it the stage: the directories in the run's own that hold all that
 * the sandbox writes. Each other view is opened, scanned for secrets, and given a mask that hides them.
 */
#pragma once

#include "trusted/agent_home/agent_home.h"
#include "trusted/backend/backend.h"
#include "trusted/mounts/earlier_run.h"
#include "trusted/mounts/inputs.h"
#include "trusted/mounts/mount_plan.h"
#include "trusted/policy_file/profile.h"

struct view_setup {
    struct sandbox *sandbox;
    const struct mount_plan *mount_plan;
    struct record *record;       /* gets the paths that are hidden */
    struct earlier_run *earlier; /* or NULL */
    const struct inputs *inputs;
    struct agent_home *agent_home;
    const struct note *home_note; /* one more file for the home, unless it is empty */
    struct job_request *job;      /* gets the list `tracked` */
};

/* For a run that goes to a cluster, it only fills the stage. */
int prepare_views(const struct view_setup *setup);
