/* The part of a changeset that is shown or applied. */
#pragma once

#include "workspace/changeset.h"

struct selection {
    /* Set by the caller. */
    struct strv paths;     /* relative to the project, where "" is all of it. None means all too */
    struct strv own_files; /* as for flag_of */
    struct strv protected; /* patterns */
    bool with_ignored, with_flagged;
    bool without_protected; /* even if they are named */
    /* If it is set, it is asked about each file that would be taken, and flagged ones. It returns 1, 0 or -1.
     */
    int (*ask)(const struct selection *selection, const struct changeset *one);

    struct changeset taken; /* it borrows the whole's paths and contents */
    size_t files, ignored;
    struct strv flagged; /* files that were left out for that */
};

#define AUTO_SELECTION AUTO(selection_free)

/* Describes its error. */
int selection_make(struct selection *selection, const struct changeset *set);
/* The same, but what cannot be applied without ignored files can still be shown, with them. */
int selection_make_for_showing(struct selection *selection, const struct changeset *set);
/* Why a change is flagged, or NULL. */
const char *selection_flag(const struct selection *selection, const struct change *change);
void selection_free(struct selection *selection);
