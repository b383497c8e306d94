/* Commands and their options, as tables. Validation, help, the manual and completion read the same rows. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"
#include "trusted/record/state.h"
#include "trusted/workspace/project.h"

struct option_row {
    const char *name;  /* without the dashes */
    const char *value; /* the name of its value, such as FILE; NULL if it takes none */
    const char *help;
    bool repeats;
};

#define OPTION_JSON                       \
    {                                     \
        "json", NULL, "Print JSON", false \
    }
#define OPTION_YES                       \
    {                                    \
        "yes", NULL, "Do not ask", false \
    }
#define OPTIONS_END             \
    {                           \
        NULL, NULL, NULL, false \
    }

struct example {
    const char *help;
    const char *line; /* for a shell */
};

#define EXAMPLES_END \
    {                \
        NULL, NULL   \
    }

struct arguments {
    struct strv options; /* pairs of items: a name, then its value, in the order given */
    struct strv operands;
};

struct command {
    const char *name;
    const char *operands; /* for help */
    const char *summary;
    const struct option_row *options;
    size_t min_operands, max_operands; /* with SIZE_MAX, options end at the last operand that is required */
    /* Returns the exit status, or -1. */
    int (*run)(const struct arguments *arguments);
    const struct example *examples;
};

extern const struct command command_run, command_ps, command_show, command_diff, command_apply,
    command_discard, command_kill, command_doctor, command_exec, command_log, command_verify, command_halt,
    command_unhalt, command_gc, command_init, command_trust, command_explain, command_out, command_sync,
    command_approvals, command_approve, command_deny, command_publish, command_lint, command_prepare,
    command_snapshots, command_selftest, command_report, command_flow, command_allow, command_revoke,
    command_attach, command_top, command_reproduce, command_findings, command_check, command_create,
    command_close, command_wait, command_cp, command_mcp, command_export, command_import;

/* Returns 1 if help was asked for. */
int arguments_parse(struct arguments *arguments, const struct command *command, char *const *argv);
/* An option's value, "" if it takes none, or NULL if it was not given. */
const char *argument(const struct arguments *arguments, const char *name);
void print_command_help(const struct command *command);

/* By id, or else by name in this project. Of several with that name, it takes the running one, or else the
 * latest. */
int find_flow(const struct state *state, const char *text, struct run_id *id);
/* Opens the state, and finds the run that the first operand names, else this project's latest. */
int find_run(const struct arguments *arguments, struct state *state, struct run_id *id);
/* The same, but the operand may name a flow. Returns 1 if it does. */
int find_run_or_flow(const struct arguments *arguments, struct state *state, struct run_id *id);
enum flow_runs {
    RUNS_ALL,
    RUNS_AS_LINES,     /* all, for a command that prints JSON Lines */
    RUNS_WITH_RESULTS, /* each gets a directory of its own below the second operand */
    RUNS_TO_REVIEW,
    RUNS_WITH_CHANGES,
};

/* Runs the command, or if the first operand names a flow, runs it for each such run and returns the worst
 * status. */
int for_run_or_flow(const struct arguments *arguments, int (*command)(const struct arguments *arguments),
                    enum flow_runs which);
/* Finds the project, refuses one that no run could use, and opens the state. */
int open_project(struct project *project, struct state *state);
/* Ends a sandbox from `create`, and returns the status that it ended with. */
int close_run(const struct arguments *arguments, const struct state *state, const struct run_id *id);
/* Says "what: PATH..." on stderr, with the first few paths; nothing if there are none. */
void say_paths(const char *what, const struct strv *paths);
/* Refuses "-", which would otherwise become a file's name. */
int check_is_file_name(const char *operand);
/* Asks on the terminal, and fails unless the answer is yes. */
int confirm(const char *question);
/* Prints text that may come from a sandbox, with control characters spelled out. */
void print_visible(const char *text);
