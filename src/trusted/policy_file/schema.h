/*
 * What the readers of a policy's sections share. Each `read_` function fits struct field: it checks a YAML
 * node and stores the value in `target`, whose type the comments here give.
 */
#pragma once

#include "common/base/error.h"
#include "common/yaml/document.h"
#include "trusted/policy/policy.h"
#include "trusted/policy_file/read.h"

/* The context of a policy's document. */
struct policy_reader {
    struct policy *policy;
    const struct policy_source *source;
};

static inline const struct policy_reader *reader_of(const struct node *node)
{
    return node->document->context;
}

/* Checks the name of a role, model, service or flow. Such names appear in URLs. `kind` is for the message. */
int check_name(const struct node *name, const char *kind);

/* Fails unless the role exists. Call it only after `roles` has been read. */
int check_role_named(const struct node *name);
/* Fails if `fixed`, which means that the ceiling has set this value already. */
int check_not_fixed(const struct node *value, bool fixed);

/* Reads an HTTP header's name into a `char *`, in lower case. */
int read_header_name(const struct node *value, void *target);
/* Reads a path into a `char *`. A relative path starts from the policy's own directory. */
int read_path(const struct node *value, void *target);
/*
 * Like read_path, for a file whose contents decide something, so that trust in a project's policy must cover
 * it.
 */
int read_pinned_path(const struct node *value, void *target);
/* Reads a program to run on the host, and its arguments, into a `struct strv`. */
int read_command(const struct node *value, void *target);
/* The same for a command that runs in the sandbox, which may be one line for the shell. It pins nothing. */
int read_inner_command(const struct node *value, void *target);
/* Reads a command for `sh` into a `char *`. */
int read_script(const struct node *value, void *target);
/* Reads a `struct key_source`. */
int read_key(const struct node *value, void *target);

/* Adds path patterns to `list`. `verb`, such as "hide", is for the error message. */
int read_globs(const struct node *value, const char *verb, struct strv *list);
/* Reads a `struct environment`. */
int read_environment(const struct node *value, void *target);

/* These read into a `struct role`. */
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
int read_targets(const struct node *value, void *target);
/* These read into a `struct policy`. */
int read_model_definitions(const struct node *value, void *policy);
int read_services(const struct node *value, void *policy);
/* Checks and completes a model that has the key `service`, once its keys have been read. */
int finish_served_model(const struct node *value, struct model *model);
/* Reads a `struct flow_definitions`. */
int read_flows(const struct node *value, void *target);
/* Reads a `struct outer_proxy`. */
int read_outer_proxy(const struct node *value, void *target);
/* Reads a `struct cluster`. */
int read_cluster(const struct node *value, void *target);
/* Reads each policy that is named into a `struct policy`. */
/* `path` is where it lies, from which its own relative paths start. `text` may be the trusted copy's. */
int read_included_file(const struct node *value, char **path, struct buf *text);
