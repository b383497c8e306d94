/*
 * Reading policy files: the administrator's ceiling, the user's personal one, and a project's or one that the
 * user names.
 *
 * The YAML is parsed into a tree, and each section is read by a table of its keys (schema*.c). An unknown key
 * is an error. Nothing here decides whether a project's file may be used at all; trust.h does.
 */
#pragma once

/* Among a project's trusted copies: the directory for the included files that lie outside it. */
#define OUTSIDE_COPIES ".outside"

#include "trusted/policy/policy.h"

/* Starts with the built-in defaults for a role, and reads the ceiling if there is one. */
int policy_start_with_ceiling(struct policy *policy, const char *role);
/* The same, and then the user's personal policy if there is one. */
int policy_start(struct policy *policy, const char *role);

struct policy_source {
    const char *file;
    const struct buf *text; /* NULL to read the file */
    bool is_ceiling, is_personal;
    /*
     * Set for a project's own policy. A path that it names in the project must not lead out of it, and
     * scripts and certificates there are "pinned": they are trusted, and copied, along with the policy.
     */
    const char *project;
    const char *copies; /* where the trusted copies are, or NULL to name the project's files */
    struct strv
        *pinned; /* receives the pinned files, relative to the project if they are in it; may be NULL */
};

int policy_read(struct policy *policy, const struct policy_source *source);
