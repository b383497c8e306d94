/* The top of a flow's page: what cordon itself has confirmed, and what was only claimed. */
#include "features/report/parts.h"

#include "common/base/error.h"
#include "common/base/text.h"
#include "trusted/proof/findings.h"
#include "trusted/proof/verdict.h"
#include "trusted/record/flow.h"

#include <sys/param.h>

enum {
    MAX_FINDINGS = 100,
    MAX_CLAIMS = 500,
    MAX_INPUTS_SHOWN = 3,
    MAX_INPUT_SHOWN_BYTES = 256,
    MAX_PATCHES = 3,
};

static void add_inputs(struct buf *out, const struct finding_store *store, const json_t *finding)
{
    AUTO_STRV struct strv targets = {0};
    AUTO_REPLAY_INPUTS struct replay_inputs inputs = {0};
    finding_list_targets(finding, &targets);
    STRV_FOR_EACH (target, &targets)
        if (finding_read_inputs(store, finding, *target, &inputs) < 0)
            html(out, "<p class=\"why\"><code>%s</code></p>", last_error()->message);
    for (size_t i = 0; i < MIN(inputs.count, MAX_INPUTS_SHOWN); i++) {
        const struct buf *bytes = &inputs.items[i].bytes;
        html(out, "<code>%s</code> <span class=\"dim\">%zu byte%s</span><pre>", inputs.items[i].name,
             bytes->length, plural(bytes->length));
        AUTO_BUF struct buf visible = {0};
        text_add_visible(&visible, bytes->data, MIN(bytes->length, MAX_INPUT_SHOWN_BYTES), TEXT_SHOW_BLANKS);
        html(out, "%s%s</pre>", visible.data, bytes->length > MAX_INPUT_SHOWN_BYTES ? " ..." : "");
    }
    if (inputs.count > MAX_INPUTS_SHOWN)
        html(out, "<em class=\"cut\">%zu more left out</em>", inputs.count - MAX_INPUTS_SHOWN);
}

static void add_patch(struct page *page, const json_t *patch)
{
    struct buf *out = &page->body;
    AUTO_REVIEW struct review review = REVIEW_CLOSED;
    bool has_passed = json_is_true(json_object_get(patch, "passed"));
    const json_t *verified = json_object_get(patch, "verified");
    struct run_id id;
    html(out, "<p><b>Patch</b> of run <code>%s</code> <span class=\"tag %s\">%s</span></p><ul>",
         json_get_text(patch, "run"), has_passed ? "good" : "bad",
         has_passed ? "verified by cordon" : "rejected by cordon");
    for (size_t i = 0; i < json_array_size(verified); i++)
        html(out, "<li>%s</li>", json_string_value(json_array_get(verified, i)));
    if (!has_passed)
        html(out, "<li class=\"why\">%s</li>", json_get_text(patch, "reason"));
    html(out, "</ul>\n");
    if (!run_id_parse(json_get_text_or_empty(patch, "run"), &id) ||
        review_open(&review, page->state, &id, LIVE_REFUSE) < 0 || add_diff(page, &review) < 0)
        html(out, "<p class=\"dim\">It cannot be shown: %s</p>\n", last_error()->message);
}

static void add_finding(struct page *page, const struct finding_store *store, const json_t *finding,
                        bool is_new)
{
    struct buf *out = &page->body;
    const char *state = json_get_text_or_empty(finding, "state"),
               *severity = json_get_text_or_empty(finding, "severity");
    const char *report = json_get_text_or_empty(finding, "report");
    const json_t *frames = json_object_get(finding, "frames"), *patches = json_object_get(finding, "patches");
    AUTO_FREE char *title = crash_describe(finding);
    html(out,
         "<div class=\"finding\"><h3><code>%s</code> <span class=\"tag %s\">%s</span> <span class=\"tag "
         "%s\">%s</span></h3>\n",
         title, streq(severity, "high") ? "bad" : "warn", severity,
         streq(state, "fixed") || streq(state, "patched") ? "good"
         : streq(state, "dismissed")                      ? ""
                                                          : "bad",
         state);
    html(out, "<dl class=\"facts\"><dt>Signature</dt><dd><code>%s</code>%s</dd>\n",
         json_get_text(finding, "signature"), is_new ? "" : ", known from before this flow");
    html(out,
         "<dt>Verified</dt><dd>Each input crashed in every replay, in a VM with no model and no network. The "
         "evidence is a %s.%s</dd>\n",
         json_get_text(finding, "evidence"),
         json_is_true(json_object_get(finding, "weaker"))
             ? " The proof is itself code, so it is weaker: it could have staged the crash."
             : "");
    html(out, "<dt>Stack</dt><dd>");
    for (size_t i = 0; i < json_array_size(frames); i++) {
        AUTO_FREE char *words = frame_describe(json_array_get(frames, i));
        html(out, "<div><code>%s</code></div>", words);
    }
    html(out, "<details><summary class=\"dim\">The whole report</summary><pre>");
    html_text(out, report, strlen(report));
    html(out, "</pre></details></dd>\n<dt>Input</dt><dd>");
    add_inputs(out, store, finding);
    html(out, "</dd></dl>\n");
    for (size_t i = 0; i < MIN(json_array_size(patches), MAX_PATCHES); i++)
        add_patch(page, json_array_get(patches, i));
    if (!json_array_size(patches))
        html(out, "<p class=\"dim\">No patch has been checked.</p>\n");
    html(out, "</div>\n");
}

