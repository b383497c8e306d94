/* What `run` tells the user, on stderr. */
#include "run/run.h"

#include "base/fd.h"
#include "base/text.h"

#include <pthread.h>
#include <sys/param.h>

enum {
    LONGEST_COMMAND_SHOWN = 200,
    MOST_HOSTS_SHOWN = 3,
    MOST_NOTICES = 64, /* that wait for a reader */
};

static _Atomic unsigned notices;

static void *write_notice(void *text)
{
    (void)write_all(STDERR_FILENO, text, strlen(text));
    free(text);
    notices--;
    return NULL;
}

void run_notify(struct run *run, const char *notice)
{
    if (!run->console_is_open) { /* no thread may be there when the sandbox is cloned */
        say("%s", notice);
        run_announce(run);
        return;
    }
    AUTO_STRV struct strv lines = {0};
    AUTO_BUF struct buf text = {0};
    bool is_raw = run->console.claimed && isatty(STDERR_FILENO);
    pthread_t thread;
    strv_split(&lines, notice, "\n");
    buf_puts(&text, is_raw ? "\a\r\n" : "");
    for (size_t i = 0; i < lines.count; i++)
        buf_printf(&text, "%s%s%s", i ? "        " : "cordon: ", lines.items[i], is_raw ? "\r\n" : "\n");
    if (notices >= MOST_NOTICES || pthread_create(&thread, NULL, write_notice, text.data) != 0)
        return;
    notices++;
    text = (struct buf){0};
    pthread_detach(thread);
}

static char *describe_network(const struct policy *policy)
{
    const struct role *role = &policy->role;
    AUTO_STRV struct strv ways = {0};
    STRV_FOR_EACH (name, &role->models)
        if (!policy_model(policy, *name)->service)
            strv_take(&ways, xformat("model %s", *name));
    if (role->network.count > MOST_HOSTS_SHOWN)
        strv_take(&ways, xformat("the hosts of %zu rules", role->network.count));
    for (size_t i = 0; role->network.count <= MOST_HOSTS_SHOWN && i < role->network.count; i++)
        strv_add_once(&ways, rule_target(&role->network.items[i]).text);
    if (role->ports.count)
        strv_take(&ways, xformat("%zu forwarded port%s", role->ports.count, plural(role->ports.count)));
    AUTO_FREE char *list = strv_join(&ways, ", ");
    return ways.count ? xformat("only to %s", list) : xstrdup("none");
}

static char *describe_services(const struct policy *policy)
{
    struct buf text = {0};
    SERVICES_FOR_EACH (service, &policy->services)
        buf_printf(&text, "%s%s",
                   text.length                  ? ", "
                   : policy->services.count > 1 ? "; services "
                                                : "; service ",
                   service->name);
    STRV_FOR_EACH (name, &policy->role.models)
        if (policy_model(policy, *name)->service)
            buf_printf(&text, "; model %s is inside, and not metered", *name);
    return buf_take(&text);
}

static const char *describe_tier(const struct run *run)
{
    if (run->guest.is_wanted)
        return run->guest.machine.plan.accelerator == ACCELERATOR_KVM ? " (KVM)" : " (emulated, without KVM)";
    return run->options->policy.role.choices[CHOICE_NESTED] ? " (nested, so without Landlock)" : "";
}

void run_print_terms(const struct run *run, const char *title)
{
    const struct role *role = &run->options->policy.role;
    if (run->options->quiet)
        return;
    AUTO_FREE char *network = describe_network(&run->options->policy);
    AUTO_FREE char *services = describe_services(&run->options->policy);
    size_t hidden = json_array_size(json_object_get(run->record.json, "hidden"));
    AUTO_FREE char *secrets = hidden ? xformat("; %zu secret%s hidden", hidden, plural(hidden)) : xstrdup("");
    const struct ground *ground = &run->options->ground;
    AUTO_FREE char *snapshot = ground->snapshot
                                   ? xformat(", snapshot %.12s%s", ground->snapshot + strlen(DIGEST_PREFIX),
                                             ground->drift.count ? " (drifted)" : "")
                                   : xstrdup("");
    say("%s: role %s, isolation %s%s, network %s, gate %s%s%s%s", title, role->name,
        role_choice(role, CHOICE_ISOLATION), describe_tier(run), network, role_choice(role, CHOICE_GATE),
        snapshot, services, secrets);
}

void run_print_banner(const struct run *run)
{
    AUTO_FREE char *title = xformat("run %s", run->record.id.text);
    run_print_terms(run, title);
}

