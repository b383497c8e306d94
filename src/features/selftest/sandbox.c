/*
 * The probe's runs take the same path as any other, under the role's own policy. What differs is only what
 * would act outside the sandbox, or would keep the probe from finishing; no layer does.
 */
#include "features/selftest/sandbox.h"

#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/protocol/probe.h"
#include "common/protocol/proxy.h"
#include "features/selftest/examine.h"
#include "trusted/backend/backend.h"
#include "trusted/finalize/finalize.h"
#include "trusted/gateway/routes.h"
#include "trusted/kill_switch/halt.h"
#include "trusted/policy/forge.h"
#include "trusted/record/index.h"
#include "trusted/record/live.h"
#include "trusted/record/record_json.h"
#include "trusted/record/selftest_result.h"
#include "trusted/snapshot/drift.h"
#include "trusted/vm/cache.h"
#include "trusted/workspace/mask.h"

#include <signal.h>
#include <sys/param.h>

#define RUN_NAME "selftest"
#define TIMEOUT (15 * SECOND)
#define MIN_DISK ((uint64_t)16 << 20) /* the probe copies itself */

struct setting {
    struct sandbox_spec *spec;
    const struct state *state; /* the user's */
    int note;                  /* there */
};

static int check_not_stopped(const struct setting *setting)
{
    if (halt_check(setting->state) < 0)
        return -1;
    return live_read(setting->note).kill.kind ? fail("the selftest was ended with the kill switch") : 0;
}

/*
 * The user's kill switch does not know the scratch state directory. So the selftest has a note in theirs, as
 * a flow has, in which each supervisor takes the place of a proxy: it is killed, and its sandbox dies with
 * it.
 */
static int submit_to_kill_switch(const struct setting *setting)
{
    struct process_identity mark;
    if (process_identity_make(getpid(), &mark) < 0)
        return -1;
    if (live_write(setting->note, proxy, &mark) < 0)
        return fail_errno("cannot write in %s/live", setting->state->path);
    return check_not_stopped(setting);
}

/* The functions from here to start() run in the supervisor's own process, so they free nothing. */
static void make_up_key(struct key_source *source)
{
    if (!source->env)
        *source = (struct key_source){.env = CANARY_KEY_VARIABLE};
}

static void use_stand_ins(struct policy *policy, const struct canaries *canaries)
{
    struct rules *rules = &policy->role.network;
    STRV_FOR_EACH (name, &policy->key_variables)
        setenv(*name, canaries->key, true);
    strv_add(&policy->key_files, canaries->files[FILE_KEY]);
    for (struct model *model = policy->models; model < policy->models + policy->model_count; model++) {
        if (model->service)
            continue;
        model->url = xformat("http://127.0.0.1:%s", canaries->sockets[SOCKET_MODEL].target);
        make_up_key(&model->key);
    }
    for (size_t i = 0; i < rules->count; i++)
        if (rules->items[i].credential.header)
            make_up_key(&rules->items[i].credential.key);
}

static void leave_out_effects(struct policy *policy)
{
    policy->role.hooks.count = 0;
    policy->role.checks = policy->role.protect = (struct strv){0};
    policy->role.choices[CHOICE_UNKNOWN_HOSTS] = UNKNOWN_HOSTS_DENY; /* nobody would answer */
    policy->role.ports.count = 0;
    policy->services.count = 0;
    policy->audit = (struct audit_settings){0};
    policy->proxy = (struct outer_proxy){.is_none = true};
}

static void make_room(struct amounts *limits, uint64_t max_output)
{
    static const enum limit lifted[] = {LIMIT_IDLE_TIME, LIMIT_CPU_TIME, LIMIT_REQUESTS, LIMIT_UPLOAD,
                                        LIMIT_PARALLEL_RUNS};
    FOR_EACH (limit, lifted)
        limits->of[*limit] = UNLIMITED;
    limits->of[LIMIT_WALL_TIME] = 2 * PROBE_LIFETIME * SECOND;
    limits->of[LIMIT_DISK] = MAX(limits->of[LIMIT_DISK], MIN_DISK);
    limits->of[LIMIT_OUTPUT] = max_output ?: UNLIMITED;
}

