#include "trusted/record/flow.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "trusted/record/live.h"

static int list_ids(const struct state *state, struct strv *ids)
{
    AUTO_CLOSE int dir = open_directory(state->fd, "flows");
    if (dir < 0 && errno == ENOENT)
        return 0;
    return dir < 0 || list_names(dir, ids) < 0 ? fail_errno("cannot list %s/flows", state->path) : 0;
}

int flow_resolve(const struct state *state, const char *text, struct run_id *id)
{
    AUTO_STRV struct strv ids = {0};
    struct run_id found = {0};
    if (list_ids(state, &ids) < 0)
        return -1;
    STRV_FOR_EACH (name, &ids) {
        if (!*text || !after_prefix(*name, text))
            continue;
        if (*found.text) {
            fail("'%s' could be flow %s or flow %s", text, found.text, *name);
            return fail_remedy("Give more of the id.");
        }
        run_id_parse(*name, &found);
    }
    if (!*found.text) {
        fail("there is no flow '%s'", text);
        last_error()->code = ENOENT;
        return fail_remedy("List this project's with: cordon flow --list");
    }
    *id = found;
    return 0;
}

int flow_open_directory(const struct state *state, const struct run_id *id)
{
    AUTO_FREE char *path = xformat("flows/%s", id->text);
    int dir = open_directory(state->fd, path);
    return dir < 0 ? fail_errno("cannot open flow %s", id->text) : dir;
}

void flow_note_start(json_t *flow, const json_t *start)
{
    const char *key = json_get_text_or_empty(start, "key"), *id = json_get_text(start, "id");
    json_t *attempts = json_object_get(flow, "attempts"), *attempt;
    json_t *stage = json_array_get(json_object_get(flow, "stages"), json_get_number(start, "stage"));
    json_t *entry = json_array_get(json_object_get(stage, "runs"), json_get_number(start, "place"));
    size_t index;
    if (!id || !entry)
        return;
    json_array_foreach (json_object_get(attempts, key), index, attempt)
        if (streq(json_string_value(attempt) ?: "", id))
            return;
    if (!json_object_get(attempts, key))
        json_object_set_new(attempts, key, json_array());
    json_array_append_new(json_object_get(attempts, key), json_string(id));
    json_set_text(entry, "id", id);
    json_set_text(entry, "outcome", outcome_name(OUTCOME_RUNNING));
    json_object_set(json_object_get(flow, "usage"), "wall_time", json_object_get(start, "wall_time"));
}

/* The run of a line that is torn never started. */
static void note_starts(json_t *flow, struct buf *starts)
{
    AUTO_STRV struct strv lines = {0};
    strv_split(&lines, buf_text(starts), "\n");
    STRV_FOR_EACH (line, &lines) {
        json_auto_t *start = json_parse_object(*line, strlen(*line));
        flow_note_start(flow, start);
    }
}

json_t *flow_read(int dir, const struct run_id *id)
{
    AUTO_BUF struct buf starts = {0};
    AUTO_BUF struct buf text = {0};
    /* The starts come first, because they are emptied just after the record that has them is in place. */
    if ((read_file(dir, FLOW_STARTS_FILE, &starts, (size_t)1 << 30) < 0 && errno != ENOENT) ||
        read_file(dir, FLOW_FILE, &text, (size_t)1 << 30) < 0) {
        fail_errno("cannot read the record of flow %s", id->text);
        return NULL;
    }
    json_auto_t *flow = json_parse_object(buf_text(&text), text.length);
    if (json_get_number(flow, "format") == FLOW_FORMAT) {
        note_starts(flow, &starts);
        return TAKE(flow);
    }
    fail("the record of flow %s is damaged, or has a format that this cordon does not know", id->text);
    return NULL;
}

