/*
 * One run, from the supervisor's side. Its life is a straight line:
 *
 *   plan       decide what the sandbox gets; a refusal here leaves nothing behind
 *   launch     start the sandbox, write the record, hide the secrets, hand over the command
 *   supervise  one poll loop, until the command ends or something ends it
 *   settle     with everything inside dead, make the changeset and the final record
 */
#pragma once

#include "container/container.h"
#include "policy/profile.h"
#include "record/record.h"
#include "run/console.h"
#include "run/gateway.h"
#include "workspace/project.h"

struct run_options {
    struct policy policy;
    struct project project;
    struct strv command;
    const char *name;
    bool quiet;
};

struct ending {
    enum outcome outcome; /* OUTCOME_RUNNING until something decides it */
    int status;           /* cordon's own exit status */
    enum limit limit;     /* for OUTCOME_LIMIT */
    struct error why;     /* for other ends that the command did not choose */
};

struct run {
    struct run_options *options;
    struct profile profile;
    struct state state;
    struct layout layout;
    struct strv private_paths; /* hidden wherever they turn up */
    struct job_request job;
    struct gateway gateway;

    struct record record;
    int note; /* see record/live.h */
    int signals;
    uint64_t started;
    struct container container;
    struct console console;
    bool console_is_open;

    int command_status; /* as waitpid gave it; -1 until then */
    struct ending ending;
    struct amounts usage;
};

/* Runs to the end, reports to the user, and returns cordon's exit status. Once in a process. */
int run_execute(struct run_options *options);

/* The stages, for run_execute. The first two describe their errors. */
int run_plan(struct run *run);
int run_launch(struct run *run);
void run_supervise(struct run *run);

/* These decide the outcome, unless it is decided already. run_end gives the last error as the reason. */
void run_end(struct run *run, enum outcome outcome, int status);
void run_end_at_limit(struct run *run, enum limit limit);

void run_print_banner(const struct run *run);
void run_print_summary(const struct run *run);
