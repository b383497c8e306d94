/* `cordon prepare`. */
#pragma once

#include "snapshot/preparation.h"

/*
 * The caller sets the members above `owner`. Returns {snapshot, reused, lock_changed, bytes, steps}, or
 * describes its error and returns NULL. Whatever stops it, the last snapshot and lock stay as they were.
 */
json_t *prepare(struct preparation *preparation);
