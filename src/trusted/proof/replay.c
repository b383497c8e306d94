#include "trusted/proof/replay.h"

#include "common/base/dir.h"
#include "common/base/message.h"
#include "common/base/path.h"
#include "common/protocol/replay.h"
#include "trusted/proof/builds.h"
#include "trusted/proof/verdict.h"
#include "trusted/snapshot/host.h"
#include "trusted/snapshot/source.h"
#include "trusted/snapshot/store.h"
#include "trusted/spec/stored_spec.h"
#include "trusted/supervisor/child_run.h"

#include <sys/mman.h>

#define ORIGIN "the replay"
#define BUILT_FILE "built.json"

enum {
    KEPT_BUILDS = 8,
    SMALL_BATCH = 10,
    MAX_ACCOUNT_BYTES = 64 << 20,
};

/* It lives in a process of its own, which ends with the job and frees nothing. */
struct job {
    const struct replay *replay;
    const struct replay_inputs *inputs;
    bool fuzzes;
    int answer;

    struct sandbox_spec spec;
    int dir;
    char *path, *work;
    json_t *built, *results;
    bool is_reused, is_stale;
};

int replay_inputs_add(struct replay_inputs *inputs, const char *name, int fd, const struct run_id *source)
{
    AUTO_BUF struct buf bytes = {0};
    if (fd < 0 || read_all(fd, &bytes, MAX_INPUT_BYTES) < 0)
        return errno == EFBIG ? fail("%s is larger than an input may be, 16 MiB", name)
                              : fail_errno("cannot read %s", name);
    if (inputs->count == MAX_INPUTS || inputs->bytes + bytes.length > MAX_INPUTS_BYTES)
        return fail("one replay takes at most %d inputs, and 256 MiB in all", MAX_INPUTS);
    buf_text(&bytes);
    inputs->bytes += bytes.length;
    *APPEND(inputs->items, inputs->count) =
        (struct replay_input){xstrdup(name), bytes, source ? *source : (struct run_id){""}};
    bytes = (struct buf){0};
    return 0;
}

void replay_inputs_free(struct replay_inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++) {
        free(inputs->items[i].name);
        buf_free(&inputs->items[i].bytes);
    }
    free(inputs->items);
    *inputs = (struct replay_inputs){0};
}

void replay_confine(struct sandbox_spec *spec)
{
    struct role *role = &spec->policy.role;
    role->models.count = role->features.count = role->hooks.count = role->checks.count = 0;
    role->models.items = role->features.items = role->checks.items = NULL;
    role->network.count = role->ports.count = spec->policy.services.count = 0;
    role->publish = (struct publishing){0};
    role_choose(role, CHOICE_CAPABILITY, "poc", ORIGIN);
    role_choose(role, CHOICE_GATE, "none", ORIGIN);
    role_choose(role, CHOICE_UNKNOWN_HOSTS, "deny", ORIGIN);
    spec->skips_selftest_check = true; /* no selftest can have this policy */
    spec->omits_user_variables = spec->is_never_latest = spec->quiet = true;
}

/* Of all that is known before a sandbox starts, and may change the build. */
static int find_key(const struct job *job, struct digest *key)
{
    const struct sandbox_spec *spec = &job->spec;
    const struct role *role = &spec->policy.role;
    struct source source = {0};
    struct digest host = {0};
    struct buf text = {0};
    if (source_survey(&source, job->replay->state, spec->project.path, &spec->policy, &role->hide, NULL) <
            0 ||
        (!spec->base.snapshot && host_identify(job->replay->state, &host) < 0))
        return -1;
    json_t *facts = json_pack("{s:s, s:s, s:s, s:s?, s:o, s:s}", "version", CORDON_VERSION, "code",
                              source.digest.text, "system", spec->base.snapshot ?: host.text, "build",
                              json_get_text(job->replay->target, "build"), "preparation",
                              json_text(job->replay->preparation), "paths", role_choice(role, CHOICE_PATHS));
    json_set_bytes(facts, "project", spec->project.path);
    if (job->replay->flow && job->replay->flow->cluster) /* A tag may name another image by the next flow. */
        json_set_text(facts, "flow", job->replay->flow->id.text);
    json_set_strv(facts, "env", &role->env);
    json_set_strv(facts, "read", &role->read);
    json_set_strv(facts, "hide", &role->hide);
    json_add_line(&text, facts);
    for (size_t i = 0; spec->initial_changes && i < spec->initial_changes->count; i++) {
        const struct change *change = &spec->initial_changes->changes[i];
        buf_printf(&text, "%d %o %s %s%c", change->new.type, change->new.mode, change->new.digest.text,
                   change->path, 0);
    }
    *key = digest_of(text.data, text.length);
    return 0;
}

