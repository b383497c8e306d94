/*
 * cordon.lock: JSON with one fact to a line, in a fixed order, and with no time or path of the machine.
 *
 *   {"format": 1, "environment": {...}, "base": {"kind", "name", "digest"},
 *    "project": {"digest", "commit", "uncommitted"}, "agents", "packages", "downloads"}
 *
 * It does not name the snapshot, since a build seldom gives the same bytes twice. The snapshot names it.
 * Functions describe their errors.
 */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "policy/environment.h"

/* Returns 0 if the project has none, and 1 if it has. */
int lock_read(const char *project, struct buf *text);
/* NULL on failure. */
json_t *lock_parse(const struct buf *text);
void lock_format(const json_t *lock, struct buf *text);
int lock_write(const char *project, const struct buf *text);

struct digest environment_digest(const struct environment *environment);
/* Adds a line for each key of `environment` that is not as the lock has it. */
void lock_compare_environment(const json_t *lock, const struct environment *environment, struct strv *lines);
/* Fails if one of `pins`, as downloads_pin makes them, is not the lock's; with `all`, also if one is missing.
 */
int lock_check_downloads(const json_t *lock, const struct strv *pins, bool all);