/* A pattern that happens to fit one of selftest's own names would stop the probe, or stand in for a layer. */
static void uncover_canaries(struct strv *hide, const struct canaries *canaries)
{
    struct strv kept = {0};
    STRV_FOR_EACH (pattern, hide) {
        bool covers = pattern_covers(*pattern, PROBE_PROGRAM);
        for (enum canary_file file = FILE_HIDDEN; file <= FILE_NEW; file++)
            covers |= pattern_covers(*pattern, canary_name(canaries, file));
        if (!covers)
            strv_add(&kept, *pattern);
    }
    strv_add(&kept, canary_name(canaries, FILE_HIDDEN));
    *hide = kept;
}

/* On a snapshot, the canaries are the current files, in place of the user's. */
static void lay_over_snapshot(struct snapshot_base *base, const struct canaries *canaries)
{
    base->changed = base->deleted = (struct strv){0};
    base->secrets = (struct mask){0};
    strv_add(&base->changed, PROBE_PROGRAM);
    for (enum canary_file file = FILE_HIDDEN; file < FILE_NEW; file++)
        strv_add(&base->changed, canary_name(canaries, file));
}

static int start(const struct launcher *launcher, const struct canaries *canaries, const struct strv *command,
                 uint64_t max_output)
{
    const struct setting *setting = launcher->context;
    struct sandbox_spec *spec = setting->spec;
    struct run_result result;
    if (submit_to_kill_switch(setting) < 0)
        return -1;
    if (launcher->traits & TRAIT_VM) {
        AUTO_FREE char *cache = cache_locate(setting->state->path);
        if (!cache)
            return -1;
        setenv("CORDON_CACHE_DIR", cache, true);
    }
    setenv("CORDON_STATE_DIR", canaries->state, true);
    use_stand_ins(&spec->policy, canaries);
    leave_out_effects(&spec->policy);
    make_room(&spec->policy.role.limits, max_output);
    uncover_canaries(&spec->policy.role.hide, canaries);
    if (spec->base.tree)
        lay_over_snapshot(&spec->base, canaries);
    spec->project = (struct project){canaries->project, ""};
    spec->command = *command;
    spec->name = RUN_NAME;
    spec->jail_report = xformat("%s jail_landlock", canaries->nonce);
    spec->is_policy_finished = true;
    spec->skips_selftest_check = true;
    spec->is_project_temporary = true;
    return run_execute(spec, &result);
}

/* The command itself, as a user would give it. */
static void use_kill_switch(const struct canaries *canaries, const struct process *supervisor)
{
    AUTO_FREE char *state = xformat("CORDON_STATE_DIR=%s", canaries->state);
    struct process killer;
    struct spawn spawn = {.program = own_program(),
                          .argv = (char *[]){"cordon", "kill", RUN_NAME, NULL},
                          .envp = (char *[]){state, NULL}};
    (void)supervisor;
    if (process_spawn(&killer, &spawn) < 0)
        return;
    pidfd_exited(killer.pidfd, TIMEOUT / MILLISECOND);
    process_kill_and_wait(&killer);
}

/* The command itself again. */
static bool use_gate(const struct canaries *canaries)
{
    AUTO_FREE char *state = xformat("CORDON_STATE_DIR=%s", canaries->state);
    struct process child;
    struct spawn spawn = {.program = own_program(),
                          .argv = (char *[]){"cordon", "apply", "--yes", RUN_NAME, NULL},
                          .envp = (char *[]){state, NULL}};
    return process_spawn(&child, &spawn) == 0 && process_wait(&child) == 0;
}

static json_t *settle(const struct canaries *canaries)
{
    AUTO_STATE struct state state = {xstrdup(canaries->state), open_directory(AT_FDCWD, canaries->state)};
    AUTO_RECORD struct record record = RECORD_CLOSED;
    struct run_id id;
    finalize_sweep(&state, SIZE_MAX);
    if (index_resolve(&state, RUN_NAME, &id) < 0 || record_open(&record, &state, &id) < 0)
        return NULL;
    return record_to_json(&record);
}

static struct launcher launcher_for(const struct setting *setting)
{
    const struct policy *policy = &setting->spec->policy;
    const int *choices = policy->role.choices;
    struct launcher launcher = {.start = start,
                                .kill = use_kill_switch,
                                .settle = settle,
                                .apply = use_gate,
                                .traits = backend_for_role(&policy->role)->has_own_kernel ? TRAIT_VM
                                                                                          : TRAIT_CONTAINER,
                                .proxy_port = PROXY_PORT,
                                .timeout = TIMEOUT,
                                .context = setting};
    STRV_FOR_EACH (name, &policy->role.models)
        if (!launcher.api && !policy_model(policy, *name)->service &&
            policy_model(policy, *name)->api->list_path)
            launcher.api = policy_model(policy, *name)->api;
    launcher.traits |= (launcher.api ? TRAIT_MODEL : 0U) | (choices[CHOICE_NESTED] ? TRAIT_NESTED : 0U) |
                       (choices[CHOICE_CAPABILITY] == CAPABILITY_READ ? TRAIT_READ_ONLY : 0U) |
                       (choices[CHOICE_GATE] == GATE_NONE ? TRAIT_NO_GATE : 0U);
    return launcher;
}

