#include "run/traffic.h"

#include "base/text.h"
#include "policy/limits.h"

#define TERMINATE(field) ((field)[sizeof(field) - 1] = '\0')

static void count_refusal(struct tally *tally, const struct proxy_report *report)
{
    size_t i = 0;
    tally->refusals++;
    while (i < tally->kind_count && !(streq(tally->kinds[i].first.host, report->host) &&
                                      streq(tally->kinds[i].first.reason, report->reason)))
        i++;
    if (i == COUNT(tally->kinds))
        return;
    if (i == tally->kind_count)
        tally->kinds[tally->kind_count++].first = *report;
    tally->kinds[i].count++;
}

static void set_unless_empty(json_t *fields, const char *key, const char *text)
{
    if (*text)
        json_set_text(fields, key, text);
}

static json_t *fields_of(uint32_t type, const struct proxy_report *report)
{
    json_t *fields = json_object();
    json_set_text(fields, "kind", traffic_name(report->traffic));
    json_set_text(fields, "model", *report->model ? report->model : NULL);
    set_unless_empty(fields, "method", report->method);
    set_unless_empty(fields, "host", report->host);
    set_unless_empty(fields, "path", report->path);
    set_unless_empty(fields, "model_name", report->model_name);
    if (type == PROXY_REQUEST) {
        AUTO_STRV struct strv stripped = {0};
        strv_split(&stripped, report->stripped, " ");
        if (stripped.count)
            json_set_strv(fields, "stripped", &stripped);
        return fields;
    }
    if (report->is_metered) {
        json_set_number(fields, "input_tokens", report->input_tokens);
        json_set_number(fields, "output_tokens", report->output_tokens);
        json_object_set_new(fields, "cost", amount_to_json(LIMIT_COST, report->cost));
        json_object_set_new(fields, "estimated", json_boolean(report->is_estimate));
    }
    set_unless_empty(fields, "address", report->address);
    json_set_number(fields, "status", report->status);
    if (report->began) {
        json_set_number(fields, "sent", report->sent);
        json_set_number(fields, "received", report->received);
    }
    json_set_text(fields, "reason", *report->reason ? report->reason : NULL);
    return fields;
}

static void note_stripped(struct tally *tally, const struct proxy_report *report)
{
    AUTO_STRV struct strv names = {0};
    strv_split(&names, report->stripped, " ");
    STRV_FOR_EACH (name, &names)
        if (tally->stripped.count < 8)
            strv_add_once(&tally->stripped, *name);
}

/* The proxy handles hostile bytes, so what it says is checked too. */
int tally_take(struct tally *tally, const struct message *message, struct traffic_event *event)
{
    struct proxy_report report = {.traffic = TRAFFIC_KINDS};
    if (message->length == sizeof report)
        memcpy(&report, message->body, sizeof report);
    if (report.traffic >= TRAFFIC_KINDS || message->type < PROXY_REQUEST || message->type > PROXY_REFUSAL)
        return fail("the proxy sent a malformed message");
    TERMINATE(report.model);
    TERMINATE(report.model_name);
    TERMINATE(report.stripped);
    TERMINATE(report.method);
    TERMINATE(report.host);
    TERMINATE(report.address);
    TERMINATE(report.path);
    TERMINATE(report.reason);

    bool awaits_answer = report.began && report.traffic <= TRAFFIC_HTTP;
    if (message->type == PROXY_REQUEST) {
        note_stripped(tally, &report);
        tally->requests++;
        tally->in_flight += awaits_answer;
    } else {
        tally->in_flight -= awaits_answer && tally->in_flight;
    }
    if (message->type == PROXY_REFUSAL)
        count_refusal(tally, &report);
    if (message->type == PROXY_ANSWER && after_prefix(report.reason, "cannot reach"))
        memcpy(tally->last_trouble, report.reason, sizeof report.reason);
    if (message->type == PROXY_ANSWER && report.traffic == TRAFFIC_MODEL && report.status == 401)
        memcpy(tally->rejected_model, report.model, sizeof report.model);
    else if (message->type == PROXY_ANSWER && report.status == 200 &&
             streq(tally->rejected_model, report.model))
        *tally->rejected_model = '\0';
    event->name = message->type == PROXY_REQUEST  ? "request"
                  : message->type == PROXY_ANSWER ? "reply"
                                                  : "refusal";
    event->fields = fields_of(message->type, &report);
    return 0;
}

static void describe_refusal(const struct refused *refused, struct buf *text)
{
    const struct proxy_report *report = &refused->first;
    struct endpoint target;
    AUTO_FREE char *line =
        xformat("%s%s%s%s%s%s", report->method, *report->method ? " " : "", report->host, report->path,
                *report->method || *report->host ? ": " : "", report->reason);
    buf_puts(text, "\n  ");
    text_add_visible(text, line, strlen(line), 0);
    if (refused->count > 1)
        buf_printf(text, " (%ju times)", (uintmax_t)refused->count);
    /* The user may paste these, so they are made from the parsed name. */
    if (endpoint_parse(report->host, 0, &target) < 0)
        return;
    struct host address;
    if (report->denial == DENIAL_HOST) {
        buf_puts(text, "\n    To allow it: --allow ");
        text_add_shell_word(text, endpoint_format(&target, 443).text);
    } else if (report->denial == DENIAL_REQUEST) {
        buf_puts(text, "\n    To allow it, add to the methods or paths of that host's rule in the policy");
    } else if (report->denial == DENIAL_ADDRESS && address_parse(report->address, &address) == 0) {
        buf_printf(text, "\n    To allow it, give the role the rule {host: %s, port: %u, address: \"%s\"}",
                   target.host.name, target.port, address.name);
    }
}

void tally_describe(const struct tally *tally, const char *run, struct buf *text)
{
    uint64_t shown = 0;
    AUTO_FREE char *stripped = strv_join(&tally->stripped, ", ");
    if (*stripped) {
        buf_puts(text,
                 "\nThe proxy took out of requests to the model what provider_features does not name: ");
        text_add_visible(text, stripped, strlen(stripped), 0);
    }
    if (tally->refusals)
        buf_printf(text, "\nThe proxy refused %ju request%s:", (uintmax_t)tally->refusals,
                   plural(tally->refusals));
    for (size_t i = 0; i < tally->kind_count; i++) {
        describe_refusal(&tally->kinds[i], text);
        shown += tally->kinds[i].count;
    }
    if (shown < tally->refusals)
        buf_printf(text, "\n  and %ju more. See: cordon log %s", (uintmax_t)(tally->refusals - shown), run);
    if (*tally->rejected_model)
        buf_printf(text,
                   "\nThe server of model %s rejected its key. 'cordon explain' says where that comes from.",
                   tally->rejected_model);
    if (*tally->last_trouble) {
        buf_puts(text, "\nThe proxy reported: ");
        text_add_visible(text, tally->last_trouble, strlen(tally->last_trouble), 0);
    }
}