/* An input that crashed one target is no false claim for leaving another alone. */
static void add_claims(struct page *page, const char *id, const json_t *verdicts)
{
    struct buf *out = &page->body;
    json_auto_t *confirmed = json_object();
    const json_t *one;
    size_t index, count = 0;
    for (int is_listing = 0; is_listing < 2; is_listing++) {
        json_array_foreach (verdicts, index, one) {
            AUTO_FREE char *key =
                xformat("%s %s", json_get_text_or_empty(one, "source"), json_get_text_or_empty(one, "input"));
            if (verdict_is(one, "crashed"))
                json_object_set_new(confirmed, key, json_true());
            if (!is_listing || json_object_get(confirmed, key) || count++ >= MAX_CLAIMS)
                continue;
            if (count == 1) {
                page_open_section(page, id, "claims", "Claimed, but not confirmed");
                html(out, "<table class=\"runs\"><thead><tr><th>Input</th><th>From "
                          "run</th><th>Target</th><th>Verdict</th></tr></thead>\n");
            }
            html(out,
                 "<tr><td><code>%s</code></td><td><code>%s</code></td><td>%s</td><td><span class=\"tag "
                 "%s\">%s</span> %s</td></tr>\n",
                 json_get_text(one, "input"), json_get_text(one, "source"), json_get_text(one, "target"),
                 verdict_is(one, "clean") ? "" : "warn", json_get_text(one, "verdict"),
                 json_get_text(one, "reason"));
        }
    }
    if (count)
        html(out, "</table>\n");
    if (count > MAX_CLAIMS)
        html(out, "<p><em class=\"cut\">%zu more left out</em></p>\n", count - MAX_CLAIMS);
    if (count)
        html(out, "</section>\n");
}

static void add_project(struct page *page, const json_t *flow, const char *project, const char *label)
{
    const struct finding_store store = {page->state, project};
    AUTO_FREE char *id = xformat("%s%s%s", json_get_text_or_empty(flow, "id"), *label ? "-" : "",
                                 *label ? project_key(project).text : "");
    AUTO_FREE char *title = xformat("Findings%s%s", *label ? " in " : "", label);
    json_auto_t *verdicts = json_array(), *seen = json_object();
    const json_t *one;
    size_t index, shown = 0;
    bool replays = false;
    json_array_foreach (json_object_get(flow, "stages"), index, one) {
        AUTO_FREE char *its = json_get_bytes(one, "project");
        if (streq(its ?: project, project))
            replays |= json_array_extend(verdicts, json_object_get(one, "verdicts")) == 0;
    }
    if (!replays)
        return;
    json_array_foreach (verdicts, index, one)
        if (verdict_is(one, "crashed"))
            json_object_set(seen, json_get_text_or_empty(one, "signature"), json_object_get(one, "new"));
    page_open_section(page, id, "findings", title);
    html(&page->body,
         "<p>cordon made %zu replay%s, and confirmed <b>%zu finding%s</b>. That says nothing of bugs that "
         "nobody found.</p>\n",
         json_array_size(verdicts), plural(json_array_size(verdicts)), json_object_size(seen),
         plural(json_object_size(seen)));
    json_auto_t *findings = findings_list(&store);
    if (!findings)
        strv_take(&page->problems, xformat("the findings cannot be shown: %s", last_error()->message));
    json_array_foreach (findings, index, one) {
        const json_t *is_new = json_object_get(seen, json_get_text_or_empty(one, "signature"));
        if (is_new && shown < MAX_FINDINGS)
            add_finding(page, &store, one, json_is_true(is_new));
        shown += is_new && shown < MAX_FINDINGS;
    }
    if (shown < json_object_size(seen))
        html(&page->body, "<p><em class=\"cut\">%zu more left out</em></p>\n",
             json_object_size(seen) - shown);
    html(&page->body, "</section>\n");
    add_claims(page, id, verdicts);
}

void add_findings(struct page *page, const json_t *flow)
{
    AUTO_STRV struct strv projects = {0};
    flow_list_projects(flow, &projects);
    for (size_t i = 0; i < projects.count; i += 2)
        add_project(page, flow, projects.items[i], projects.items[i + 1]);
}
