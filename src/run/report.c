/* What `run` tells the user, on stderr. */
#include "run/run.h"

#include "base/text.h"

void run_print_banner(const struct run *run)
{
    const struct role *role = &run->options->policy.role;
    if (run->options->quiet)
        return;
    AUTO_FREE char *models = strv_join(&role->models, ", ");
    say("run %s: role default, isolation container, network %s%s, gate local", run->record.id.text,
        role->models.count ? "only to model " : "none", models);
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
        buf_puts(text, "\nIts changes are kept.");
    buf_printf(text, " Review with: cordon diff %s", run->record.id.text);
}

static void describe_network(const struct gateway *gateway, struct buf *text)
{
    if (gateway->refusals)
        buf_printf(text, "\nThe proxy refused %ju request%s.", (uintmax_t)gateway->refusals,
                   plural(gateway->refusals));
    if (*gateway->last_trouble.reason)
        buf_printf(text, "\nThe proxy reported: %s", gateway->last_trouble.reason);
}

void run_print_summary(const struct run *run)
{
    const struct ending *ending = &run->ending;
    const char *id = run->record.id.text;
    struct quantity took = units_format(UNIT_DURATION, run->usage.of[LIMIT_WALL_TIME]);
    bool chosen = ending->outcome == OUTCOME_COMPLETED || ending->outcome == OUTCOME_FAILED;
    if (chosen && run->options->quiet)
        return;

    AUTO_BUF struct buf text = {0};
    if (ending->outcome == OUTCOME_COMPLETED)
        buf_printf(&text, "run %s completed in %s.", id, took.text);
    else if (ending->outcome == OUTCOME_FAILED)
        buf_printf(&text, "run %s failed with status %d after %s.", id, ending->status, took.text);
    else if (ending->outcome == OUTCOME_ERROR)
        buf_puts(&text, ending->why.message);
    else
        buf_printf(&text, "run %s stopped: %s. The work is not complete.", id, ending->why.message);
    if (!chosen && *ending->why.remedy)
        buf_printf(&text, "\n%s", ending->why.remedy);
    describe_network(&run->gateway, &text);
    describe_changes(run, &text);
    say("%s", text.data);
}