static int supervise(void *context, struct run_result *result)
{
    return run_execute(context, result);
}

/* Runs cordon-replay with these words. Its /out ends up in `results`. */
static int run_sandbox(const struct job *job, const struct strv *words, const char *results,
                       struct verdict *verdict, struct record *record)
{
    struct sandbox_spec spec = job->spec;
    struct child_run child;
    AUTO_CLOSE int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    spec.flow = job->replay->flow;
    spec.keep = KEEP_LAYER;
    spec.layer_directory = results;
    spec.command = spec.given = (struct strv){0};
    if (job->replay->preparation)
        sandbox_spec_run_first(&spec, job->replay->preparation);
    strv_add(&spec.command, SANDBOX_IN "/" REPLAY_NAME "/" REPLAY_PROGRAM);
    strv_add_all(&spec.command, words);
    strv_add(&spec.given, REPLAY_NAME);
    strv_take(&spec.given, path_join(job->work, "given"));
    if (job->built) {
        strv_add(&spec.given, REPLAY_NAME "/" REPLAY_BUILD);
        strv_take(&spec.given, path_join(job->path, "out/" REPLAY_BUILD));
    }
    if (child_run_start(&child, null, supervise, &spec) < 0)
        return -1;
    *verdict = child_run_wait(&child);
    if (*verdict->id.text && record_open(record, job->replay->state, &verdict->id) == 0 &&
        (record_ran_to_its_end(record) || record->outcome == OUTCOME_LIMIT))
        return 0;
    error_restore(&verdict->why);
    return -1;
}

static int lay_out(const struct job *job, size_t first, size_t count)
{
    AUTO_BUF struct buf program = {0};
    AUTO_FREE char *path = shipped_file(REPLAY_PROGRAM);
    if (read_file(AT_FDCWD, path, &program, SIZE_MAX) < 0) {
        fail_errno("cannot read %s", path);
        return fail_remedy(SHIPPED_FILE_REMEDY);
    }
    AUTO_CLOSE int inputs =
        remove_tree(job->dir, "work") < 0 ? -1 : make_beneath(job->dir, "work/given/" REPLAY_INPUTS, 0755);
    int result =
        inputs < 0 ? -1
                   : create_file(job->dir, "work/given/" REPLAY_PROGRAM, 0755, program.data, program.length);
    for (size_t i = 0; result == 0 && i < count; i++) {
        const struct buf *bytes = &job->inputs->items[first + i].bytes;
        AUTO_FREE char *name = xformat("%zu", i);
        result = create_file(inputs, name, 0755, bytes->data, bytes->length);
    }
    return result < 0 ? fail_errno("cannot write in %s", job->path) : 0;
}

static void add_result(struct job *job, json_t *result, const struct record *record)
{
    const struct replay_input *input = &job->inputs->items[json_array_size(job->results)];
    json_object_update_new(result,
                           json_pack("{s:s, s:o, s:s, s:I, s:s?, s:s, s:s?, s:s?, s:b, s:b}", "target",
                                     job->replay->target_name, "input", json_text(input->name), "digest",
                                     digest_of(input->bytes.data, input->bytes.length).text, "size",
                                     (json_int_t)input->bytes.length, "source",
                                     *input->source.text ? input->source.text : NULL, "run", record->id.text,
                                     "principal", record->principal, "build_run",
                                     json_get_text(job->built, "run"), "build_reused", job->is_reused,
                                     "emulated", streq(record->accelerator ?: "", "tcg")));
    json_array_append_new(job->results, result);
}

