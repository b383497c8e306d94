/* Showing a timeline, and the refusals in it. */
#include "features/report/parts.h"

#include "common/base/text.h"
#include "trusted/record/audit.h"

enum {
    MAX_REFUSAL_KINDS = 25,
    DATE_LENGTH = 10, /* of "2026-01-02T03:04:05.678Z" */
    CLOCK_LENGTH = 8,
};

/* An event that is not listed is shown by its name, with all its fields. */
static const struct wording {
    const char *event, *css_class, *label, *words, *fields;
} wordings[] = {
    {"start", "", "run", "Started", "user role isolation"},
    {"queued", "", "run", "Joined the queue", "place"},
    {"sandbox", "", "run", "The sandbox is ready", ""},
    {"personal", "", "run", "The user's own set-up came along", "kinds mcp_servers"},
    {"vm", "", "run", "The guest is up", "accelerator"},
    {"losses", "warn", "run", "Some files could not be taken off the guest's disk", "losses"},
    {"limit", "bad", "limit", "Reached a limit", "limit enforced_by"},
    {"end", "", "run", "Ended", "outcome exit_code reason"},
    {"changeset", "", "run", "Its changes were collected", "files"},
    {"service_start", "", "service", "Started", "service command"},
    {"service_ready", "", "service", "Ready", "service"},
    {"service_exit", "warn", "service", "Exited", "service exit_code signal"},
    {"approval", "warn", "approval", "Waits for a human", "name approval reason"},
    {"approve", "good", "approved", "A human approved it", "name approval user"},
    {"deny", "bad", "denied", "A human denied it", "name approval user"},
    {"not_notified", "warn", "approval", "A hook could not tell a human", "reason"},
    {"allow", "warn", "human", "Allowed a host", "user host tunnel"},
    {"revoke", "", "human", "Revoked a host", "user host"},
    {"port", "", "run", "A port of this machine leads into the sandbox", "port to"},
    {"attach", "", "human", "Attached to its terminal", "user"},
    {"exec", "warn", "human", "Ran a command in the sandbox", "exec user command"},
    {"exec_exit", "", "human", "The command ended", "exec exit_code signal reason"},
    {"read_file", "warn", "human", "Read from the sandbox", "user path"},
    {"write_file", "warn", "human", "Wrote into the sandbox", "user path"},
    {"not_copied", "", "human", "The copy failed", "path reason"},
    {"close", "", "human", "Closed the sandbox", "user"},
    {"orphaned", "warn", "human", "Its owner ended without closing it", "owner"},
    {"log_cut", "warn", "log", "A torn line was cut from the log", "bytes digest user"},
    {"log_adopted", "warn", "log", "The record adopted events that it did not know of", "first events user"},
    {"kill", "bad", "human", "Used the kill switch", "user by"},
    {"signal", "bad", "human", "Sent a signal", "user signal"},
    {"diff", "", "human", "Looked at the changes", "user"},
    {"report", "", "human", "Took the changes into a report", "user"},
    {"out", "", "human", "Copied the results", "user directory"},
    {"apply", "", "human", "Asked to apply the changes", "user files paths flagged"},
    {"undo", "", "human", "Asked to undo the changes", "user"},
    {"branch", "", "human", "Asked for a branch", "user branch held_back"},
    {"publish", "", "human", "Asked to publish a branch", "user branch url held_back"},
    {"override", "bad", "human", "Skipped the checks and hooks", "user skipped reason"},
    {"discard", "", "human", "Discarded the changes", "user"},
    {"check", "", "gate", "Ran a check", "command exit_code in_run"},
    {"replay", "", "gate", "Replayed a finding", "finding target step passed reason in_run"},
    {"checked", "", "gate", "Ran all the checks", "passed reason"},
    {"adopt", "warn", "human", "Adopted other checks", "user checks protect"},
    {"applied", "good", "gate", "Applied", "state"},
    {"undone", "", "gate", "Undone", ""},
    {"sync", "", "human", "Merged the user's work into the sandbox", "files conflicts"},
    {"not_synced", "warn", "human", "Could not merge the user's work into the sandbox", "reason"},
    {"branched", "good", "gate", "Made the branch", "branch commit"},
    {"published", "good", "gate", "Published", "branch commit url"},
    {"not_applied", "bad", "gate", "Not applied", "reason"},
    {"not_published", "bad", "gate", "Not published", "reason"},
};

static void add_value(struct buf *out, const json_t *value)
{
    AUTO_BUF struct buf text = {0};
    if (json_is_string(value))
        buf_add(&text, json_string_value(value), json_string_length(value));
    else
        json_add(&text, value, 0);
    html_text(out, text.data, text.length);
}

