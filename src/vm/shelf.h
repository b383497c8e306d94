/*
 * A cache of directories that never change, each with a JSON object that describes it.
 *
 * Whoever holds the lock fills a draft, and renames it into place. An entry's time is that of its last use,
 * to the day. A fresh entry is far from being removed, so it can be used without the lock; any other is
 * renewed under the lock first. Functions describe their errors, but a missing entry is none.
 */
#pragma once

#include "base/json.h"

/* Waits for the lock, making the shelf if need be. Returns its directory, which holds the lock until closed.
 */
int shelf_lock(const char *path);
/* The description of the entry at `path`, or NULL if it is missing, has lost a file or is not fresh. */
json_t *shelf_peek(int dir, const char *path);

/* The rest need the lock. This one is like shelf_peek, but makes the entry fresh. */
json_t *shelf_renew(int shelf, const char *name);
/* An empty directory. */
int shelf_draft(int shelf);
/* Makes the draft an entry, in place of any by that name. It must hold only regular files. */
int shelf_commit(int shelf, const char *name, json_t *facts);
/* Removes the draft, and the entries that have long been unused. */
void shelf_sweep(int shelf);
