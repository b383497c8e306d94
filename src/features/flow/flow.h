/*
 * Several runs as one job. The flow's process only decides what starts when. Each run has a supervisor of its
 * own, which holds it to the flow's budget, time and kill switch whatever becomes of this process.
 *
 *   open      build each stage's policy, and refuse now what a later run would be refused for
 *   expand    turn stages into jobs, as the runs that they draw on complete
 *   schedule  one poll loop: start jobs, collect them, and save the record
 *
 * A job is known by a digest of its stage, role, command, item and the runs that it reads. Resuming expands
 * the flow afresh, and takes over each job that has a completed run.
 */
#pragma once

#include "trusted/control/ending.h"
#include "trusted/policy/cluster.h"
#include "trusted/record/flow.h"
#include "trusted/supervisor/child_run.h"
#include "trusted/supervisor/run.h"
#include "trusted/workspace/tree_copy.h"

#define STATUS_INCOMPLETE 1

enum job_state {
    JOB_WAITING,
    JOB_GOING,
    JOB_COMPLETE,
    JOB_UNFINISHED,
    JOB_STATES,
};

struct job {
    struct stage *stage;
    size_t place;         /* in its stage's jobs */
    enum job_state state; /* see job_set_state */
    struct digest key;
    char *item;           /* a path in the /out of `source`; or NULL */
    struct run_id source; /* the run that left it */
    struct run_id run;    /* empty until it has started */
    json_t *entry;        /* in its stage's "runs" */
    struct child_run child;
    uint32_t budget_slot;
    bool is_checking; /* its run has completed, and what waits or is going is the gate's checks */
    bool hands_on;    /* its results go to later stages */
    bool was_signalled;
    struct strv approvals; /* that the user has been told of */
    uint64_t wall_time;
    char *remedy; /* if it was refused; or NULL */
};

/* A checkout that the flow works on. With --projects there are several, and each has all the stages. */
struct flow_project {
    char *path;
    char *label;   /* its name among several; else NULL */
    char *problem; /* why no run may start in it, although those that it has stay; or NULL */
    json_t *json;  /* has its "code": the flow's record, or with a label, an entry in that's "projects" */
};

struct stage {
    const struct stage_definition *definition;
    struct flow_project *project;
    char *name; /* with its project's label */
    struct policy policy;
    struct job **jobs;
    size_t job_count;
    size_t counts[JOB_STATES];
    struct job **handing_on; /* in the order in which they ended */
    size_t handing_count;
    size_t next_to_start; /* no job before this one is waiting */
    size_t saved_jobs;    /* how many the stored record has */
    struct digest key;    /* what its jobs' keys share; empty until its inputs are there */
    size_t fanned_out;    /* how many runs of its source have been turned into jobs */
    bool is_expanded;     /* it has all its jobs */
    bool is_settled;      /* nothing more will happen in it, complete or not */
    size_t left_out;
    json_t *json; /* in the record's "stages" */
};

struct flow {
    /* The caller's to set. */
    struct state state;
    struct project project;
    const struct flow_definition *definition;
    struct flow_project *projects;
    size_t project_count;
    struct stage *stages;    /* one project's after another's, each with its definition and policy */
    struct cluster *cluster; /* where its runs go; NULL for this machine */
    void (*on_begun)(const struct flow *flow); /* or NULL */
    struct amounts limits;
    struct strv flags; /* alternately an option's name and its value, for a resumption to repeat */
    bool current_files, quiet;
    bool takes_unfinished; /* the results of a run that was cut short are handed on too */

    struct run_id id;
    bool is_resumed;
    int dir, note, shared_budget_file, starts, signals;
    struct shared_budget *shared_budget;
    json_t *json;
    json_t *warnings; /* by run, from before a resumption: a run's own record has none */
    size_t going, waiting;
    struct job *budget_slots[MAX_PARALLEL_RUNS]; /* the job that is going with each, or NULL */
    /* When this process began; the flow's wall time before that. */
    uint64_t began, earlier_time;
    uint64_t saved_at;
    bool has_unsaved_news;
    uint64_t over_since;  /* when it saw the kill switch or its deadline; or 0 */
    struct ending ending; /* what stopped it from starting runs, if anything has */
    int worst_status;     /* among its runs, as the flow's own would be */
    unsigned lines_drawn;
};

