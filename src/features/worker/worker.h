/*
 * cordon in a pod. `cordon __worker MODE` is each of three things there:
 *
 *   wait      the pod's first process. It ends the pod if nobody comes, and once the work is done
 *   run       started by `kubectl exec`. It claims the pod, takes its order, and joins the run's supervisor
 * to the wire collect   started in the same way if that connection has ended. It stops the run, and sends
 * what there is of it
 */
#pragma once

#include "trusted/cluster/job.h"
#include "trusted/supervisor/run.h"

#include <jansson.h>

#define CLAIM_FILE                                                                          \
    WORKER_DIRECTORY "/claim" /* made once, and locked for as long as the run has a process \
                               */
#define COLLECTED_FILE WORKER_DIRECTORY "/collected"
#define DONE_FILE WORKER_DIRECTORY "/done"
#define PARCEL_FILE WORKER_DIRECTORY "/parcel-%d"
#define BUNDLE_FILE WORKER_DIRECTORY "/bundle"

int worker_main(const char *mode);
int worker_wait(void);

/* pod_run.c: the worker's children, so that the worker itself never blocks. Each fits child_run_start. */
struct pod_run {
    json_t *order;
    struct run_id id;
    struct flow_context flow;
    int channel; /* as in struct delivery */
};
int pod_run_execute(void *context, struct run_result *result);
/* Finishes the run's record, and writes BUNDLE_FILE. */
int pod_run_pack(void *context, struct run_result *unused);
