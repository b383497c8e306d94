/*
 * Several runs as one job. The flow's process only decides what starts when. Each run has a supervisor of its
 * own, which holds it to the flow's budget, time and kill switch whatever becomes of this process.
 *
 *   open      build each stage's policy, and refuse now what a later run would be refused for
 *   expand    turn stages into jobs, as the runs that they draw on complete
 *   conduct   one poll loop: start jobs, collect them, and save the record
 *
 * A job is known by a digest of its stage, role, command, item and the runs that it reads. Resuming expands
 * the flow afresh, and takes over each job that has a completed run. Functions describe their errors.
 */
#pragma once

#include "record/flow.h"
#include "run/offspring.h"
#include "run/run.h"

#define STATUS_INCOMPLETE 1

enum job_state {
    JOB_WAITING,
    JOB_GOING,
    JOB_COMPLETE,
    JOB_UNFINISHED,
};

struct job {
    struct stage *stage;
    enum job_state state;
    struct digest key;
    char *item;           /* a path in the /out of `source`; or NULL */
    struct run_id source; /* the run that left it */
    struct run_id run;    /* empty until it has started */
    json_t *entry;        /* in its stage's "runs" */
    struct offspring child;
    uint32_t pocket;
    bool was_signalled;
    struct strv approvals; /* that the user has been told of */
    uint64_t wall_time;
    char *remedy; /* if it was refused; or NULL */
};

struct stage {
    const struct stage_definition *definition;
    struct policy policy;
    struct job **jobs;
    size_t job_count;
    struct digest key; /* what its jobs' keys share; empty until its inputs are there */
    json_t *seen;      /* the ids of the runs that it has fanned out over */
    bool is_expanded;  /* it has all its jobs */
    bool is_settled;   /* nothing more will happen in it, complete or not */
    size_t left_out;
    json_t *json; /* in the record's "stages" */
};

struct flow {
    /* The caller's to set. */
    struct state state;
    struct project project;
    const struct flow_definition *definition;
    struct stage *stages; /* each with its definition and policy */
    struct amounts limits;
    struct strv flags; /* alternately an option's name and its value, for a resumption to repeat */
    bool current_files, quiet;

    struct run_id id;
    bool is_resumed;
    int dir, note, purse_file, signals;
    struct purse *purse;
    json_t *json;
    json_t *warnings; /* by run, from before a resumption: a run's own record has none */
    size_t going, waiting;
    uint64_t began, earlier_time; /* of this process; the wall time before it */
    uint64_t saved_at;
    uint64_t over_since;  /* when it saw the kill switch or its deadline; or 0 */
    struct ending ending; /* what stopped it from starting runs, if anything has */
    int worst_status;     /* among its runs, as the flow's own would be */
    unsigned lines_drawn;
};

#define STAGES_FOR_EACH(stage, flow)                                                                     \
    for (struct stage *stage = (flow)->stages; stage < (flow)->stages + (flow)->definition->stage_count; \
         stage++)
#define JOBS_FOR_EACH(job, stage)                     \
    for (struct job **job##_at = (stage)->jobs, *job; \
         job##_at && job##_at < (stage)->jobs + (stage)->job_count && (job = *job##_at); job##_at++)

/* Goes to the end, and returns the exit status; `flow->json` is then the record. `resumed` may be NULL. */
int flow_execute(struct flow *flow, const struct run_id *resumed);

/* ledger.c: the stored flow. */
/* From here on, the kill switch can find it. */
int flow_claim(struct flow *flow, const struct run_id *resumed);
int flow_begin(struct flow *flow);
uint64_t flow_wall_time(const struct flow *flow);
int flow_save(struct flow *flow);
/* Saves the last record, and lets the flow be resumed. */
int flow_end(struct flow *flow);
/* Gives the job a new run's id, or the completed run that it has from before. The second says whether it has.
 */
void job_note_attempt(struct flow *flow, struct job *job);
bool job_recall(struct flow *flow, struct job *job);
void job_note_refusal(struct job *job, const struct error *why);

/* expand.c */
struct stage *flow_stage(const struct flow *flow, const char *name);
size_t stage_count_jobs(const struct stage *stage, enum job_state state);
bool stage_is_complete(const struct stage *stage);
void flow_expand(struct flow *flow);
/* Adds the completed runs of the stages that `stage` reads whole. */
void stage_list_inputs(const struct flow *flow, const struct stage *stage, struct input **inputs,
                       size_t *count);

/* member.c: a job's run. */
int stage_rehearse(struct flow *flow, struct stage *stage);
int job_start(struct flow *flow, struct job *job);
struct verdict job_collect(struct flow *flow, struct job *job);

/* progress.c: what the user sees, on stderr. */
void progress_begin(const struct flow *flow);
void progress_job(struct flow *flow, const struct job *job);
void progress_warn(struct flow *flow, const struct job *job, const char *warning);
void progress_tick(struct flow *flow);
void progress_clear(struct flow *flow);