static void add_field(struct buf *out, const json_t *event, const char *key)
{
    const json_t *value = json_object_get(event, key);
    if (!value || json_is_null(value) || (json_is_array(value) && !json_array_size(value)))
        return;
    AUTO_STRV struct strv words = {0};
    json_get_strv(event, key, &words);
    AUTO_FREE char *list = text_shell_command(&words);
    html(out, " <span class=\"field\">%s <code>%s", key, list);
    if (!words.count)
        add_value(out, value);
    html(out, "</code></span>");
}

static void open_row(struct buf *out, const json_t *event, const char *css_class, const char *label)
{
    const char *time = json_get_text_or_empty(event, "time");
    html(out, "<li class=\"%s\"><time>", css_class);
    if (strlen(time) > DATE_LENGTH + CLOCK_LENGTH)
        html_text(out, time + DATE_LENGTH + 1, CLOCK_LENGTH);
    html(out, "</time><span class=\"tag %s\">%s</span><div>", css_class, label);
}

static void add_unknown(struct buf *out, json_t *event)
{
    AUTO_STRV struct strv common = {0};
    strv_split(&common, "format sequence time run principal event previous signature", " ");
    open_row(out, event, "", "event");
    html(out, "%s", json_get_text(event, "event"));
    for (void *at = json_object_iter(event); at; at = json_object_iter_next(event, at))
        if (!strv_contains(&common, json_object_iter_key(at)))
            add_field(out, event, json_object_iter_key(at));
}

static void add_worded(struct buf *out, json_t *event)
{
    FOR_EACH (wording, wordings) {
        if (!event_is(event, wording->event))
            continue;
        AUTO_STRV struct strv keys = {0};
        strv_split(&keys, wording->fields, " ");
        bool went_wrong = event_is(event, "end")
                              ? !streq(json_get_text_or_empty(event, "outcome"), "completed")
                              : event_is(event, "check") && json_get_number(event, "exit_code");
        open_row(out, event, went_wrong ? "bad" : wording->css_class, wording->label);
        html(out, "%s", wording->words);
        STRV_FOR_EACH (key, &keys)
            add_field(out, event, *key);
        return;
    }
    add_unknown(out, event);
}

/* A tool's name, or where a request was bound. */
static void add_subject(struct buf *out, const json_t *event)
{
    const char *method = json_get_text(event, "method"), *host = json_get_text(event, "host"),
               *path = json_get_text(event, "path");
    if (json_get_text(event, "name"))
        html(out, "<code class=\"name\">%s</code>", json_get_text(event, "name"));
    else if (method || host || path)
        html(out, "<code>%s%s%s%s</code>", method, method ? " " : "", host, path);
    else
        html(out, "A request");
}

static void add_input(struct buf *out, const char *text, json_t *input)
{
    if (!input) {
        html(out, "<pre>%s</pre>", text);
        if (strlen(text) >= AUDIT_MAX_INPUT)
            html(out, "<em class=\"cut\">The log has only the start of this input. The transcript has it "
                      "all.</em>");
    }
    if (!json_object_size(input))
        return;
    const char *key;
    json_t *value;
    html(out, "<dl class=\"input\">");
    json_object_foreach (input, key, value) {
        html(out, "<dt>%s</dt><dd>", key);
        add_value(out, value);
        html(out, "</dd>");
    }
    html(out, "</dl>");
}

static void add_call(struct buf *out, const struct timeline_entry *entry, const json_t *verdict)
{
    const json_t *event = entry->event;
    bool is_refused = event_refuses(verdict),
         is_tool = streq(json_get_text_or_empty(event, "kind"), "tool_call");
    open_row(out, event, is_refused ? "bad" : "call", is_refused ? "refused" : is_tool ? "tool" : "allowed");
    add_subject(out, event);
    if (!is_tool)
        add_field(out, event, "kind");
    if (!verdict)
        html(out, " <span class=\"tag warn\">no verdict</span>");
    else if (json_object_get(event, "approval") && !is_refused)
        html(out, " <span class=\"tag good\">approved</span>");
    if (is_refused)
        html(out, "<p class=\"why\"><code>%s</code></p>", json_get_text(verdict, "reason"));
    if (json_get_text(event, "input"))
        add_input(out, json_get_text(event, "input"), entry->input_members);
}

static void add_traffic(struct buf *out, const json_t *answer)
{
    uint64_t cost = amount_from_json(LIMIT_COST, json_object_get(answer, "cost"));
    if (json_get_number(answer, "status"))
        add_field(out, answer, "status");
    if (json_object_get(answer, "input_tokens"))
        html(out, " <span class=\"field\">%s%ju tokens in, %ju out%s%s</span>",
             json_is_true(json_object_get(answer, "estimated")) ? "about " : "",
             json_get_number(answer, "input_tokens"), json_get_number(answer, "output_tokens"),
             cost && cost != UNLIMITED ? ", " : "",
             cost && cost != UNLIMITED ? units_format(UNIT_MONEY, cost).text : "");
    else if (json_object_get(answer, "sent"))
        html(out, " <span class=\"field\">%s sent, %s received</span>",
             units_format(UNIT_SIZE, json_get_number(answer, "sent")).text,
             units_format(UNIT_SIZE, json_get_number(answer, "received")).text);
}

