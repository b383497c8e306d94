#include "common/protocol/init.h"

#include "common/base/fd.h"
#include "common/base/path.h"

static void write_list(struct buf *out, const struct strv *list)
{
    buf_add(out, &list->count, sizeof list->count);
    STRV_FOR_EACH (item, list)
        buf_add(out, *item, strlen(*item) + 1);
}

int job_request_write(const struct job_request *request)
{
    AUTO_BUF struct buf out = {0};
    buf_add(&out, &request->settings, sizeof request->settings);
    write_list(&out, &request->argv);
    write_list(&out, &request->env);
    write_list(&out, &request->directory);
    write_list(&out, &request->tracked);
    write_list(&out, &request->targets);
    int fd = message_attachment(out.data, out.length);
    return fd < 0 ? fail_errno("cannot hand over the command") : fd;
}

static bool read_bytes(const struct buf *in, size_t *at, void *out, size_t length)
{
    if (*at > in->length || length > in->length - *at)
        return false;
    memcpy(out, in->data + *at, length);
    *at += length;
    return true;
}

static bool read_list(const struct buf *in, size_t *at, struct strv *list)
{
    size_t count;
    if (!read_bytes(in, at, &count, sizeof count))
        return false;
    while (list->count < count && *at < in->length) {
        strv_add(list, in->data + *at);
        *at += strlen(in->data + *at) + 1;
    }
    return list->count == count;
}

int job_request_read(int fd, struct job_request *request)
{
    AUTO_BUF struct buf in = {0};
    size_t at = 0;
    if (read_all(fd, &in, (size_t)64 << 20) < 0)
        return fail_errno("cannot read the command");
    bool whole = read_bytes(&in, &at, &request->settings, sizeof request->settings) &&
                 read_list(&in, &at, &request->argv) && read_list(&in, &at, &request->env) &&
                 read_list(&in, &at, &request->directory) && read_list(&in, &at, &request->tracked) &&
                 read_list(&in, &at, &request->targets);
    bool sound = (request->argv.count > 0 || request->settings.kind == JOB_KIND_IDLE) &&
                 request->directory.count == 1 && request->tracked.count % 2 == 0;
    return whole && sound ? 0 : fail("the command is malformed");
}

void job_request_free(struct job_request *request)
{
    strv_free(&request->argv);
    strv_free(&request->env);
    strv_free(&request->directory);
    strv_free(&request->tracked);
    strv_free(&request->targets);
}

bool job_has_terminal(const struct job_settings *settings)
{
    FOR_EACH (kind, settings->streams)
        if (*kind == STREAM_TERMINAL)
            return true;
    return false;
}

int service_request_write(const struct service_request *request)
{
    AUTO_BUF struct buf out = {0};
    buf_add(&out, &request->settings, sizeof request->settings);
    write_list(&out, &request->argv);
    write_list(&out, &request->env);
    write_list(&out, &request->name);
    write_list(&out, &request->directory);
    write_list(&out, &request->probe);
    int fd = message_attachment(out.data, out.length);
    return fd < 0 ? fail_errno("cannot hand over a service") : fd;
}

int service_request_read(int fd, struct service_request *request)
{
    AUTO_BUF struct buf in = {0};
    size_t at = 0;
    if (read_all(fd, &in, (size_t)64 << 20) < 0)
        return fail_errno("cannot read a service");
    bool whole = read_bytes(&in, &at, &request->settings, sizeof request->settings) &&
                 read_list(&in, &at, &request->argv) && read_list(&in, &at, &request->env) &&
                 read_list(&in, &at, &request->name) && read_list(&in, &at, &request->directory) &&
                 read_list(&in, &at, &request->probe);
    bool sound = request->argv.count > 0 && request->name.count == 1 && request->directory.count == 1 &&
                 (request->probe.count > 0 || request->settings.probe < PROBE_HTTP);
    return whole && sound ? 0 : fail("a service is malformed");
}

char *job_path(const char *path, const char *directory, const struct strv *env)
{
    const char *in_home = path_below(path, "~");
    return *path == '/'
               ? xstrdup(path)
               : xformat("%s/%s", in_home ? strv_variable(env, "HOME") ?: "" : directory, in_home ?: path);
}
