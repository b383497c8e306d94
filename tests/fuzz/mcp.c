/* A line from an MCP client. What the parser makes of it is always decoded, and so is any answer of a
 * parser's. */
#include "fuzz.h"

#include "features/mcp/tools.h"

static void use(const struct mcp_request *request)
{
    AUTO_CALL struct call call = {0};
    struct caller caller = {CALLER_NEW};
    if (!mcp_tool_exists(request->fields[REQUEST_TOOL].data ?: "") ||
        mcp_tool_prepare(request, &call, &caller) < 0)
        return;
    REQUIRE(!streq(call.tool, TOOL_CLOSE) && !call.env.count && !call.is_tree);
    REQUIRE(call.words.count == !streq(call.tool, TOOL_DIFF));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_BUF struct buf line = {0};
    AUTO_BUF struct buf fields = {0};
    AUTO_MCP_REQUEST struct mcp_request request = {0};
    AUTO_MCP_REQUEST struct mcp_request forged = {0};
    buf_add(&line, data, size);
    mcp_request_reduce(&line, &fields);
    REQUIRE(mcp_request_decode(&fields, &request) == 0);
    use(&request);
    if (mcp_request_decode(&line, &forged) == 0)
        use(&forged);
    return 0;
}
