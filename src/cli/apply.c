#include "cli/cli.h"

#include "base/text.h"
#include "gate/review.h"
#include "workspace/project.h"

#include <stdio.h>

static const struct option_row options[] = {OPTION_JSON, OPTION_YES, OPTIONS_END};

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

static void report(const struct review *review, bool as_json)
{
    const json_t *summary = json_object_get(review->record.json, "changeset");
    const char *id = review->record.id.text;
    uint64_t files = json_get_number(summary, "files"), withheld = json_get_number(summary, "withheld");
    if (!record_has_outcome(&review->record, OUTCOME_COMPLETED))
        say("run %s did not complete: its outcome is '%s'", id,
            json_get_text_or_empty(review->record.json, "outcome"));
    if (withheld)
        say("%ju path%s left out; 'cordon diff %s' says why", (uintmax_t)withheld,
            withheld == 1 ? " was" : "s were", id);
    if (as_json) {
        json_auto_t *json = json_pack("{s:s, s:O}", "run", id, "changeset", summary);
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
    bool named = arguments->operands.count > 0;
    if ((named ? find_run(arguments, &state, &id) : find_shown(&state, &id, &shown)) < 0 ||
        review_open(&review, &state, &id) < 0)
        return -1;
    if (!named && !streq(buf_text(&shown), review.set.digest.text)) {
        fail("the changes of run %s are not the ones that were shown", id.text);
        return fail_remedy("Review them again: cordon diff %s", id.text);
    }
    /* Someone who forgot to review a newer run must not be told that all is well. */
    if (!named && streq(record_changes_state(&review.record), "applied")) {
        fail("run %s, which 'diff' last showed, has been applied already", id.text);
        return fail_remedy("Review the latest run with 'cordon diff', or name the run to apply it again.");
    }
    if (!streq(record_changes_state(&review.record), "empty") && review_apply(&review) < 0)
        return -1;
    report(&review, argument(arguments, "json"));
    return 0;
}

const struct command command_apply = {
    "apply", "[RUN]", "Write a run's changes into the project; without RUN, those that diff last showed",
    options, 0,       1,
    apply,
};
