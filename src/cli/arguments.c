#include "cli/cli.h"

#include "common/base/text.h"
#include "trusted/record/flow.h"
#include "trusted/record/index.h"
#include "trusted/workspace/project.h"

#include <stdio.h>
#include <unistd.h>

const char *argument(const struct arguments *arguments, const char *name)
{
    for (size_t i = 0; i < arguments->options.count; i += 2)
        if (streq(arguments->options.items[i], name))
            return arguments->options.items[i + 1];
    return NULL;
}

static const struct option_row *find_option(const struct command *command, const char *word)
{
    AUTO_FREE char *name = xstrndup(word, strcspn(word, "="));
    struct suggestion suggestion = {.word = name + strspn(name, "-")};
    for (const struct option_row *row = command->options; row->name; row++) {
        if (after_prefix(name, "--") && streq(name + 2, row->name))
            return row;
        suggestion_offer(&suggestion, row->name);
    }
    fail("'cordon %s' has no option %s", command->name, name);
    if (suggestion.best)
        fail_remedy("Did you mean --%s?", suggestion.best);
    else
        fail_remedy("See: cordon %s --help", command->name);
    return NULL;
}

/* Parses the option at the start of `words`. Returns how many words it used, or -1. */
static int parse_option(struct arguments *arguments, const struct command *command, char *const *words)
{
    const struct option_row *row = find_option(command, words[0]);
    if (!row)
        return -1;
    const char *equals = strchr(words[0], '=');
    const char *value = row->value ? words[1] : "";
    if (equals)
        value = equals + 1;
    if (!row->value && equals)
        return fail("--%s takes no value", row->name);
    if (!value || (!equals && streq(value, "--")))
        return fail("--%s needs a value: --%s %s", row->name, row->name, row->value);
    if (row->value && !row->repeats && argument(arguments, row->name))
        return fail("--%s is given twice", row->name);
    strv_add(&arguments->options, row->name);
    strv_add(&arguments->options, value);
    return row->value && !equals ? 2 : 1;
}

int arguments_parse(struct arguments *arguments, const struct command *command, char *const *argv)
{
    for (bool options_ended = false; *argv;) {
        int used = 1;
        if (options_ended || (*argv)[0] != '-' || (*argv)[1] == '\0') {
            strv_add(&arguments->operands, *argv);
            options_ended |=
                command->max_operands == SIZE_MAX && arguments->operands.count >= command->min_operands;
        } else if (streq(*argv, "--")) {
            options_ended = true;
        } else if (streq(*argv, "--help") || streq(*argv, "-h")) {
            return 1;
        } else {
            used = parse_option(arguments, command, argv);
            if (used < 0)
                return -1;
        }
        argv += used;
    }
    size_t count = arguments->operands.count;
    if (count > command->max_operands)
        fail("'cordon %s' did not expect '%s'", command->name,
             arguments->operands.items[command->max_operands]);
    else if (count < command->min_operands)
        fail("'cordon %s' needs %s", command->name, command->operands);
    else
        return 0;
    return fail_remedy("See: cordon %s --help", command->name);
}

void print_command_help(const struct command *command)
{
    printf("Usage: cordon %s [OPTIONS] %s\n\n%s.\n", command->name, command->operands, command->summary);
    if (command->options->name)
        fputs("\nOptions:\n", stdout);
    for (const struct option_row *row = command->options; row->name; row++) {
        AUTO_FREE char *form = xformat("--%s %s", row->name, row->value ?: "");
        printf("  %-24s %s\n", form, row->help);
    }
    fputs("\nExamples:\n", stdout);
    for (const struct example *example = command->examples; example->line; example++)
        printf("  # %s\n  %s\n", example->help, example->line);
}

static int find_only_run(const struct arguments *arguments, struct state *state, struct run_id *id)
{
    if (state_open(state) < 0)
        return -1;
    if (arguments->operands.count)
        return index_resolve(state, arguments->operands.items[0], id);
    AUTO_PROJECT struct project project = {0};
    return project_find(&project) < 0 ? -1 : index_latest(state, project.path, id);
}

