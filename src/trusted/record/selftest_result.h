/*
 * The results of `cordon selftest`: selftests/HEX.json in the state directory, where HEX is the policy's
 * digest. Each is what `selftest --json` printed, and the latest replaces the one before.
 */
#pragma once

#include "common/base/json.h"
#include "trusted/record/state.h"

#define SELFTEST_RESULTS_DIRECTORY "selftests"
#define SELFTEST_RESULT_FORMAT 1

/*
 * Returns the fields that say what a result applies to: this policy, on this host as it is now. `policy` is
 * from policy_to_json, and `guest_kernel` is a digest or NULL.
 */
json_t *selftest_result_subject(const json_t *policy, const char *snapshot);
int selftest_result_store(const struct state *state, const json_t *result);
/* Fails, and says why, unless a result for that subject is stored and is a pass. */
int selftest_result_check(const struct state *state, const json_t *subject);
