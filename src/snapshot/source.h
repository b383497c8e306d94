/*
 * The project's code, as a snapshot pins it: every file and link that git does not ignore, less secrets, what
 * the roles hide, git's own directories, the policy and the lock.
 *
 * Each run must know whether that has changed. So the state keeps, in snapshots/seen/PROJECT, a stamp of each
 * entry's inode and times with its digest. While all the stamps hold, nothing is read or listed.
 */
#pragma once

#include "base/digest.h"
#include "policy/policy.h"
#include "record/state.h"

struct source {
    struct digest digest; /* of its catalog */
    struct buf records;
};

#define AUTO_SOURCE AUTO(source_free)

/* Describes its error. `hide` is patterns, and `key_files` absolute paths. */
int source_survey(struct source *source, const struct state *state, const char *project,
                  const struct strv *hide, const struct strv *key_files);
/* It has files and links, with the modes that git would give them. */
void source_catalog(const struct source *source, struct strv *catalog);
void source_list_directories(const struct source *source, struct strv *paths);
/* Adds what a run's record and inventory need. */
void source_describe(const struct source *source, struct strv *secrets, struct buf *inventory);
void source_free(struct source *source);
