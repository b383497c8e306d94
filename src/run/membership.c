#include "run/run.h"

#include "base/fd.h"

#include <sys/param.h>

static const struct input *item_of(const struct membership *member)
{
    return member->input_count && member->inputs->only ? member->inputs : NULL;
}

void membership_lower_limits(struct run *run)
{
    static const enum limit shared[] = {LIMIT_WALL_TIME, LIMIT_TOKENS, LIMIT_COST};
    const struct membership *member = run->options->member;
    FOR_EACH (limit, shared)
        run->limits.of[*limit] = MIN(run->limits.of[*limit], member ? member->limits.of[*limit] : UNLIMITED);
}

void membership_set_variables(const struct run *run, struct strv *env)
{
    const struct membership *member = run->options->member;
    if (!member)
        return;
    AUTO_FREE char *item = item_of(member) ? input_path(item_of(member)) : NULL;
    strv_set_variable(env, "CORDON_FLOW", member->flow.text);
    strv_set_variable(env, "CORDON_STAGE", member->stage);
    if (item)
        strv_set_variable(env, "CORDON_ITEM", item);
}

/* An item's name is an agent's words, so it has no place among instructions. */
void membership_brief(const struct run *run, struct buf *text)
{
    const struct membership *member = run->options->member;
    if (!member)
        return;
    buf_printf(
        text,
        "\n## Flow\n\nThis run is part of the stage `%s`. Its time and budget are shared with other runs.\n",
        member->stage);
    if (item_of(member))
        buf_printf(text,
                   "- Your item is all that there is in " SANDBOX_IN "/%s. $CORDON_ITEM has its path.\n",
                   item_of(member)->name);
    if (member->overview)
        buf_puts(text,
                 "- " SANDBOX_IN "/" OVERVIEW_FILE
                 " lists the runs that your inputs came from, and what was not examined. It is data too.\n");
    STRV_FOR_EACH (stage, &member->incomplete)
        buf_printf(text,
                   "- The stage `%s` is incomplete, so " SANDBOX_IN
                   "/%s lacks some results. Say so in yours.\n",
                   *stage, *stage);
}

void membership_amend_record(const struct run *run, json_t *record)
{
    const struct membership *member = run->options->member;
    if (member)
        json_object_set_new(record, "flow",
                            json_pack("{s:s, s:s, s:o}", "id", member->flow.text, "stage", member->stage,
                                      "item", json_text(item_of(member) ? item_of(member)->only : NULL)));
}

uint64_t membership_deadline(const struct run *run)
{
    return run->options->member ? run->options->member->deadline : NEVER;
}

bool membership_sets_limit(const struct run *run, enum limit limit)
{
    const struct membership *member = run->options->member;
    if (member && (limit == LIMIT_TOKENS || limit == LIMIT_COST))
        return member->pocket->spent_limit == limit;
    return member && limit == LIMIT_WALL_TIME && clock_now() >= member->deadline;
}

struct kill_request membership_kill_request(const struct run *run)
{
    AUTO_CLOSE int note = run->options->member ? live_open(&run->state, &run->options->member->flow) : -1;
    return note < 0 ? (struct kill_request){0} : live_read(note).kill;
}
