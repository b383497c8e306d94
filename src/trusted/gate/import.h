/*
 * Taking in a run from a bundle. It becomes a new run of this project, whose gate, checks and hooks are those
 * of the importer's policy. Nothing in the bundle can loosen them. What it says of how the run went is kept
 * as its maker's word.
 */
#pragma once

#include "trusted/finalize/bundle.h"
#include "trusted/spec/sandbox_spec.h"

struct import {
    const struct state *state;
    struct sandbox_spec *spec; /* with the project, and the importer's policy for one role */
    const char *file;
    const struct signing_key *key; /* that its log must be signed with; or NULL */
    /* Reads the same policy for another role. */
    int (*read_policy)(struct policy *policy, const char *role, const void *context);
    const void *context;
};

/* `record` is left open. */
int import_run(const struct import *import, struct record *record);
