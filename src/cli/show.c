#include "cli/cli.h"

#include "common/base/text.h"
#include "features/flow/summary.h"
#include "trusted/finalize/finalize.h"
#include "trusted/record/flow.h"
#include "trusted/record/record_json.h"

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

static void print_list(const char *label, const struct strv *items)
{
    AUTO_FREE char *text = strv_join(items, ", ");
    print_line(label, text);
}

static void print_outcome(const struct record *record)
{
    AUTO_BUF struct buf text = {0};
    buf_puts(&text, outcome_name(record->outcome));
    if (record->exit_code.is_known)
        buf_printf(&text, " (exit status %d)", record->exit_code.value);
    if (record->reason)
        buf_printf(&text, ": %s", record->reason);
    print_line("outcome", text.data);
}

static void print_changes(const struct record_changes *changes)
{
    if (changes->state == CHANGES_UNCOLLECTED)
        return;
    AUTO_FREE char *text = xformat("%ju file%s, %s", (uintmax_t)changes->files, plural(changes->files),
                                   changes_state_name(changes->state));
    print_line("changes", changes->state == CHANGES_EMPTY ? "none" : text);
    print_line("changeset", changes->digest.text);
}

static void print_usage(const struct record *record)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        const struct limit_info *row = &limit_table[limit];
        uint64_t used = record->usage.of[limit], allowed = record->limits.of[limit];
        AUTO_BUF struct buf text = {0};
        if (used != UNLIMITED)
            buf_printf(&text, "%s%s", units_format(row->unit, used).text, allowed != UNLIMITED ? " of " : "");
        if (allowed != UNLIMITED)
            buf_printf(&text, "%s%s", used == UNLIMITED ? "at most " : "",
                       units_format(row->unit, allowed).text);
        if (record->enforced_by[limit])
            buf_printf(&text, " (%s)", record->enforced_by[limit]);
        print_line(row->name, text.data);
    }
}

static void print_origin(json_t *origin)
{
    AUTO_BUF struct buf text = {0};
    const char *key;
    json_t *value;
    json_object_foreach (origin, key, value)
        if (json_is_string(value))
            buf_printf(&text, text.length ? ", %s %s" : "%.0s%s", key, json_string_value(value));
    print_line("origin", text.data);
}

static void print_record(const struct record *record)
{
    AUTO_FREE char *command = text_shell_command(&record->command);
    print_line("run", record->id.text);
    print_outcome(record);
    print_line("command", command);
    print_line("name", record->name);
    print_line("from", record->from);
    print_line("project", record->project);
    print_origin(record->origin);
    print_line("started", record->started);
    print_line("ended", record->ended);
    print_line("role", record->role);
    print_line("principal", record->principal);
    print_line("capability", choice_table[CHOICE_CAPABILITY].values[record->capability]);
    print_line("isolation", choice_table[CHOICE_ISOLATION].values[record->isolation]);
    print_line("gate", choice_table[CHOICE_GATE].values[record->gate]);
    print_line("policy_file", record->policy_file);
    print_line("flow", record->flow.id);
    print_line("stage", record->flow.stage);
    print_changes(&record->changeset);
    print_usage(record);
    print_line("audit head", record->audit.head.text);
    print_list("models", &record->models);
    print_list("services", &record->services);
    print_list("hidden", &record->hidden);
    print_list("hidden_outside", &record->hidden_outside);
    print_list("scrubbed", &record->scrubbed);
    print_list("layers", &record->layers);
    print_list("layers_dropped", &record->layers_dropped);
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
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_RECORD struct record record = RECORD_CLOSED;
    struct run_id id;
    int is_flow = find_run_or_flow(arguments, &state, &id);
    if (is_flow)
        return is_flow < 0 ? -1 : show_flow(&state, &id, argument(arguments, "json") != NULL);
    finalize_sweep(&state, FINALIZE_IN_PASSING);
    if (record_open(&record, &state, &id) < 0)
        return -1;
    if (argument(arguments, "json")) {
        json_auto_t *json = record_to_json(&record);
        json_print(json);
    } else {
        print_record(&record);
    }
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
    .max_operands = 1,
    .run = show,
    .examples = examples,
};
