/* Calling the user's kubectl, with their own environment. Nothing else in cordon talks to a cluster. */
#pragma once

#include "common/base/process.h"
#include "trusted/policy/cluster.h"

/* Fails if the policy forbids a cluster. Else it pins the context and the namespace, which the user may soon
 * switch. */
int cluster_open(struct cluster *cluster, const char *name);

/* `words` ends with NULL. `input` and `output` may be NULL. An error quotes what kubectl said. */
int kubectl_run(const struct cluster *cluster, const char *const *words, const struct buf *input,
                struct buf *output);
#define KUBECTL_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* One that goes on. */
struct kubectl {
    struct process process;
    int errors; /* a file of what it printed on stderr */
};
#define KUBECTL_NONE \
    {                \
        .errors = -1 \
    }

/* Sets `*from` to a pipe from its stdout, and `*to`, unless that is NULL, to one into its stdin. */
int kubectl_start(struct kubectl *kubectl, const struct cluster *cluster, const char *const *words, int *from,
                  int *to);
/* Kills it. Returns the last line that it printed on stderr, to be freed. */
char *kubectl_stop(struct kubectl *kubectl);
