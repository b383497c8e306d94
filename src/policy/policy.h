/*
 * The policy of one run, built in layers: policy_start, a file, flags, and policy_finish, which holds the
 * result under the administrator's ceiling. Functions describe their errors.
 */
#pragma once

#include "policy/api.h"
#include "policy/environment.h"
#include "policy/flow.h"
#include "policy/service.h"

#define CEILING_FILE "/etc/cordon/policy.yaml"
#define PROJECT_POLICY "cordon.yaml"
#define PROJECT_LOCK "cordon.lock"
#define FROM_PROFILE "the agent's profile" /* the origin of a model that the command needs */
#define PROXY_PORT 28787                   /* on the sandbox's loopback */

/* In these, `fixed` means that the ceiling set it, and no later layer may change it. */
struct model {
    char *name;
    const struct api *api;
    char *url;
    char *service;         /* that serves it inside the sandbox, with no proxy between; or NULL */
    char *ca;              /* a file of certificates to trust in place of the system's */
    struct key_source key; /* with no source, the model takes no key */
    bool is_bearer;        /* the key goes as a bearer token, whatever the API */
    bool takes_no_cap;     /* its server refuses a request that has an output cap */
    struct strv headers;   /* NAME=VALUE, added to each request */
    struct strv only;      /* patterns of the provider's names for models; none means any */
    json_t *prices;        /* in the form of data/prices.json's "models"; or NULL */
    char *origin;          /* NULL if it is built in, and no file mentions it */
    bool fixed;
};

struct audit_settings {
    char *signing_key; /* a file, or NULL */
    bool syslog;
    struct strv command;
};

/* A proxy between cordon's and the network. */
struct outer_proxy {
    char *url;             /* NULL for that of $HTTPS_PROXY */
    char *ca;              /* certificates to trust besides the system's */
    struct key_source key; /* USER:PASSWORD */
    struct strv except;    /* names and domains to reach directly */
    char *origin;          /* NULL if no file mentions it */
    bool is_none;          /* not even the one that the user's variables name */
    bool fixed;
};

struct policy {
    struct audit_settings audit;
    struct {
        char *signing_key, *syslog, *command;
    } audit_origins;
    struct outer_proxy proxy;
    struct model *models;
    size_t model_count;
    struct services services; /* the role's, in the order in which they start */
    struct role role;
    struct role ceiling; /* what has no origin there is not bounded */
    bool has_ceiling;
    struct environment environment;
    struct flow_definitions flows;

    char *file;
    struct strv roles;                    /* that the file names */
    struct strv host_files;               /* the scripts and certificates that any role names */
    struct strv key_files, key_variables; /* of every role: none may enter any sandbox */
};

#define AUTO_POLICY AUTO(policy_free)

/* The built-in defaults for a role. */
void policy_init(struct policy *policy, const char *role);
/* The same, and the ceiling if there is one. */
int policy_start(struct policy *policy, const char *role);
void policy_free(struct policy *policy);

struct policy_source {
    const char *file;
    const struct buf *text; /* NULL to read the file */
    bool is_ceiling;
    /* For a project's own policy. What it names in the project must stay there, and may have to be pinned. */
    const char *project;
    const char *copies;  /* where the trusted copies are, or NULL to name the project's files */
    struct strv *pinned; /* gets the scripts and certificates, relative to the project; may be NULL */
};

int policy_read(struct policy *policy, const struct policy_source *source);

/* These take a flag's value. */
int policy_flag_model(struct policy *policy, const char *name);
int policy_flag_limit(struct policy *policy, const char *assignment);
int policy_flag_variable(struct policy *policy, const char *assignment);
int policy_flag_read(struct policy *policy, const char *path);
int policy_flag_allow(struct policy *policy, const char *target);
int policy_flag_isolation(struct policy *policy, const char *name);
int policy_flag_emulation(struct policy *policy, const char *unused);
int policy_flag_signing_key(struct policy *policy, const char *path);

/* `api` is that of the command's profile, or NULL. The role gets such a model unless it lists its own. */
int policy_finish(struct policy *policy, const struct api *api);
/* The last part of that: refuses budgets and rules that something else in the policy would get round. */
int policy_check_enforceable(const struct policy *policy);
int ceiling_impose(struct policy *policy);

bool is_from_ceiling(const char *origin);

struct model *policy_model(const struct policy *policy, const char *name);
int policy_grant_model(const struct policy *policy, struct role *role, const char *name, const char *origin);

enum tool_verdict {
    TOOL_ALLOWED,
    TOOL_ASKED,
    TOOL_DENIED,
};

/* Adds the reason to `why`. */
enum tool_verdict policy_judge_tool(const struct policy *policy, const char *name, bool with_origin,
                                    struct buf *why);

/* What binds the run. It names keys' sources and variables, and holds the value of neither. */
json_t *policy_to_json(const struct policy *policy);

void audit_settings_free(struct audit_settings *settings);
void outer_proxy_free(struct outer_proxy *proxy);
