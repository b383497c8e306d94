/*
 * The policy of one run, built in layers: policy_init, then a file, then flags, then the agent's profile.
 * Functions describe their errors.
 */
#pragma once

#include "policy/api.h"
#include "policy/limits.h"

/* At most one of these is set. With none, the model takes no key. */
struct key_source {
    char *env;
    char *file;
    struct strv command;
};

struct model {
    char *name;
    const struct api *api;
    char *url;
    char *ca; /* a file of certificates to trust in place of the system's */
    struct key_source key;
    bool declared; /* by the policy file, as opposed to built in */
};

struct role {
    struct strv models;
    bool models_listed; /* even as an empty list; then no profile adds to it */
    struct amounts limits;
    struct strv read; /* absolute paths */
    struct strv hide; /* patterns */
    struct strv env;  /* NAME=VALUE */
};

struct audit_settings {
    char *signing_key; /* a file, or NULL */
    bool syslog;
    struct strv command;
};

struct policy {
    struct audit_settings audit;
    struct model *models;
    size_t model_count;
    struct role role;
};

#define AUTO_POLICY AUTO(policy_free)

void policy_init(struct policy *policy);
void policy_free(struct policy *policy);
int policy_load(struct policy *policy, const char *file);
/* Refuses to go on if there is a policy that would otherwise be ignored. */
int policy_check_unread(const char *project, bool file_was_named);

struct model *policy_model(const struct policy *policy, const char *name);
int policy_grant_model(struct policy *policy, const char *name);
/* Grants a model with this API, unless the role has one, or lists its models. */
int policy_grant_api(struct policy *policy, const struct api *api);
/* These take a flag's value. */
int policy_set_limit(struct policy *policy, const char *assignment);
int policy_set_variable(struct policy *policy, const char *assignment);
int policy_grant_read(struct policy *policy, const char *path);
int policy_set_signing_key(struct policy *policy, const char *path);

/* What binds the run. It names keys' sources and variables, and holds the value of neither. */
json_t *policy_to_json(const struct policy *policy);

bool key_source_is_set(const struct key_source *key);
void key_source_free(struct key_source *key);
void audit_settings_free(struct audit_settings *settings);
