/*
 * The supervisor's own state, which only this folder sees. It holds each module's state, and joins the
 * modules together. A run's life is a straight line, with a file for each stage:
 *
 *   plan.c     decide what the sandbox gets; a refusal here leaves nothing behind
 *   launch.c   start the sandbox, write the record, hide the secrets, hand over the command
 *   loop.c     one poll loop, until the command ends or something ends it
 *   finish.c   with everything inside dead, make the changeset and the final record
 *
 * For a run on a cluster, remote_run.c takes the place of the middle two. Its pod has a supervisor that does
 * those.
 */
#pragma once

#include "trusted/agent_home/agent_home.h"
#include "trusted/backend/backend.h"
#include "trusted/cluster/job.h"
#include "trusted/cluster/lease.h"
#include "trusted/cluster/parcels.h"
#include "trusted/cluster/wire.h"
#include "trusted/exec/run_socket.h"
#include "trusted/gateway/gateway.h"
#include "trusted/mounts/prepare_views.h"
#include "trusted/sandbox/user_git.h"
#include "trusted/services/service_monitor.h"
#include "trusted/supervisor/run.h"

/* What the loop knows of the sandbox. sandbox_messages.c updates it. */
struct progress {
    bool is_built;            /* its container has reported that it is confined */
    bool is_over;             /* nothing runs in it any more */
    int held_calls;           /* see seccomp_enforce; -1 until it is built */
    int command_status;       /* as waitpid gave it; -1 until the command has exited */
    uint64_t started_at;      /* the run's wall_time counts from here */
    uint64_t active_at;       /* and its idle_time from here */
    uint64_t foreign_calls;   /* how many came from programs for another architecture */
    char foreign_program[32]; /* the first one's name */
    uint32_t foreign_thread;  /* the last one's id */
};

/* A run whose sandbox is in a pod. */
struct remote {
    struct cluster_job job;
    struct kubectl connection;
    struct wire wire;
    struct lessor lessor;
    struct parcel parcels[PARCEL_KINDS];
    int verdicts[2];   /* the approvals' end, and the loop's */
    int bundle;        /* what has arrived of it, or -1 */
    struct buf log;    /* the start of a line of the pod's audit log */
    uint64_t logged;   /* the last of its events that was taken */
    uint64_t received; /* the bytes of its output and its bundle */
    bool is_greeted, is_ordered,
        is_over;    /* the last: its bundle is whole, or it has said that none will come */
    json_t *output; /* for the event "end" */
};

struct run {
    struct sandbox_spec *spec;
    struct state state;
    struct record record;
    struct run_control control;

    /* The plan. */
    char *principal, *briefing;
    json_t *tested_policy; /* if a selftest of it must have passed */
    struct profile profile;
    struct agent_home agent_home;
    struct amounts limits; /* the policy's, with those that depend on the host worked out */
    struct earlier_run earlier;
    struct inputs inputs;
    struct mount_plan mount_plan;
    struct notes notes;
    struct user_git user_git;
    struct job_request job;

    /* The modules at work. */
    struct sandbox sandbox;
    struct progress progress;
    struct meter meter;
    struct console console;
    struct gateway gateway;
    struct approvals approvals;
    struct service_monitor services;
    struct run_socket socket;
    struct exec_relay exec_relay;
    struct process sync_watcher;
    struct remote remote;
};

/* The stages. */
int run_plan(struct run *run);
int run_launch(struct run *run);
void run_supervise(struct run *run);
void run_finish(struct run *run, struct run_result *result);

/* plan.c: a VM is checked again once it has booted, since only then is its accelerator certain. */
int run_check_selftest(const struct run *run);
/* launch.c: makes the live note, and waits for the run's turn and for its hooks. */
int run_await_start(struct run *run);
/* launch.c: fills the stage, and hands each view to the container if there is one. */
int run_prepare_views(struct run *run);
/* remote_run.c: does in a pod what run_launch and run_supervise do here. */
void run_remotely(struct run *run);
/* pod_frames.c: acts on one frame from the pod. */
int run_take_frame(struct run *run, const struct wire_frame *frame);
/* pod_frames.c: checks the bundle that has arrived, and makes it the run's. */
int run_take_bundle(struct run *run);
/* loop.c: `cordon ps` reads this, and so does the recovery of a run whose supervisor died. */
void run_publish_usage(const struct run *run);
/* launch.c: hands the services and the command to a sandbox that is not booting. */
int run_start_job(struct run *run);
/* loop.c: takes in all that is known of the limits by now, and ends the run if it has reached one. */
void run_check_limits(void *context);

/* sandbox_messages.c: reads one message from the sandbox's first process, and acts on it. */
void run_take_sandbox_message(struct run *run);

/* held_calls.c: answers one system call that the filter has held. */
void run_take_held_call(struct run *run);
/* The size that the memory is to have for programs inside, or UNLIMITED for the host's. */
uint64_t run_shown_memory(const struct run *run);

/* run_hooks.c: runs the hooks of HOOK_BEFORE_RUN or HOOK_AFTER_RUN to their end. Fails if one refuses. */
int run_hooks(struct run *run, enum hook_event event);

/* run_record.c: what goes into the record, and when. */
int run_record_create(struct run *run);
void run_record_set_start_time(struct run *run);
int run_record_sandbox(struct run *run);
void run_record_set_ending(struct run *run);