static void add_failures(struct job *job, size_t count, const char *what, const struct verdict *verdict,
                         const struct record *record)
{
    char *why = record->outcome == OUTCOME_LIMIT
                    ? xformat("%s was stopped: %s", what, verdict->why.message)
                    : xformat("%s failed, with status %d", what, verdict->status);
    for (size_t i = 0; i < (job->fuzzes ? 1 : count); i++)
        add_result(job, verdict_inconclusive(why), record);
}

/* Returns 1 if it fails, with that as every input's result. */
static int build(struct job *job)
{
    const char *command = json_get_text(job->replay->target, "build");
    AUTO_RECORD struct record record = RECORD_CLOSED;
    struct verdict verdict;
    job->built = NULL;
    job->is_reused = job->is_stale = false;
    if (!command)
        return 0;
    if (!job->replay->quiet)
        say("building the target %s", job->replay->target_name);
    builds_trim(job->replay->state, KEPT_BUILDS);
    if (remove_tree(job->dir, BUILT_FILE) < 0 || remove_tree(job->dir, "out") < 0)
        return fail_errno("cannot write in %s", job->path);
    if (lay_out(job, 0, 0) < 0 ||
        run_sandbox(job, &(struct strv){(char *[]){"build", (char *)command, NULL}, 2}, job->path, &verdict,
                    &record) < 0)
        return -1;
    if (verdict.status) {
        add_failures(job, job->inputs->count, "the build", &verdict, &record);
        return 1;
    }
    job->built = json_pack("{s:i, s:s, s:s?}", "format", 1, "run", record.id.text, "base", record.base.id);
    return syncfs(job->dir) < 0 ? fail_errno("cannot keep the build")
                                : store_write_json(job->dir, BUILT_FILE, job->built);
}

/* A fuzzer is meant to be stopped by its time. A target's own command that ends sooner is likely no fuzzer.
 */
static json_t *judge_fuzzing(json_t *attempts, bool may_end)
{
    json_t *found = json_array(), *attempt, *last = json_array_get(attempts, json_array_size(attempts) - 1);
    size_t index;
    json_array_foreach (attempts, index, attempt)
        if (json_object_get(attempt, "signature"))
            json_array_append(found, attempt);
    bool has_run = json_array_size(found) || json_object_get(last, "timed_out") ||
                   (may_end && streq(json_get_text_or_empty(last, "result"), "clean") &&
                    !json_get_number(last, "status"));
    json_t *result = verdict_inconclusive(has_run ? NULL : json_get_text(last, "reason") ?: may_end ? "the fuzzer's command failed" : "the target's command did not fuzz a directory; give the target a fuzz.run");
    if (has_run)
        json_set_text(result, "verdict", "clean");
    json_object_set_new(result, "found", found);
    return result;
}

static json_t *judge(const struct job *job, size_t number, const struct buf *input)
{
    AUTO_BUF struct buf account = {0};
    AUTO_FREE char *name = xformat("%zu", number);
    AUTO_CLOSE int out = open_beneath(job->dir, "work/out", O_PATH | O_DIRECTORY);
    AUTO_CLOSE int file = open_regular(out, name, &(struct stat){0});
    if (file < 0 || read_all(file, &account, MAX_ACCOUNT_BYTES) < 0)
        return verdict_of(NULL);
    json_auto_t *attempts = verdict_read_attempts(&(struct evidence){
        job->spec.project.path, job->replay->target_name, job->replay->target, &account, input});
    return !attempts     ? verdict_inconclusive(last_error()->message)
           : job->fuzzes ? judge_fuzzing(attempts, json_get_text(job->replay->target, "fuzz_run"))
                         : verdict_of(attempts);
}