static void add_request(struct buf *out, const json_t *event, const json_t *answer)
{
    bool is_refused = event_refuses(answer);
    open_row(out, event, is_refused ? "bad" : "", is_refused ? "refused" : json_get_text(event, "kind"));
    if (json_get_text(event, "model_name") && !is_refused)
        html(out, "<code>%s</code>", json_get_text(event, "model_name"));
    else
        add_subject(out, event);
    add_field(out, event, "stripped");
    add_traffic(out, answer);
    if (!answer)
        html(out, " <span class=\"tag warn\">no reply</span>");
    if (json_get_text(answer, "reason"))
        html(out, "<p class=\"why\"><code>%s</code></p>", json_get_text(answer, "reason"));
}

static void add_event(struct buf *out, const struct timeline_entry *entry)
{
    json_t *event = entry->event;
    const json_t *answer = json_object_get(event, "answer");
    if (event_is(event, "tool_call") || event_is(event, "verdict"))
        add_call(out, entry, event_is(event, "verdict") ? event : answer);
    else if (event_is(event, "request") || event_is(event, "reply") || event_is(event, "refusal"))
        add_request(out, event, event_is(event, "request") ? answer : event);
    else
        add_worded(out, event);
    html(out, "</div></li>\n");
}

/* Returns words such as "3 refusals, 1 other event", or "" if nothing was left out. */
static char *describe_left_out(const uint64_t counts[ENTRY_KIND_COUNT])
{
    static const char *const names[ENTRY_KIND_COUNT][2] = {
        [ENTRY_KIND_ROUTINE] = {"allowed call or request", "allowed calls and requests"},
        [ENTRY_KIND_REFUSAL] = {"refusal", "refusals"},
        [ENTRY_KIND_APPROVAL] = {"step of an approval", "steps of approvals"},
        [ENTRY_KIND_OTHER] = {"other event", "other events"},
    };
    struct buf text = {0};
    for (size_t kind = 0; kind < ENTRY_KIND_COUNT; kind++)
        if (counts[kind])
            buf_printf(&text, "%s%ju %s", text.length ? ", " : "", counts[kind],
                       names[kind][counts[kind] > 1]);
    return buf_take(&text);
}

void add_timeline(struct page *page, const char *id, const struct timeline *timeline)
{
    struct buf *out = &page->body;
    AUTO_FREE char *missing = describe_left_out(timeline->left_out);
    const char *day = "";
    page_open_section(page, id, "timeline", "Timeline");
    if (*missing)
        html(out,
             "<p class=\"notice warn\">The log is too long for this page, which leaves out %s. "
             "For all of it: <code>cordon log %s</code></p>\n",
             missing, id);
    if (timeline->damaged_lines)
        html(out, "<p class=\"notice bad\">%ju line%s of the log could not be read.</p>\n",
             timeline->damaged_lines, plural(timeline->damaged_lines));
    html(out, "<ol class=\"timeline\">\n");
    for (size_t i = 0; i < timeline->count; i++) {
        const struct timeline_entry *entry = &timeline->entries[i];
        const char *time = json_get_text_or_empty(entry->event, "time");
        AUTO_FREE char *gap = describe_left_out(entry->left_out), *date = xstrndup(time, DATE_LENGTH);
        if (*gap)
            html(out, "<li class=\"gap\"><em class=\"cut\">%s left out</em></li>\n", gap);
        if (strncmp(day, time, DATE_LENGTH) != 0)
            html(out, "<li class=\"day\">%s</li>\n", date);
        day = time;
        add_event(out, entry);
    }
    html(out, "</ol></section>\n");
}

void add_refusals(struct page *page, const char *id, const struct timeline *timeline)
{
    struct buf *out = &page->body;
    uint64_t rest = timeline->refusals;
    if (!rest)
        return;
    page_open_section(page, id, "refusals", "What was refused");
    html(out, "<table class=\"refusals\"><thead><tr><th "
              "class=\"number\">Times</th><th>What</th><th>Why</th></tr></thead>\n");
    void *at = json_object_iter(timeline->refused);
    for (size_t i = 0; at && i < MAX_REFUSAL_KINDS; i++, at = json_object_iter_next(timeline->refused, at)) {
        const json_t *event = json_object_iter_value(at);
        html(out, "<tr><td class=\"number\">%ju</td><td>", json_get_number(event, "count"));
        add_subject(out, event);
        html(out, "</td><td><code>%s</code></td></tr>\n", json_get_text(event, "reason"));
        rest -= json_get_number(event, "count");
    }
    html(out, "</table>\n");
    if (rest)
        html(out, "<p><em class=\"cut\">%ju more refusal%s left out of this table</em></p>\n", rest,
             plural(rest));
    html(out, "</section>\n");
}
