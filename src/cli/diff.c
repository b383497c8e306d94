#include "cli/changes.h"

#include "cli/pager.h"
#include "trusted/gate/diff.h"
#include "trusted/gate/shown.h"

#include <signal.h>

static const struct option_row options[] = {
    {"stat", NULL, "Print only how many lines each file gains and loses", false},
    SELECTION_OPTIONS,
    {"peek", NULL, "Do not count this as your review, as when a program or a model reads it", false},
    {"no-pager", NULL, "Do not use $CORDON_PAGER, $PAGER or less", false},
    {"json", NULL, "List the changes as JSON, without their contents", false},
    OPTIONS_END,
};

static void print_json(const struct review *review, const struct selection *selection)
{
    json_t *changes = json_array();
    CHANGESET_FOR_EACH (change, &selection->taken) {
        if (change->withheld == WITHHELD_GIT)
            continue;
        json_t *entry = change_to_json(change);
        json_set_text(entry, "change", change->withheld ? "withheld" : change_kind(change));
        json_set_text(entry, "flagged", selection_flag(selection, change));
        json_set_text(entry, "conflict", change->conflict ? conflict_reason(change->conflict) : NULL);
        json_object_del(entry, "lineage");
        json_object_del(entry, "uncommitted");
        json_object_del(entry, "reverted");
        json_object_del(json_object_get(entry, "old"), "offset");
        json_object_del(json_object_get(entry, "new"), "offset");
        json_array_append_new(changes, entry);
    }
    json_auto_t *report = json_pack("{s:s, s:s, s:s, s:o}", "run", review->record.id.text, "outcome",
                                    outcome_name(review->record.outcome), "digest",
                                    review->merged.digest.text, "changes", changes);
    json_object_set_new(report, "checkpoint", json_boolean(review->is_checkpoint));
    json_set_number(report, "ignored", selection->ignored);
    selection_add_kept_to_json(selection, report);
    json_print(report);
}

static void print_remarks(const struct review *review, const struct selection *selection)
{
    const char *id = review->record.id.text;
    if (review->record.changeset.state == CHANGES_EMPTY)
        say("run %s changed nothing", id);
    else if (review->record.changeset.state == CHANGES_APPLIED)
        say("run %s has been applied", id);
    else if (review->merged.count == 0 || (selection->taken.count == 0 && review->history.ancestors.count))
        say("run %s has nothing that is still to be applied", id);
    size_t conflicts = 0;
    CHANGESET_FOR_EACH (change, &selection->taken)
        conflicts += change->conflict != CONFLICT_NONE;
    if (conflicts)
        say("%zu path%s in conflict with the project, and cannot be applied.\n"
            "An agent can resolve that: cordon run --from %s -- AGENT",
            conflicts, conflicts == 1 ? " is" : "s are", id);
}

static int show(const struct selection *selection, const struct arguments *arguments)
{
    struct diff_style style = {.for_terminal = isatty(STDOUT_FILENO),
                               .as_counts = argument(arguments, "stat")};
    struct process pager = {0};
    if (!argument(arguments, "no-pager") && pager_start(&pager) < 0)
        return -1;
    int result = diff_print(&selection->taken, selection, style);
    return pager_finish(&pager) < 0 ? -1 : result;
}

/* After the user has seen part of one run, a bare `apply` must not take another that was shown earlier. */
static void forget_another(const struct state *state, const char *project, const struct run_id *id)
{
    AUTO_BUF struct buf digest = {0};
    struct run_id shown;
    if (state_get_shown(state, project, &shown, &digest) && !streq(shown.text, id->text))
        state_forget_shown(state, project);
}

static int diff(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_REVIEW struct review review = REVIEW_CLOSED;
    struct run_id id;
    AUTO_SELECTION struct selection selection = {.with_flagged = true};
    /* It counts as a review only if it shows the whole patch, and is not run by a hook. */
    bool is_in_hook = getenv("CORDON_RUN"), is_unseen = is_in_hook || argument(arguments, "peek"),
         is_glance =
             argument(arguments, "stat") || argument(arguments, "path") || argument(arguments, "peek");
    bool is_review = !is_glance && !argument(arguments, "json") && !is_in_hook;
    if (find_run(arguments, &state, &id) < 0 ||
        review_open(&review, &state, &id,
                    is_in_hook  ? LIVE_SHOWN
                    : is_glance ? LIVE_GLANCE
                                : LIVE_SHOW) < 0 ||
        merge_changes_for(&review, arguments) < 0 || select_changes(&selection, &review, arguments) < 0)
        return -1;
    /* Looking changes nothing, so it is allowed even when it cannot be logged. */
    if (review_log(&review, "diff", json_object()) < 0)
        error_print();
    if (!is_unseen && !(is_glance && review.is_checkpoint) && shown_store(&review, is_review) < 0)
        error_print();
    /* A pager may hold the output for hours, and the changeset's files are open by now. */
    record_unlock(&review.record);
    AUTO_FREE char *seen =
        xformat("%s%s", review.merged.digest.text, selection.with_ignored ? SHOWN_WITH_IGNORED : "");
    if (is_review && state_set_shown(&state, review.project, &id, seen) < 0)
        error_print();
    if (!is_review && !is_in_hook && isatty(STDOUT_FILENO))
        forget_another(&state, review.project, &id);
    if (argument(arguments, "json")) {
        print_json(&review, &selection);
        return 0;
    }
    if (show(&selection, arguments) < 0) {
        if (last_error()->code == EPIPE)
            return 128 + SIGPIPE;
        state_forget_shown(&state, review.project);
        return -1;
    }
    print_remarks(&review, &selection);
    remark_on_selection(&selection, &review);
    if (isatty(STDOUT_FILENO) && selection.taken.count)
        say("its digest, for 'apply --digest', is %s", review.merged.digest.text);
    return 0;
}

static int diff_each(const struct arguments *arguments)
{
    return for_run_or_flow(arguments, diff, RUNS_TO_REVIEW);
}

static const struct example examples[] = {
    {"Review this project's latest run", "cordon diff"},
    {"See which files the run named fix changed", "cordon diff fix --stat"},
    {"Save a patch for git apply", "cordon diff fix > fix.patch"},
    EXAMPLES_END,
};

const struct command command_diff = {
    .name = "diff",
    .operands = "[RUN]",
    .summary = "Show what apply would write of a run, as a patch",
    .options = options,
    .max_operands = 1,
    .run = diff_each,
    .examples = examples,
};
