/* Works out, from a command's rows, what the word being typed is. */
#include "cli/complete.h"

#include "cli/offers.h"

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

struct progress {
    struct arguments given;
    const struct option_row *awaited; /* the option whose value comes next */
    bool options_ended;
};

/* Unlike arguments_parse, it passes over mistakes, and may stop between an option and its value. */
static void take_word(struct progress *progress, const struct command *command, const char *word)
{
    const struct option_row *row = progress->awaited;
    const char *value = word;
    progress->awaited = NULL;
    if (row) {
        /* The word is its value. */
    } else if (progress->options_ended || word[0] != '-' || word[1] == '\0') {
        strv_add(&progress->given.operands, word);
        progress->options_ended |= command->most_operands == SIZE_MAX;
    } else if (streq(word, "--")) {
        progress->options_ended = true;
    } else if ((row = row_for(command, word))) {
        value = strchr(word, '=') ? strchr(word, '=') + 1 : "";
        if (row->value && !strchr(word, '='))
            progress->awaited = TAKE(row);
    }
    if (row) {
        strv_add(&progress->given.options, row->name);
        strv_add(&progress->given.options, value);
    }
}

static void offer_options(struct offers *offers, const struct command *command)
{
    for (const struct option_row *row = command->options; row->name; row++) {
        AUTO_FREE char *word = xformat("--%s", row->name);
        if (row->repeats || !argument(offers->given, row->name))
            offer(offers, word, row->help);
    }
    offer(offers, "--help", "Print the options, and examples");
}

/* `form` is one way to give the operands, such as "export [SNAPSHOT] FILE". */
static void offer_from_form(struct offers *offers, const struct command *command, const char *form)
{
    AUTO_STRV struct strv parts = {0};
    char *const *given = offers->given->operands.items;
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
                offers->kind = "files";
            given++;
            continue;
        }
        size_t before = offers->lines.length;
        offer_values(offers, command->name, name);
        if (!is_optional || islower((unsigned char)*name) || offers->lines.length > before)
            return;
    }
}

static void offer_operand(struct offers *offers, const struct command *command)
{
    AUTO_STRV struct strv forms = {0};
    strv_split(&forms, command->operands, "|");
    STRV_FOR_EACH (form, &forms)
        offer_from_form(offers, command, *form);
}

static void offer_within(struct offers *offers, const struct command *command, struct progress *progress,
                         char *const *words)
{
    offers->command = command->name;
    for (; words[1]; words++)
        take_word(progress, command, *words);
    const struct option_row *row = progress->awaited;
    if (!row && !progress->options_ended && **words == '-') {
        const char *equals = strchr(*words, '=');
        if (!equals) {
            offer_options(offers, command);
            return;
        }
        offers->kept = (size_t)(equals + 1 - *words);
        row = row_for(command, *words);
    } else if (!row) {
        offer_operand(offers, command);
    }
    if (row && row->value)
        offer_values(offers, row->name, row->value);
}

int complete(const struct command *const *commands, size_t count, char *const *words)
{
    static struct progress progress;
    static struct offers offers = {.kind = "words", .given = &progress.given};
    if (!*words)
        return fail("'cordon __complete' needs the words to complete");
    for (char *const *word = words; *word; word++)
        offers.typed = *word;
    bool names_command = !words[1] || (streq(*words, "help") && !words[2]);
    for (size_t i = 0; i < count; i++) {
        if (names_command)
            offer(&offers, commands[i]->name, commands[i]->summary);
        else if (streq(*words, commands[i]->name))
            offer_within(&offers, commands[i], &progress, words + 1);
    }
    if (!words[1])
        offer(&offers, "help", "Print a command's options, and examples");
    if (!words[1] && **words == '-') {
        offer(&offers, "--help", "List the commands");
        offer(&offers, "--version", "Print the version");
    }
    offers_print(&offers);
    return 0;
}
