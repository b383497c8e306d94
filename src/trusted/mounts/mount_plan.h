/*
 * The mount plan: which of the host's files a sandbox sees, and what is hidden among them.
 *
 * Every mount of a host's file is decided in mount_plan_build. The views are the system, the toolchains that
 * PATH leads to, the role's grants, the project, and its git directory. mount_plan_scan then finds the
 * secrets in each. Nothing is mounted here: see prepare_views.h.
 */
#pragma once

#include "trusted/policy/policy.h"
#include "trusted/sandbox/layout.h"
#include "trusted/spec/delivery.h"
#include "trusted/spec/snapshot_base.h"
#include "trusted/workspace/git_link.h"

struct mount_plan {
    const struct policy *policy;
    const char *project, *state;
    const struct snapshot_base *base; /* or NULL */
    const struct strv *hidden_paths;  /* as in struct sandbox_spec; or NULL */
    const struct delivery *delivery;  /* or NULL */
    struct layout layout;
    struct strv homes;         /* the user's, and the state directory */
    struct strv private_paths; /* hidden wherever they turn up */
    struct git_link git;       /* if the layout has a VIEW_GIT */
};

/* The first six members are the caller's to set. `env` gets PATH, and the toolchains' variables. */
int mount_plan_build(struct mount_plan *mount_plan, const struct strv *command, struct strv *env);
void mount_plan_free(struct mount_plan *mount_plan);
/* Fails, with the reason, if this real path may not be granted. */
int mount_plan_check_grant(const struct mount_plan *mount_plan, const char *real);
/* The same for one that is copied into the home, without its credentials, as a part of the user's set-up. */
int mount_plan_check_copy(const struct mount_plan *mount_plan, const char *real);
/* Finds what must be hidden in a view whose top is `root`. */
int mount_plan_scan(const struct mount_plan *mount_plan, const struct view *view, int root,
                    struct mask *mask);
/* Adds the keys below `top` to `mask`, and each of `hidden_paths` that neither mask scrubs. */
void mount_plan_hide_private(const struct mount_plan *mount_plan, const char *top, int root,
                             const struct mask *scrubbed, struct mask *mask);
