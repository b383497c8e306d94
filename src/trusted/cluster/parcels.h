/*
 * The files that go to a pod, as archives that are known by their digests. They are made from what a sandbox
 * here would see, so what is hidden from the role never leaves this machine. Those that a flow's runs share
 * are made once.
 */
#pragma once

#include "trusted/backend/backend.h"

enum parcel_kind {
    PARCEL_BASE,   /* the workspace, and a git directory outside it, as a store of bases has them */
    PARCEL_SYSTEM, /* a snapshot's root, if the run has one */
    PARCEL_STAGE,  /* the home, /in and /out, and in PARCEL_CHANGES a changeset that the run starts with */
    PARCEL_KINDS,
};
#define PARCEL_CHANGES "changes"

struct parcel {
    int fd; /* -1 if the run has none of this kind */
    struct digest digest;
};

/* The run's stage must be filled. */
int parcels_make(const struct sandbox *sandbox, struct parcel parcels[PARCEL_KINDS]);
/* Removes those that are kept in a flow's directory. */
void parcels_remove(int flow);
