#include "proxy/clearance.h"

#include "base/digest.h"
#include "base/text.h"
#include "proxy/config.h"

#include <sys/param.h>

enum {
    MOST_SHOWN = 2048 /* of a body */
};

static enum step await_verdict(struct client *client)
{
    const struct proxy_report *report = &client->action.report;
    struct subject subject = {QUESTION_REQUEST, *report->host ? report->host : "request", "", client->errand,
                              client->needs_approval};
    enum progress progress = question_ask(&client->question, &subject, &client->task);
    if (progress == PROGRESS_WAITING)
        return client_has_left(client) ? STEP_DROP : STEP_WAIT;
    json_decref(TAKE(client->errand));
    if (progress == PROGRESS_DONE)
        return client_enter(client, client->then);
    return report->traffic > TRAFFIC_TUNNEL ? client_refuse_unanswered(client, DENIAL_OTHER)
                                            : client_refuse(client, 403, DENIAL_OTHER);
}

/* An approval is for this very request, so all of it is in what the human sees, or in a digest there. */
static void add_contents(json_t *errand, const struct http_message *request)
{
    AUTO_BUF struct buf start = {0};
    text_add_visible(&start, request->body.data ?: "", MIN(request->body.length, MOST_SHOWN),
                     TEXT_KEEP_LAYOUT);
    json_t *headers = json_array();
    for (size_t i = 0; i < request->headers.count; i += 2) {
        AUTO_FREE char *line = xformat("%s: %s", request->headers.items[i], request->headers.items[i + 1]);
        json_array_append_new(headers, json_text(line));
    }
    json_object_set_new(errand, "headers", headers);
    if (request->body.length == 0)
        return;
    json_set_text(errand, "body_start", start.data);
    json_set_number(errand, "body_bytes", request->body.length);
    json_set_text(errand, "body_digest", digest_of(request->body.data, request->body.length).text);
}

enum step clearance_seek(struct client *client, const char *url, bool ask,
                         enum step (*then)(struct client *client))
{
    const struct proxy_report *report = &client->action.report;
    if (!ask && !config.has_request_hooks)
        return client_enter(client, then);
    client->errand = json_pack("{s:s, s:s}", "kind", traffic_name(report->traffic), "host", report->host);
    if (url) {
        json_set_text(client->errand, "method", client->request.method);
        json_set_text(client->errand, "url", url);
    }
    if (*report->model_name)
        json_set_text(client->errand, "model", report->model_name);
    if (url)
        add_contents(client->errand, &client->request);
    client->needs_approval = ask;
    client->then = then;
    return client_enter(client, await_verdict);
}
