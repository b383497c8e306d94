/* What the files that hold lint's rules share. */
#pragma once

#include "lint/finding.h"
#include "policy/policy.h"

/* One role under audit. */
struct subject {
    const struct policy *policy;
    const struct role *role;
    const char *place; /* of its entry in the file, for what it lacks */
    const char *project;
    const char *state; /* NULL if there is nowhere for it */
    bool is_projects;  /* so `trust` pins the scripts that it names */
    struct findings *findings;
};

/* With no `origin`, the finding is at the role's own place. */
void flag(const struct subject *subject, enum flaw flaw, const char *origin, const char *format, ...)
    PRINTF(4, 5);

void lint_network(const struct subject *subject);
/* What the subject could do with the pull requests of `other`, and the reverse. */
void lint_approvals(const struct subject *subject, const struct role *other);
void lint_environment(const struct subject *subject);
void lint_grants(const struct subject *subject);
void lint_commands(const struct subject *subject);
void lint_gate(const struct subject *subject);
void lint_spending(const struct subject *subject);

/* Whether the text holds a well-known kind of token, a private key, or a URL with a password. */
bool holds_secret(const char *text);
