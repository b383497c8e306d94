/*
 * The results of `cordon selftest`: selftests/HEX.json in the state directory, where HEX is the policy's
 * digest. Each is what `selftest --json` printed, and the latest replaces the one before. Functions describe
 * their errors.
 */
#pragma once

#include "base/json.h"
#include "record/state.h"

#define PROOFS_DIRECTORY "selftests"
#define PROOF_FORMAT 1

/*
 * The fields that say what a result is good for, on this host and now. `policy` is from policy_to_json, and
 * `guest_kernel` is a digest or NULL.
 */
json_t *proof_subject(const json_t *policy, const char *guest_kernel);
int proof_store(const struct state *state, const json_t *result);
/* Fails, and says why, unless a result for that subject is stored and is a pass. */
int proof_check(const struct state *state, const json_t *subject);
