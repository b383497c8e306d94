#include "cli/changes.h"

#include "base/path.h"
#include "base/text.h"
#include "gate/branch.h"

#include <stdio.h>

enum {
    MOST_NAMED = 8
};

bool names_changes(const struct arguments *arguments)
{
    return arguments->operands.count || argument(arguments, "digest") || argument(arguments, "interactive");
}

static int find_shown(struct state *state, struct run_id *id, struct buf *digest)
{
    AUTO_PROJECT struct project project = {0};
    if (state_open(state) < 0 || project_find(&project) < 0)
        return -1;
    if (state_get_shown(state, project.path, id, digest))
        return 0;
    fail("no changes have been shown for %s, and without a run's name cordon takes only what you have seen",
         project.path);
    return fail_remedy("Review them first, and look at no other run in between: cordon diff");
}

int open_reviewed(struct review *review, struct state *state, const struct arguments *arguments)
{
    AUTO_BUF struct buf shown = {0};
    struct run_id id;
    if ((names_changes(arguments) ? find_run(arguments, state, &id) : find_shown(state, &id, &shown)) < 0 ||
        review_open(review, state, &id) < 0)
        return -1;
    if (shown.length && has_suffix(shown.data, SHOWN_WITH_IGNORED))
        buf_resize(&shown, shown.length - strlen(SHOWN_WITH_IGNORED));
    else
        review->has_unseen_ignored = shown.length > 0;
    const char *digest = argument(arguments, "digest") ?: shown.data;
    if (!digest || streq(digest, review->set.digest.text))
        return 0;
    fail("the changes of run %s are not the ones that were shown", id.text);
    return fail_remedy("Review them again: cordon diff %s", id.text);
}

int make_branch(struct review *review, const struct arguments *arguments, bool on_remote)
{
    AUTO_COMMITS struct commits commits = {0};
    AUTO_FREE char *branch = xformat("cordon/%s", review->record.id.text);
    if (branch_make(&commits, review, on_remote, argument(arguments, "override")) < 0)
        return commits.are_none && argument(arguments, "if-any") ? 0 : -1;
    for (size_t i = 0; i < commits.held_back.count && i < MOST_NAMED; i++)
        say("the changes to %s were held back, since it is flagged", commits.held_back.items[i]);
    if (commits.held_back.count > MOST_NAMED)
        say("so were those to %zu more; --json lists them", commits.held_back.count - MOST_NAMED);
    remark_on_selection(&(struct selection){0}, review);
    json_auto_t *json = json_pack("{s:s, s:s, s:s, s:I}", "run", review->record.id.text, "branch", branch,
                                  "commit", commits.tip.data, "commits", (json_int_t)commits.count);
    json_set_strv(json, "held_back", &commits.held_back);
    if (argument(arguments, "json"))
        json_print(json);
    else
        printf("%s the branch %s, with %zu commit%s.\n", on_remote ? "Published" : "Made", branch,
               commits.count, plural(commits.count));
    return 0;
}

int select_changes(struct selection *selection, const struct review *review,
                   const struct arguments *arguments)
{
    review_prepare_selection(review, selection);
    selection->with_ignored = argument(arguments, "ignored");
    for (size_t i = 0; i < arguments->options.count; i += 2) {
        const char *given = arguments->options.items[i + 1];
        AUTO_FREE char *path =
            streq(arguments->options.items[i], "path") ? path_absolute(given, review->project) : NULL;
        if (path && (!*given || !path_below(path, review->project)))
            return fail("--path: '%s' is not in the project", given);
        if (path)
            strv_add(&selection->paths, path_below(path, review->project));
    }
    int result = selection->with_flagged ? selection_make_for_showing(selection, &review->set)
                                         : selection_make(selection, &review->set);
    CHANGESET_FOR_EACH (change, &selection->taken) {
        if (change->ignored && review->has_unseen_ignored && version_has_contents(&change->new)) {
            fail("%s has not been shown, since git ignores it", change->path);
            return fail_remedy("Review it first: cordon diff --ignored");
        }
    }
    return result;
}

void remark_on_selection(const struct selection *selection, const struct review *review)
{
    const char *id = review->record.id.text;
    AUTO_BUF struct buf words = {0};
    for (size_t i = 0; i < selection->flagged.count && i < MOST_NAMED; i++) {
        buf_puts(&words, " --path ");
        text_add_shell_word(&words, selection->flagged.items[i]);
    }
    if (words.length)
        say("%zu flagged file%s left out, since the host would run or trust %s. To take %s: cordon apply "
            "%s%s%s",
            selection->flagged.count, selection->flagged.count == 1 ? " was" : "s were",
            selection->flagged.count == 1 ? "it" : "them", selection->flagged.count == 1 ? "it" : "them", id,
            words.data, selection->flagged.count > MOST_NAMED ? " ..." : "");
    if (selection->ignored)
        say("%zu file%s that git ignores %s left out; --ignored takes in such files", selection->ignored,
            plural(selection->ignored), selection->ignored == 1 ? "was" : "were");
    if (!record_has_outcome(&review->record, OUTCOME_COMPLETED))
        say("run %s did not complete: its outcome is '%s'", id,
            json_get_text_or_empty(review->record.json, "outcome"));
}
