/* The `cluster` section of a policy: where `--on kubernetes` runs a flow. */
#pragma once

#include "common/base/buf.h"

#include <stdint.h>

#define DEFAULT_CLUSTER_IMAGE "localhost/cordon:latest"

struct cluster {
    char *image, *context, *namespace, *runtime_class; /* each may be NULL */
    char *kvm_resource;                                /* that a VM's pod asks one of; or NULL */
    struct strv node_selector;                         /* LABEL=VALUE */
    struct strv tolerations;                           /* the keys of taints */
    struct strv secrets, pull_secrets;
    uint64_t start_timeout; /* 0 for the default */
    char *origin;           /* NULL if no file mentions it */
    bool is_none;           /* no run may leave this machine */
    bool fixed;
};

void cluster_free(struct cluster *cluster);
