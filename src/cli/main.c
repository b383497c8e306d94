/* cordon: picks the command, and prints its error. */
#include "cli/cli.h"

#include "cli/complete.h"
#include "cli/describe.h"
#include "common/base/fd.h"
#include "common/base/text.h"
#include "features/worker/worker.h"

#include <stdio.h>

#define MAX_GROUP_COMMANDS 9

/* Every command, under its heading in --help. The manual page and completion list them in this order too,
 * and docs/usage.md has the same groups. */
static const struct command_group {
    const char *heading;
    const struct command *commands[MAX_GROUP_COMMANDS]; /* unused places are NULL */
} groups[] = {
    {"Run an agent",
     {&command_run, &command_attach, &command_exec, &command_sync, &command_wait, &command_flow}},
    {"Serve a harness outside", {&command_create, &command_cp, &command_close, &command_mcp}},
    {"Review and take its work",
     {&command_diff, &command_check, &command_apply, &command_publish, &command_discard, &command_out,
      &command_export, &command_import}},
    {"Prove a bug", {&command_reproduce, &command_findings}},
    {"See what happened",
     {&command_top, &command_ps, &command_show, &command_log, &command_report, &command_verify}},
    {"Approve or stop",
     {&command_approvals, &command_approve, &command_deny, &command_allow, &command_revoke, &command_kill,
      &command_halt, &command_unhalt}},
    {"Set up a project, and check this host",
     {&command_init, &command_trust, &command_explain, &command_lint, &command_prepare, &command_snapshots,
      &command_doctor, &command_selftest, &command_gc}},
};

struct command_list {
    const struct command *items[COUNT(groups) * MAX_GROUP_COMMANDS];
    size_t count;
};

static struct command_list list_commands(void)
{
    struct command_list list = {0};
    FOR_EACH (group, groups) {
        for (size_t i = 0; i < MAX_GROUP_COMMANDS && group->commands[i]; i++)
            list.items[list.count++] = group->commands[i];
    }
    return list;
}

static void print_help(FILE *to)
{
    fputs("cordon runs an AI agent so that it can work freely and cannot do harm.\n\n"
          "    cordon run -- claude -p \"fix the overflow in parse.c\"\n"
          "    cordon diff\n"
          "    cordon apply\n\nCommands:\n",
          to);
    FOR_EACH (group, groups) {
        fprintf(to, "\n%s\n", group->heading);
        for (size_t i = 0; i < MAX_GROUP_COMMANDS && group->commands[i]; i++)
            fprintf(to, "  %-9s %s\n", group->commands[i]->name, group->commands[i]->summary);
    }
    fputs("\nRUN is an id, a unique prefix or a name. For more: cordon COMMAND --help, or man cordon\n", to);
}

static const struct command *find_command(const struct command_list *commands, const char *name)
{
    struct suggestion suggestion = {.word = name};
    for (size_t i = 0; i < commands->count; i++) {
        if (streq(commands->items[i]->name, name))
            return commands->items[i];
        suggestion_offer(&suggestion, commands->items[i]->name);
    }
    fail("there is no command '%s'", name);
    if (suggestion.best)
        fail_remedy("Did you mean '%s'?", suggestion.best);
    else
        fail_remedy("See: cordon --help");
    return NULL;
}

static int dispatch(char *const *words)
{
    static struct arguments arguments;
    const struct command_list commands = list_commands();
    bool wants_help = streq(*words, "help") || streq(*words, "--help") || streq(*words, "-h");
    if (streq(*words, "--version")) {
        puts("cordon " CORDON_VERSION);
        return 0;
    }
    if (streq(*words, "__complete"))
        return complete(commands.items, commands.count, words + 1);
    if (streq(*words, WORKER_COMMAND))
        return worker_main(words[1] ?: "");
    if (streq(*words, "__describe"))
        return describe_commands(commands.items, commands.count);
    if (wants_help && !words[1]) {
        print_help(stdout);
        return 0;
    }
    const struct command *command = find_command(&commands, words[wants_help]);
    int parsed = !command ? -1 : wants_help ? 1 : arguments_parse(&arguments, command, words + 1);
    if (parsed > 0)
        print_command_help(command);
    return parsed < 0 ? -1 : parsed > 0 ? 0 : command->run(&arguments);
}

int main(int argc, char **argv)
{
    if (ensure_standard_fds() < 0)
        return STATUS_ERROR;
    if (argc < 2) {
        print_help(stderr);
        return STATUS_ERROR;
    }
    int status = dispatch(argv + 1);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status >= 0)
        status = fail_errno("cannot write the output");
    if (status >= 0)
        return status;
    error_print();
    return STATUS_ERROR;
}