int find_flow(const struct state *state, const char *text, struct run_id *id)
{
    AUTO_PROJECT struct project project = {0};
    json_auto_t *flows = json_array();
    int result = flow_resolve(state, text, id);
    if (result == 0 || last_error()->code != ENOENT)
        return result;
    if (project_find(&project) == 0)
        flow_list(state, project.path, flows);
    AUTO_STRV struct strv named = {0};
    AUTO_STRV struct strv running = {0};
    size_t index;
    const json_t *flow;
    json_array_foreach (flows, index, flow) {
        bool is_running = streq(json_get_text_or_empty(flow, "outcome"), outcome_name(OUTCOME_RUNNING));
        if (streq(json_get_text_or_empty(flow, "name"), text))
            strv_add(is_running ? &running : &named, json_get_text_or_empty(flow, "id"));
    }
    if (running.count > 1) {
        AUTO_FREE char *ids = strv_join(&running, " ");
        fail("%zu flows named %s are going", running.count, text);
        return fail_remedy("Give the id of one: %s", ids);
    }
    const struct strv *best = running.count ? &running : &named;
    if (best->count && run_id_parse(best->items[0], id))
        return 0;
    last_error()->code = ENOENT;
    return -1;
}

/* Runs are tried first, so that a run's name or prefix keeps its meaning whatever flows there are. */
int find_run_or_flow(const struct arguments *arguments, struct state *state, struct run_id *id)
{
    if (find_only_run(arguments, state, id) == 0)
        return 0;
    struct error why = *last_error();
    if (state->fd >= 0 && arguments->operands.count && why.code == ENOENT &&
        find_flow(state, arguments->operands.items[0], id) == 0)
        return 1;
    if (last_error()->code == ENOENT)
        error_restore(&why);
    return -1;
}

int find_run(const struct arguments *arguments, struct state *state, struct run_id *id)
{
    int is_flow = find_run_or_flow(arguments, state, id);
    if (is_flow <= 0)
        return is_flow;
    fail("'%s' is a flow, and this command takes one run", arguments->operands.items[0]);
    return fail_remedy("See its runs with: cordon ps, or cordon show %s --json", id->text);
}

int open_project(struct project *project, struct state *state)
{
    AUTO_FREE char *path = state_locate();
    if (!path || project_find(project) < 0 || project_check(project, path) < 0)
        return -1;
    return state_open(state);
}

int confirm(const char *question)
{
    char answer[16] = "";
    if (!isatty(STDIN_FILENO)) {
        fail("there is no terminal to ask on");
        return fail_remedy("If you mean it, add --yes.");
    }
    fprintf(stderr, "%s [y/N] ", question);
    if (!fgets(answer, sizeof answer, stdin) || (*answer != 'y' && *answer != 'Y'))
        return fail("the answer was no");
    return 0;
}

void print_visible(const char *text)
{
    AUTO_BUF struct buf visible = {0};
    text_add_visible(&visible, text, strlen(text), 0);
    fputs(buf_text(&visible), stdout);
}

int check_is_file_name(const char *operand)
{
    if (!streq(operand, "-"))
        return 0;
    fail("'-' does not stand for a stream in this command");
    return fail_remedy("Name a file. For one that is called -, write ./-");
}

void say_paths(const char *what, const struct strv *paths)
{
    enum {
        MAX_SHOWN = 10
    };
    AUTO_BUF struct buf list = {0};
    for (size_t i = 0; i < paths->count && i < MAX_SHOWN; i++) {
        buf_putc(&list, ' ');
        text_add_shell_word(&list, paths->items[i]);
    }
    if (paths->count)
        say("%s:%s%s", what, list.data, paths->count > MAX_SHOWN ? " ..." : "");
}
