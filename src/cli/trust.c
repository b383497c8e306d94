#include "cli/policy_options.h"

#include "trusted/gate/diff.h"
#include "trusted/policy/describe.h"
#include "trusted/policy_file/read.h"
#include "trusted/policy_file/trust.h"
#include "trusted/workspace/project.h"

#include <stdio.h>

static const struct option_row options[] = {
    {"revoke", NULL, "Withdraw the trust", false},
    OPTION_YES,
    OPTION_JSON,
    OPTIONS_END,
};

static int note_change(json_t *changes, const struct trusted_file *old, const struct trusted_file *new,
                       bool show)
{
    if (trusted_file_equal(old, new))
        return 0;
    const char *path = (new ?: old)->path;
    json_array_append_new(changes, json_pack("{s:o, s:s}", "path", json_text(path), "change",
                                             !old  ? "added"
                                             : new ? "modified"
                                                   : "deleted"));
    const struct text_version versions[] = {{old ? &old->text : NULL, old && old->is_executable},
                                            {new ? &new->text : NULL, new &&new->is_executable}};
    return show ? diff_print_texts(path, versions) : 0;
}

static int find_changes(json_t *changes, const struct trust_set *old, const struct trust_set *new, bool show)
{
    for (size_t i = 0; i < new->count; i++)
        if (note_change(changes, trust_set_find(old, new->files[i].path), &new->files[i], show) < 0)
            return -1;
    for (size_t i = 0; i < old->count; i++)
        if (!trust_set_find(new, old->files[i].path) && note_change(changes, &old->files[i], NULL, show) < 0)
            return -1;
    return 0;
}

/* Prints what the policy grants once parsed, since YAML's anchors, escapes and comments can hide that. */
static int print_grants(const struct trust_set *set, const char *project)
{
    static const char *const harmless[] = {"limits.", "hide", "instructions"};
    AUTO_STRV struct strv roles = {0};
    json_auto_t *seen = json_object();
    json_auto_t *rows = json_array();
    strv_split(&roles, BUILT_IN_ROLES, ", ");
    for (size_t i = 0; set->count && i < roles.count; i++) {
        AUTO_POLICY struct policy policy = {0};
        if (policy_start(&policy, roles.items[i]) < 0 || policy_read_set(&policy, set, project) < 0)
            return -1;
        if (i == 0)
            strv_add_all(&roles, &policy.roles);
        json_auto_t *settings = policy_settings(&policy);
        for (size_t j = 0; j < json_array_size(settings); j++) {
            json_t *row = json_array_get(settings, j);
            AUTO_FREE char *text = json_dumps(row, 0);
            bool wanted = after_prefix(json_get_text(row, "origin"), policy.file);
            STRV_FOR_EACH (file, &policy.includes)
                wanted |= after_prefix(json_get_text(row, "origin"), *file) != NULL;
            wanted &= !json_object_get(seen, text) && !streq(json_get_text(row, "value"), "none");
            FOR_EACH (key, harmless)
                wanted &= !after_prefix(json_get_text(row, "key"), *key);
            json_object_set_new(seen, text, json_true());
            if (wanted)
                json_array_append(rows, row);
        }
    }
    if (json_array_size(rows))
        puts("\nOver all its roles, it grants or runs:");
    print_settings(rows, project);
    return 0;
}

static int ask_to_trust(const struct arguments *arguments, bool has_policy)
{
    if (argument(arguments, "yes"))
        return 0;
    if (argument(arguments, "json"))
        return fail("--json needs --yes");
    return confirm(has_policy ? "Trust this policy?" : "Go on without a policy?");
}

static int review(const char *state, const char *project, const struct arguments *arguments, json_t *changes)
{
    AUTO_TRUST_SET struct trust_set old = {0};
    AUTO_TRUST_SET struct trust_set new = {0};
    bool show = !argument(arguments, "json");
    if (trust_load_current(&new, project) < 0)
        return -1;
    bool damaged = trust_load_accepted(&old, state, project) < 0;
    if (!old.count && !new.count && !damaged) {
        fail("%s has no " PROJECT_POLICY, project);
        return fail_remedy("Write one with: cordon init");
    }
    if (find_changes(changes, &old, &new, show) < 0)
        return -1;
    if (json_array_size(changes) == 0 && !damaged)
        return 0;
    if (show && print_grants(&new, project) < 0)
        return -1;
    fflush(stdout);
    if (ask_to_trust(arguments, new.count > 0) < 0)
        return fail_context("nothing was trusted");
    return trust_accept(&new, state, project);
}

static int trust(const struct arguments *arguments)
{
    AUTO_PROJECT struct project project = {0};
    AUTO_STATE struct state state = STATE_CLOSED;
    json_auto_t *changes = json_array();
    bool revoking = argument(arguments, "revoke") != NULL;
    if (open_project(&project, &state) < 0)
        return -1;
    int result = revoking ? trust_accept(&(struct trust_set){0}, state.path, project.path)
                          : review(state.path, project.path, arguments, changes);
    if (result < 0)
        return -1;
    json_auto_t *report = json_pack("{s:o, s:b, s:O}", "project", json_text(project.path), "trusted",
                                    !revoking, "changes", changes);
    if (argument(arguments, "json"))
        json_print(report);
    else
        puts(revoking                   ? "No policy of this project's is trusted."
             : json_array_size(changes) ? "Trusted."
                                        : "It is trusted already, and has not changed.");
    return 0;
}

static const struct example examples[] = {
    {"Review the policy, and be asked", "cordon trust"},
    {"Refuse runs here until it is accepted again", "cordon trust --revoke"},
    EXAMPLES_END,
};

const struct command command_trust = {
    .name = "trust",
    .operands = "",
    .summary = "Show what changed in the project's cordon.yaml, and accept it",
    .options = options,
    .run = trust,
    .examples = examples,
};
