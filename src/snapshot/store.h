/*
 * The store, in the state directory's snapshots/. Names are digests, without their prefix.
 *
 *   trees/ID/        a snapshot: the parts of snapshot/layer.h, and the files below
 *   locks/DIGEST     a link to the ID that runs use with the lock of that digest
 *   builds/DIGEST    JSON: how that lock was last prepared: {format, project, key, layers, downloads,
 * snapshot} layers/NAME/     what one step made, with its facts.json steps/KEY        a link to the NAME that
 * was last made from those inputs downloads/HEX    contents, by their SHA-256 work/, seen/     unfinished
 * things, and notes that only save time
 *
 * A snapshot's id is the digest of its manifest, which has the digest of a catalog of all else in it.
 * Whatever is finished comes into place by a rename. A run holds a shared lock on its snapshot, and `prepare`
 * and `import` hold one on the store. Functions describe their errors.
 */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "record/state.h"

#include <sys/types.h>

/* {format, base: {kind, name, digest}, lock, environment, code, has_home, has_agents, env, hide, files,
 * bytes} */
#define SNAPSHOT_MANIFEST "snapshot.json"
#define SNAPSHOT_FILES "files"
#define SNAPSHOT_CODE "code" /* the catalog of the project's files */
#define SNAPSHOT_LOCK "cordon.lock"
#define SNAPSHOT_HOST_PACKAGES "host-packages"

struct snapshot {
    struct digest id;
    char *path;
    int dir;
    json_t *manifest;
};

#define AUTO_SNAPSHOT AUTO(snapshot_close)
#define SNAPSHOT_CLOSED \
    {                   \
        .dir = -1       \
    }

static inline const char *digest_hex(const struct digest *digest)
{
    return digest->text + strlen(DIGEST_PREFIX);
}

/* Opens one of the directories above, making it first if need be. */
int store_part(const struct state *state, const char *name);
/* Returns a descriptor that holds the lock on the store. An exclusive one is not waited for. */
int store_lock(const struct state *state, bool exclusive);
/* The id that files in trees belong to, or -1 for the user's own. */
int store_owner(uid_t *owner);
/* Makes `name` in a part lead to `target`, in one step. */
int store_link(const struct state *state, const char *part, const char *name, const char *target);
/* Reads such a link, or returns NULL. */
char *store_follow(const struct state *state, const char *part, const char *name);
/* A JSON object whose format is 1, or NULL. Describes no error. */
json_t *store_read_json(int dir, const char *path);
int store_write_json(int dir, const char *name, const json_t *json);

/* `name` is an id, or the start of one. */
int snapshot_find(const struct state *state, const char *name, struct digest *id);
/* If there is none, the error's code is ENOENT. */
int snapshot_open(struct snapshot *snapshot, const struct state *state, const struct digest *id);
/* The same for one that is not in the store yet, whose id is then set. */
int snapshot_open_at(struct snapshot *snapshot, const char *path);
int snapshot_open_for_lock(struct snapshot *snapshot, const struct state *state, const struct digest *lock);
void snapshot_close(struct snapshot *snapshot);

/* Catalogs a finished tree, and writes its manifest, of which the caller gives the rest. */
int snapshot_seal(const char *tree, json_t *manifest);
/* Moves it into the store, durably, as the one for its lock. It takes the place of a damaged twin. */
int snapshot_publish(const struct snapshot *snapshot, const struct state *state);
/* Reads every file. Fails, saying what differs, unless all are as they were sealed. */
int snapshot_verify(const struct snapshot *snapshot);
/* Refuses one that a run is using. */
int snapshot_remove(const struct state *state, const struct digest *id);
