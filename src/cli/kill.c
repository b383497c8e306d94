#include "cli/cli.h"

#include "run/kill.h"

#include <stdio.h>

static const struct option_row options[] = {OPTION_JSON, OPTIONS_END};

static int kill_one(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    struct run_id id;
    int killed = find_run(arguments, &state, &id) < 0 ? -1 : kill_run(&state, &id);
    if (killed < 0)
        return -1;
    json_auto_t *json = killed ? json_pack("{s:[s]}", "killed", id.text) : json_pack("{s:[]}", "killed");
    if (argument(arguments, "json"))
        json_print(json);
    else
        printf(killed ? "Killed run %s.\n" : "Run %s was already over.\n", id.text);
    return 0;
}

const struct command command_kill = {"kill", "RUN",   "End a run at once, and keep its changes", options, 1,
                                     1,      kill_one};
