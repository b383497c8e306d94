/* The tools that `cordon mcp` offers: their descriptions, their calls and their results. */
#pragma once

#include "common/base/json.h"
#include "features/mcp/request.h"
#include "trusted/exec/caller.h"

struct mcp_argument {
    const char *tool, *name, *type;
    enum request_field field;
    bool is_required;
    const char *description;
};

const struct mcp_argument *mcp_argument_named(const char *tool, const char *name);
bool mcp_tool_exists(const char *name);
json_t *mcp_tools_list(void);

/* Fills in the call, and how much of its output is kept. Fails if an argument is wrong. */
int mcp_tool_prepare(const struct mcp_request *request, struct call *call, struct caller *caller);
/* These return the result of a tools/call: for one that is over, and for the last error. */
json_t *mcp_tool_result(const char *tool, const struct caller *caller, const struct run_id *run);
json_t *mcp_tool_failure(void);
