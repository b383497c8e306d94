#include "cli/changes.h"

#include "base/text.h"
#include "workspace/project.h"

#include <stdio.h>
#include <termios.h>
#include <unistd.h>

static const struct option_row options[] = {
    SELECTION_OPTIONS,
    {"interactive", NULL, "Show each file, and ask", false},
    {"digest", "DIGEST", "Refuse unless the changeset has this digest", false},
    {"undo", NULL, "Take back all that was applied of the run", false},
    OPTION_JSON,
    OPTION_YES,
    OPTIONS_END,
};

static int ask(const struct selection *selection, const struct changeset *one)
{
    char answer[16];
    if (diff_print(one, selection, (struct diff_style){.for_terminal = true}) < 0)
        return -1;
    tcflush(STDIN_FILENO, TCIFLUSH); /* an answer is to what has been shown */
    fputs("Apply this file? [y/N/q] ", stderr);
    if (!fgets(answer, sizeof answer, stdin) || *answer == 'q')
        return fail("nothing was applied");
    return *answer == 'y' || *answer == 'Y';
}

static int check_options(const struct arguments *arguments)
{
    bool is_interactive = argument(arguments, "interactive");
    if (argument(arguments, "undo") &&
        (is_interactive || argument(arguments, "path") || argument(arguments, "ignored")))
        return fail("--undo takes back all that was applied, and cannot be combined with a choice of files");
    if (is_interactive && (argument(arguments, "json") || argument(arguments, "yes")))
        return fail("--interactive cannot be combined with --json or --yes");
    return is_interactive && !(isatty(STDIN_FILENO) && isatty(STDOUT_FILENO))
               ? fail("--interactive needs a terminal")
               : 0;
}

static int find_shown(struct state *state, struct run_id *id, struct buf *digest)
{
    AUTO_PROJECT struct project project = {0};
    if (state_open(state) < 0 || project_find(&project) < 0)
        return -1;
    if (state_get_shown(state, project.path, id, digest))
        return 0;
    fail("no changes have been shown for %s, and a bare 'apply' takes only what you have seen", project.path);
    return fail_remedy("Review them first: cordon diff");
}

static int undo(struct review *review, bool as_json)
{
    if (review_undo(review) < 0)
        return -1;
    json_auto_t *json = json_pack("{s:s, s:b}", "run", review->record.id.text, "undone", true);
    if (as_json)
        json_print(json);
    else
        printf("Took back what was applied of run %s.\n", review->record.id.text);
    return 0;
}

static void report(const struct review *review, const struct selection *selection, bool as_json)
{
    const json_t *summary = json_object_get(review->record.json, "changeset");
    const char *id = review->record.id.text;
    uint64_t files = selection->files, withheld = json_get_number(summary, "withheld");
    remark_on_selection(selection, review);
    if (withheld)
        say("%ju path%s left out; 'cordon diff %s' says why", (uintmax_t)withheld,
            withheld == 1 ? " was" : "s were", id);
    if (as_json) {
        json_auto_t *json =
            json_pack("{s:s, s:O, s:I}", "run", id, "changeset", summary, "files", (json_int_t)files);
        json_set_strv(json, "flagged", &selection->flagged);
        json_print(json);
    } else if (streq(record_changes_state(&review->record), "empty")) {
        printf("Run %s changed nothing.\n", id);
    } else {
        printf("Applied run %s: %ju file%s.\n", id, (uintmax_t)files, plural(files));
    }
}

static int apply(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_REVIEW struct review review = REVIEW_CLOSED;
    AUTO_BUF struct buf shown = {0};
    struct run_id id;
    AUTO_SELECTION struct selection selection = {.ask = argument(arguments, "interactive") ? ask : NULL};
    const char *digest = argument(arguments, "digest");
    bool named = arguments->operands.count > 0 || digest || selection.ask;
    if (check_options(arguments) < 0 ||
        (named ? find_run(arguments, &state, &id) : find_shown(&state, &id, &shown)) < 0 ||
        review_open(&review, &state, &id) < 0)
        return -1;
    if (named ? digest && !streq(digest, review.set.digest.text)
              : !streq(buf_text(&shown), review.set.digest.text)) {
        fail("the changes of run %s are not the ones that were shown", id.text);
        return fail_remedy("Review them again: cordon diff %s", id.text);
    }
    if (argument(arguments, "undo"))
        return undo(&review, argument(arguments, "json"));
    /* Someone who forgot to review a newer run must not be told that all is well. */
    if (!named && streq(record_changes_state(&review.record), "applied")) {
        fail("run %s, which 'diff' last showed, has been applied already", id.text);
        return fail_remedy("Review the latest run with 'cordon diff', or name the run to apply it again.");
    }
    if (select_changes(&selection, &review, arguments) < 0 ||
        (!streq(record_changes_state(&review.record), "empty") && review_apply(&review, &selection) < 0))
        return -1;
    report(&review, &selection, argument(arguments, "json"));
    return 0;
}

const struct command command_apply = {
    "apply", "[RUN]", "Write a run's changes into the project; without RUN, those that diff last showed",
    options, 0,       1,
    apply,
};
