#include "record/flow.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/error.h"
#include "record/live.h"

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

json_t *flow_read(int dir, const struct run_id *id)
{
    AUTO_BUF struct buf text = {0};
    if (read_file(dir, FLOW_FILE, &text, (size_t)1 << 30) < 0) {
        fail_errno("cannot read the record of flow %s", id->text);
        return NULL;
    }
    json_auto_t *flow = json_parse_object(buf_text(&text), text.length);
    if (json_get_number(flow, "format") == FLOW_FORMAT)
        return TAKE(flow);
    fail("the record of flow %s is damaged, or has a format that this cordon does not know", id->text);
    return NULL;
}

void flow_note_run(json_t *entry, const struct record *record)
{
    const json_t *changeset = json_object_get(record->json, "changeset");
    bool can_leave = !streq(json_get_text_or_empty(record->json, "gate"), "none");
    json_set_text(entry, "id", record->id.text);
    json_object_set_new(entry, "has_results", json_boolean(faccessat(record->dir, "out", F_OK, 0) == 0));
    json_set_text(entry, "outcome", json_get_text(record->json, "outcome"));
    json_set_text(entry, "reason", json_get_text(record->json, "reason"));
    if (record_has_outcome(record, OUTCOME_FAILED))
        json_object_set_new(
            entry, "reason",
            json_sprintf("it exited with status %d", (int)json_get_number(record->json, "exit_code")));
    json_set_number(entry, "pending_files",
                    can_leave && streq(record_changes_state(record), "pending")
                        ? json_get_number(changeset, "files")
                        : 0);
}

static void add_gap(json_t *gaps, const json_t *stage, const json_t *entry, const char *why)
{
    json_array_append_new(gaps, json_pack("{s:O?, s:O?, s:O?, s:s}", "stage", json_object_get(stage, "name"),
                                          "item", json_object_get(entry, "item"), "run",
                                          json_object_get(entry, "id"), "why", why));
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
            add_gap(gaps, stage, entry, why_unfinished(entry));
    json_array_foreach (json_object_get(stage, "left_out"), index, entry)
        add_gap(gaps, stage, entry, json_get_text_or_empty(entry, "why"));
    if (json_get_text(stage, "waits_for")) {
        AUTO_FREE char *why =
            xformat("whatever is still to come from stage %s", json_get_text(stage, "waits_for"));
        add_gap(gaps, stage, NULL, why);
    }
}

void flow_summarize(json_t *flow, const struct purse *purse, uint64_t wall_time)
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
    json_object_set_new(flow, "pending", pending);
    bool is_over = !streq(json_get_text_or_empty(flow, "outcome"), outcome_name(OUTCOME_RUNNING));
    json_object_set_new(flow, "usage", flow_usage(purse, is_over, wall_time));
}

json_t *flow_usage(const struct purse *purse, bool with_reserved, uint64_t wall_time)
{
    struct amount spent = purse_total(purse, with_reserved);
    return json_pack("{s:o, s:o, s:o}", "wall_time", amount_to_json(LIMIT_WALL_TIME, wall_time), "tokens",
                     amount_to_json(LIMIT_TOKENS, spent.tokens), "cost",
                     amount_to_json(LIMIT_COST, purse_has_unpriced(purse) ? UNLIMITED : spent.cost));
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
    AUTO_CLOSE int file = flow ? openat(dir, PURSE_FILE, O_RDONLY | O_CLOEXEC) : -1;
    AUTO(purse_unmap) struct purse *purse = flow ? purse_map(file, false) : NULL;
    if (!purse)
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
        flow, purse,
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