static int replay_batch(struct job *job, size_t first, size_t count)
{
    const json_t *target = job->replay->target;
    const char *mode = json_get_text(target, "pattern") ? "match" : job->fuzzes ? "" : "replay";
    AUTO_RECORD struct record record = RECORD_CLOSED;
    struct verdict verdict;
    struct strv words = {0};
    strv_take(&words, xformat("%s%s", !job->fuzzes ? "" : *mode ? "fuzz-" : "fuzz", mode));
    strv_add(&words, (job->fuzzes ? json_get_text(target, "fuzz_run") : NULL)
                         ?: json_get_text_or_empty(target, "run"));
    strv_take(&words,
              xformat("%ju", (uintmax_t)json_get_number(target, job->fuzzes ? "fuzz_time" : "timeout")));
    strv_take(&words, xformat("%zu", count));
    strv_take(&words, xformat("%d", REPLAY_ATTEMPTS - (count > SMALL_BATCH && !job->replay->is_thorough)));
    if (lay_out(job, first, count) < 0 || run_sandbox(job, &words, job->work, &verdict, &record) < 0)
        return -1;
    /* The key knows nothing of the files that git ignores. */
    job->is_stale =
        job->is_reused && !streq(record.base.id ?: "", json_get_text_or_empty(job->built, "base"));
    if (job->is_stale)
        return 0;
    /* One input may have used up a limit, or spoilt the sandbox, for all the others. */
    if (verdict.status && count > 1 && !job->fuzzes && clock_now() < flow_context_deadline(job->replay->flow))
        return replay_batch(job, first, count / 2) < 0
                   ? -1
                   : replay_batch(job, first + count / 2, count - count / 2);
    if (verdict.status)
        add_failures(job, count, "the replay", &verdict, &record);
    for (size_t i = 0; !verdict.status && i < (job->fuzzes ? 1 : count); i++)
        add_result(job, judge(job, i, &job->inputs->items[first + i].bytes), &record);
    return 0;
}

/* A proof that is code could forge the results of others, so it gets a sandbox to itself. */
static int replay_all(struct job *job)
{
    size_t count = job->inputs->count;
    size_t step = json_is_true(json_object_get(job->replay->target, "is_code")) && !job->fuzzes ? 1 : count;
    json_array_clear(job->results);
    int result = job->built && !job->is_stale ? 0 : build(job);
    for (size_t first = 0; result == 0 && !job->is_stale && first < count; first += step)
        result = replay_batch(job, first, step);
    return result < 0 ? -1 : job->is_stale ? replay_all(job) : 0;
}

static int work(void *context, struct run_result *unused)
{
    struct job *job = context;
    const struct replay *replay = job->replay;
    struct digest key;
    struct buf text = {0};
    (void)unused;
    if (replay->make_spec(&job->spec, replay->context) < 0)
        return -1;
    replay_confine(&job->spec);
    job->spec.initial_changes = replay->changes;

    if (find_key(job, &key) < 0 || (job->dir = builds_claim(replay->state, digest_hex(&key))) < 0)
        return -1;
    job->path = xformat("%s/builds/%s", replay->state->path, digest_hex(&key));
    job->work = path_join(job->path, "work");
    job->built = replay->rebuilds ? NULL : store_read_json(job->dir, BUILT_FILE);
    job->is_reused = job->built != NULL;
    job->results = json_array();
    int result = replay_all(job);
    remove_tree(job->dir, "work");
    json_add(&text, job->results, 0);
    return result < 0                                           ? -1
           : write_all(job->answer, text.data, text.length) < 0 ? fail_errno("cannot pass the results on")
                                                                : 0;
}

static json_t *run_job(const struct replay *replay, const struct replay_inputs *inputs, bool fuzzes)
{
    AUTO_CLOSE int answer = memfd_create("results", MFD_CLOEXEC);
    AUTO_BUF struct buf text = {0};
    struct child_run child;
    if (child_run_start(&child, STDERR_FILENO, work,
                        &(struct job){replay, inputs, fuzzes, .answer = answer}) < 0)
        return NULL;
    struct verdict verdict = child_run_wait(&child);
    error_restore(&verdict.why);
    if (verdict.status || lseek(answer, 0, SEEK_SET) < 0 || read_all(answer, &text, SIZE_MAX) < 0)
        return NULL;
    return json_read(buf_text(&text), text.length, NULL);
}

json_t *replay_inputs(const struct replay *replay, const struct replay_inputs *inputs)
{
    return inputs->count ? run_job(replay, inputs, false) : json_array();
}

json_t *replay_fuzz(const struct replay *replay, const struct replay_inputs *inputs)
{
    return run_job(replay, inputs, true);
}
