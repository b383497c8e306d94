/* What the files that read a policy's sections share. Each reader has the form that struct field takes. */
#pragma once

#include "base/error.h"
#include "policy/document.h"
#include "policy/policy.h"

/* The context of a policy's document. */
struct reading {
    struct policy *policy;
    const struct policy_source *source;
};

static inline const struct reading *reading_of(const struct node *node)
{
    return node->document->context;
}

/* A name for a role or a model: it appears in URLs. */
int check_name(const struct node *name, const char *kind);

/* Once `roles` has been read. */
int check_role_named(const struct node *name);
int check_not_fixed(const struct node *value, bool fixed);

/* For a `char *`, in lower case. */
int read_header_name(const struct node *value, void *target);
/* For a `char *`. A relative path starts from the policy's own directory. */
int read_path(const struct node *value, void *target);
/* The same for a file whose contents decide something, so that trust in a project's policy must cover it. */
int read_pinned_path(const struct node *value, void *target);
/* For a `struct strv`: a program to run on the host, and its arguments. */
int read_command(const struct node *value, void *target);
/* The same for one that runs inside, which may be a line for the shell. It pins nothing. */
int read_inner_command(const struct node *value, void *target);
/* For a `struct key_source`. */
int read_key(const struct node *value, void *target);

/* Adds paths' patterns to `list`. `verb` says, for an error, what they are to do. */
int read_globs(const struct node *value, const char *verb, struct strv *list);
/* For a `struct environment`. */
int read_environment(const struct node *value, void *target);

/* For a `struct role`. */
int read_isolation(const struct node *value, void *role);
int read_limits(const struct node *value, void *target);
int read_role_variables(const struct node *value, void *target);
int read_role(const struct node *value, void *role);
int read_network(const struct node *value, void *target);
int read_ports(const struct node *value, void *target);
int read_tools(const struct node *value, void *role);
int read_features(const struct node *value, void *target);
int read_hooks(const struct node *value, void *role);
int read_checks(const struct node *value, void *target);
int read_publish(const struct node *value, void *target);
/* For a `struct policy`. */
int read_model_definitions(const struct node *value, void *policy);
int read_services(const struct node *value, void *policy);
/* For a model whose keys, `service` among them, have been read. */
int finish_served_model(const struct node *value, struct model *model);
/* For a `struct flow_definitions`. */
int read_flows(const struct node *value, void *target);
/* For a `struct outer_proxy`. */
int read_outer_proxy(const struct node *value, void *target);
