/* A run's part of a page. */
#include "report/parts.h"

#include "base/error.h"
#include "base/text.h"
#include "record/audit.h"

enum {
    MOST_MOMENTS = 1000 /* of each kind */
};

struct subject {
    struct review review;
    struct timeline timeline;
    struct audit_report audit;
    char *unopened; /* why the changes could not be opened */
    char *doubt;    /* why the log does not verify */
};

static void subject_free(struct subject *subject)
{
    review_close(&subject->review);
    timeline_free(&subject->timeline);
    free(subject->unopened);
    free(subject->doubt);
}

/* As with `diff`, looking is allowed even when it cannot be logged. */
static void log_looking(struct subject *subject)
{
    struct review *review = &subject->review;
    if (audit_act(&review->record, "report", json_pack("{s:s}", "digest", review->set.digest.text)) < 0)
        error_print();
    subject->audit.events = audit_head_of(&review->record).events;
}

static int gather(struct subject *subject, const struct page *page, const struct run_id *id)
{
    struct record *record = &subject->review.record;
    if (review_open(&subject->review, page->state, id) < 0)
        subject->unopened = xstrdup(last_error()->message);
    if (!record->json)
        return -1;
    json_set_text(record->json, "id",
                  id->text); /* it goes into attributes, so it is the one that was parsed */
    /* A supervisor needs the lock to finish. */
    if (!record_is_over(record))
        record_unlock(record);
    /* This comes first, since logging an act adopts or cuts off whatever follows the log's head. */
    if (audit_verify(record, page->state, page->key, &subject->audit) < 0)
        subject->doubt = xstrdup(last_error()->message);
    else if (!subject->unopened && !streq(record_changes_state(record), "empty"))
        log_looking(subject);
    /* A live log grows, and the page must not vouch for more than was verified. */
    subject->timeline.room = page_share(page, MOST_MOMENTS);
    if (timeline_read(&subject->timeline, record, subject->doubt ? UINT64_MAX : subject->audit.events) < 0 &&
        !subject->doubt)
        subject->doubt = xstrdup(last_error()->message);
    record_unlock(record);
    return 0;
}

static void add_heading(struct buf *out, const json_t *record)
{
    html(
        out,
        "<header><h1>Run <code>%s</code> %s</h1><p class=\"dim\">role <b>%s</b> &middot; isolation <b>%s</b> "
        "&middot; gate <b>%s</b></p></header>\n",
        json_get_text(record, "id"), json_get_text(record, "name"), json_get_text(record, "role"),
        json_get_text(record, "isolation"), json_get_text(record, "gate"));
    const json_t *flow = json_object_get(record, "flow");
    if (!json_is_object(flow))
        return;
    html(out, "<p>Stage <b>%s</b> of flow <code>%s</code>", json_get_text(flow, "stage"),
         json_get_text(flow, "id"));
    if (json_get_text(flow, "item"))
        html(out, ", for <code class=\"name\">%s</code>", json_get_text(flow, "item"));
    html(out, "</p>\n");
}

/* A prompt or a script of several lines is easier to read as lines than as a shell's escapes. */
static void add_command(struct buf *out, const json_t *record)
{
    AUTO_STRV struct strv words = {0};
    AUTO_BUF struct buf text = {0};
    json_get_strv(record, "command", &words);
    STRV_FOR_EACH (word, &words) {
        buf_puts(&text, text.length ? " " : "");
        if (!strchr(*word, '\n')) {
            text_add_shell_word(&text, *word);
            continue;
        }
        buf_putc(&text, '\'');
        for (const char *at = *word; *at; at++)
            buf_puts(&text, *at == '\'' ? "'\\''" : (char[]){*at, '\0'});
        buf_putc(&text, '\'');
    }
    html(out, "<pre class=\"command\">");
    html_text(out, text.data, text.length);
    html(out, "</pre>\n");
}

