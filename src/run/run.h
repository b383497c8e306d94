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
#include "record/audit.h"
#include "run/console.h"
#include "run/gateway.h"
#include "run/guest.h"
#include "run/membership.h"
#include "run/meter.h"
#include "run/referee.h"
#include "run/sight.h"
#include "run/testbed.h"
#include "workspace/changeset.h"
#include "workspace/project.h"

#define STATUS_LIMIT 124

struct run_options {
    struct policy policy;
    struct project project;
    struct strv command;
    const char *name, *from;
    const struct changeset *given; /* by the gate, to start from. Such a run is never a project's latest */
    struct ground ground;
    bool is_step;        /* of `prepare`. It is no project's latest either, and keeps no changes */
    bool is_selftest;    /* a run of its probe, whose policy is finished already. No flag sets this */
    const char *results; /* see struct step */
    const struct download_source *downloads; /* or NULL */
    const struct membership *member;         /* or NULL */
    struct strv inputs;
    struct strv flags; /* alternately a flag and its value: those to repeat in order to go on */
    bool quiet, detach;
    bool interrupted;     /* set by the run: the user's Ctrl-C ended the command */
    struct error trouble; /* set by the run: what went wrong after its outcome was decided */
};

struct ending {
    enum outcome outcome; /* OUTCOME_RUNNING until something decides it */
    int status;           /* cordon's own exit status */
    enum limit limit;     /* for OUTCOME_LIMIT */
    struct error why;     /* for other ends that the command did not choose */
};

struct run {
    struct run_options *options;
    char *principal;
    struct profile profile;
    struct state state;
    struct sight sight;
    struct input *inputs;
    size_t input_count;
    char *briefing;
    struct job_request job;
    struct testbed testbed;
    struct gateway gateway;
    struct referee referee;

    struct amounts limits; /* the policy's, with those that depend on the host worked out */
    struct amounts bounds; /* the same, for the container, which may be a guest's jail */
    struct record earlier; /* for --from */
    struct changeset earlier_changes;

    struct record record;
    struct audit audit;
    int note; /* see record/live.h */
    int signals, exec_listener;
    int parent; /* waits for word that a detached run has begun */
    uint64_t started;
    struct cgroup cgroup;
    struct container container;
    struct guest guest;
    struct console console;
    bool console_is_open;
    struct meter meter;

    bool has_results;   /* in /out */
    int command_status; /* as waitpid gave it; -1 until then */
    struct ending ending;
};

/*
 * Runs to the end, reports to the user, and returns cordon's exit status. `*record` is the final record, if
 * there is one. A refusal before anything began is described, and returns -1. Once in a process.
 */
int run_execute(struct run_options *options, json_t **record);

/*
 * Refuses what run_execute would refuse before it began, and starts nothing. Unless it is quiet, it prints
 * the banner under this `title`. Once in a process.
 */
int run_rehearse(struct run_options *options, const char *title);

/* Refuses a role whose tier is missing. Describes its error. */
int run_check_tier(const struct role *role);

/* The stages, for run_execute. Those that can fail describe their errors. */
int run_plan(struct run *run);
/* The policy, if it requires a selftest; else NULL, which passes the check. */
json_t *run_policy_to_prove(const struct run_options *options);
int run_check_proof(const struct run *run, json_t *policy);
char *run_briefing(const struct run *run);
int run_detach(struct run *run);
int run_launch(struct run *run);
int run_start_job(struct run *run);
int run_wait_for_turn(struct run *run);
int run_hand_over_views(struct run *run);
void run_supervise(struct run *run);

/* These decide the outcome, unless it is decided already. run_end gives the last error as the reason. */
void run_end(struct run *run, enum outcome outcome, int status);
void run_end_at_limit(struct run *run, enum limit limit);
void run_check_kill_switch(struct run *run);
/* For the waits outside the supervisor's loop: the same, and the end of its flow's time. */
void run_check_while_waiting(struct run *run);
void run_heed_proxy(struct run *run, bool at_once);
bool run_on_signal(struct run *run); /* returns whether it was one that ends a run */
/* Takes over `fields`. If the event cannot be logged, the run ends. */
int run_log(struct run *run, const char *event, json_t *fields);

/* Takes up to `most` of the proxy's reports. Returns -1 once it is down. */
int run_hear_proxy(struct run *run, size_t most);
void run_publish_usage(const struct run *run);
/* Tells the parent of a detached run that it has begun, or why it has not. */
void run_announce(struct run *run);
/* Tells the user, whatever has the terminal, and never waits for a reader. */
void run_notify(struct run *run, const char *notice);
void run_print_banner(const struct run *run);
void run_print_terms(const struct run *run, const char *title);
void run_print_summary(const struct run *run);
