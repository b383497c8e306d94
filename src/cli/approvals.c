#include "cli/cli.h"

#include "base/text.h"
#include "gate/approve.h"

#include <stdio.h>

static const struct option_row list_options[] = {OPTION_JSON, OPTIONS_END};
static const struct option_row approve_options[] = {
    {"digest", "DIGEST", "Refuse unless the action has this digest", false},
    OPTION_JSON,
    OPTION_YES,
    OPTIONS_END};
static const struct option_row deny_options[] = {
    {"reason", "TEXT", "Tell the model why", false}, OPTION_JSON, OPTION_YES, OPTIONS_END};

/* Whole, and with each value in quotes, so that nothing in it can pass for another line. */
static void print_approval(const json_t *approval)
{
    AUTO_FREE char *head =
        xformat("%s  %s %s", json_get_text_or_empty(approval, "id"), json_get_text_or_empty(approval, "kind"),
                json_get_text_or_empty(approval, "name"));
    print_visible(head);
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(approval, "input"), key, value) {
        AUTO_BUF struct buf line = {0};
        buf_printf(&line, "%s: ", key);
        json_add(&line, value, 0);
        fputs("\n    ", stdout);
        print_visible(line.data);
    }
    printf("\n  From %s, because ", json_get_text_or_empty(approval, "principal"));
    print_visible(json_get_text_or_empty(approval, "reason"));
    if (json_get_text(approval, "expires"))
        printf(".\n  It is denied at %s", json_get_text(approval, "expires"));
    printf(".\n  Digest: %s\n", json_get_text(approval, "digest"));
}

static int list(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    json_auto_t *approvals = json_array();
    if (state_open(&state) < 0 || approvals_list(&state, approvals) < 0)
        return -1;
    if (argument(arguments, "json")) {
        json_print(approvals);
        return 0;
    }
    for (size_t i = 0; i < json_array_size(approvals); i++)
        print_approval(json_array_get(approvals, i));
    if (json_array_size(approvals) == 0)
        puts("Nothing is waiting.");
    return 0;
}

static int decide(const struct arguments *arguments, bool approved)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    json_auto_t *approvals = json_array();
    const char *id = arguments->operands.items[0], *digest = argument(arguments, "digest");
    json_t *approval = NULL;
    if (state_open(&state) < 0 || approvals_list(&state, approvals) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(approvals); i++)
        if (streq(json_get_text_or_empty(json_array_get(approvals, i), "id"), id))
            approval = json_array_get(approvals, i);
    if (!approval) {
        fail("no action '%s' is waiting: it was decided, or has expired, or its run is over", id);
        return fail_remedy("See: cordon approvals");
    }
    if (digest && !streq(digest, json_get_text(approval, "digest")))
        return fail("action %s has another digest", id);
    if (approval_decide(&state, approval, approved, argument(arguments, "reason")) < 0)
        return fail_context("cannot decide action %s", id);
    json_object_set_new(approval, "approved", json_boolean(approved));
    if (argument(arguments, "json")) {
        json_print(approval);
    } else {
        printf("%s ", approved ? "Approved, once:" : "Denied:");
        print_visible(json_get_text_or_empty(approval, "name"));
        printf(", in run %s.\n", json_get_text_or_empty(approval, "run"));
    }
    return 0;
}

static int approve(const struct arguments *arguments)
{
    return decide(arguments, true);
}

static int deny(const struct arguments *arguments)
{
    return decide(arguments, false);
}

static const struct example approvals_examples[] = {
    {"See each action, with its id and its digest", "cordon approvals"},
    EXAMPLES_END,
};

const struct command command_approvals = {
    .name = "approvals",
    .operands = "",
    .summary = "List the actions that wait for you",
    .options = list_options,
    .run = list,
    .examples = approvals_examples,
};

static const struct example approve_examples[] = {
    {"Allow the action that approvals listed with this id", "cordon approve 3f9c21ab"},
    EXAMPLES_END,
};

const struct command command_approve = {
    .name = "approve",
    .operands = "ID",
    .summary = "Let one such action go ahead, once",
    .options = approve_options,
    .least_operands = 1,
    .most_operands = 1,
    .run = approve,
    .examples = approve_examples,
};

static const struct example deny_examples[] = {
    {"Refuse it, and tell the model what to do instead",
     "cordon deny 3f9c21ab --reason \"use the copy in vendor/\""},
    EXAMPLES_END,
};

const struct command command_deny = {
    .name = "deny",
    .operands = "ID",
    .summary = "Refuse one such action",
    .options = deny_options,
    .least_operands = 1,
    .most_operands = 1,
    .run = deny,
    .examples = deny_examples,
};
