/* What `run` tells the user, on stderr. */
#include "run/run.h"

#include "base/text.h"

enum {
    LONGEST_COMMAND_SHOWN = 200
};

void run_print_banner(const struct run *run)
{
    const struct role *role = &run->options->policy.role;
    if (run->options->quiet)
        return;
    AUTO_FREE char *models = strv_join(&role->models, ", ");
    size_t hidden = json_array_size(json_object_get(run->record.json, "hidden"));
    AUTO_FREE char *secrets = hidden ? xformat("; %zu secret%s hidden", hidden, plural(hidden)) : xstrdup("");
    say("run %s: role default, isolation container, network %s%s, gate local%s", run->record.id.text,
        role->models.count ? "only to model " : "none", models, secrets);
}

static struct quantity used(const struct run *run, enum limit limit)
{
    return units_format(limit_table[limit].unit, run->meter.usage.of[limit]);
}

static void describe_usage(const struct run *run, struct buf *text)
{
    const struct gateway *gateway = &run->gateway;
    buf_printf(text, "\nIt used %s of CPU, %s of memory and %s of disk", used(run, LIMIT_CPU_TIME).text,
               used(run, LIMIT_MEMORY).text, used(run, LIMIT_DISK).text);
    if (gateway->requests)
        buf_printf(text, ", and made %ju request%s", (uintmax_t)gateway->requests, plural(gateway->requests));
    buf_putc(text, '.');
    if (gateway->refusals)
        buf_printf(text, "\nThe proxy refused %ju request%s. See: cordon log %s",
                   (uintmax_t)gateway->refusals, plural(gateway->refusals), run->record.id.text);
    if (*gateway->last_trouble.reason)
        buf_printf(text, "\nThe proxy reported: %s", gateway->last_trouble.reason);
}

static void describe_changes(const struct run *run, struct buf *text)
{
    const json_t *changeset = json_object_get(run->record.json, "changeset");
    uint64_t files = json_get_number(changeset, "files");
    if (!streq(json_get_text_or_empty(changeset, "state"), "pending"))
        return;
    if (files)
        buf_printf(text, "\n%ju changed file%s kept.", (uintmax_t)files, files == 1 ? " is" : "s are");
    else
        buf_puts(text, json_get_number(changeset, "directories")
                           ? "\nIts changes are kept."
                           : "\nIt changed only what cannot be applied.");
    buf_printf(text, " Review with: cordon diff %s", run->record.id.text);
}

static void describe_next_run(const struct run *run, struct buf *text)
{
    const struct limit_info *row = &limit_table[run->ending.limit];
    uint64_t allowed = run->limits.of[run->ending.limit];
    AUTO_STRV struct strv words = {0};
    strv_split(&words, "cordon run --from", " ");
    strv_add(&words, run->record.id.text);
    const struct strv *flags = &run->options->flags;
    for (size_t i = 0; i < flags->count; i += 2) {
        if (streq(flags->items[i], "--limit") && after_prefix(flags->items[i + 1], row->name))
            continue;
        strv_add(&words, flags->items[i]);
        strv_add(&words, flags->items[i + 1]);
    }
    if (allowed != UNLIMITED) {
        strv_add(&words, "--limit");
        strv_take(&words, xformat("%s=%s", row->name, units_format_word(row->unit, 2 * allowed).text));
    }
    AUTO_FREE char *start = text_shell_command(&words);
    AUTO_FREE char *command = text_shell_command(&run->options->command);
    buf_printf(text, "\nGo on with: %s -- %s", start,
               strlen(command) > LONGEST_COMMAND_SHOWN ? "..." : command);
}

void run_print_summary(const struct run *run)
{
    const struct ending *ending = &run->ending;
    const char *id = run->record.id.text;
    bool chosen = ending->outcome == OUTCOME_COMPLETED || ending->outcome == OUTCOME_FAILED;
    bool began = run->meter.usage.of[LIMIT_CPU_TIME] > 0;
    if (chosen && run->options->quiet)
        return;

    AUTO_BUF struct buf text = {0};
    if (ending->outcome == OUTCOME_COMPLETED)
        buf_printf(&text, "run %s completed in %s.", id, used(run, LIMIT_WALL_TIME).text);
    else if (ending->outcome == OUTCOME_FAILED)
        buf_printf(&text, "run %s failed with status %d after %s.", id, ending->status,
                   used(run, LIMIT_WALL_TIME).text);
    else if (ending->outcome == OUTCOME_ERROR && !began)
        buf_puts(&text, ending->why.message);
    else
        buf_printf(&text, "run %s stopped: %s. The work is not complete.", id, ending->why.message);
    if (!chosen && *ending->why.remedy)
        buf_printf(&text, "\n%s", ending->why.remedy);
    if (began)
        describe_usage(run, &text);
    describe_changes(run, &text);
    if (ending->outcome == OUTCOME_LIMIT)
        describe_next_run(run, &text);
    say("%s", text.data);
}
