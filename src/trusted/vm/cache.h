/*
 * What guests start from, in $CORDON_CACHE_DIR, or else the state directory's cache/. All of it can be made
 * again, so it may be removed at any time.
 *
 *   guests/KEY/        a saved guest: its memory, the state of its devices, and its empty disk
 *   images/SLOT-KEY    a snapshot's root, or as in workspace_image.h. A slot keeps only its latest
 *   accelerator        "1 KEY kvm" or "1 KEY tcg": what the probe found
 *
 * A format's version is part of each key.
 */
#pragma once

#include "common/base/digest.h"

/* Returns the cache's path, and makes the directory if need be. */
char *cache_locate(const char *state);
/*
 * Opens an entry for reading, and notes that it is in use. Returns -1, and sets no error, if there is none.
 */
int cache_open(const char *cache, const char *entry);
/* Moves `name` from `dir` into the cache, which may be on another file system. */
int cache_store(const char *cache, const char *entry, int dir, const char *name);
/* Removes the guests and images that have not been used for `age`. */
void cache_trim(const char *cache, uint64_t age);