void flow_note_run(json_t *entry, const struct record *record)
{
    bool can_leave = record->gate != GATE_NONE;
    json_set_text(entry, "id", record->id.text);
    json_object_set_new(entry, "has_results", json_boolean(faccessat(record->dir, "out", F_OK, 0) == 0));
    json_set_text(entry, "outcome", outcome_name(record->outcome));
    json_set_text(entry, "reason", record->reason);
    json_set_text(entry, "checks", record->checks);
    if (record->outcome == OUTCOME_FAILED && !record->reason)
        json_object_set_new(entry, "reason",
                            json_sprintf("it exited with status %d", record->exit_code.value));
    json_set_number(entry, "pending_files",
                    can_leave && record->changeset.state == CHANGES_PENDING ? record->changeset.files : 0);
}

static void add_gap(json_t *gaps, const json_t *stage, const json_t *entry, const char *why, uint64_t count)
{
    json_array_append_new(gaps,
                          json_pack("{s:O?, s:O?, s:O?, s:s, s:I}", "stage", json_object_get(stage, "name"),
                                    "item", json_object_get(entry, "item"), "run",
                                    json_object_get(entry, "id"), "why", why, "count", (json_int_t)count));
}

/* In a record from version 0.1.0, only the words have the count. */
static uint64_t count_left_out(const json_t *entry)
{
    const char *rest =
        json_get_text(entry, "item") ? NULL : after_prefix(json_get_text_or_empty(entry, "why"), "and ");
    return json_get_number(entry, "count") ?: rest ? strtoull(rest, NULL, 10) : 1;
}

uint64_t flow_count_gaps(const json_t *gaps, size_t first)
{
    uint64_t count = 0;
    for (size_t i = first; i < json_array_size(gaps); i++)
        count += json_get_number(json_array_get(gaps, i), "count");
    return count;
}

static bool has_completed(const json_t *run)
{
    return streq(json_get_text_or_empty(run, "outcome"), outcome_name(OUTCOME_COMPLETED));
}

static const char *why_unfinished(const json_t *run)
{
    const char *outcome = json_get_text_or_empty(run, "outcome");
    return json_get_text(run, "reason")
               ?: !json_get_text(run, "id")                  ? "it has not started"
              : streq(outcome, outcome_name(OUTCOME_LOST))   ? "its supervisor died"
              : streq(outcome, outcome_name(OUTCOME_KILLED)) ? "it was ended with the kill switch"
                                                             : "it has not finished";
}

void flow_list_gaps(const json_t *stage, json_t *gaps)
{
    size_t index;
    const json_t *entry;
    json_array_foreach (json_object_get(stage, "runs"), index, entry)
        if (!has_completed(entry))
            add_gap(gaps, stage, entry, why_unfinished(entry), 1);
    json_array_foreach (json_object_get(stage, "left_out"), index, entry)
        add_gap(gaps, stage, entry, json_get_text_or_empty(entry, "why"), count_left_out(entry));
    if (json_get_text(stage, "waits_for")) {
        AUTO_FREE char *why =
            xformat("whatever is still to come from stage %s", json_get_text(stage, "waits_for"));
        add_gap(gaps, stage, NULL, why, 0);
    }
}

void flow_summarize(json_t *flow, const struct shared_budget *shared_budget, uint64_t wall_time)
{
    json_t *gaps = json_array(), *pending = json_array();
    size_t index, place;
    const json_t *stage, *run;
    json_array_foreach (json_object_get(flow, "stages"), index, stage) {
        flow_list_gaps(stage, gaps);
        json_array_foreach (json_object_get(stage, "runs"), place, run)
            if (has_completed(run) && json_get_number(run, "pending_files"))
                json_array_append(pending, json_object_get(run, "id"));
    }
    json_object_set_new(flow, "not_examined", gaps);
    json_set_number(flow, "not_examined_count", flow_count_gaps(gaps, 0));
    json_object_set_new(flow, "pending", pending);
    bool is_over = !streq(json_get_text_or_empty(flow, "outcome"), outcome_name(OUTCOME_RUNNING));
    json_object_set_new(flow, "usage", flow_usage(shared_budget, is_over, wall_time));
}

