/* The lines on stderr that say how a run ended, what it used, what it changed, and what to do next. */
#include "trusted/wording/wording.h"

#include "common/base/fd.h"
#include "common/base/text.h"
#include "trusted/changeset/git_changes.h"
#include "trusted/changeset/selection.h"

#include <sys/param.h>

enum {
    MAX_COMMAND_SHOWN_LENGTH = 200,
    STATUS_NOT_FOUND = 127, /* from init, and from a shell */
    MAX_PATHS_SHOWN = 3,
    MAX_PATH_BYTES_SHOWN = 80,
};

static struct quantity used(const struct run_summary *run, enum limit limit)
{
    return units_format(limit_table[limit].unit, run->usage->of[limit]);
}

static void describe_usage(const struct run_summary *run, struct buf *text)
{
    const struct tally *tally = &run->gateway->tally;
    buf_printf(text, "\nIt used %s of CPU, %s of memory and %s of disk", used(run, LIMIT_CPU_TIME).text,
               used(run, LIMIT_MEMORY).text, used(run, LIMIT_DISK).text);
    if (tally->requests)
        buf_printf(text, ", and made %ju request%s", (uintmax_t)tally->requests, plural(tally->requests));
    buf_putc(text, '.');
    uint64_t calls = run->usage->of[LIMIT_TOOL_CALLS], refused = run->refused_calls;
    if (run->usage->of[LIMIT_TOKENS]) {
        /* The proxy of a run on a cluster is in its pod. */
        bool is_unpriced = run->gateway->gauges ? run->gateway->gauges->has_unpriced
                                                : run->usage->of[LIMIT_COST] == UNLIMITED;
        buf_printf(text, "\nIts model used %s tokens, %s%s, and made %ju tool call%s",
                   used(run, LIMIT_TOKENS).text, is_unpriced ? "at an unknown price" : "for ",
                   is_unpriced ? "" : used(run, LIMIT_COST).text, (uintmax_t)calls, plural(calls));
        if (refused)
            buf_printf(text, "; %ju %s refused", (uintmax_t)refused, refused == 1 ? "was" : "were");
        buf_putc(text, '.');
    }
    traffic_report_describe(tally, run->control->record->id.text, text);
}

/* What went wrong inside because of the sandbox, and would otherwise look like the command's own fault. */
static void describe_mishaps(const struct run_summary *run, struct buf *text)
{
    const char *program = run->foreign_program;
    if (program) {
        buf_puts(text, "\nThe system call filter (seccomp) killed ");
        text_add_visible(text, program, strcspn(program, "\n"), 0);
        buf_printf(text, "%s, because 32-bit programs are refused. They can run with --isolation vm.",
                   *program ? "" : "a program");
    }
    if (run->control->ending.status == STATUS_NOT_FOUND && run->spec->base.snapshot)
        buf_puts(text,
                 "\nThat status means that a command was not found. The run has the snapshot's programs, and "
                 "not this host's. Add what it lacks to the policy's 'environment', and run: cordon prepare");
    if (run->wrote_to_grant)
        buf_puts(text, "\nIt wrote in a cache that was granted for reading. That is thrown away, and your "
                       "files there are as they were.");
}

/* The changes that are left out for one reason. */
struct left_out {
    const char *reason;
    size_t count;
    struct buf paths; /* the first few */
};

static void add_left_out(struct left_out *group, const char *path)
{
    group->count++;
    if (group->count > MAX_PATHS_SHOWN)
        return;
    size_t length = strnlen(path, MAX_PATH_BYTES_SHOWN);
    buf_puts(&group->paths, group->count > 1 ? ", " : "");
    text_add_visible(&group->paths, path, length, 0);
    buf_puts(&group->paths, path[length] ? "..." : "");
}

static void describe_group(struct left_out *group, struct buf *text)
{
    if (group->count)
        buf_printf(text, "\n%zu %s left out, because %s: %s%s", group->count,
                   group->count == 1 ? "path is" : "paths are", group->reason, group->paths.data,
                   group->count > MAX_PATHS_SHOWN ? ", ..." : "");
    buf_free(&group->paths);
}

