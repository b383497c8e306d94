/*
 * Trust in a project's own policy. What the user accepted is copied into the state directory, and is used
 * from there, for as long as the project's files are the same:
 *
 *   trust/PROJECT.json    {"format": 1, "project": ..., "copies": DIGEST, "files": [PATH...]}
 *   trust/DIGEST/PATH     the accepted files. They stay, since a run's later acts may need its collector
 *   trust/lock-DIGEST     empty. It says that this user's `prepare` wrote that lock for that project
 *
 * `state` is the state directory's path. Functions describe their errors.
 */
#pragma once

#include "policy/policy.h"

struct trusted_file {
    char *path; /* relative to the project */
    struct buf text;
    bool is_executable;
};

/* A policy, which comes first, with the scripts and certificates that it names, and the lock. Or nothing. */
struct trust_set {
    struct trusted_file *files;
    size_t count;
    char *copies;
};

#define AUTO_TRUST_SET AUTO(trust_set_free)

/* What the project has now. Fails if the policy is not valid. */
int trust_gather(struct trust_set *set, const char *project);
/* What was last accepted. */
int trust_recall(struct trust_set *set, const char *state, const char *project);
/* Accepting an empty set forgets the project. */
int trust_accept(const struct trust_set *set, const char *state, const char *project);
const struct trusted_file *trust_set_find(const struct trust_set *set, const char *path);
/* Either may be NULL. */
bool trusted_file_equal(const struct trusted_file *a, const struct trusted_file *b);
void trust_set_free(struct trust_set *set);

/* Before `prepare` writes a lock. */
int trust_own_lock(const char *state, const char *project, const struct buf *text);

/* Reads the project's policy, if it has one. Refuses unless it is just what was accepted. */
int policy_read_trusted(struct policy *policy, const char *state, const char *project);
/* For looking only: reads it whether or not it is trusted. */
int policy_read_untrusted(struct policy *policy, const char *project);
int policy_read_set(struct policy *policy, const struct trust_set *set, const char *project);
