/*
 * One message from an MCP client, reduced to the few things that the server needs. The JSON is parsed in a
 * confined process, which prints each with its number and its length.
 */
#pragma once

#include "common/base/buf.h"

enum request_field {
    REQUEST_FAULT, /* why it is no request; none of the rest is there then, but perhaps the id */
    REQUEST_ID,    /* these three have 's' and a string, or 'n' and an integer */
    REQUEST_PROGRESS_TOKEN,
    REQUEST_CANCELLED_ID,
    REQUEST_METHOD,
    REQUEST_VERSION,      /* that `initialize` asks for */
    REQUEST_META_VERSION, /* that each request names, in the newer era */
    REQUEST_META_CAPABILITIES,
    REQUEST_TOOL,
    REQUEST_BAD_ARGUMENT, /* what is wrong with one */
    /* The tools' arguments. */
    REQUEST_COMMAND,
    REQUEST_CWD,
    REQUEST_TIMEOUT,
    REQUEST_BACKGROUND,
    REQUEST_PATH,
    REQUEST_CONTENT,
    REQUEST_FIELDS,
};

#define FAULT_NOT_JSON "it is not JSON"

struct mcp_request {
    struct buf fields[REQUEST_FIELDS]; /* `data` is NULL for one that is absent */
};

#define AUTO_MCP_REQUEST AUTO(mcp_request_free)

void mcp_request_free(struct mcp_request *request);
/* Appends the fields of one line. This is the parser, which only the next function and the fuzzer call. */
void mcp_request_reduce(const struct buf *line, struct buf *fields);
int mcp_request_decode(const struct buf *fields, struct mcp_request *request);
int mcp_request_parse(const struct buf *line, struct mcp_request *request);
