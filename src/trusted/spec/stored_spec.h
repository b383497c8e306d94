/*
 * Storing a sandbox's specification with its run, and loading it again.
 *
 * The gate runs the agent's code in sandboxes of its own, and these must show no more than the run's did. So
 * they start from what was stored when the run began, and never from the policy as it is at review.
 *
 * The stored form is the record's fields isolation, capability, paths, limits, policy_paths, hide, reveal,
 * private_paths, toolchain_variables, hidden, hidden_outside and scrubbed, and terms.json (see
 * trusted/record/terms.h).
 */
#pragma once

#include "trusted/record/record.h"
#include "trusted/sandbox/layout.h"
#include "trusted/spec/sandbox_spec.h"

/* `limits` and `private_paths` are the policy's, as they were worked out for this host. */
int sandbox_spec_store(const struct sandbox_spec *spec, const struct amounts *limits,
                       const struct strv *private_paths, struct record *record);
/* Adds what the scan of one view has hidden or scrubbed. */
void sandbox_spec_store_mask(struct record *record, const struct view *view, const struct mask *mask);

/*
 * Fills in a zeroed `spec` for a sandbox that is as isolated and as limited as the run's was, and hides all
 * that it hid. Routes, models and hooks are not stored, so it has none. Its role is named `role_name`. The
 * command and the base are left to the caller.
 */
int sandbox_spec_load(struct sandbox_spec *spec, const struct record *record, const char *role_name);
/* For a sandbox that needs its grants only in case git keeps something there. */
void sandbox_spec_drop_missing_grants(struct sandbox_spec *spec);
/* Begins an empty command with a line of shell. The words that the caller adds run only if that succeeds. */
void sandbox_spec_run_first(struct sandbox_spec *spec, const char *preparation);
