/* Whether this host can run sandboxes. */
#pragma once

#include "common/base/json.h"
#include "trusted/policy/policy.h"

/* Appends {name, status, detail, remedy} for each check. A status is "ok", "note" or "fail". */
bool doctor_check(json_t *checks, bool with_vm);
/* The same for the cluster, where it makes a trial run. */
bool doctor_check_cluster(json_t *checks, struct policy *policy, const char *name, bool with_vm);
/* For both: adds one check's row. A `result` other than 0 has the last error as its detail, and is a failure
 * if it is -1. */
bool doctor_report(json_t *checks, const char *name, int result, const char *detail);
