/*
 * A changeset: all that one run did to the project, complete in itself and never modified.
 *
 *   changeset.jsonl   {"format": 1}, then one line for each path, parents before their children
 *   changeset.data    the old and new contents, end to end
 *
 * Its digest is that of the first file, which holds the digest of every piece of the second.
 * A run that changed nothing has neither file. Functions describe their errors.
 */
#pragma once

#include "base/digest.h"
#include "base/json.h"

#include <sys/types.h>

#define CHANGESET_MANIFEST "changeset.jsonl"
#define CHANGESET_DATA "changeset.data"

enum entry_type {
    ENTRY_NONE,
    ENTRY_FILE,
    ENTRY_LINK,
    ENTRY_DIRECTORY,
    ENTRY_SPECIAL, /* a socket, FIFO or device */
};

/* One side of a change. A link's contents are its target. */
struct version {
    enum entry_type type;
    mode_t mode; /* permission bits only: never set-uid, set-gid or sticky */
    uint64_t size, offset;
    uint64_t modified; /* of a new file, so that a build can go on where it stopped; `apply` ignores it */
    struct digest digest;
};

/* Why a change is kept with the run, and is never shown or applied. It has no old side. */
enum withheld {
    WITHHELD_NOT,
    WITHHELD_GIT,     /* inside git's own directory */
    WITHHELD_HIDDEN,  /* it would replace a secret that the agent never saw */
    WITHHELD_SPECIAL, /* these two have no contents either */
    WITHHELD_OVERSIZE,
};

struct change {
    char *path;
    struct version old, new;
    bool stale;   /* the project changed here while the run went on */
    bool ignored; /* by git, going by the project's files when the run ended */
    enum withheld withheld;
};

struct changeset {
    struct change *changes;
    size_t count;
    struct digest digest;
    int data;
};

#define AUTO_CHANGESET AUTO(changeset_free)
#define CHANGESET_EMPTY \
    {                   \
        .data = -1      \
    }
#define CHANGESET_FOR_EACH(change, set)                                                                  \
    for (const struct change *change = (set)->changes; change && change < (set)->changes + (set)->count; \
         change++)

/* Writes the manifest into `dir`, durably, and sets the digest. */
int changeset_store(struct changeset *set, int dir);
/* Reads the changeset in `dir`, which must have the digest `expected`. */
int changeset_load(struct changeset *set, int dir, const char *expected);
void changeset_free(struct changeset *set);

/* These two check the contents against their digest. */
int changeset_copy(const struct changeset *set, const struct version *version, int to);
int changeset_read(const struct changeset *set, const struct version *version, struct buf *out);
/* Creates `version` as `name` in `dir`. A directory is left open to its owner, whatever its mode. */
int changeset_extract(const struct changeset *set, const struct version *version, int dir, const char *name);

/* Describes what is at `name` in `dir` now. If `data` is not -1, the contents are appended to it. */
int version_read(int dir, const char *name, int data, struct version *version);
bool version_equal(const struct version *a, const struct version *b);
bool version_has_contents(const struct version *version);

/* Whether either side is a file or a link. */
bool change_is_file(const struct change *change);
/* "added", "deleted" or "modified". */
const char *change_kind(const struct change *change);
const char *withheld_reason(enum withheld withheld);
json_t *change_to_json(const struct change *change);
bool change_from_json(const json_t *json, struct change *change);
/* The digest and the counts, as a record holds them. */
json_t *changeset_summary(const struct changeset *set);
/* Whether the sandbox committed, branched or stashed: work that only git's own directory holds. */
bool changeset_moves_refs(const struct changeset *set);
bool is_git_name(const char *name);
