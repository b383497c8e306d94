#include "report/timeline.h"

#include "base/error.h"
#include "base/fd.h"
#include "record/audit.h"

#include <stdio.h>

enum {
    MOST_VETOES = 1024
};

bool event_is(const json_t *event, const char *name)
{
    return streq(json_get_text_or_empty(event, "event"), name);
}

bool event_refuses(const json_t *event)
{
    return event_is(event, "refusal") ||
           (event_is(event, "verdict") && !json_is_true(json_object_get(event, "allowed")));
}

static bool is_question(const json_t *event)
{
    return event_is(event, "request") || event_is(event, "tool_call");
}

static enum moment_kind kind_of(const json_t *event)
{
    if (json_object_get(event, "approval"))
        return MOMENT_APPROVAL;
    if (event_refuses(json_object_get(event, "answer") ?: event))
        return MOMENT_REFUSAL;
    return is_question(event) || event_is(event, "reply") || event_is(event, "verdict") ? MOMENT_ROUTINE
                                                                                        : MOMENT_OTHER;
}

/* The named fields, as one string. */
static char *key_of(const json_t *event, const char *const *fields)
{
    struct buf key = {0};
    for (; *fields; fields++)
        json_add(&key, json_object_get(event, *fields) ?: json_null(), JSON_ENSURE_ASCII);
    return buf_take(&key);
}

static void count_refusal(struct timeline *timeline, const json_t *event)
{
    AUTO_FREE char *key =
        key_of(event, (const char *[]){"kind", "name", "method", "host", "path", "reason", NULL});
    timeline->refusals++;
    if (!json_object_get(timeline->refused, key) && json_object_size(timeline->refused) < timeline->room)
        json_object_set_new(timeline->refused, key, json_deep_copy(event));
    json_t *first = json_object_get(timeline->refused, key);
    if (first)
        json_set_number(first, "count", json_get_number(first, "count") + 1);
}

/* The proxy refuses a request that has a verdict against it, unless the agent has left or the run has ended.
 * So a verdict counts only if no refusal with its reason follows. The proxy may shorten that. */
static void match_veto(struct timeline *timeline, const json_t *refusal)
{
    size_t index;
    const json_t *veto;
    json_array_foreach (timeline->vetoes, index, veto) {
        if (after_prefix(json_get_text_or_empty(veto, "reason"), json_get_text_or_empty(refusal, "reason"))) {
            json_array_remove(timeline->vetoes, index);
            return;
        }
    }
}

static void count_vetoes(struct timeline *timeline, size_t kept)
{
    for (; json_array_size(timeline->vetoes) > kept; json_array_remove(timeline->vetoes, 0))
        count_refusal(timeline, json_array_get(timeline->vetoes, 0));
}

static void count(struct timeline *timeline, json_t *event)
{
    timeline->tool_calls += event_is(event, "tool_call");
    timeline->requests += event_is(event, "request");
    timeline->approvals += event_is(event, "approval");
    timeline->approved += event_is(event, "approve");
    timeline->denied += event_is(event, "deny");
    timeline->service_exits += event_is(event, "service_exit");
    timeline->is_published |= event_is(event, "published");
    timeline->is_branched |= event_is(event, "branched");
    if (event_is(event, "applied") || event_is(event, "undone"))
        timeline->is_applied_in_part = event_is(event, "applied");
    if (event_is(event, "check"))
        json_object_set(timeline->checks, json_get_text_or_empty(event, "command"), event);
    if (event_is(event, "refusal"))
        match_veto(timeline, event);
    if (event_refuses(event) && streq(json_get_text_or_empty(event, "kind"), "request"))
        json_array_append(timeline->vetoes, event);
    else if (event_refuses(event))
        count_refusal(timeline, event);
    count_vetoes(timeline, MOST_VETOES);
}

/* The log does not number requests, so answers to identical ones are matched in order. Returns whether the
 * event became part of an earlier one. */
static bool pair(struct timeline *timeline, json_t *event)
{
    AUTO_FREE char *key =
        key_of(event, (const char *[]){"kind", "digest", "model", "method", "host", "path", NULL});
    json_t *waiting = json_object_get(timeline->open, key), *first = json_array_get(waiting, 0);
    if (is_question(event)) {
        if (!waiting)
            json_object_set_new(timeline->open, key, waiting = json_array());
        json_array_append(waiting, event);
    }
    if (first && event_is(event, "approval"))
        json_object_set(first, "approval", json_object_get(event, "approval"));
    /* What was refused before it began has no request in the log, and no count of bytes. */
    if (!first || !(event_is(event, "verdict") || json_object_get(event, "sent")))
        return false;
    json_object_set(first, "answer", event);
    json_array_remove(waiting, 0);
    if (json_array_size(waiting) == 0)
        json_object_del(timeline->open, key);
    return true;
}

/* Until the end, what has no answer stays, since it may yet turn out to be a refusal. */
static void thin_out(struct timeline *timeline, bool at_end)
{
    size_t total[MOMENT_KINDS] = {0}, seen[MOMENT_KINDS] = {0}, kept = 0, half = (timeline->room + 1) / 2;
    uint64_t gap[MOMENT_KINDS] = {0};
    for (size_t i = 0; i < timeline->count; i++)
        total[kind_of(timeline->moments[i].event)]++;
    for (size_t i = 0; i < timeline->count; i++) {
        struct moment moment = timeline->moments[i];
        enum moment_kind kind = kind_of(moment.event);
        size_t place = seen[kind]++;
        for (size_t k = 0; k < MOMENT_KINDS; k++)
            gap[k] += moment.left_out[k];
        if (place < half || place + half >= total[kind] ||
            (!at_end && is_question(moment.event) && !json_object_get(moment.event, "answer"))) {
            memcpy(moment.left_out, gap, sizeof gap);
            memset(gap, 0, sizeof gap);
            timeline->moments[kept++] = moment;
        } else {
            gap[kind]++;
            timeline->left_out[kind]++;
            json_decref(moment.event);
        }
    }
    timeline->count = kept;
}

int timeline_read(struct timeline *timeline, const struct record *record, uint64_t lines)
{
    timeline->refused = json_object();
    timeline->checks = json_object();
    timeline->vetoes = json_array();
    timeline->open = json_object();
    int fd = openat(record->dir, AUDIT_FILE, O_RDONLY | O_CLOEXEC);
    FILE *log = fd < 0 ? NULL : fdopen(fd, "r");
    if (!log)
        return fail_errno("its audit log cannot be read");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0, crowded = 2 * timeline->room;
    for (ssize_t length; lines && (length = getline(&line, &capacity, log)) > 0; lines--) {
        json_auto_t *event = json_parse_object(line, (size_t)length);
        timeline->damaged_lines += !event;
        if (!event)
            continue;
        count(timeline, event);
        if (!pair(timeline, event))
            *APPEND(timeline->moments, timeline->count) = (struct moment){.event = TAKE(event)};
        if (timeline->count > crowded) {
            thin_out(timeline, false);
            crowded = 2 * timeline->count;
        }
    }
    int result = ferror(log) ? fail_errno("its audit log cannot be read") : 0;
    fclose(log);
    count_vetoes(timeline, 0);
    thin_out(timeline, true);
    return result;
}

void timeline_free(struct timeline *timeline)
{
    for (size_t i = 0; i < timeline->count; i++)
        json_decref(timeline->moments[i].event);
    free(TAKE(timeline->moments));
    json_decref(TAKE(timeline->refused));
    json_decref(TAKE(timeline->checks));
    json_decref(TAKE(timeline->vetoes));
    json_decref(TAKE(timeline->open));
}
