/* Making the branch cordon/RUN of an agent's commits, in the project or on the policy's remote. */
#pragma once

#include "gate/commits.h"

/* `override` is as in struct trial. Logs the act, and describes its error. */
int branch_make(struct commits *commits, struct review *review, bool on_remote, const char *override);
