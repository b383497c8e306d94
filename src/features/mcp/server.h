/*
 * The Model Context Protocol over stdin and stdout, for one sandbox.
 *
 * It serves both eras. A client of the older opens with `initialize`. One of the newer names the version in
 * each request. Calls run side by side, and each is a call like any other: see trusted/exec/call.h.
 */
#pragma once

#include "trusted/record/record.h"

/* Serves until the client has gone. Returns whether it left with none of its calls unfinished. */
bool mcp_serve(const struct state *state, const struct run_id *id);
