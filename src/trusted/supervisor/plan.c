/* Deciding what the sandbox will get. Nothing is started or written for the run yet. */
#include "trusted/supervisor/supervisor.h"

#include "common/base/dir.h"
#include "common/base/path.h"
#include "trusted/kill_switch/halt.h"
#include "trusted/policy/forge.h"
#include "trusted/record/selftest_result.h"
#include "trusted/sandbox/terminfo.h"
#include "trusted/sandbox/toolchain.h"
#include "trusted/wording/agent_advice.h"
#include "trusted/wording/wording.h"

#include <sys/param.h>

/* How the user's terminal, language and name look. No other variable passes unless it is named. */
static const char *const inherited[] = {
    "TERM",       "COLORTERM", "NO_COLOR", "CLICOLOR_FORCE",  "FORCE_COLOR",      "LANG",
    "LANGUAGE",   "LC_ALL",    "LC_CTYPE", "LC_COLLATE",      "LC_MESSAGES",      "LC_MONETARY",
    "LC_NUMERIC", "LC_TIME",   "TZ",       "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL",
};

static int plan_environment(struct run *run)
{
    struct strv *env = &run->job.env;
    STRV_FOR_EACH (assignment, &run->spec->policy.role.env) {
        AUTO_FREE char *name = variable_name(*assignment);
        if (check_variable_is_settable(name) < 0)
            return -1;
    }
    FOR_EACH (name, inherited)
        if (getenv(*name) && !run->spec->omits_user_variables)
            strv_set_variable(env, *name, getenv(*name));
    strv_set_variable(env, "HOME", run->mount_plan.layout.home);
    strv_set_variable(env, "USER", SANDBOX_USER);
    strv_set_variable(env, "LOGNAME", SANDBOX_USER);
    if (!strv_variable(env, "SHELL"))
        strv_set_variable(env, "SHELL", "/bin/bash");
    strv_set_variable(env, "PWD", run->job.directory.items[0]);
    strv_set_variable(env, "CORDON_RUN", run->record.id.text);
    strv_set_variable(env, "CORDON_ROLE", run->spec->policy.role.name);
    strv_set_variable(env, "CORDON_PRINCIPAL", run->principal);
    strv_set_variable(env, "CORDON_ROLE_FILE", SANDBOX_BRIEFING);
    STRV_FOR_EACH (assignment, &run->profile.env) {
        char *expanded = profile_expand(*assignment, env);
        strv_set_variables(env, &(struct strv){(char *[]){expanded, NULL}, 1});
        free(expanded);
    }
    AUTO_FREE char *preload = xstrdup(strv_variable(env, "NODE_OPTIONS") ?: "");
    strv_set_variables(env, &run->spec->policy.role.env);
    if (*preload && strv_variable(&run->spec->policy.role.env, "NODE_OPTIONS")) {
        AUTO_FREE char *both = xformat("%s %s", preload, strv_variable(env, "NODE_OPTIONS"));
        strv_set_variable(env, "NODE_OPTIONS", both);
    }
    terminfo_add(&run->mount_plan.layout, env, &run->notes);
    run->user_git = (struct user_git){&run->mount_plan.layout, run->principal,
                                      .is_read_only = run->spec->policy.role.choices[CHOICE_CAPABILITY] ==
                                                      CAPABILITY_READ};
    user_git_take(&run->user_git, env, &run->notes);
    run->sandbox.dropped_git_settings = &run->user_git.dropped;
    flow_context_set_variables(run->spec->flow, env);
    if (run->spec->delivery)
        strv_set_variables(env, &run->spec->delivery->variables);
    return routes_check_leaks(&run->gateway.routes, env, &run->spec->command);
}

/*
 * Works out the limits that default to a share of the host's memory or disk. Where the ceiling has replaced
 * such a default, the run gets the smaller of the two.
 */
