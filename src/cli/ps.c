#include "cli/cli.h"

#include "base/text.h"
#include "base/units.h"
#include "record/approval.h"
#include "record/index.h"
#include "run/settle.h"

#include <stdio.h>

enum {
    RECENT = 10,
    COMMAND_WIDTH = 36,
};

static const struct option_row options[] = {
    {"all", NULL, "List every run, not only the live ones and the latest 10", false},
    OPTION_JSON,
    OPTIONS_END,
};

static void add_run(json_t *runs, const struct state *state, const struct run_id *id)
{
    AUTO_RECORD struct record record = RECORD_CLOSED;
    if (record_open(&record, state, id) == 0)
        json_array_append(runs, record.json);
    else if (last_error()->code != ENOENT)
        error_print();
}

/* Newest first. */
static int gather(json_t *runs, const struct state *state, bool all)
{
    AUTO_STRV struct strv live = {0};
    AUTO_STRV struct strv listed = {0};
    if (!all && live_list(state, &live) < 0)
        return -1;
    struct run_id id;
    AUTO_INDEX_WALK struct index_walk walk;
    index_walk_start(&walk, state);
    while ((all || json_array_size(runs) < RECENT) && index_walk_next(&walk, NULL, &id)) {
        add_run(runs, state, &id);
        strv_add(&listed, id.text);
    }
    STRV_FOR_EACH (name, &live)
        if (!strv_contains(&listed, *name) && run_id_parse(*name, &id) && live_is_supervised(state, &id))
            add_run(runs, state, &id);
    return 0;
}

#define ROW "%-12s  %-10s  %-9s  %-11s  %-11s  %-10s  %-9s  %-10s  %-10s  "

/* "used/allowed": for a live run what it has now, and otherwise its total or peak. */
static struct quantity against_limit(const json_t *run, enum limit limit)
{
    const struct limit_info *row = &limit_table[limit];
    const json_t *usage = json_object_get(run, "usage_now") ?: json_object_get(run, "usage");
    uint64_t used = amount_from_json(limit, json_object_get(usage, row->name));
    uint64_t allowed = amount_from_json(limit, json_object_get(json_object_get(run, "limits"), row->name));
    struct quantity cell;
    snprintf(cell.text, sizeof cell.text, "%s%s%s",
             used == UNLIMITED ? "-" : units_format_word(row->unit, used).text,
             allowed == UNLIMITED ? "" : "/",
             allowed == UNLIMITED ? "" : units_format_word(row->unit, allowed).text);
    return cell;
}

static void print_row(const json_t *run)
{
    AUTO_STRV struct strv words = {0};
    json_get_strv(run, "command", &words);
    AUTO_FREE char *command = text_shell_command(&words);
    size_t shown = strlen(command) > COMMAND_WIDTH ? COMMAND_WIDTH - 3 : strlen(command);
    while ((command[shown] & 0xc0) == 0x80)
        shown--;

    const json_t *changeset = json_object_get(run, "changeset");
    const char *state = json_get_text(changeset, "state")
                            ?: json_object_get(run, "usage_now") ? "empty"
                                                                 : "uncollected";
    AUTO_FREE char *changes = streq(state, "empty") ? xstrdup("-")
                              : streq(state, "pending")
                                  ? xformat("%ju pending", (uintmax_t)json_get_number(changeset, "files"))
                                  : xstrdup(state);
    AUTO_FREE char *line =
        xformat(ROW "%.*s%s", json_get_text_or_empty(run, "id"), json_get_text(run, "name") ?: json_get_text(json_object_get(run, "flow"), "stage") ?: "-",
                json_get_text_or_empty(run, "outcome"), against_limit(run, LIMIT_WALL_TIME).text,
                against_limit(run, LIMIT_CPU_TIME).text, against_limit(run, LIMIT_MEMORY).text,
                against_limit(run, LIMIT_PROCESSES).text, against_limit(run, LIMIT_DISK).text, changes,
                (int)shown, command, command[shown] ? "..." : "");
    print_visible(line);
    putchar('\n');
}

static int ps(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    json_auto_t *runs = json_array();
    if (state_open(&state) < 0)
        return -1;
    settle_sweep(&state, SETTLE_IN_PASSING);
    if (gather(runs, &state, argument(arguments, "all")) < 0)
        return -1;
    if (argument(arguments, "json")) {
        json_print(runs);
        return 0;
    }
    printf(ROW "COMMAND\n", "RUN", "NAME", "OUTCOME", "TIME", "CPU", "MEMORY", "PROCESSES", "DISK",
           "CHANGES");
    for (size_t i = 0; i < json_array_size(runs); i++)
        print_row(json_array_get(runs, i));
    json_auto_t *waiting = json_array();
    if (approvals_list(&state, waiting) == 0 && json_array_size(waiting) && fflush(stdout) == 0)
        say("run %s waits for your approval. See: cordon approvals",
            json_get_text_or_empty(json_array_get(waiting, 0), "run"));
    return 0;
}

static const struct example examples[] = {
    {"See what is going on", "cordon ps"},
    {"List every record, for a script", "cordon ps --all --json"},
    EXAMPLES_END,
};

const struct command command_ps = {
    .name = "ps",
    .operands = "",
    .summary = "List runs, newest first",
    .options = options,
    .run = ps,
    .examples = examples,
};
