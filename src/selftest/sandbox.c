/*
 * The probe's runs take the same path as any other, under the role's own policy. What differs is only what
 * would act outside the sandbox, or would keep the probe from finishing; no layer does.
 */
#include "selftest/sandbox.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/path.h"
#include "policy/forge.h"
#include "proxy/protocol.h"
#include "record/index.h"
#include "record/live.h"
#include "record/proof.h"
#include "run/halt.h"
#include "run/settle.h"
#include "selftest/examine.h"
#include "selftest/protocol.h"
#include "snapshot/choice.h"
#include "workspace/mask.h"

#include <signal.h>
#include <sys/param.h>

#define RUN_NAME "selftest"
#define PATIENCE (15 * SECOND)
#define LEAST_DISK ((uint64_t)16 << 20) /* the probe copies itself */

struct setting {
    struct run_options *options;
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
    struct process_mark mark;
    if (process_mark_make(getpid(), &mark) < 0)
        return -1;
    if (live_write(setting->note, proxy, &mark) < 0)
        return fail_errno("cannot write in %s/live", setting->state->path);
    return check_not_stopped(setting);
}

/* From here to start(), all is in the supervisor's own process, which frees none of it. */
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
    policy->role.ports.count = 0;
    policy->services.count = 0;
    policy->audit = (struct audit_settings){0};
    policy->proxy = (struct outer_proxy){.is_none = true};
}

static void make_room(struct amounts *limits, uint64_t most_output)
{
    static const enum limit lifted[] = {LIMIT_IDLE_TIME, LIMIT_CPU_TIME, LIMIT_REQUESTS, LIMIT_UPLOAD,
                                        LIMIT_PARALLEL_RUNS};
    FOR_EACH (limit, lifted)
        limits->of[*limit] = UNLIMITED;
    limits->of[LIMIT_WALL_TIME] = 2 * PROBE_LIFETIME * SECOND;
    limits->of[LIMIT_DISK] = MAX(limits->of[LIMIT_DISK], LEAST_DISK);
    limits->of[LIMIT_OUTPUT] = most_output ?: UNLIMITED;
}

/* A pattern that happens to fit one of selftest's own names would stop the probe, or stand in for a layer. */
static void uncover_canaries(struct strv *hide, const struct canaries *canaries)
{
    struct strv kept = {0};
    STRV_FOR_EACH (pattern, hide) {
        bool covers = mask_pattern_covers(*pattern, PROBE_PROGRAM);
        for (enum canary_file file = FILE_KEY; file <= FILE_NEW; file++)
            covers |= mask_pattern_covers(*pattern, canary_name(canaries, file));
        if (!covers)
            strv_add(&kept, *pattern);
    }
    *hide = kept;
}

/* On a snapshot, the canaries are the current files, in place of the user's. */
static void lay_over_snapshot(struct ground *ground, const struct canaries *canaries)
{
    ground->changed = ground->deleted = ground->secrets = (struct strv){0};
    ground->inventory = (struct buf){0};
    ground->checked_at = clock_wall();
    strv_add(&ground->changed, PROBE_PROGRAM);
    for (enum canary_file file = FILE_KEY; file < FILE_NEW; file++)
        strv_add(&ground->changed, canary_name(canaries, file));
}

static int start(const struct launcher *launcher, const struct canaries *canaries, const struct strv *command,
                 uint64_t most_output)
{
    const struct setting *setting = launcher->context;
    struct run_options *options = setting->options;
    json_t *record;
    if (submit_to_kill_switch(setting) < 0)
        return -1;
    if (launcher->traits & TRAIT_VM) {
        AUTO_FREE char *cache = cache_locate(setting->state->path);
        if (!cache)
            return -1;
        setenv("CORDON_CACHE_DIR", cache, true);
    }
    setenv("CORDON_STATE_DIR", canaries->state, true);
    use_stand_ins(&options->policy, canaries);
    leave_out_effects(&options->policy);
    make_room(&options->policy.role.limits, most_output);
    uncover_canaries(&options->policy.role.hide, canaries);
    if (options->ground.tree)
        lay_over_snapshot(&options->ground, canaries);
    options->project = (struct project){canaries->project, ""};
    options->command = *command;
    options->name = RUN_NAME;
    options->is_selftest = true;
    return run_execute(options, &record);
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
    pidfd_exited(killer.pidfd, PATIENCE / MILLISECOND);
    process_kill_and_wait(&killer);
}

static json_t *settle(const struct canaries *canaries)
{
    AUTO_STATE struct state state = {xstrdup(canaries->state), open_directory(AT_FDCWD, canaries->state)};
    AUTO_RECORD struct record record = RECORD_CLOSED;
    struct run_id id;
    settle_sweep(&state, SIZE_MAX);
    return index_resolve(&state, RUN_NAME, &id) < 0 || record_open(&record, &state, &id) < 0
               ? NULL
               : TAKE(record.json);
}

