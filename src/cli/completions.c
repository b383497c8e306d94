#include "cli/completions.h"

#include "cli/policy_options.h"
#include "common/base/clock.h"
#include "common/base/path.h"
#include "common/base/text.h"
#include "features/lint/finding.h"
#include "features/prepare/store_commands.h"
#include "trusted/helpers/confined.h"
#include "trusted/policy_file/trust.h"
#include "trusted/proof/findings.h"
#include "trusted/record/approval.h"
#include "trusted/record/flow.h"
#include "trusted/record/index.h"
#include "trusted/record/record.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#define POLICY_TIMEOUT (5 * SECOND)

enum {
    MAX_RUNS = 50, /* the latest that match */
    MAX_SEARCHED = 1000,
    MAX_DESCRIPTION_BYTES = 100,
};

void completion_add(struct completions *completions, const char *word, const char *description)
{
    if (!*word || !after_prefix(word, completions->typed + completions->kept))
        return;
    for (const char *at = word; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("_.=-", *at))
            return;
    buf_printf(&completions->lines, "%.*s%s\t", (int)completions->kept, completions->typed, word);
    text_add_visible(&completions->lines, description, strnlen(description, MAX_DESCRIPTION_BYTES), 0);
    buf_putc(&completions->lines, '\n');
}

/* A name that starts with a dash is left out, or an untrusted project could have Tab type an option. */
static void add_name(struct completions *completions, const char *name)
{
    if (*name != '-')
        completion_add(completions, name, "");
}

static void add_each(struct completions *completions, const char *list, const char *separators)
{
    AUTO_STRV struct strv words = {0};
    strv_split(&words, list, separators);
    STRV_FOR_EACH (word, &words)
        completion_add(completions, *word, "");
}

/* Opens the state directory only if it exists, since pressing Tab should create nothing. */
static bool open_existing(struct state *state)
{
    AUTO_FREE char *path = state_locate();
    return path && access(path, F_OK) == 0 && state_open(state) == 0;
}

static void complete_runs(struct completions *completions)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_STRV struct strv names = {0};
    struct run_id id;
    if (!open_existing(&state))
        return;
    AUTO_INDEX_WALK struct index_walk walk;
    index_walk_start(&walk, &state);
    for (size_t i = 0, found = 0; i < MAX_SEARCHED && found < MAX_RUNS && index_walk_next(&walk, NULL, &id);
         i++) {
        AUTO_RECORD struct record record = RECORD_CLOSED;
        if (record_open(&record, &state, &id) < 0)
            continue;
        AUTO_FREE char *command = text_shell_command(&record.command);
        AUTO_FREE char *description = xformat("%s: %s", outcome_name(record.outcome), command);
        const char *name = record.name ?: "";
        size_t before = completions->lines.length;
        completion_add(completions, id.text, description);
        if (!strv_contains(&names, name))
            completion_add(completions, name, description);
        strv_add_once(&names, name);
        found += completions->lines.length > before;
    }
}

static void complete_flows(struct completions *completions)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    json_auto_t *list = json_array();
    if (open_existing(&state))
        flow_list(&state, NULL, list);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *flow = json_array_get(list, i);
        AUTO_FREE char *description = xformat("%s: the flow %s", json_get_text_or_empty(flow, "outcome"),
                                              json_get_text_or_empty(flow, "name"));
        completion_add(completions, json_get_text_or_empty(flow, "id"), description);
    }
}

static void complete_approvals(struct completions *completions)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    json_auto_t *list = json_array();
    if (open_existing(&state))
        approvals_list(&state, list);
    for (size_t i = 0; i < json_array_size(list); i++)
        completion_add(completions, json_get_text_or_empty(json_array_get(list, i), "id"),
                       json_get_text_or_empty(json_array_get(list, i), "name"));
}

static void complete_snapshots(struct completions *completions)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    json_auto_t *list = open_existing(&state) ? snapshots_list(&state, NULL) : NULL;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        AUTO_FREE char *id = xstrndup(json_get_text(entry, "id") + strlen(DIGEST_PREFIX), 12);
        completion_add(completions, id, json_get_text_or_empty(entry, "project"));
    }
}

struct name_query {
    const struct arguments *given;
    const char *project;
    void (*list)(const struct policy *policy, struct strv *names);
};

/*
 * Runs confined, and prints each name and a NUL. It cannot see what was trusted, and reads the project's
 * policy as it is. If that is broken, what was read before the mistake remains.
 */
static int print_policy_names(const void *context)
{
    const struct name_query *query = context;
    AUTO_POLICY struct policy policy = {0};
    AUTO_FREE char *distrust = NULL;
    AUTO_STRV struct strv names = {0};
    policy_from_arguments(&policy, query->given, query->project, &distrust);
    query->list(&policy, &names);
    STRV_FOR_EACH (name, &names)
        fwrite(*name, 1, strlen(*name) + 1, stdout);
    return 0;
}