static struct quantity used(const struct run *run, enum limit limit)
{
    return units_format(limit_table[limit].unit, run->meter.usage.of[limit]);
}

static void describe_usage(const struct run *run, struct buf *text)
{
    const struct tally *tally = &run->gateway.tally;
    buf_printf(text, "\nIt used %s of CPU, %s of memory and %s of disk", used(run, LIMIT_CPU_TIME).text,
               used(run, LIMIT_MEMORY).text, used(run, LIMIT_DISK).text);
    if (tally->requests)
        buf_printf(text, ", and made %ju request%s", (uintmax_t)tally->requests, plural(tally->requests));
    buf_putc(text, '.');
    uint64_t calls = run->meter.usage.of[LIMIT_TOOL_CALLS], refused = run->referee.refused_calls;
    if (run->meter.usage.of[LIMIT_TOKENS]) {
        buf_printf(text, "\nIts model used %s tokens, %s%s, and made %ju tool call%s",
                   used(run, LIMIT_TOKENS).text,
                   run->gateway.gauges->has_unpriced ? "at an unknown price" : "for ",
                   run->gateway.gauges->has_unpriced ? "" : used(run, LIMIT_COST).text, (uintmax_t)calls,
                   plural(calls));
        if (refused)
            buf_printf(text, "; %ju %s refused", (uintmax_t)refused, refused == 1 ? "was" : "were");
        buf_putc(text, '.');
    }
    tally_describe(tally, run->record.id.text, text);
}

static void describe_changes(const struct run *run, struct buf *text)
{
    const json_t *changeset = json_object_get(run->record.json, "changeset");
    uint64_t files = json_get_number(changeset, "files");
    if (run->has_results)
        buf_printf(text, "\nIt left results. Copy them with: cordon out %s DIR", run->record.id.text);
    if (run->profile.name && streq(json_get_text_or_empty(changeset, "state"), "empty") &&
        run->options->policy.role.choices[CHOICE_GATE] != GATE_NONE)
        buf_puts(text, "\nIt changed no file."); /* whatever the agent has said */
    if (!streq(json_get_text_or_empty(changeset, "state"), "pending") ||
        (run->options->policy.role.choices[CHOICE_CAPABILITY] == CAPABILITY_READ && !files))
        return;
    if (files)
        buf_printf(text, "\n%ju changed file%s kept.", (uintmax_t)files, files == 1 ? " is" : "s are");
    else
        buf_puts(text, json_get_number(changeset, "directories") ? "\nIts changes are kept."
                       : json_get_number(changeset, "ignored")   ? "\nIt changed only files that git ignores."
                                                               : "\nIt changed only what cannot be applied.");
    buf_printf(text, " %s with: cordon diff %s",
               run->options->policy.role.choices[CHOICE_GATE] == GATE_NONE ? "The gate is none, so only look"
                                                                           : "Review",
               run->record.id.text);
}

static void describe_next_run(const struct run *run, struct buf *text)
{
    const struct limit_info *row = &limit_table[run->ending.limit];
    uint64_t allowed = run->limits.of[run->ending.limit];
    bool is_budget = run->ending.limit == LIMIT_TOKENS || run->ending.limit == LIMIT_COST;
    uint64_t refused =
        is_budget && run->gateway.gauges ? MIN(run->gateway.gauges->refused, row->most / 2) : 0;
    AUTO_STRV struct strv words = {0};
    strv_split(&words, "cordon run --from", " ");
    strv_add(&words, run->record.id.text);
    const struct strv *flags = &run->options->flags;
    for (size_t i = 0; i < flags->count; i += 2) {
        if (streq(flags->items[i], "--limit") && after_prefix(flags->items[i + 1], row->name))
            continue;
        strv_add(&words, flags->items[i]);
        if (*flags->items[i + 1])
            strv_add(&words, flags->items[i + 1]);
    }
    if (allowed != UNLIMITED) {
        strv_add(&words, "--limit");
        strv_take(&words, xformat("%s=%s", row->name,
                                  units_format_word(row->unit, 2 * MAX(allowed, refused) ?: 1).text));
    }
    if (run->options->ground.drift.count)
        strv_add(&words, "--current-files");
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
    testbed_describe_exits(run, &text);
    describe_changes(run, &text);
    if (ending->outcome == OUTCOME_LIMIT && !run->options->is_step)
        describe_next_run(run, &text);
    say("%s", text.data);
}
