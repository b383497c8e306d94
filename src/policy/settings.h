/* A policy in words, for people: each value, and where it came from. */
#pragma once

#include "policy/policy.h"

/* A list of {"key", "value", "origin"}. A key that holds a list appears once for each item. */
json_t *policy_settings(const struct policy *policy);
/* To be freed. */
char *rule_describe(const struct rule *rule, bool with_host_details);
