/* The side of `cordon exec` that gives a command the user's own streams and terminal. */
#pragma once

#include "trusted/exec/call.h"
#include "trusted/record/record.h"

/* Returns the status that `cordon exec` is to exit with. */
int exec_in_run(const struct record *record, const struct call *call);
