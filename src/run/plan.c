/* What the sandbox will see, and what its command is told. Nothing is started or written for the run yet. */
#include "run/run.h"

#include "base/dir.h"
#include "base/path.h"
#include "policy/forge.h"
#include "record/index.h"
#include "record/terms.h"
#include "run/halt.h"
#include "run/settle.h"
#include "workspace/mask.h"

#include <sys/param.h>

/* How the user's terminal, language and name look. No other variable passes unless it is named. */
static const char *const inherited[] = {
    "TERM",       "COLORTERM", "NO_COLOR", "CLICOLOR_FORCE",  "FORCE_COLOR",      "LANG",
    "LANGUAGE",   "LC_ALL",    "LC_CTYPE", "LC_COLLATE",      "LC_MESSAGES",      "LC_MONETARY",
    "LC_NUMERIC", "LC_TIME",   "TZ",       "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL",
};

static int plan_environment(struct run *run)
{
    static const char *const own[] = {"CORDON_RUN",       "CORDON_ROLE",        "CORDON_PRINCIPAL",
                                      "CORDON_ROLE_FILE", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"};
    struct strv *env = &run->job.env;
    FOR_EACH (name, own)
        if (strv_variable(&run->options->policy.role.env, *name))
            return fail("%s cannot be set: it names the run's principal", *name);
    FOR_EACH (name, inherited)
        if (getenv(*name) && !run->options->is_step)
            strv_set_variable(env, *name, getenv(*name));
    strv_set_variable(env, "HOME", SANDBOX_HOME);
    strv_set_variable(env, "USER", SANDBOX_USER);
    strv_set_variable(env, "LOGNAME", SANDBOX_USER);
    if (!strv_variable(env, "SHELL"))
        strv_set_variable(env, "SHELL", "/bin/bash");
    strv_set_variable(env, "PWD", run->job.directory.items[0]);
    strv_set_variable(env, "CORDON_RUN", run->record.id.text);
    strv_set_variable(env, "CORDON_ROLE", run->options->policy.role.name);
    strv_set_variable(env, "CORDON_PRINCIPAL", run->principal);
    strv_set_variable(env, "CORDON_ROLE_FILE", SANDBOX_BRIEFING);
    STRV_FOR_EACH (assignment, &run->profile.env) {
        char *expanded = profile_expand(*assignment, env);
        strv_set_variables(env, &(struct strv){(char *[]){expanded, NULL}, 1});
        free(expanded);
    }
    AUTO_FREE char *preload = xstrdup(strv_variable(env, "NODE_OPTIONS") ?: "");
    strv_set_variables(env, &run->options->policy.role.env);
    if (*preload && strv_variable(&run->options->policy.role.env, "NODE_OPTIONS")) {
        AUTO_FREE char *both = xformat("%s %s", preload, strv_variable(env, "NODE_OPTIONS"));
        strv_set_variable(env, "NODE_OPTIONS", both);
    }
    membership_set_variables(run, env);
    return routes_check_leaks(&run->gateway.routes, env, &run->options->command);
}

/* Work does not get a looser gate, or a thinner wall, by being handed to another run. */
static int inherit_strictness(struct role *role, const struct record *earlier)
{
    static const enum choice choices[] = {CHOICE_GATE, CHOICE_ISOLATION};
    FOR_EACH (choice, choices) {
        const char *name = json_get_text_or_empty(earlier->json, choice_table[*choice].key);
        if (choice_value(*choice, name) < role->choices[*choice] &&
            role_choose(role, *choice, name, "--from") < 0)
            return -1;
    }
    return 0;
}

/* The earlier run's changes lie above the layer that hides things. What it could not see, it cannot have
 * copied. */
static int check_nothing_unhidden(const struct run *run)
{
    AUTO_STRV struct strv earlier_patterns = {0};
    json_get_strv(run->earlier.json, "hide", &earlier_patterns);
    STRV_FOR_EACH (pattern, &run->options->policy.role.hide) {
        if (strv_contains(&earlier_patterns, *pattern) ||
            streq(record_changes_state(&run->earlier), "applied"))
            continue;
        CHANGESET_FOR_EACH (change, &run->earlier_changes)
            if (change->new.type != ENTRY_NONE && mask_pattern_covers(*pattern, change->path))
                return fail("run %s changed %s, which this role hides with %s", run->earlier.id.text,
                            change->path, *pattern);
    }
    return 0;
}

/* Over another snapshot, the earlier run's build outputs and times would pass for up to date. */
static void outdate_earlier_build(struct changeset *set)
{
    size_t kept = 0;
    for (size_t i = 0; i < set->count; i++) {
        set->changes[i].new.modified = 0;
        if (set->changes[i].ignored)
            free(set->changes[i].path);
        else
            set->changes[kept++] = set->changes[i];
    }
    set->count = kept;
}

static int open_earlier(struct run *run)
{
    struct record *earlier = &run->earlier;
    struct run_id id;
    if (index_resolve(&run->state, run->options->from, &id) < 0 ||
        record_open(earlier, &run->state, &id) < 0 || settle_fully(earlier, &run->state) < 0)
        return -1;
    AUTO_FREE char *project = json_get_bytes(earlier->json, "project");
    if (!project || !streq(project, run->options->project.path)) {
        fail("run %s was in another project, %s", id.text, project ?: "");
        return fail_remedy("Change to that directory first.");
    }
    if (streq(record_changes_state(earlier), "discarded"))
        return fail("the changes of run %s were discarded", id.text);
    int result = changeset_load(&run->earlier_changes, earlier->dir, record_changes_digest(earlier));
    record_unlock(earlier);
    const char *snapshot = run->options->ground.snapshot;
    if (result == 0 && snapshot && !streq(snapshot, json_get_text_or_empty(earlier->json, "snapshot"))) {
        say("run %s had another environment, so its files that git ignores are left behind", id.text);
        outdate_earlier_build(&run->earlier_changes);
    }
    run->guest.inherits_poc = streq(json_get_text_or_empty(earlier->json, "capability"), "poc");
    AUTO_STRV struct strv own_files = {0};
    json_get_strv(earlier->json, "policy_paths", &own_files);
    STRV_FOR_EACH (path, &own_files)
        strv_take(&run->options->policy.host_files, path_join(project, *path));
    return result < 0 || check_nothing_unhidden(run) < 0 ||
                   terms_inherit(earlier, &run->options->policy.role) < 0
               ? -1
               : inherit_strictness(&run->options->policy.role, earlier);
}

int run_check_tier(const struct role *role)
{
    if (role->choices[CHOICE_ISOLATION] != ISOLATION_VM || machine_check_programs() == 0)
        return 0;
    return fail_context("role %s needs a VM (%s)", role->name, role_origin(role, "isolation", NULL));
}

/* A ceiling that stands in for a share of the host's must not be more than that share. */
static void resolve_limits(struct run *run)
{
    const struct role *role = &run->options->policy.role;
    run->limits = role->limits;
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        if (limit_table[limit].usual == LIMIT_AUTOMATIC &&
            is_from_ceiling(role_origin(role, "limits", limit_table[limit].name)))
            run->limits.of[limit] = LIMIT_AUTOMATIC;
    bool is_automatic = run->limits.of[LIMIT_MEMORY] == LIMIT_AUTOMATIC;
    limits_resolve(&run->limits, run->state.fd);
    if (is_automatic && run->guest.is_wanted)
        run->limits.of[LIMIT_MEMORY] = MIN(run->limits.of[LIMIT_MEMORY], GUEST_USUAL_MEMORY);
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        run->limits.of[limit] = MIN(run->limits.of[limit], role->limits.of[limit]);
    membership_lower_limits(run);
}

static int check_hooks(const struct hooks *hooks)
{
    for (size_t i = 0; i < hooks->count; i++) {
        const char *name = hooks->items[i].command.items[0];
        AUTO_FREE char *program = find_on_path(name);
        if (!program || access(program, X_OK) < 0)
            return fail("%s: the hook %s is missing, or is not executable", hooks->items[i].origin, name);
    }
    return 0;
}

int run_plan(struct run *run)
{
    struct run_options *options = run->options;
    struct policy *policy = &options->policy;
    AUTO_FREE char *state = state_locate();
    if (!state || project_check(&options->project, state) < 0 || state_open(&run->state) < 0 ||
        halt_check(&run->state) < 0 || profile_find(&run->profile, options->command.items[0]) < 0 ||
        (!options->is_selftest && policy_finish(policy, run->profile.api) < 0) ||
        forge_check_role(&policy->role) < 0)
        return -1;
    json_auto_t *unproven = run_policy_to_prove(options);
    if (options->from && open_earlier(run) < 0)
        return fail_context("--from");
    if (run_check_tier(&policy->role) < 0 || check_hooks(&policy->role.hooks) < 0 || inputs_plan(run) < 0)
        return -1;
    run->principal = xformat("spiffe://cordon/%s/%s", policy->role.name, run->record.id.text);
    run->guest.is_wanted = policy->role.choices[CHOICE_ISOLATION] == ISOLATION_VM;
    resolve_limits(run);
    run->bounds = run->limits;
    run->briefing = run_briefing(run);
    strv_add_all(&run->job.argv, &options->command);
    strv_take(&run->job.directory, path_join(SANDBOX_WORKSPACE, options->project.subdirectory));
    run->sight = (struct sight){.policy = policy,
                                .project = options->project.path,
                                .state = run->state.path,
                                .ground = &options->ground};
    run->gateway.routes.downloads = options->downloads;
    run->gateway.routes.member = options->member;
    run->gateway.routes.limits = &run->limits;
    if (routes_prepare(&run->gateway.routes, policy, &run->job.env) < 0 ||
        sight_plan(&run->sight, &options->command, &run->job.env) < 0 ||
        (run->guest.is_wanted && guest_plan(run) < 0) || run_check_proof(run, unproven) < 0)
        return -1;
    return plan_environment(run) < 0 ? -1 : testbed_plan(run);
}
