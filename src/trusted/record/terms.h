/*
 * The terms on which a run's changes may leave. They are fixed when it starts, so that a later edit to the
 * policy loosens nothing. The run's terms.json has them, and its record has that file's digest:
 *
 *   {"format": 1, "checks", "protect", "hooks": [{"event", "command"}], "override", "publish", "read",
 *    "env", "workspace", "monitor", "services", "findings", "targets"}
 *
 * A run with no such terms has neither. Checks, protected paths and targets that a human has adopted since
 * are in a file of the same form, whose digest is the record's `adopted`.
 */
#pragma once

#include "trusted/policy/role.h"
#include "trusted/policy/service.h"
#include "trusted/record/record.h"

int terms_store(struct record *record, const struct role *role, const struct services *services);
/* Adds their restrictions to `role`. */
int terms_inherit(const struct record *record, struct role *role);
/* The same, and also what the checks may see, and where to publish. */
int terms_load(const struct record *record, struct role *role);
/* Those that the checks run with. */
int terms_load_services(const struct record *record, struct services *services);
/* Replaces the checks, protected paths and targets with the role's. Returns them, for the caller to log. */
json_t *terms_adopt(struct record *record, const struct role *role);
