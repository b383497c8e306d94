#include "cli/reproduce.h"

#include "features/findings/describe.h"
#include "trusted/record/flow.h"

#include <stdio.h>

static const struct option_row options[] = {
    {"replay", NULL, "Replay their inputs on the code as it is now, and update their states", false},
    {"dismiss", "REASON", "Set that finding aside, so that no flow hands it on", false},
    {"reopen", NULL, "Take a dismissal back", false},
    {"sarif", NULL, "Print SARIF 2.1.0", false},
    {"flow", "ID", "List those of every project that this flow worked on", false},
    REPLAY_OPTIONS,
    OPTION_JSON,
    OPTIONS_END,
};

static json_t *load(const struct finding_store *findings, const char *name)
{
    json_t *one = name ? finding_load(findings, name) : NULL;
    return !name ? findings_list(findings) : one ? json_pack("[o]", one) : NULL;
}

static int check_options(const struct arguments *arguments)
{
    const char *reason = argument(arguments, "dismiss");
    bool changes = reason || argument(arguments, "reopen");
    if (!!reason + !!argument(arguments, "reopen") + !!argument(arguments, "replay") > 1)
        return fail("--replay, --dismiss and --reopen cannot be combined");
    if (argument(arguments, "sarif") && argument(arguments, "json"))
        return fail("--sarif and --json cannot be combined");
    if (argument(arguments, "flow") &&
        (changes || argument(arguments, "replay") || arguments->operands.count))
        return fail("--flow only lists. For one finding, change to its project");
    if (changes && !arguments->operands.count)
        return fail("name the finding, by its signature");
    return reason && !reason[strspn(reason, " ")] ? fail("--dismiss takes a reason") : 0;
}

static int change_state(const struct finding_store *findings, const json_t *finding, const char *reason)
{
    const char *signature = json_get_text_or_empty(finding, "signature");
    if (!reason && !streq(json_get_text_or_empty(finding, "state"), "dismissed"))
        return fail("the finding %s has not been dismissed", signature);
    return finding_update(
        findings, signature,
        json_pack("{s:s, s:o}", "state", reason ? "dismissed" : "open", "dismissal", json_text(reason)));
}

static void print(const struct finding_store *findings, const json_t *list, const struct arguments *arguments)
{
    AUTO_BUF struct buf text = {0};
    json_auto_t *sarif = argument(arguments, "sarif") ? describe_in_sarif(list) : NULL;
    if (sarif || argument(arguments, "json")) {
        json_print(sarif ?: arguments->operands.count ? json_array_get(list, 0) : list);
        return;
    }
    buf_puts(&text,
             json_array_size(list)
                 ? "SIGNATURE         STATE      SEVERITY  INPUTS  CRASH\n"
                 : "No crash has been confirmed in this project. That does not mean that it has none.\n");
    for (size_t i = 0; i < json_array_size(list); i++)
        describe_finding(findings, json_array_get(list, i), arguments->operands.count, &text);
    fputs(text.data, stdout);
}

/* Returns NULL if all of the project's work was done. */
static char *describe_gaps(const json_t *flow, const char *project)
{
    json_auto_t *gaps = json_array();
    const json_t *stage;
    size_t index;
    json_array_foreach (json_object_get(flow, "stages"), index, stage) {
        AUTO_FREE char *own = json_get_bytes(stage, "project");
        if (!own || streq(own, project))
            flow_list_gaps(stage, gaps);
    }
    const json_t *first = json_array_get(gaps, 0);
    return first
               ? xformat("%s: %s%s", json_get_text_or_empty(first, "stage"),
                         json_get_text_or_empty(first, "why"), json_array_size(gaps) > 1 ? "; and more" : "")
               : NULL;
}

/* In SARIF each project is a run, since a run's paths start from one root. */
static int list_for_flow(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_STRV struct strv projects = {0};
    json_auto_t *flow = NULL, *all = json_array(), *sarif = describe_in_sarif(all);
    json_t *runs = json_object_get(sarif, "runs"), *finding;
    struct run_id id;
    size_t index;
    if (state_open(&state) < 0 || find_flow(&state, argument(arguments, "flow"), &id) < 0 ||
        !(flow = flow_load(&state, &id)))
        return -1;
    flow_list_projects(flow, &projects);
    json_array_clear(runs);
    for (size_t i = 0; i < projects.count; i += 2) {
        const struct finding_store store = {&state, projects.items[i]};
        AUTO_FREE char *problem = describe_gaps(flow, store.project);
        json_auto_t *list = findings_list(&store), *own = describe_in_sarif(list);
        if (!list)
            return -1;
        sarif_name_project(json_array_get(json_object_get(own, "runs"), 0), store.project,
                           projects.items[i + 1], problem);
        json_array_extend(runs, json_object_get(own, "runs"));
        json_array_foreach (list, index, finding)
            json_set_bytes(finding, "project", store.project);
        json_array_extend(all, list);
        if (argument(arguments, "sarif") || argument(arguments, "json"))
            continue;
        AUTO_FREE char *heading =
            xformat("%s%s%s", store.project, problem ? " was not fully examined: " : ":", problem ?: "");
        print_visible(heading);
        putchar('\n');
        if (!problem || json_array_size(list))
            print(&store, list, arguments);
    }
    if (argument(arguments, "sarif") || argument(arguments, "json"))
        json_print(argument(arguments, "sarif") ? sarif : all);
    return 0;
}

static int findings_command(const struct arguments *arguments)
{
    AUTO_PROJECT struct project project = {0};
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_POLICY struct policy policy = {0};
    const char *name = arguments->operands.count ? arguments->operands.items[0] : NULL;
    if (check_options(arguments) < 0)
        return -1;
    if (argument(arguments, "flow"))
        return list_for_flow(arguments);
    if (open_project(&project, &state) < 0)
        return -1;
    struct reproduction reproduction = {.findings = {&state, project.path}};
    json_auto_t *before = load(&reproduction.findings, name), *verdicts = NULL;
    if (!before)
        return -1;
    if ((argument(arguments, "dismiss") || argument(arguments, "reopen")) &&
        change_state(&reproduction.findings, json_array_get(before, 0), argument(arguments, "dismiss")) < 0)
        return -1;
    if (argument(arguments, "replay") && (reproduction_open(&reproduction, &policy, arguments) < 0 ||
                                          !(verdicts = reproduce_findings(&reproduction, before))))
        return -1;
    json_auto_t *list = load(&reproduction.findings, name);
    bool has_crashed = false, is_unknown = false;
    json_t *finding;
    size_t index;
    json_array_foreach (verdicts ? list : NULL, index, finding) {
        const char *verdict =
            json_get_text(verdicts, json_get_text_or_empty(finding, "signature")) ?: "crashed";
        json_set_text(finding, "replayed", verdict);
        if (streq(json_get_text_or_empty(finding, "state"), "dismissed"))
            continue;
        is_unknown |= streq(verdict, "inconclusive");
        has_crashed |= streq(verdict, "crashed") || streq(verdict, "flaky");
    }
    if (list)
        print(&reproduction.findings, list, arguments);
    return !list ? -1 : has_crashed ? 1 : is_unknown ? 2 : 0;
}

static const struct example examples[] = {
    {"List what has been confirmed in this project", "cordon findings"},
    {"See which of them today's code still has", "cordon findings --replay"},
    EXAMPLES_END,
};

const struct command command_findings = {
    .name = "findings",
    .operands = "[FINDING]",
    .summary = "List the crashes that cordon has confirmed in this project, and their states",
    .options = options,
    .max_operands = 1,
    .run = findings_command,
    .examples = examples,
};
