/* cordon: picks the command, and prints its error. */
#include "cli/cli.h"

#include "base/fd.h"
#include "base/text.h"
#include "cli/complete.h"
#include "cli/describe.h"

#include <stdio.h>

static const struct command *const commands[] = {
    &command_run,       &command_exec,    &command_flow,     &command_ps,      &command_show,
    &command_log,       &command_report,  &command_diff,     &command_apply,   &command_publish,
    &command_discard,   &command_out,     &command_kill,     &command_halt,    &command_unhalt,
    &command_approvals, &command_approve, &command_deny,     &command_prepare, &command_snapshots,
    &command_init,      &command_trust,   &command_explain,  &command_lint,    &command_verify,
    &command_gc,        &command_doctor,  &command_selftest,
};

static void print_help(FILE *to)
{
    fputs("cordon runs an AI agent so that it can work freely and cannot do harm.\n\n"
          "    cordon run -- claude -p \"fix the overflow in parse.c\" --dangerously-skip-permissions\n"
          "    cordon diff\n"
          "    cordon apply\n\nCommands:\n",
          to);
    FOR_EACH (command, commands)
        fprintf(to, "  %-9s %s\n", (*command)->name, (*command)->summary);
    fputs("\nRUN is an id, a unique prefix or a name. For more: cordon COMMAND --help, or man cordon\n", to);
}

static const struct command *find_command(const char *name)
{
    struct suggestion suggestion = {.word = name};
    FOR_EACH (command, commands) {
        if (streq((*command)->name, name))
            return *command;
        suggestion_offer(&suggestion, (*command)->name);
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
    bool wants_help = streq(*words, "help") || streq(*words, "--help") || streq(*words, "-h");
    if (streq(*words, "--version")) {
        puts("cordon " CORDON_VERSION);
        return 0;
    }
    if (streq(*words, "__complete"))
        return complete(commands, COUNT(commands), words + 1);
    if (streq(*words, "__describe"))
        return describe_commands(commands, COUNT(commands));
    if (wants_help && !words[1]) {
        print_help(stdout);
        return 0;
    }
    const struct command *command = find_command(words[wants_help]);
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
