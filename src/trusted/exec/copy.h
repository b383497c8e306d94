/* `cordon cp`: carrying a file or a tree into a live sandbox, or out of one. */
#pragma once

#include "trusted/record/record.h"

struct copy_report {
    uint64_t files;
    struct strv left_out;
    struct strv scrubbed;
};

/* Credentials stay behind, as they would in a directory that --read grants, and so do git's directories. */
int copy_into_run(const struct record *record, const struct state *state, const char *source,
                  const char *path, struct copy_report *report);
/* What comes is hostile, and is treated as `cordon out` treats it. Nothing is replaced. */
int copy_from_run(const struct record *record, const char *path, const char *destination,
                  struct copy_report *report);