static void resolve_limits(struct run *run)
{
    const struct role *role = &run->spec->policy.role;
    run->limits = role->limits;
    if (run->spec->default_idle_time && !role_origin(role, "limits", limit_table[LIMIT_IDLE_TIME].name))
        run->limits.of[LIMIT_IDLE_TIME] = run->spec->default_idle_time;
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        if (limit_table[limit].default_value == LIMIT_AUTOMATIC &&
            is_from_ceiling(role_origin(role, "limits", limit_table[limit].name)))
            run->limits.of[limit] = LIMIT_AUTOMATIC;
    bool is_automatic = run->limits.of[LIMIT_MEMORY] == LIMIT_AUTOMATIC;
    limits_resolve(&run->limits, run->state.fd);
    if (is_automatic)
        run->limits.of[LIMIT_MEMORY] =
            MIN(run->limits.of[LIMIT_MEMORY], run->sandbox.backend->max_automatic_memory);
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        run->limits.of[limit] = MIN(run->limits.of[limit], role->limits.of[limit]);
    flow_context_lower_limits(run->spec->flow, &run->limits);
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

/* `selftest: required`: a run starts only if a selftest of the same policy has passed on this host. */
int run_check_selftest(const struct run *run)
{
    const struct role *role = &run->spec->policy.role;
    if (!run->tested_policy)
        return 0;
    /* Of all that --from may have tightened since that was taken, only this makes it another sandbox. */
    json_set_text(run->tested_policy, "isolation", role_choice(role, CHOICE_ISOLATION));
    json_auto_t *subject = selftest_result_subject(run->tested_policy, run->spec->base.snapshot);
    run->sandbox.backend->describe_for_selftest(&run->sandbox, subject);
    if (selftest_result_check(&run->state, subject) == 0)
        return 0;
    AUTO_FREE char *command = describe_selftest_command(run->spec);
    fail_context("role %s requires a selftest that passed (%s)", role->name,
                 role_origin(role, "selftest", NULL));
    return fail_remedy("Run: %s", command);
}

static int finish_policy(struct run *run)
{
    struct sandbox_spec *spec = run->spec;
    if (profile_find(&run->profile, spec->agent ?: spec->command.count ? spec->command.items[0] : "") < 0)
        return -1;
    if (spec->agent && !run->profile.name) {
        fail("--agent: there is no profile for '%s'", spec->agent);
        return fail_remedy("Name an agent's program, such as claude or codex, or write a profile for it.");
    }
    profile_choose_cloud(&run->profile, &spec->policy);
    if (!spec->is_policy_finished && policy_finish(&spec->policy, run->profile.api) < 0)
        return -1;
    return forge_check_role(&spec->policy.role);
}

static void plan_job(struct run *run)
{
    const struct sandbox_spec *spec = run->spec;
    run->principal = xformat("spiffe://cordon/%s/%s", spec->policy.role.name, run->record.id.text);
    run->briefing = spec->delivery ? spec->delivery->briefing
                                   : briefing_write(spec, run->mount_plan.layout.workspace, run->principal,
                                                    &run->limits, &run->inputs);
    run->job.settings.kind = spec->command.count ? JOB_KIND_PROGRAM : JOB_KIND_IDLE;
    strv_add_all(&run->job.argv, &spec->command);
    strv_take(&run->job.directory, path_join(run->mount_plan.layout.workspace, spec->project.subdirectory));
    RULES_FOR_EACH (rule, &spec->policy.role.network)
        strv_add_once(&run->job.targets, rule_target(rule).text);
    if (spec->policy.role.choices[CHOICE_UNKNOWN_HOSTS] == UNKNOWN_HOSTS_ASK)
        strv_split(&run->job.targets, "*:443 *:80", " ");
    run->approvals.principal = run->principal;
    run->approvals.directory = run->job.directory.items[0];
}

/* A model that is served inside promises a sandbox with no proxy, which no grant may then bring. */
static bool takes_grants(const struct sandbox_spec *spec)
{
    const struct role *role = &spec->policy.role;
    bool is_air_gap = role->models.count && !role->network.count;
    STRV_FOR_EACH (name, &role->models)
        is_air_gap &= policy_model(&spec->policy, *name)->service != NULL;
    return spec->takes_grants && !is_air_gap && !spec->cluster;
}

/* Its ways out, its mounts, and what its tier needs. */
static int plan_sandbox(struct run *run)
{
    const struct sandbox_spec *spec = run->spec;
    struct routes *routes = &run->gateway.routes;
    struct sandbox *sandbox = &run->sandbox;
    *routes = (struct routes){.expects_grants = takes_grants(spec) && run->profile.name,
                              .is_elsewhere = spec->cluster != NULL,
                              .limits = &run->limits,
                              .downloads = spec->downloads,
                              .flow = spec->flow};
    run->mount_plan = (struct mount_plan){.policy = &spec->policy,
                                          .project = spec->project.path,
                                          .state = run->state.path,
                                          .base = &spec->base,
                                          .hidden_paths = &spec->hidden_paths,
                                          .delivery = spec->delivery};
    if (routes_prepare(routes, &spec->policy, &run->job.env) < 0)
        return agent_advice_on_login(&run->profile, routes->keyless_model);

    if (mount_plan_build(&run->mount_plan, &spec->command, &run->job.env) < 0)
        return -1;
    sandbox->listens_for_proxy = routes->config || takes_grants(spec);
    live_rules_start(&run->gateway.live_rules, &spec->policy);
    run->gateway.live_rules.can_inspect = routes->inspects;
    sandbox->has_inputs = inputs_are_mounted(&run->inputs);
    sandbox->host_limits = run->limits;
    return sandbox->backend->plan(sandbox);
}

static int check_personal_path(const void *mount_plan, const char *real)
{
    return mount_plan_check_copy(mount_plan, real);
}

static int plan_home(struct run *run)
{
    const struct sandbox_spec *spec = run->spec;
    run->agent_home =
        (struct agent_home){.profile = &run->profile,
                            .policy = &spec->policy,
                            .layout = &run->mount_plan.layout,
                            .project = spec->project.path,
                            .real_keys = &run->gateway.routes.secrets,
                            .env = &run->job.env,
                            .is_personal = spec->flow ? spec->policy.role.choices[CHOICE_PERSONAL]
                                                      : policy_is_personal(&spec->policy),
                            .check_path = check_personal_path,
                            .context = &run->mount_plan};
    if (!run->profile.name && !spec->quiet && spec->command.count)
        agent_advice_on_shell(spec, &run->agent_home.advice);
    return agent_home_plan(&run->agent_home, run->briefing);
}

int run_plan(struct run *run)
{
    struct sandbox_spec *spec = run->spec;
    const struct role *role = &spec->policy.role;
    /* The process supervises only this run, so its own environment can be changed. */
    toolchains_adopt_variables(&spec->toolchain_variables);
    AUTO_FREE char *state = state_locate();
    if (!state || (!spec->cluster && container_check_host() < 0) ||
        project_check(&spec->project, state) < 0 || state_open(&run->state) < 0 ||
        halt_check(&run->state) < 0 || finish_policy(run) < 0)
        return -1;
    bool needs_selftest = role->choices[CHOICE_SELFTEST] == SELFTEST_REQUIRED && !spec->skips_selftest_check;
    if (spec->cluster) /* and the pod runs its own selftest */
        role_choose(&spec->policy.role, CHOICE_PATHS, "neutral", "--on");
    run->tested_policy = needs_selftest && !spec->cluster ? policy_to_json(&spec->policy) : NULL;
    if (spec->from && earlier_run_open(&run->earlier, spec, &run->state) < 0)
        return fail_context("--from");

    if (spec->syncs && role->choices[CHOICE_CAPABILITY] == CAPABILITY_READ)
        return fail("--sync: role %s may only read, so nothing can be written into its workspace",
                    role->name);

    /* Only now is the tier certain, since --from may have raised it. */
    run->sandbox.backend = spec->cluster ? &remote_backend : backend_for_role(role);
    if (run->sandbox.backend->check_host(role) < 0 || check_hooks(&role->hooks) < 0 ||
        inputs_plan(&run->inputs, spec, &run->state) < 0)
        return -1;
    resolve_limits(run);
    if (plan_sandbox(run) < 0)
        return -1;
    plan_job(run);
    if (run_check_selftest(run) < 0)
        return -1;
    if (plan_environment(run) < 0 || plan_home(run) < 0)
        return -1;
    return service_monitor_plan(&run->services, &spec->policy, run->mount_plan.layout.workspace,
                                &run->job.env, &run->gateway.routes);
}
