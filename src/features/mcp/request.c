#include "features/mcp/request.h"

#include "common/base/error.h"
#include "common/base/json.h"
#include "features/mcp/tools.h"
#include "trusted/helpers/confined.h"

#include <stdio.h>
#include <strings.h>

#define META "io.modelcontextprotocol/"

struct field_head {
    uint64_t field, length;
};

void mcp_request_free(struct mcp_request *request)
{
    FOR_EACH (field, request->fields)
        buf_free(field);
}

static void put(struct buf *fields, enum request_field field, const char *bytes, size_t length)
{
    buf_add(fields, &(struct field_head){field, length}, sizeof(struct field_head));
    buf_add(fields, bytes, length);
}

static void put_text(struct buf *fields, enum request_field field, const char *text)
{
    put(fields, field, text, strlen(text));
}

static void put_string(struct buf *fields, enum request_field field, const json_t *value)
{
    if (json_is_string(value))
        put(fields, field, json_string_value(value), json_string_length(value));
}

/* One with a NUL must not pass for the name that it begins with. */
static void put_name(struct buf *fields, enum request_field field, const json_t *value)
{
    const char *name = json_string_value(value) ?: "";
    put_text(fields, field, strlen(name) == json_string_length(value) ? name : "");
}

static bool put_id(struct buf *fields, enum request_field field, const json_t *value)
{
    AUTO_BUF struct buf text = {0};
    if (json_is_integer(value)) {
        buf_printf(&text, "n%lld", json_integer_value(value));
    } else if (json_is_string(value)) {
        buf_putc(&text, 's');
        buf_add(&text, json_string_value(value), json_string_length(value));
    }
    if (text.length)
        put(fields, field, text.data, text.length);
    return text.length;
}

static bool put_argument(struct buf *fields, const struct mcp_argument *row, const json_t *value)
{
    char number[32];
    snprintf(number, sizeof number, "%.9g", json_number_value(value));
    if (streq(row->type, "string") && json_is_string(value))
        put_string(fields, row->field, value);
    else if (streq(row->type, "number") && json_is_number(value))
        put_text(fields, row->field, number);
    else if (streq(row->type, "boolean") && json_is_true(value))
        put_text(fields, row->field, "");
    else
        return json_is_null(value) || (streq(row->type, "boolean") && json_is_false(value));
    return true;
}

static void put_arguments(struct buf *fields, const char *tool, json_t *arguments)
{
    const char *name;
    const json_t *value;
    AUTO_FREE char *fault = arguments && !json_is_object(arguments) && !json_is_null(arguments)
                                ? xstrdup("the arguments must be an object")
                                : NULL;
    json_object_foreach (arguments, name, value) {
        const struct mcp_argument *row = mcp_argument_named(tool, name);
        if (!fault && !row)
            fault = xformat("there is no argument named '%.80s'", name);
        else if (!fault && !put_argument(fields, row, value))
            fault = xformat("'%s' must be a %s", name, row->type);
    }
    if (fault)
        put_text(fields, REQUEST_BAD_ARGUMENT, fault);
}

/*
 * A client waits for ever for an error that has no id. So a line that is refused for half a surrogate pair, a
 * huge number or a repeated key is read again, without those, for its id alone.
 */
static void put_id_of_unreadable(struct buf *fields, const struct buf *line)
{
    AUTO_BUF struct buf plain = {0};
    buf_add(&plain, line->data ?: "", line->length);
    for (size_t i = 0; i + 2 < plain.length; i += plain.data[i] == '\\' ? 2 : 1)
        if (strncasecmp(plain.data + i, "\\ud", 3) == 0)
            plain.data[i + 2] = 'f';
    json_auto_t *message =
        json_loadb(buf_text(&plain), plain.length, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    const json_t *id = json_object_get(message, "id");
    double number = json_real_value(id);
    json_auto_t *whole =
        json_is_real(id) && number > -9e15 && number < 9e15 ? json_integer((json_int_t)number) : NULL;
    put_id(fields, REQUEST_ID, whole ?: id);
}

void mcp_request_reduce(const struct buf *line, struct buf *fields)
{
    json_auto_t *message = json_loadb(line->data ?: "", line->length,
                                      JSON_DECODE_ANY | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);
    const json_t *id = json_object_get(message, "id"), *params = json_object_get(message, "params");
    const json_t *meta = json_object_get(params, "_meta");
    if (json_object_get(message, "result") || json_object_get(message, "error"))
        return; /* an answer, though the server asks nothing */
    if (!message)
        put_id_of_unreadable(fields, line);
    bool has_bad_id = !put_id(fields, REQUEST_ID, id) && id;
    if (has_bad_id || !json_get_text(message, "method") ||
        !streq(json_get_text_or_empty(message, "jsonrpc"), "2.0")) {
        put_text(fields, REQUEST_FAULT, message ? "it is not one request of JSON-RPC 2.0" : FAULT_NOT_JSON);
        return;
    }
    put_name(fields, REQUEST_METHOD, json_object_get(message, "method"));
    put_id(fields, REQUEST_PROGRESS_TOKEN, json_object_get(meta, "progressToken"));
    put_id(fields, REQUEST_CANCELLED_ID, json_object_get(params, "requestId"));
    put_string(fields, REQUEST_VERSION, json_object_get(params, "protocolVersion"));
    put_string(fields, REQUEST_META_VERSION, json_object_get(meta, META "protocolVersion"));
    if (json_is_object(json_object_get(meta, META "clientCapabilities")))
        put_text(fields, REQUEST_META_CAPABILITIES, "");
    put_name(fields, REQUEST_TOOL, json_object_get(params, "name"));
    put_arguments(fields, json_get_text_or_empty(params, "name"), json_object_get(params, "arguments"));
}

int mcp_request_decode(const struct buf *fields, struct mcp_request *request)
{
    struct field_head head;
    for (size_t at = 0; at < fields->length; at += head.length) {
        if (fields->length - at < sizeof head)
            return fail("the parser's answer is malformed");
        memcpy(&head, fields->data + at, sizeof head);
        at += sizeof head;
        if (head.field >= REQUEST_FIELDS || head.length > fields->length - at ||
            request->fields[head.field].data)
            return fail("the parser's answer is malformed");
        buf_add(&request->fields[head.field], fields->data + at, head.length);
        buf_text(&request->fields[head.field]);
    }
    return 0;
}

static int print_fields(const void *line)
{
    AUTO_BUF struct buf fields = {0};
    mcp_request_reduce(line, &fields);
    fwrite(buf_text(&fields), 1, fields.length, stdout);
    return 0;
}

int mcp_request_parse(const struct buf *line, struct mcp_request *request)
{
    AUTO_BUF struct buf fields = {0};
    if (run_confined(&(struct confined_job){.name = "the parser of requests",
                                            .function = print_fields,
                                            .context = line},
                     &fields) < 0)
        return -1;
    return mcp_request_decode(&fields, request);
}