#define STAGES_FOR_EACH(stage, flow)           \
    for (struct stage *stage = (flow)->stages; \
         stage < (flow)->stages + (flow)->project_count * (flow)->definition->stage_count; stage++)
#define JOBS_FOR_EACH(job, stage)                     \
    for (struct job **job##_at = (stage)->jobs, *job; \
         job##_at && job##_at < (stage)->jobs + (stage)->job_count && (job = *job##_at); job##_at++)

/* Goes to the end, and returns the exit status; `flow->json` is then the record. `resumed` may be NULL. */
int flow_execute(struct flow *flow, const struct run_id *resumed);

/* projects.c */
/* Takes the checkouts that a file lists, or with NULL, only the flow's own project. `earlier` is the record's
 * `projects`, if the flow has read this file before. */
int flow_read_projects(struct flow *flow, const char *file, const json_t *earlier);
/* Leaves a project out, for the last error. If it is the flow's only one, or the last, this fails instead. */
int flow_drop_project(struct flow *flow, struct flow_project *project);
/* Notes each project's code in the record. A resumed flow refuses one that has changed. */
int flow_begin_projects(struct flow *flow);
/* Notes whether any has changed since. */
void flow_end_projects(struct flow *flow);

/* flow_state.c: the stored flow. */
/* Gives the flow its id and its live note, by which the kill switch finds it. */
int flow_claim(struct flow *flow, const struct run_id *resumed);
int flow_begin(struct flow *flow);
uint64_t flow_wall_time(const struct flow *flow);
int flow_save(struct flow *flow);
/* The same, unless the last save is too recent for a record of this size. */
int flow_save_if_due(struct flow *flow);
/* Saves the last record, and lets the flow be resumed. */
int flow_end(struct flow *flow);
/* Gives the job a new run's id, which is on the disk when this returns. */
int job_note_attempt(struct flow *flow, struct job *job);
/* Gives the job the run that it has from before, if that will do, and returns the state that this leaves it
 * in. */
enum job_state job_recall(struct flow *flow, struct job *job);
/* Takes in its run's record, and returns the job's state: JOB_WAITING if the checks are still to run. */
enum job_state job_take_record(struct flow *flow, struct job *job, const struct record *record);
void job_note_refusal(struct job *job, const struct error *why);

/* expand.c */
/* The stage of that name in the same project as `beside`. */
struct stage *flow_stage(const struct flow *flow, const struct stage *beside, const char *name);
/* Keeps the counts of the job's stage and flow, so that no turn of the loop has to look at every job. */
void job_set_state(struct flow *flow, struct job *job, enum job_state state);
/* Notes an item that is not examined. */
void stage_leave_out(struct stage *stage, const char *item, const char *why);
bool job_has_handed_on(const struct job *job);
bool stage_is_complete(const struct stage *stage);
void flow_expand(struct flow *flow);
/* Adds the completed runs of the stages that `stage` reads whole. */
void stage_list_inputs(const struct flow *flow, const struct stage *stage, struct input **inputs,
                       size_t *count);

/* job_run.c: a job's run. */
int stage_dry_run(struct flow *flow, struct stage *stage);
int job_start(struct flow *flow, struct job *job);
struct verdict job_collect(struct flow *flow, struct job *job);

/* reproduce_stage.c. The stage has one job, whose run begins once all is replayed, with the new findings as
 * its /out. */
int reproduce_stage_prepare(struct flow *flow, struct stage *stage, struct sandbox_spec *spec,
                            const struct flow_context *shared);
/* Takes the verdicts that led to the job's run into its stage's record. */
void reproduce_stage_note(const struct flow *flow, const struct job *job);
/* Lists the items that a run has left for the stage. Fails with errno. */
int stage_search_items(const struct flow *flow, const struct stage *stage, const struct run_id *source,
                       struct tree_search *search);

/* progress.c: what the user sees, on stderr. */
void progress_begin(const struct flow *flow);
void progress_job(struct flow *flow, const struct job *job);
void progress_warn(struct flow *flow, const struct job *job, const char *warning);
void progress_tick(struct flow *flow);
void progress_clear(struct flow *flow);