/* Pressing Tab in a stranger's project must be safe, so the child can read only the policy files. */
static void complete_from_policy(struct completions *completions,
                                 void (*list)(const struct policy *, struct strv *))
{
    static const char *const passed[] = {"HOME", "PATH"}; /* to resolve the paths that a policy names */
    AUTO_PROJECT struct project project = {0};
    AUTO_CONFINED_ACCESS struct confined_access access = {0};
    AUTO_BUF struct buf names = {0};
    if (project_find(&project) < 0)
        return;
    const char *file = argument(completions->given, "policy");
    strv_take(&access.readable, file ? xstrdup(file) : path_join(project.path, PROJECT_POLICY));
    strv_add(&access.readable, CEILING_FILE);
    FOR_EACH (name, passed)
        if (getenv(*name))
            strv_set_variable(&access.env, *name, getenv(*name));
    struct confined_job job = {.name = "the policy's parser",
                               .function = print_policy_names,
                               .context = &(struct name_query){completions->given, project.path, list},
                               .access = &access,
                               .timeout = POLICY_TIMEOUT};
    if (run_confined(&job, &names) < 0)
        return;
    for (size_t at = 0; at < names.length; at += strlen(names.data + at) + 1)
        add_name(completions, names.data + at);
}

static void list_roles(const struct policy *policy, struct strv *names)
{
    STRV_FOR_EACH (name, &policy->roles)
        if (!role_is_built_in(*name))
            strv_add(names, *name);
}

static void list_models(const struct policy *policy, struct strv *names)
{
    for (size_t i = 0; i < policy->model_count; i++)
        strv_add(names, policy->models[i].name ?: "");
}

static void list_flows(const struct policy *policy, struct strv *names)
{
    for (size_t i = 0; i < policy->flows.count; i++)
        strv_add(names, policy->flows.items[i].name ?: "");
}

static void list_targets(const struct policy *policy, struct strv *names)
{
    const char *name;
    json_t *target;
    json_object_foreach (policy->role.targets, name, target)
        strv_add(names, name);
}

static void complete_targets(struct completions *completions)
{
    complete_from_policy(completions, list_targets);
}

static void complete_findings(struct completions *completions)
{
    AUTO_PROJECT struct project project = {0};
    AUTO_STATE struct state state = {.path = state_locate(), .fd = -1};
    json_auto_t *list = state.path && project_find(&project) == 0
                            ? findings_list(&(struct finding_store){&state, project.path})
                            : NULL;
    for (size_t i = 0; i < json_array_size(list); i++)
        completion_add(completions, json_get_text_or_empty(json_array_get(list, i), "signature"),
                       json_get_text_or_empty(json_array_get(list, i), "severity"));
}

static void complete_places(struct completions *completions)
{
    add_each(completions, "kubernetes", " ");
}

static void complete_roles(struct completions *completions)
{
    add_each(completions, BUILT_IN_ROLES, ", ");
    complete_from_policy(completions, list_roles);
}

static void complete_models(struct completions *completions)
{
    complete_from_policy(completions, list_models);
}

static void complete_flow_names(struct completions *completions)
{
    complete_from_policy(completions, list_flows);
    if (argument(completions->given, "resume"))
        complete_flows(completions);
}

static void complete_limits(struct completions *completions)
{
    bool of_flow = streq(completions->command, "flow");
    for (size_t i = 0; i < (of_flow ? COUNT(flow_limits) : LIMIT_COUNT); i++) {
        AUTO_FREE char *word = xformat("%s=", limit_table[of_flow ? flow_limits[i] : i].name);
        completion_add(completions, word, "");
    }
}

static void complete_rules(struct completions *completions)
{
    FOR_EACH (row, flaw_table)
        completion_add(completions, row->id, row->summary);
}

static const struct {
    const char *owner; /* NULL for any */
    const char *form;
    void (*complete)(struct completions *completions);
    const char *kind; /* or else what the shell is to find by itself; see complete.h */
} sources[] = {
    {NULL, "RUN", complete_runs, NULL},
    {"show", "RUN", complete_flows, NULL},
    {"report", "RUN", complete_flows, NULL},
    {"kill", "RUN", complete_flows, NULL},
    {"wait", "RUN", complete_flows, NULL},
    {NULL, "SOURCE", NULL, "files"},
    {NULL, "DESTINATION", NULL, "files"},
    {"log", "RUN", complete_flows, NULL},
    {"out", "RUN", complete_flows, NULL},
    {"diff", "RUN", complete_flows, NULL},
    {"verify", "RUN", complete_flows, NULL},
    {"discard", "RUN", complete_flows, NULL},
    {NULL, "TARGET", complete_targets, NULL},
    {NULL, "FINDING", complete_findings, NULL},
    {NULL, "INPUT", NULL, "files"},
    {"flow", "NAME", complete_flow_names, NULL},
    {NULL, "SNAPSHOT", complete_snapshots, NULL},
    {"approve", "ID", complete_approvals, NULL},
    {"deny", "ID", complete_approvals, NULL},
    {"flow", "ID", complete_flows, NULL},
    {"on", "kubernetes", complete_places, NULL},
    {"role", "NAME", complete_roles, NULL},
    {"model", "NAME", complete_models, NULL},
    {"limit", "NAME=VALUE", complete_limits, NULL},
    {"ignore", "RULE", complete_rules, NULL},
    {NULL, "FILE", NULL, "files"},
    {NULL, "PATH", NULL, "files"},
    {NULL, "DIR", NULL, "directories"},
    {NULL, "COMMAND", NULL, "programs"},
};

void completion_add_values(struct completions *completions, const char *owner, const char *form)
{
    if (islower((unsigned char)*form))
        add_each(completions, form, "|");
    FOR_EACH (source, sources) {
        if (!streq(source->form, form) || (source->owner && !streq(source->owner, owner)))
            continue;
        if (source->complete)
            source->complete(completions);
        else
            completions->kind = source->kind;
    }
}

void completions_print(struct completions *completions)
{
    printf("%s\n%s", completions->kind, buf_text(&completions->lines));
}