json_t *flow_usage(const struct shared_budget *shared_budget, bool with_reserved, uint64_t wall_time)
{
    struct amount spent = shared_budget_total(shared_budget, with_reserved);
    return json_pack(
        "{s:o, s:I, s:I, s:o, s:o}", "wall_time", amount_to_json(LIMIT_WALL_TIME, wall_time), "requests",
        (json_int_t)shared_budget->requests.used, "tool_calls", (json_int_t)shared_budget->tool_calls.used,
        "tokens", amount_to_json(LIMIT_TOKENS, spent.tokens), "cost",
        amount_to_json(LIMIT_COST, shared_budget_has_unpriced(shared_budget) ? UNLIMITED : spent.cost));
}

/* A run that has since been removed stays as the flow last saw it, with nothing left to apply. */
static void refresh_runs(const struct state *state, const json_t *stage)
{
    size_t index;
    json_t *entry;
    json_array_foreach (json_object_get(stage, "runs"), index, entry) {
        AUTO_RECORD struct record record = RECORD_CLOSED;
        struct run_id id;
        if (run_id_parse(json_get_text_or_empty(entry, "id"), &id) && record_open(&record, state, &id) == 0)
            flow_note_run(entry, &record);
        else
            json_set_number(entry, "pending_files", 0);
    }
}

json_t *flow_load(const struct state *state, const struct run_id *id)
{
    AUTO_CLOSE int dir = flow_open_directory(state, id);
    AUTO_CLOSE int note = live_open(state, id);
    /* Asked first, since the record of a flow that has no process has had its last word. */
    bool has_process = note >= 0 && live_supervisor(note, NULL);
    json_auto_t *flow = dir < 0 ? NULL : flow_read(dir, id);
    AUTO_CLOSE int file = flow ? openat(dir, SHARED_BUDGET_FILE, O_RDONLY | O_CLOEXEC) : -1;
    AUTO(shared_budget_unmap)
    struct shared_budget *shared_budget = flow ? shared_budget_map(file, false) : NULL;
    if (!shared_budget)
        return NULL;
    struct live_note contents = live_read(note);
    if (streq(json_get_text_or_empty(flow, "outcome"), outcome_name(OUTCOME_RUNNING)) &&
        (!has_process || contents.kill.kind)) {
        json_set_text(flow, "outcome", FLOW_INCOMPLETE);
        json_set_text(flow, "reason",
                      contents.kill.kind ? "it was ended with the kill switch" : "its process died");
    }
    size_t index;
    const json_t *stage;
    json_array_foreach (json_object_get(flow, "stages"), index, stage)
        refresh_runs(state, stage);
    flow_summarize(
        flow, shared_budget,
        amount_from_json(LIMIT_WALL_TIME, json_object_get(json_object_get(flow, "usage"), "wall_time")));
    json_object_del(flow, "attempts");
    return TAKE(flow);
}

int flow_list(const struct state *state, const char *project, json_t *flows)
{
    AUTO_STRV struct strv ids = {0};
    if (list_ids(state, &ids) < 0)
        return -1;
    STRV_FOR_EACH (text, &ids) {
        struct run_id id;
        if (!run_id_parse(*text, &id))
            continue;
        json_auto_t *flow = flow_load(state, &id);
        if (!flow && last_error()->code != ENOENT)
            error_print();
        AUTO_FREE char *its_project = json_get_bytes(flow, "project");
        if (!its_project || (project && !streq(its_project, project)))
            continue;
        size_t place = 0;
        while (json_get_number(json_array_get(flows, place), "started_ns") >
               json_get_number(flow, "started_ns"))
            place++;
        json_array_insert(flows, place, flow);
    }
    return 0;
}

void flow_list_projects(const json_t *flow, struct strv *projects)
{
    const json_t *entries = json_object_get(flow, "projects");
    for (size_t i = 0; i < (json_array_size(entries) ?: 1); i++) {
        const json_t *entry = json_array_get(entries, i);
        strv_take(projects, json_get_bytes(entry ?: flow, entry ? "path" : "project") ?: xstrdup(""));
        strv_add(projects, json_get_text_or_empty(entry, "label"));
    }
}
