#include "cli/cli.h"

#include "features/report/report.h"

#include <stdio.h>

static const struct option_row options[] = {
    {"output", "FILE", "Write the page here, for you alone to read; this is required", false},
    {"key", "FILE", "Require the audit log to be signed with this key, public or private", false},
    OPTION_JSON,
    OPTIONS_END,
};

static void print_result(const struct arguments *arguments, const struct page *page, const char *kind,
                         const struct run_id *id)
{
    STRV_FOR_EACH (problem, &page->problems)
        say("%s", *problem);
    if (!streq(page->outcome, "completed"))
        say("%s %s did not complete: its outcome is '%s'", kind, id->text, page->outcome);
    if (argument(arguments, "json")) {
        json_auto_t *json = json_pack("{s:s, s:s, s:b}", kind, id->text, "outcome", page->outcome, "intact",
                                      page->unverified == 0);
        json_set_bytes(json, "output", argument(arguments, "output"));
        json_set_strv(json, "problems", &page->problems);
        json_print(json);
        return;
    }
    printf("Wrote the report of %s %s to ", kind, id->text);
    print_visible(argument(arguments, "output"));
    putchar('\n');
}

static int report(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    struct signing_key key = {0};
    struct run_id id;
    const char *path = argument(arguments, "output"), *key_file = argument(arguments, "key");
    AUTO_PAGE struct page page = {.state = &state, .key = key_file ? &key : NULL};
    if (!path) {
        fail("'cordon report' needs --output FILE");
        return fail_remedy("For example: cordon report --output report.html");
    }
    if (check_is_file_name(path) < 0 || page_check_path(path) < 0 ||
        (key_file && signing_key_load(&key, key_file) < 0))
        return -1;
    /* Verifying takes only the public half, and the confined parser gets a copy of this memory. */
    sodium_memzero(key.secret, sizeof key.secret);
    key.can_sign = false;
    int is_flow = find_run_or_flow(arguments, &state, &id);
    if (is_flow < 0)
        return -1;
    int result = is_flow ? report_flow(&page, &id) : report_run(&page, &id);
    if (result < 0 || page_save(&page, path) < 0)
        return -1;
    print_result(arguments, &page, is_flow ? "flow" : "run", &id);
    return 0;
}

static const struct example examples[] = {
    {"Write a page about this project's latest run", "cordon report --output report.html"},
    EXAMPLES_END,
};

const struct command command_report = {
    .name = "report",
    .operands = "[RUN]",
    .summary = "Write one HTML page about a run or a flow",
    .options = options,
    .max_operands = 1,
    .run = report,
    .examples = examples,
};
