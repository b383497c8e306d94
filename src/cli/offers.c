#include "cli/offers.h"

#include "base/text.h"
#include "cli/layers.h"
#include "lint/finding.h"
#include "record/approval.h"
#include "record/flow.h"
#include "record/index.h"
#include "record/record.h"
#include "snapshot/keeping.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MOST_RUNS = 50, /* the latest that match */
    MOST_SEARCHED = 1000,
    MOST_DESCRIBED = 100,
};

void offer(struct offers *offers, const char *word, const char *description)
{
    if (!*word || !after_prefix(word, offers->typed + offers->kept))
        return;
    for (const char *at = word; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("_.=-", *at))
            return;
    buf_printf(&offers->lines, "%.*s%s\t", (int)offers->kept, offers->typed, word);
    text_add_visible(&offers->lines, description, strnlen(description, MOST_DESCRIBED), 0);
    buf_putc(&offers->lines, '\n');
}

/* A project that is not trusted must not get Tab to type an option. */
static void offer_name(struct offers *offers, const char *name)
{
    if (name && *name != '-')
        offer(offers, name, "");
}

static void offer_each(struct offers *offers, const char *list, const char *separators)
{
    AUTO_STRV struct strv words = {0};
    strv_split(&words, list, separators);
    STRV_FOR_EACH (word, &words)
        offer(offers, *word, "");
}

/* A press of Tab is no reason to make the directory. */
static bool open_existing(struct state *state)
{
    AUTO_FREE char *path = state_locate();
    return path && access(path, F_OK) == 0 && state_open(state) == 0;
}

static void offer_runs(struct offers *offers)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_STRV struct strv names = {0};
    struct run_id id;
    if (!open_existing(&state))
        return;
    AUTO_INDEX_WALK struct index_walk walk;
    index_walk_start(&walk, &state);
    for (size_t i = 0, found = 0; i < MOST_SEARCHED && found < MOST_RUNS && index_walk_next(&walk, NULL, &id);
         i++) {
        AUTO_RECORD struct record record = RECORD_CLOSED;
        AUTO_STRV struct strv words = {0};
        if (record_open(&record, &state, &id) < 0)
            continue;
        json_get_strv(record.json, "command", &words);
        AUTO_FREE char *command = text_shell_command(&words);
        AUTO_FREE char *description =
            xformat("%s: %s", json_get_text_or_empty(record.json, "outcome"), command);
        const char *name = json_get_text_or_empty(record.json, "name");
        size_t before = offers->lines.length;
        offer(offers, id.text, description);
        if (!strv_contains(&names, name))
            offer(offers, name, description);
        strv_add_once(&names, name);
        found += offers->lines.length > before;
    }
}

static void offer_flows(struct offers *offers)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    json_auto_t *list = json_array();
    if (open_existing(&state))
        flow_list(&state, NULL, list);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *flow = json_array_get(list, i);
        AUTO_FREE char *description = xformat("%s: the flow %s", json_get_text_or_empty(flow, "outcome"),
                                              json_get_text_or_empty(flow, "name"));
        offer(offers, json_get_text_or_empty(flow, "id"), description);
    }
}

static void offer_approvals(struct offers *offers)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    json_auto_t *list = json_array();
    if (open_existing(&state))
        approvals_list(&state, list);
    for (size_t i = 0; i < json_array_size(list); i++)
        offer(offers, json_get_text_or_empty(json_array_get(list, i), "id"),
              json_get_text_or_empty(json_array_get(list, i), "name"));
}

static void offer_snapshots(struct offers *offers)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    json_auto_t *list = open_existing(&state) ? snapshots_list(&state, NULL) : NULL;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        AUTO_FREE char *id = xstrndup(json_get_text(entry, "id") + strlen(DIGEST_PREFIX), 12);
        offer(offers, id, json_get_text_or_empty(entry, "project"));
    }
}

/* As for `explain`, it need not be trusted. If it is broken, what was read before the mistake remains. */
static void read_policy(struct policy *policy, const struct offers *offers)
{
    AUTO_PROJECT struct project project = {0};
    AUTO_FREE char *distrust = NULL;
    if (project_find(&project) == 0)
        layers_build(policy, offers->given, project.path, &distrust);
}

static void offer_roles(struct offers *offers)
{
    AUTO_POLICY struct policy policy = {0};
    read_policy(&policy, offers);
    offer_each(offers, BUILT_IN_ROLES, ", ");
    STRV_FOR_EACH (name, &policy.roles)
        if (!role_is_built_in(*name))
            offer_name(offers, *name);
}

static void offer_models(struct offers *offers)
{
    AUTO_POLICY struct policy policy = {0};
    read_policy(&policy, offers);
    for (size_t i = 0; i < policy.model_count; i++)
        offer_name(offers, policy.models[i].name);
}

static void offer_flow_names(struct offers *offers)
{
    AUTO_POLICY struct policy policy = {0};
    read_policy(&policy, offers);
    for (size_t i = 0; i < policy.flows.count; i++)
        offer_name(offers, policy.flows.items[i].name);
    if (argument(offers->given, "resume"))
        offer_flows(offers);
}

static void offer_limits(struct offers *offers)
{
    bool of_flow = streq(offers->command, "flow");
    for (size_t i = 0; i < (of_flow ? COUNT(flow_limits) : LIMIT_COUNT); i++) {
        AUTO_FREE char *word = xformat("%s=", limit_table[of_flow ? flow_limits[i] : i].name);
        offer(offers, word, "");
    }
}

static void offer_rules(struct offers *offers)
{
    FOR_EACH (row, flaw_table)
        offer(offers, row->id, row->summary);
}

static const struct {
    const char *owner; /* NULL for any */
    const char *form;
    void (*offer)(struct offers *offers);
    const char *kind; /* of what the shell finds */
} sources[] = {
    {NULL, "RUN", offer_runs, NULL},
    {"show", "RUN", offer_flows, NULL},
    {"report", "RUN", offer_flows, NULL},
    {"kill", "RUN", offer_flows, NULL},
    {"flow", "NAME", offer_flow_names, NULL},
    {NULL, "SNAPSHOT", offer_snapshots, NULL},
    {"approve", "ID", offer_approvals, NULL},
    {"deny", "ID", offer_approvals, NULL},
    {"role", "NAME", offer_roles, NULL},
    {"model", "NAME", offer_models, NULL},
    {"limit", "NAME=VALUE", offer_limits, NULL},
    {"ignore", "RULE", offer_rules, NULL},
    {NULL, "FILE", NULL, "files"},
    {NULL, "PATH", NULL, "files"},
    {NULL, "DIR", NULL, "directories"},
    {NULL, "COMMAND", NULL, "programs"},
};

void offer_values(struct offers *offers, const char *owner, const char *form)
{
    if (islower((unsigned char)*form))
        offer_each(offers, form, "|");
    FOR_EACH (source, sources) {
        if (!streq(source->form, form) || (source->owner && !streq(source->owner, owner)))
            continue;
        if (source->offer)
            source->offer(offers);
        else
            offers->kind = source->kind;
    }
}

void offers_print(struct offers *offers)
{
    printf("%s\n%s", offers->kind, buf_text(&offers->lines));
}
