/* A human's decision on an action that waits. */
#pragma once

#include "record/approval.h"

/* `approval` is one of approvals_list. `reason` may be NULL. Describes its error. */
int approval_decide(const struct state *state, const json_t *approval, bool approved, const char *reason);