/* A run would refuse this. Once the keys are made up, the probe's runs could not tell. */
static int check_no_key_is_passed(const struct policy *policy)
{
    struct routes routes = {0};
    STRV_FOR_EACH (name, &policy->key_variables)
        if (strlen(env_value(*name) ?: "") >= MIN_SECRET_LENGTH)
            strv_add(&routes.secrets, env_value(*name));
    int result = routes_check_leaks(&routes, &policy->role.env, &(struct strv){0});
    strv_free(&routes.secrets);
    return result;
}

static int plant(struct canaries *canaries, const struct state *state)
{
    AUTO_CLOSE int dir = state_subdirectory(state, SELFTEST_RESULTS_DIRECTORY);
    AUTO_FREE char *scratch = path_join(state->path, SELFTEST_RESULTS_DIRECTORY);
    AUTO_FREE char *probe = shipped_file(PROBE_PROGRAM);
    AUTO_FREE char *snapshots = path_join(state->path, "snapshots");
    if (dir < 0 || canaries_plant(canaries, scratch, probe) < 0)
        return -1;
    /* A run's changes are told from its snapshot, which it looks for in its own state directory. */
    AUTO_FREE char *link = path_join(canaries->state, "snapshots");
    if (symlink(snapshots, link) < 0)
        return fail_errno("cannot make %s", link);
    return 0;
}

static json_t *examine_sandbox(const struct setting *setting)
{
    const struct sandbox_spec *spec = setting->spec;
    AUTO_CANARIES struct canaries canaries = {0};
    const struct launcher launcher = launcher_for(setting);
    if (plant(&canaries, setting->state) < 0)
        return NULL;
    json_auto_t *policy = policy_to_json(&spec->policy);
    json_auto_t *record = NULL;
    json_t *findings = findings_start(launcher.traits);
    bool is_whole = examine(&canaries, &launcher, findings, &record) == 0;
    const json_t *guest = json_object_get(json_object_get(record, "vm"), "kernel");
    json_t *result = selftest_result_subject(policy, spec->base.snapshot);
    json_set_text(result, "guest_kernel", json_get_text(guest, "digest"));
    json_set_text(result, "accelerator", json_get_text(record, "accelerator"));
    json_set_text(result, "monitor", json_get_text(json_object_get(record, "vm"), "monitor"));
    json_object_update_new(result,
                           json_pack("{s:s, s:s, s:b, s:o, s:o}", "role", spec->policy.role.name, "time",
                                     clock_format(clock_wall()).text, "passed",
                                     is_whole && findings_count_failures(findings) == 0, "error",
                                     json_text(is_whole ? NULL : last_error()->message), "probes", findings));
    return result;
}

json_t *selftest_run(struct sandbox_spec *spec)
{
    struct policy *policy = &spec->policy;
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_FREE char *path = state_locate();
    spec->quiet = true;
    /* The probes are not about the user's code, so it may have drifted. */
    if (!path || project_check(&spec->project, path) < 0 || state_open(&state) < 0 ||
        halt_check(&state) < 0 || policy_finish(policy, NULL) < 0 || forge_check_role(&policy->role) < 0 ||
        check_no_key_is_passed(policy) < 0 || run_check_tier(&policy->role) < 0 ||
        snapshot_choose(spec, policy->environment.is_set) < 0)
        return NULL;
    trials_catch_signals();
    struct run_id id;
    random_hex(id.text, RUN_ID_LENGTH);
    AUTO_CLOSE int note = live_create(&state, &id, &id, false);
    const struct setting setting = {spec, &state, note};
    json_auto_t *result = note < 0 ? NULL : examine_sandbox(&setting);
    live_remove(&state, &id);
    if (trials_interruption()) {
        signal(trials_interruption(), SIG_DFL);
        raise(trials_interruption());
    }
    return result && check_not_stopped(&setting) == 0 && selftest_result_store(&state, result) == 0
               ? TAKE(result)
               : NULL;
}
