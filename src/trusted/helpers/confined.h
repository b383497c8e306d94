/*
 * Running one job on hostile bytes, in a child process that can reach nothing but what the job needs.
 *
 * A job is a function of cordon's own, or another program such as git. Its child has three descriptors, only
 * the variables and paths that the caller lists, no capabilities, a system call allowlist, and limits on its
 * memory and time. If any of that cannot be set up, the job does not start.
 *
 * A parser that has been subverted can print anything, so callers check the output before they use it.
 */
#pragma once

#include "common/base/buf.h"

/* What a job may reach. Zeroed means nothing. Paths that do not exist are skipped. */
struct confined_access {
    struct strv env; /* NAME=VALUE */
    struct strv readable, executable, writable;
    /* These two are for programs only. */
    bool network;
    bool chmod; /* Landlock does not govern modes, so this reaches every file that the user owns */
};

#define AUTO_CONFINED_ACCESS AUTO(confined_access_free)

void confined_access_free(struct confined_access *access);

struct confined_job {
    const char *name; /* the subject of error messages, such as "git index-pack" */
    /*
     * A function prints its result on stdout. It runs in a copy of the caller's memory with the environment
     * wiped, so the caller must hold no other key at the time.
     */
    int (*function)(const void *context);
    const void *context;
    /* Without a function, this program runs in `directory`, or in "/" if that is NULL. */
    const char *program, *directory;
    char *const *argv;
    const struct buf *input; /* its stdin, or NULL */
    const int *stream;       /* or else a descriptor for that. The job may then write files of any size */
    const struct confined_access *access; /* NULL for none */
    uint64_t timeout;                     /* nanoseconds; 0 for a minute */
    /* Unless NULL, it is called often while the job runs. If it fails, so does the job, with ECANCELED. */
    int (*tick)(void *context);
    void *tick_context;
};

/*
 * Waits for the job, and replaces `output` with what it printed. Unless it succeeds, the error quotes its
 * stderr; if it ran out of time, the error's code is ETIME. No process of the job's outlives the call,
 * or the caller.
 */
int run_confined(const struct confined_job *job, struct buf *output);
