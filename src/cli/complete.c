/* Works out, from a command's rows, what the word being typed is. */
#include "cli/complete.h"

#include "cli/completions.h"

#include <ctype.h>

static const struct option_row *row_for(const struct command *command, const char *word)
{
    const char *name = after_prefix(word, "--");
    size_t length = name ? strcspn(name, "=") : 0;
    for (const struct option_row *row = command->options; name && row->name; row++)
        if (strlen(row->name) == length && strncmp(row->name, name, length) == 0)
            return row;
    return NULL;
}

struct parse_state {
    struct arguments given;
    const struct option_row *awaited; /* the option whose value comes next */
    bool options_ended;
};

/* Unlike arguments_parse, it passes over mistakes, and may stop between an option and its value. */
static void take_word(struct parse_state *parsed, const struct command *command, const char *word)
{
    const struct option_row *row = parsed->awaited;
    const char *value = word;
    parsed->awaited = NULL;
    if (row) {
        /* The word is its value. */
    } else if (parsed->options_ended || word[0] != '-' || word[1] == '\0') {
        strv_add(&parsed->given.operands, word);
        parsed->options_ended |=
            command->max_operands == SIZE_MAX && parsed->given.operands.count >= command->min_operands;
    } else if (streq(word, "--")) {
        parsed->options_ended = true;
    } else {
        row = row_for(command, word);
        value = strchr(word, '=') ? strchr(word, '=') + 1 : "";
        if (row && row->value && !strchr(word, '='))
            parsed->awaited = TAKE(row);
    }
    if (row) {
        strv_add(&parsed->given.options, row->name);
        strv_add(&parsed->given.options, value);
    }
}

static void complete_options(struct completions *completions, const struct command *command)
{
    for (const struct option_row *row = command->options; row->name; row++) {
        AUTO_FREE char *word = xformat("--%s", row->name);
        if (row->repeats || !argument(completions->given, row->name))
            completion_add(completions, word, row->help);
    }
    completion_add(completions, "--help", "Print the options, and examples");
}

/* `form` is one way to give the operands, such as "export [SNAPSHOT] FILE". */
static void complete_from_form(struct completions *completions, const struct command *command,
                               const char *form)
{
    AUTO_STRV struct strv parts = {0};
    char *const *given = completions->given->operands.items;
    strv_split(&parts, form, " ");
    STRV_FOR_EACH (part, &parts) {
        bool is_optional = **part == '[';
        AUTO_FREE char *name = xstrndup(*part + is_optional, strcspn(*part + is_optional, "]."));
        if (*name == '-')
            continue;
        if (given && *given && streq(*given, "--"))
            given++;
        if (given && *given) {
            if (islower((unsigned char)*name) && !streq(name, *given))
                return;
            if (streq(name, "COMMAND"))
                completions->kind = "files";
            given++;
            continue;
        }
        size_t before = completions->lines.length;
        completion_add_values(completions, command->name, name);
        if (!is_optional || islower((unsigned char)*name) || completions->lines.length > before)
            return;
    }
}

static void complete_operand(struct completions *completions, const struct command *command)
{
    AUTO_STRV struct strv forms = {0};
    strv_split(&forms, command->operands, "|");
    STRV_FOR_EACH (form, &forms)
        complete_from_form(completions, command, *form);
}

static void complete_arguments(struct completions *completions, const struct command *command,
                               struct parse_state *parsed, char *const *words)
{
    completions->command = command->name;
    for (; words[1]; words++)
        take_word(parsed, command, *words);
    const struct option_row *row = parsed->awaited;
    if (!row && !parsed->options_ended && **words == '-') {
        const char *equals = strchr(*words, '=');
        if (!equals) {
            complete_options(completions, command);
            return;
        }
        completions->kept = (size_t)(equals + 1 - *words);
        row = row_for(command, *words);
    } else if (!row) {
        complete_operand(completions, command);
    }
    if (row && row->value)
        completion_add_values(completions, row->name, row->value);
}

int complete(const struct command *const *commands, size_t count, char *const *words)
{
    static struct parse_state parsed;
    static struct completions completions = {.kind = "words", .given = &parsed.given};
    if (!*words)
        return fail("'cordon __complete' needs the words to complete");
    for (char *const *word = words; *word; word++)
        completions.typed = *word;
    bool names_command = !words[1] || (streq(*words, "help") && !words[2]);
    for (size_t i = 0; i < count; i++) {
        if (names_command)
            completion_add(&completions, commands[i]->name, commands[i]->summary);
        else if (streq(*words, commands[i]->name))
            complete_arguments(&completions, commands[i], &parsed, words + 1);
    }
    if (!words[1])
        completion_add(&completions, "help", "Print a command's options, and examples");
    if (!words[1] && **words == '-') {
        completion_add(&completions, "--help", "List the commands");
        completion_add(&completions, "--version", "Print the version");
    }
    completions_print(&completions);
    return 0;
}
