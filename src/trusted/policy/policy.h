/*
 * The policy of one run: everything that its sandbox may do.
 *
 * It is built in layers, each over the last: policy_init sets the defaults, the user's personal file and then
 * the project's are read (trusted/policy_file), flags are applied, and policy_finish checks the result and
 * holds it under the administrator's ceiling. Each value keeps its origin, for messages and for `explain`. A
 * policy is trusted, so nothing that an agent wrote may become one.
 */
#pragma once

#include "common/rules/api.h"
#include "trusted/policy/cluster.h"
#include "trusted/policy/environment.h"
#include "trusted/policy/flow.h"
#include "trusted/policy/service.h"

#define CEILING_FILE "/etc/cordon/policy.yaml"
#define PROJECT_POLICY "cordon.yaml"
#define PROJECT_LOCK "cordon.lock"
#define PERSONAL_POLICY "cordon/policy.yaml" /* below ~/.config */
#define FROM_PROFILE "the agent's profile"   /* the origin of a model that the command needs */
#define FROM_PORT_FLAG "--port"

/* In the structures below, `fixed` means that the ceiling set it, and no later layer may change it. */
struct model {
    char *name;
    const struct api *api;
    char *url;             /* for a cloud, it may be NULL until policy_finish */
    char *service;         /* the service that serves it inside the sandbox, with no proxy between; or NULL */
    char *ca;              /* a file of certificates to trust in place of the system's */
    struct key_source key; /* with no source, the model takes no key */
    bool is_bearer;        /* the key goes as a bearer token, whatever the API */
    bool takes_no_cap;     /* its server refuses a request that has an output cap */
    struct strv headers;   /* NAME=VALUE, added to each request */
    struct strv only;      /* patterns of the provider's names for models; none means any */
    struct strv passed; /* names of members and kinds of content to pass, though cordon does not know them */
    char *cap_field;    /* of Chat Completions, that the server obeys; or NULL */
    char *region, *project; /* in a cloud; else NULL */
    json_t *prices;         /* in the form of data/prices.json's "models"; or NULL */
    char *origin;           /* NULL if it is built in, and no file mentions it */
    bool fixed;
};

struct audit_settings {
    char *signing_key; /* a file, or NULL */
    bool syslog;
    struct strv command;
};

/* An upstream proxy, between cordon's own and the network. */
struct outer_proxy {
    char *url;             /* NULL to use $HTTPS_PROXY */
    char *ca;              /* certificates to trust besides the system's */
    struct key_source key; /* USER:PASSWORD */
    struct strv except;    /* names and domains to reach directly */
    char *origin;          /* NULL if no file mentions it */
    bool is_none;          /* use no proxy, not even one that the user's variables name */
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
    struct role ceiling; /* a key that has no origin here is not bounded */
    bool has_ceiling;
    struct environment environment;
    struct flow_definitions flows;
    struct cluster cluster;

    char *file;
    struct strv includes;                 /* the files that were read because of an `include` */
    struct strv roles;                    /* the names of the roles in the file */
    struct strv host_files;               /* the scripts and certificates that any role names */
    struct strv key_files, key_variables; /* where any role's keys are; none may enter any sandbox */
};

#define AUTO_POLICY AUTO(policy_free)

/* The built-in defaults for a role. */
void policy_init(struct policy *policy, const char *role);
void policy_free(struct policy *policy);

/* Each of these applies the value of one command-line flag. */
int policy_flag_model(struct policy *policy, const char *name);
int policy_flag_limit(struct policy *policy, const char *assignment);
int policy_flag_variable(struct policy *policy, const char *assignment);
int policy_flag_read(struct policy *policy, const char *path);
int policy_flag_allow(struct policy *policy, const char *target);
int policy_flag_port(struct policy *policy, const char *ports);
int policy_flag_clean(struct policy *policy, const char *unused);
int policy_flag_isolation(struct policy *policy, const char *name);
int policy_flag_emulation(struct policy *policy, const char *unused);
int policy_flag_signing_key(struct policy *policy, const char *path);

/*
 * Checks the policy, and imposes the ceiling. `api` is the model API that the command's profile needs, or
 * NULL. The role is granted a model with that API unless it lists its own.
 */
int policy_finish(struct policy *policy, const struct api *api);
/*
 * The last step of policy_finish: refuses budgets and rules that something else in the policy would bypass.
 */
int policy_check_enforceable(const struct policy *policy);
int ceiling_impose(struct policy *policy);
/* Fails if the ceiling forbids this rule, as one of `rules`. */
int ceiling_check_rule(const struct policy *policy, const struct rules *rules, const struct rule *rule);

bool is_from_ceiling(const char *origin);
/* The origin of the ceiling's key that rules out `personal: true`, or NULL. */
const char *ceiling_forbids_personal(const struct role *ceiling);

/* Whether the user's own set-up of an agent comes along. Unless a layer says, only the role default has it.
 */
bool policy_is_personal(const struct policy *policy);

struct model *policy_model(const struct policy *policy, const char *name);
int policy_grant_model(const struct policy *policy, struct role *role, const char *name, const char *origin);

enum tool_verdict {
    TOOL_ALLOWED,
    TOOL_NEEDS_APPROVAL,
    TOOL_DENIED,
};

/* Whether rules or hooks judge tool calls. Then only a tool that its request declares may be called. */
bool policy_has_tool_rules(const struct policy *policy);
/* Decides on a call of the tool `name`, and appends the reason to `why`. */
enum tool_verdict policy_judge_tool(const struct policy *policy, const char *name, bool with_origin,
                                    struct buf *why);

/* Adds the files that hold the keys of any role or of the audit log, and cordon's cache, with links resolved.
 */
void policy_list_private_paths(const struct policy *policy, struct strv *paths);

/*
 * The policy as the run's record stores it. It says where keys come from and names variables, but holds the
 * value of neither.
 */
json_t *policy_to_json(const struct policy *policy);

void audit_settings_free(struct audit_settings *settings);
void outer_proxy_free(struct outer_proxy *proxy);

/* Fails for the variables that cordon alone sets. */
int check_variable_is_settable(const char *name);
/* Adds NAME=VALUE to `env`, or for a bare NAME, this process's own value. */
int take_variable(struct strv *env, const char *assignment);
