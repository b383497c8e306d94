/*
 * An order: a run's finished policy and its command, as JSON, for the worker in its pod. Both ends are the
 * same version of cordon. It names where each key comes from, and holds none. What the pod has no use for
 * stays at home: the gate, the hooks' commands, the audit settings and the patterns of secrets.
 */
#pragma once

#include "trusted/spec/sandbox_spec.h"

#include <jansson.h>

/* `limits` are the run's, as they were worked out at home. `profile` is the name of the agent's, or NULL. */
json_t *order_write(const struct sandbox_spec *spec, const struct amounts *limits,
                    const struct delivery *delivery, const char *profile);
/* Fills in the zeroed `spec` and `delivery`. The certificates and the profile become files below `directory`.
 */
int order_read(const json_t *order, struct sandbox_spec *spec, struct delivery *delivery,
               const char *directory);

/* Amounts, exactly. */
json_t *order_write_amounts(const struct amounts *amounts);
void order_read_amounts(const json_t *list, struct amounts *amounts);
