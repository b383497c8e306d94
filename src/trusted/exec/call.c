#include "trusted/exec/call.h"

#include "common/base/fd.h"
#include "common/base/units.h"

#include <stddef.h>

#define MAX_CALL_BYTES ((size_t)16 << 20)

enum field_type {
    FIELD_TEXT,
    FIELD_LIST,
    FIELD_NUMBER,
};

static const struct call_field {
    const char *prefix;
    enum field_type type;
    size_t offset;
} fields[] = {
    {"tool=", FIELD_TEXT, offsetof(struct call, tool)},
    {"word=", FIELD_LIST, offsetof(struct call, words)},
    {"env=", FIELD_LIST, offsetof(struct call, env)},
    {"cwd=", FIELD_TEXT, offsetof(struct call, cwd)},
    {"timeout=", FIELD_NUMBER, offsetof(struct call, timeout)}, /* nanoseconds */
    {"max_bytes=", FIELD_NUMBER, offsetof(struct call, max_bytes)},
    {"line=", FIELD_NUMBER, offsetof(struct call, is_line)},
    {"tree=", FIELD_NUMBER, offsetof(struct call, is_tree)},
    {"background=", FIELD_NUMBER, offsetof(struct call, in_background)},
};

void call_free(struct call *call)
{
    free(call->tool);
    free(call->cwd);
    strv_free(&call->words);
    strv_free(&call->env);
    buf_free(&call->input);
    *call = (struct call){0};
}

static void add_field(struct buf *out, const struct call_field *field, const char *value)
{
    buf_puts(out, field->prefix);
    buf_add(out, value, strlen(value) + 1);
}

int call_write(const struct call *call)
{
    AUTO_BUF struct buf out = {0};
    FOR_EACH (field, fields) {
        const void *member = (const char *)call + field->offset;
        if (field->type == FIELD_LIST) {
            STRV_FOR_EACH (item, (const struct strv *)member)
                add_field(&out, field, *item);
        } else if (field->type == FIELD_NUMBER) {
            AUTO_FREE char *number = xformat("%ju", (uintmax_t) * (const uint64_t *)member);
            add_field(&out, field, number);
        } else if (*(char *const *)member) {
            add_field(&out, field, *(char *const *)member);
        }
    }
    buf_putc(&out, '\0');
    if (call->input.length && call->input.length <= CALL_MAX_INPUT)
        buf_add(&out, call->input.data, call->input.length);
    int fd = message_attachment(out.data, out.length);
    return fd < 0 ? fail_errno("cannot hand over the command") : fd;
}

static int take_field(struct call *call, const char *text)
{
    FOR_EACH (field, fields) {
        void *member = (char *)call + field->offset;
        const char *value = after_prefix(text, field->prefix);
        if (!value)
            continue;
        if (field->type == FIELD_LIST) {
            strv_add(member, value);
        } else if (field->type == FIELD_NUMBER) {
            *(uint64_t *)member = strtoull(value, NULL, 10);
        } else {
            free(*(char **)member);
            *(char **)member = xstrdup(value);
        }
        return 0;
    }
    return fail("the call is malformed");
}

int call_read(int fd, struct call *call)
{
    AUTO_BUF struct buf in = {0};
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return fail("the call is malformed");
    if ((size_t)status.st_size > MAX_CALL_BYTES)
        return fail("the command is longer than %s", units_format(UNIT_SIZE, MAX_CALL_BYTES).text);
    buf_resize(&in, (size_t)status.st_size);
    if (read_exactly_at(fd, buf_text(&in), in.length, 0) < 0)
        return fail_errno("cannot read the call");
    size_t at = 0;
    for (; at < in.length && in.data[at]; at += strlen(in.data + at) + 1)
        if (take_field(call, in.data + at) < 0)
            return -1;
    if (at >= in.length || in.length - at - 1 > CALL_MAX_INPUT || !call->tool)
        return fail("the call is malformed");
    buf_add(&call->input, in.data + at + 1, in.length - at - 1);
    return 0;
}

enum job_kind call_job_kind(const struct call *call)
{
    if (streq(call->tool, TOOL_EXEC))
        return call->is_line ? JOB_KIND_SHELL_LINE : JOB_KIND_PROGRAM;
    if (streq(call->tool, TOOL_READ_FILE))
        return call->is_tree ? JOB_KIND_READ_TREE : JOB_KIND_READ;
    if (streq(call->tool, TOOL_WRITE_FILE))
        return call->is_tree ? JOB_KIND_WRITE_TREE : JOB_KIND_WRITE;
    return JOB_KIND_IDLE;
}
