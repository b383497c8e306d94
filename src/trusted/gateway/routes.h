/*
 * A role's ways out: the proxy's configuration, with the keys in it, and what programs in the sandbox need in
 * order to use the proxy.
 */
#pragma once

#include "trusted/policy/policy.h"
#include "trusted/sandbox/layout.h"
#include "trusted/sandbox/notes.h"
#include "trusted/spec/sandbox_spec.h"

struct routes {
    json_t *config;          /* NULL if the role has no way out, and so no proxy */
    struct strv secrets;     /* the role's keys, apart from any that are too short to search for */
    struct buf certificates; /* for the sandbox to trust, besides the system's */
    bool inspects;           /* the proxy reads requests inside TLS, with a certificate of its own */
    bool has_own_trust;      /* the sandbox's trust stores are not the system's */
    struct buf nss_store;    /* with the run's authority, if the proxy inspects; see TRUST_NSS_STORE */
    bool has_hosts;          /* rules allow some, or may come to */
    const struct model
        *keyless_model; /* the one whose key's variable is unset, if routes_prepare fails for that */

    /* The caller's to set. The last two may be NULL. */
    bool expects_grants; /* prepare for HTTPS, even if no rule needs it yet */
    bool is_elsewhere;   /* the proxy and its keys are in a pod */
    const struct amounts *limits;
    const struct download_source *downloads;
    const struct flow_context *flow;
};

/* Fetches the role's keys, and sets variables in `env`. */
int routes_prepare(struct routes *routes, const struct policy *policy, struct strv *env);
/* For a role that had no way out, when it is granted its first. `env` is for the commands still to come. */
int routes_open_late(struct routes *routes, const struct policy *policy, struct strv *env);
/* Adds the files that those variables name. */
int routes_add_files(const struct routes *routes, const struct layout *layout, const struct strv *env,
                     struct notes *notes);
/* Fails if a key would enter the sandbox through these variables, or these arguments. */
int routes_check_leaks(const struct routes *routes, const struct strv *env, const struct strv *arguments);
