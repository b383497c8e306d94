#include "cli/changes.h"

#include "base/path.h"
#include "base/text.h"

enum {
    MOST_NAMED = 8
};

int select_changes(struct selection *selection, const struct review *review,
                   const struct arguments *arguments)
{
    json_get_strv(review->record.json, "policy_paths", &selection->own_files);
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
    return selection_make(selection, &review->set);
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
