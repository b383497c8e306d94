/* What a call may ask for, and how it is put to the role's hooks and to the human. */
#pragma once

#include "trusted/approvals/approvals.h"
#include "trusted/exec/call.h"
#include "trusted/gateway/routes.h"

/* Fails if it is unsound, sets a variable that is not its to set, or holds a real key. */
int call_check(const struct call *call, const struct policy *policy, const struct routes *routes);
/* Fills in the name and the inputs. `has_stream` says that more input comes than the call shows. */
void call_describe(const struct call *call, bool has_stream, struct outside_call *described);
