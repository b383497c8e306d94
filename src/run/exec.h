/*
 * Running one more command in a live sandbox.
 *
 * The caller connects to a socket in the run's directory, which no sandbox can see. The supervisor logs the
 * request, adds the run's environment, and hands the connection to init. Init starts the command as it did
 * the first, so it is born under every layer and limit, and talks to the caller directly from then on.
 */
#pragma once

#include "record/record.h"

/* The supervisor's side. Returns a descriptor, or describes its error. */
int exec_listen(int run);
/* Whether any caller is still there. Each holds a read lock on the audit log, of which this is a descriptor.
 */
bool exec_is_attended(int log);

/* Returns a channel to the supervisor, or describes its error. */
int exec_connect(int run);
/* The caller's side. Returns the command's exit status, or describes its error. */
int exec_in_run(const struct record *record, const struct strv *command);