static struct launcher launcher_for(const struct setting *setting)
{
    const struct policy *policy = &setting->options->policy;
    const int *choices = policy->role.choices;
    struct launcher launcher = {.start = start,
                                .kill = use_kill_switch,
                                .settle = settle,
                                .traits =
                                    choices[CHOICE_ISOLATION] == ISOLATION_VM ? TRAIT_VM : TRAIT_CONTAINER,
                                .proxy_port = PROXY_PORT,
                                .patience = PATIENCE,
                                .context = setting};
    STRV_FOR_EACH (name, &policy->role.models)
        if (!launcher.api && !policy_model(policy, *name)->service)
            launcher.api = policy_model(policy, *name)->api;
    launcher.traits |= (launcher.api ? TRAIT_MODEL : 0U) | (choices[CHOICE_NESTED] ? TRAIT_NESTED : 0U) |
                       (choices[CHOICE_CAPABILITY] == CAPABILITY_READ ? TRAIT_READ_ONLY : 0U);
    return launcher;
}

/* A run would refuse this. Once the keys are made up, the probe's runs could not tell. */
static int check_no_key_is_passed(const struct policy *policy)
{
    struct routes routes = {0};
    STRV_FOR_EACH (name, &policy->key_variables)
        if (strlen(env_value(*name) ?: "") >= SHORTEST_SECRET)
            strv_add(&routes.secrets, env_value(*name));
    int result = routes_check_leaks(&routes, &policy->role.env, &(struct strv){0});
    strv_free(&routes.secrets);
    return result;
}

static int plant(struct canaries *canaries, const struct state *state)
{
    AUTO_CLOSE int dir = state_subdirectory(state, PROOFS_DIRECTORY);
    AUTO_FREE char *scratch = path_join(state->path, PROOFS_DIRECTORY);
    AUTO_FREE char *probe = shipped_file(PROBE_PROGRAM);
    AUTO_FREE char *snapshots = path_join(state->path, "snapshots");
    if (dir < 0 || canaries_plant(canaries, scratch, probe) < 0)
        return -1;
    /* A run's changes are told from its snapshot, which it looks for in its own state directory. */
    AUTO_FREE char *link = path_join(canaries->state, "snapshots");
    return symlink(snapshots, link) < 0 ? fail_errno("cannot make %s", link) : 0;
}

static json_t *examine_sandbox(const struct setting *setting)
{
    const struct run_options *options = setting->options;
    AUTO_CANARIES struct canaries canaries = {0};
    const struct launcher launcher = launcher_for(setting);
    if (plant(&canaries, setting->state) < 0)
        return NULL;
    json_auto_t *policy = policy_to_json(&options->policy);
    json_auto_t *record = NULL;
    json_t *findings = findings_start(launcher.traits);
    bool is_whole = examine(&canaries, &launcher, findings, &record) == 0;
    const json_t *guest = json_object_get(json_object_get(record, "vm"), "kernel");
    json_t *result = proof_subject(policy, json_get_text(guest, "digest"));
    json_object_update_new(
        result, json_pack("{s:s, s:O?, s:s?, s:s, s:b, s:o, s:o}", "role", options->policy.role.name,
                          "accelerator", json_object_get(record, "accelerator"), "snapshot",
                          options->ground.snapshot, "time", clock_format(clock_wall()).text, "passed",
                          is_whole && findings_count_failures(findings) == 0, "error",
                          json_text(is_whole ? NULL : last_error()->message), "probes", findings));
    return result;
}

json_t *selftest_run(struct run_options *options)
{
    struct policy *policy = &options->policy;
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_FREE char *path = state_locate();
    options->quiet = true;
    /* The probes are not about the user's code, so it may have drifted. */
    if (!path || project_check(&options->project, path) < 0 || state_open(&state) < 0 ||
        halt_check(&state) < 0 || policy_finish(policy, NULL) < 0 || forge_check_role(&policy->role) < 0 ||
        check_no_key_is_passed(policy) < 0 || run_check_tier(&policy->role) < 0 ||
        snapshot_choose(options, policy->environment.is_set) < 0)
        return NULL;
    trials_catch_signals();
    struct run_id id;
    random_hex(id.text, RUN_ID_LENGTH);
    AUTO_CLOSE int note = live_create(&state, &id, &id, false);
    const struct setting setting = {options, &state, note};
    json_auto_t *result = note < 0 ? NULL : examine_sandbox(&setting);
    live_remove(&state, &id);
    if (trials_interruption()) {
        signal(trials_interruption(), SIG_DFL);
        raise(trials_interruption());
    }
    return result && check_not_stopped(&setting) == 0 && proof_store(&state, result) == 0 ? TAKE(result)
                                                                                          : NULL;
}
