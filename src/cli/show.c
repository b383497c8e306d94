#include "cli/cli.h"

#include "base/text.h"
#include "flow/summary.h"
#include "record/flow.h"
#include "run/settle.h"

#include <stdio.h>

static const struct option_row options[] = {OPTION_JSON, OPTIONS_END};

static void print_line(const char *label, const char *text)
{
    if (!text || !*text)
        return;
    printf("%-18s", label);
    print_visible(text);
    putchar('\n');
}

static void print_list(const json_t *run, const char *key)
{
    AUTO_STRV struct strv items = {0};
    json_get_strv(run, key, &items);
    AUTO_FREE char *text = streq(key, "command") ? text_shell_command(&items) : strv_join(&items, ", ");
    print_line(key, text);
}

static void print_outcome(const json_t *run)
{
    AUTO_BUF struct buf text = {0};
    buf_puts(&text, json_get_text_or_empty(run, "outcome"));
    if (json_is_integer(json_object_get(run, "exit_code")))
        buf_printf(&text, " (exit status %ju)", (uintmax_t)json_get_number(run, "exit_code"));
    if (json_get_text(run, "reason"))
        buf_printf(&text, ": %s", json_get_text(run, "reason"));
    print_line("outcome", text.data);
}

static void print_changes(const json_t *changeset)
{
    if (!json_is_object(changeset))
        return;
    uint64_t files = json_get_number(changeset, "files");
    AUTO_FREE char *text = xformat("%ju file%s, %s", (uintmax_t)files, plural(files),
                                   json_get_text_or_empty(changeset, "state"));
    print_line("changes", streq(json_get_text_or_empty(changeset, "state"), "empty") ? "none" : text);
    print_line("changeset", json_get_text(changeset, "digest"));
}

static void print_usage(const json_t *run)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        const struct limit_info *row = &limit_table[limit];
        uint64_t used = amount_from_json(limit, json_object_get(json_object_get(run, "usage"), row->name));
        uint64_t allowed =
            amount_from_json(limit, json_object_get(json_object_get(run, "limits"), row->name));
        AUTO_BUF struct buf text = {0};
        if (used != UNLIMITED)
            buf_printf(&text, "%s%s", units_format(row->unit, used).text, allowed != UNLIMITED ? " of " : "");
        if (allowed != UNLIMITED)
            buf_printf(&text, "%s%s", used == UNLIMITED ? "at most " : "",
                       units_format(row->unit, allowed).text);
        const char *enforcer = json_get_text(json_object_get(run, "enforced_by"), row->name);
        if (enforcer)
            buf_printf(&text, " (%s)", enforcer);
        print_line(row->name, text.data);
    }
}

static int show_flow(const struct state *state, const struct run_id *id, bool as_json)
{
    json_auto_t *flow = flow_load(state, id);
    if (!flow)
        return -1;
    AUTO_FREE char *summary = flow_describe(flow);
    if (as_json)
        json_print(flow);
    else
        puts(summary);
    return 0;
}

static int show(const struct arguments *arguments)
{
    static const char *const plain[] = {"name",      "from", "project",    "started",
                                        "ended",     "role", "principal",  "capability",
                                        "isolation", "gate", "policy_file"};
    static const char *const lists[] = {"models", "services", "hidden", "layers", "layers_dropped"};
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_RECORD struct record record = RECORD_CLOSED;
    struct run_id id;
    int is_flow = find_run_or_flow(arguments, &state, &id);
    if (is_flow)
        return is_flow < 0 ? -1 : show_flow(&state, &id, argument(arguments, "json") != NULL);
    settle_sweep(&state, SETTLE_IN_PASSING);
    if (record_open(&record, &state, &id) < 0)
        return -1;
    if (argument(arguments, "json")) {
        json_print(record.json);
        return 0;
    }
    print_line("run", id.text);
    print_outcome(record.json);
    print_list(record.json, "command");
    FOR_EACH (key, plain)
        print_line(*key, json_get_text(record.json, *key));
    print_line("flow", json_get_text(json_object_get(record.json, "flow"), "id"));
    print_line("stage", json_get_text(json_object_get(record.json, "flow"), "stage"));
    print_changes(json_object_get(record.json, "changeset"));
    print_usage(record.json);
    print_line("audit head", json_get_text(json_object_get(record.json, "audit"), "head"));
    FOR_EACH (key, lists)
        print_list(record.json, *key);
    return 0;
}

static const struct example examples[] = {
    {"See how this project's latest run ended", "cordon show"},
    {"Print the whole record of the run named fix", "cordon show fix --json"},
    EXAMPLES_END,
};

const struct command command_show = {
    .name = "show",
    .operands = "[RUN]",
    .summary = "Print the record of a run or a flow",
    .options = options,
    .most_operands = 1,
    .run = show,
    .examples = examples,
};