static void describe_left_out(const struct run_summary *run, int dir, struct buf *text)
{
    AUTO_CHANGESET struct changeset set = {0};
    AUTO_SELECTION struct selection flags = {0};
    if (changeset_load(&set, dir, run->control->record->changeset.digest.text) < 0)
        return; /* `diff` says why */
    strv_add_all(&flags.own_files, &run->control->record->policy_paths);
    strv_add_all(&flags.protected, &run->spec->policy.role.protect);
    struct left_out ignored = {.reason = "git ignores such files"},
                    flagged = {.reason = "flagged files must be named"},
                    withheld[WITHHELD_OVERSIZE + 1] = {0};
    CHANGESET_FOR_EACH (change, &set) {
        if (change->withheld) {
            withheld[change->withheld].reason = withheld_reason(change->withheld);
            if (change->withheld != WITHHELD_GIT ||
                (change->new.type == ENTRY_FILE &&
                 (!change_is_git_bookkeeping(change) || change_is_untaken_ref(&set, change))))
                add_left_out(&withheld[change->withheld], change->path);
        } else if (change_is_file(change) && (change->ignored || selection_flag(&flags, change))) {
            add_left_out(change->ignored ? &ignored : &flagged, change->path);
        }
    }
    describe_group(&ignored, text);
    describe_group(&flagged, text);
    FOR_EACH (group, withheld)
        describe_group(group, text);
    if (changeset_has_commits(&set) && run->spec->policy.role.choices[CHOICE_GATE] != GATE_NONE)
        buf_printf(text, "\nIt made commits. Take them as a branch with: cordon apply %s --commits%s",
                   run->control->record->id.text,
                   record_ran_to_its_end(run->control->record) ? "" : " --unfinished");
    else if (changeset_moved_ref(&set))
        buf_puts(text, "\nIts branches, tags and stashes are left out.");
}

static void describe_changes(const struct run_summary *run, struct buf *text)
{
    const struct record_changes *changeset = &run->control->record->changeset;
    uint64_t files = changeset->files;
    AUTO_CLOSE int dir =
        run->control->record->is_filled ? state_open_run(run->control->state, &run->control->record->id) : -1;
    if (run->has_results)
        buf_printf(text, "\nIt left results. Copy them with: cordon out %s DIR",
                   run->control->record->id.text);
    if (run->is_agent && changeset->state == CHANGES_EMPTY &&
        run->spec->policy.role.choices[CHOICE_GATE] != GATE_NONE)
        buf_puts(text, "\nIt changed no file."); /* whatever the agent has said */
    if (changeset->state == CHANGES_APPLIED)
        buf_puts(text, "\nAll its changed files have been applied.");
    if (changeset->state != CHANGES_PENDING ||
        (run->spec->policy.role.choices[CHOICE_CAPABILITY] == CAPABILITY_READ && !files))
        return;
    if (files)
        buf_printf(text, "\n%ju changed file%s kept.", (uintmax_t)files, files == 1 ? " is" : "s are");
    else
        buf_puts(text, changeset->directories ? "\nIts changes are kept."
                       : changeset->ignored   ? "\nIt changed only files that git ignores."
                                              : "\nIt changed only what cannot be applied.");
    buf_printf(text, " %s with: cordon diff %s",
               run->spec->policy.role.choices[CHOICE_GATE] == GATE_NONE ? "The gate is none, so only look"
                                                                        : "Review",
               run->control->record->id.text);
    describe_left_out(run, dir, text);
}

static void describe_next_run(const struct run_summary *run, struct buf *text)
{
    const struct limit_info *row = &limit_table[run->control->ending.limit];
    uint64_t allowed = run->control->limits->of[run->control->ending.limit];
    bool is_budget = run->control->ending.limit == LIMIT_TOKENS || run->control->ending.limit == LIMIT_COST;
    uint64_t refused =
        is_budget && run->gateway->gauges ? MIN(run->gateway->gauges->refused, row->max / 2) : 0;
    AUTO_STRV struct strv words = {0};
    strv_split(&words, run->spec->command.count ? "cordon run --from" : "cordon create --from", " ");
    strv_add(&words, run->control->record->id.text);
    const struct strv *flags = &run->spec->flags;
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
    if (run->spec->base.drift.count)
        strv_add(&words, "--current-files");
    AUTO_FREE char *start = text_shell_command(&words);
    AUTO_FREE char *command = text_shell_command(&run->spec->command);
    buf_printf(text, "\nGo on with: %s%s%s", start, *command ? " -- " : "",
               strlen(command) > MAX_COMMAND_SHOWN_LENGTH ? "..." : command);
}

void summary_print(const struct run_summary *run)
{
    const struct ending *ending = &run->control->ending;
    const char *id = run->control->record->id.text;
    bool is_natural = ending_is_natural(ending);
    bool began = run->usage->of[LIMIT_CPU_TIME] > 0;
    if (is_natural && run->spec->quiet && !(run->foreign_program && ending->status))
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
    if (!is_natural && *ending->why.remedy)
        buf_printf(&text, "\n%s", ending->why.remedy);
    if (began)
        describe_usage(run, &text);
    describe_mishaps(run, &text);
    service_report_exits(run->services, &text);
    describe_losses(run->control->record, &text);
    describe_changes(run, &text);
    if (ending->outcome == OUTCOME_LIMIT && run->spec->keep == KEEP_CHANGESET)
        describe_next_run(run, &text);
    say("%s", text.data);
}