static void add_cautions(struct buf *out, const struct subject *subject)
{
    const json_t *record = subject->review.record.json, *inputs = json_object_get(record, "inputs");
    bool has_partial_input = false;
    for (size_t i = 0; i < json_array_size(inputs); i++)
        has_partial_input |=
            !streq(json_get_text_or_empty(json_array_get(inputs, i), "outcome"), "completed");
    const struct {
        bool applies;
        const char *words;
    } cautions[] = {
        {streq(json_get_text_or_empty(record, "accelerator"), "tcg"),
         "The VM was emulated, without KVM, and QEMU promises no isolation then."},
        {json_array_size(json_object_get(record, "layers_dropped")),
         "It ran without some layers of protection."},
        {json_array_size(json_object_get(json_object_get(record, "vm"), "losses")),
         "Some files could not be taken off the guest's disk."},
        {json_array_size(json_object_get(record, "drift")), "The project had drifted from its snapshot."},
        {has_partial_input, "It was given the results of a run that did not complete."},
        {subject->timeline.service_exits, "A service exited during the run."},
    };
    FOR_EACH (caution, cautions)
        if (caution->applies)
            html(out, "<p class=\"notice warn\">%s</p>\n", caution->words);
}

static void add_tile(struct buf *out, const char *id, const char *section, const char *tone, uint64_t count,
                     const char *noun, const char *detail)
{
    html(out, "<a class=\"%s\" href=\"#%s-%s\"><b>%ju</b>%s%s<small>%s</small></a>\n", count ? tone : "",
         section, id, count, noun, plural(count), detail);
}

static void add_tiles(struct page *page, const struct subject *subject)
{
    struct buf *out = &page->body;
    const struct record *record = &subject->review.record;
    const struct timeline *timeline = &subject->timeline;
    const json_t *changeset = json_object_get(record->json, "changeset");
    const char *id = record->id.text, *state = record_changes_state(record);
    AUTO_FREE char *decided = xformat("%ju approved, %ju denied", timeline->approved, timeline->denied);
    html(out, "<nav>\n");
    add_tile(out, id, "timeline", "", timeline->tool_calls, "tool call", "");
    add_tile(out, id, "timeline", "", timeline->requests, "request", "");
    add_tile(out, id, timeline->refusals ? "refusals" : "timeline", "bad", timeline->refusals, "refusal", "");
    add_tile(out, id, "timeline", "warn", timeline->approvals, "approval request",
             timeline->approvals ? decided : "");
    if (json_object_get(changeset, "files"))
        add_tile(out, id, "changes", "", json_get_number(changeset, "files"), "changed file",
                 streq(state, "empty") ? "" : state);
    else
        html(out, "<a href=\"#changes-%s\"><b>?</b>changed files<small>not collected</small></a>\n", id);
    if (subject->doubt)
        html(out,
             "<a class=\"bad\" href=\"#record-%s\"><b>Fails</b>audit log<small>does not verify</small></a>\n",
             id);
    else
        html(out, "<a href=\"#record-%s\"><b>Intact</b>audit log%s<small>%ju event%s, %s</small></a>\n", id,
             subject->audit.has_end ? "" : ", so far", subject->audit.events, plural(subject->audit.events),
             page->key                  ? "signed with the given key"
             : subject->audit.is_signed ? "signed, signer not checked"
                                        : "not signed");
    html(out, "</nav>\n");
}

int report_run(struct page *page, const struct run_id *id)
{
    AUTO(subject_free) struct subject subject = {.review = REVIEW_CLOSED};
    if (gather(&subject, page, id) < 0)
        return -1;
    struct buf *out = &page->body;
    const json_t *record = subject.review.record.json;
    page->refusals += subject.timeline.refusals;
    page->approvals += subject.timeline.approvals;
    if (subject.doubt)
        page_note_doubt(page, "run", id->text, subject.doubt);
    if (!page->runs) {
        page->outcome = xstrdup(json_get_text_or_empty(record, "outcome"));
        page->title = xformat("cordon run %s: %s", id->text, subject.doubt ? "not verified" : page->outcome);
    }

    html(out, "<article id=\"run-%s\">\n", id->text);
    add_heading(out, record);
    add_outcome(page, record, subject.doubt);
    add_cautions(out, &subject);
    add_tiles(page, &subject);
    add_command(out, record);
    add_usage(page, record);
    add_refusals(page, id->text, &subject.timeline);
    add_timeline(page, id->text, &subject.timeline);
    add_changes(page, &subject.review, subject.unopened, &subject.timeline);
    add_facts(page, record);
    html(out, "</article>\n");
    return 0;
}
