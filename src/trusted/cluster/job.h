/*
 * A run's Job. It says nothing of the run but its id and its size: the command, the policy and the files all
 * go over the wire. Its pod does nothing until the run's supervisor connects, so one that starts twice does
 * no work twice.
 */
#pragma once

#include "trusted/cluster/kubectl.h"
#include "trusted/spec/sandbox_spec.h"

#define DEFAULT_START_TIMEOUT (600 * SECOND)
#define WORKER_COMMAND "__worker"
#define WORKER_DIRECTORY "/state"

struct cluster_job {
    const struct cluster *cluster;
    char *name;
    struct kubectl watcher;
    int news; /* from the watcher, or -1 */
    struct buf unread;
    char *pod, *node; /* NULL until it has one */
    char *obstacle;   /* why the pod is not running yet, as far as is known */
    bool is_created, is_running;
};
#define CLUSTER_JOB_NONE                    \
    {                                       \
        .watcher = KUBECTL_NONE, .news = -1 \
    }

/* Creates the Job, and begins to watch for its pod. */
int cluster_job_create(struct cluster_job *job, const struct sandbox_spec *spec, const struct run_id *id,
                       const struct amounts *limits);
/* Call it when `news` is readable. It fails if the pod will never run, and sets `is_running` once it does. */
int cluster_job_take_news(struct cluster_job *job);
/* Says why the pod has not started in time, and returns -1. */
int cluster_job_explain_delay(const struct cluster_job *job);
/* Returns the cluster's words for what became of a pod that was running, to be freed; or NULL if it still is.
 */
char *cluster_job_explain_loss(const struct cluster_job *job);
/* Starts a worker in the pod. `mode` is its argument. */
int cluster_job_connect(const struct cluster_job *job, const char *mode, struct kubectl *kubectl, int *from,
                        int *to);
/* Stops watching. A Job whose pod has ended by itself goes by itself too, so it need not be deleted. */
int cluster_job_close(struct cluster_job *job, bool deletes);

/* Deletes all the Jobs of a flow. */
int cluster_sweep(const struct cluster *cluster, const struct run_id *flow);
