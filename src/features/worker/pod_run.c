#include "features/worker/worker.h"

#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/json.h"
#include "common/base/path.h"
#include "features/selftest/sandbox.h"
#include "trusted/cluster/order.h"
#include "trusted/cluster/parcels.h"
#include "trusted/finalize/bundle.h"
#include "trusted/finalize/finalize.h"
#include "trusted/helpers/archive.h"
#include "trusted/supervisor/child_run.h"
#include "trusted/workspace/held_base.h"
#include "trusted/workspace/stage.h"

#define PROJECT WORKER_DIRECTORY "/project" /* it stays empty */
#define TREE WORKER_DIRECTORY "/snapshot"
#define STAGE WORKER_DIRECTORY "/stage"

/* Returns 1 if there is a parcel of this kind. */
static int unpack(const json_t *order, enum parcel_kind kind, const char *directory)
{
    struct digest digest;
    const char *expected = json_string_value(json_array_get(json_object_get(order, "parcels"), kind));
    AUTO_FREE char *path = xformat(PARCEL_FILE, kind);
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    if (!expected)
        return 0;
    if (file < 0 || digest_of_file(file, &digest) < 0 || !streq(digest.text, expected))
        return fail("the run's files did not arrive as they were sent");
    unlink(path);
    AUTO_CLOSE int dir = make_path(directory, 0700) < 0 ? -1 : open_directory(AT_FDCWD, directory);
    if (dir < 0)
        return fail_errno("cannot make %s", directory);
    return archive_unpack(&(struct destination_tree){dir, (uid_t)-1, UNLIMITED}, file, NULL) < 0 ? -1 : 1;
}

/* On the image's own system: a delivered workspace has no room for the canaries. */
static int test_sandbox(void *context, struct run_result *unused)
{
    struct sandbox_spec *spec = context;
    (void)unused;
    spec->base = (struct snapshot_base){0};
    spec->agent = NULL;
    const json_t *result = selftest_run(spec), *probe;
    size_t index;
    json_array_foreach (json_object_get(result, "probes"), index, probe)
        if (streq(json_get_text_or_empty(probe, "result"), "breached"))
            return fail("the probe %s was breached", json_get_text(probe, "probe"));
    if (!result || json_is_true(json_object_get(result, "passed")))
        return result ? 0 : -1;
    return fail("%s", json_get_text(result, "error") ?: "not every probe could run");
}

static int check_selftest(struct sandbox_spec *spec)
{
    struct child_run child;
    if (spec->skips_selftest_check || spec->policy.role.choices[CHOICE_SELFTEST] != SELFTEST_REQUIRED)
        return 0;
    if (child_run_start(&child, STDERR_FILENO, test_sandbox, spec) < 0)
        return -1;
    struct verdict verdict = child_run_wait(&child);
    error_restore(&verdict.why);
    spec->skips_selftest_check = true;
    return verdict.status ? fail_context("the selftest failed") : 0;
}

int pod_run_execute(void *context, struct run_result *result)
{
    static struct sandbox_spec spec;
    static struct delivery delivery;
    static struct changeset changes;
    const struct pod_run *run = context;
    AUTO_FREE char *state = state_locate(), *bases = path_join(state, BASES_DIRECTORY);
    spec.project = (struct project){PROJECT, ""};
    if (make_path(PROJECT, 0755) < 0 || make_path(TREE "/" LAYER_WORKSPACE, 0755) < 0)
        return fail_errno("cannot write in " WORKER_DIRECTORY);
    if (order_read(run->order, &spec, &delivery, WORKER_DIRECTORY) < 0 || check_selftest(&spec) < 0)
        return -1;
    int has_system = unpack(run->order, PARCEL_SYSTEM, TREE "/" LAYER_ROOT);
    if (has_system < 0 || unpack(run->order, PARCEL_BASE, bases) < 0 ||
        unpack(run->order, PARCEL_STAGE, STAGE) < 0)
        return -1;
    delivery.stage = open_directory(AT_FDCWD, STAGE);
    delivery.channel = run->channel;
    if (changeset_load_named(&changes, delivery.stage, PARCEL_CHANGES) < 0)
        return -1;
    if (access(STAGE "/" STAGE_IN, F_OK) == 0) {
        strv_add(&spec.given, "");
        strv_add(&spec.given, STAGE "/" STAGE_IN);
    }
    spec.base.tree = has_system ? TREE : NULL;
    spec.initial_changes = changes.count ? &changes : NULL;
    spec.is_project_temporary = spec.omits_user_variables = true;
    spec.delivery = &delivery;
    spec.flow = &run->flow;
    return run_execute(&spec, result);
}

int pod_run_pack(void *context, struct run_result *unused)
{
    const struct pod_run *run = context;
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_RECORD struct record record = RECORD_CLOSED;
    AUTO_STRV struct strv left_out = {0};
    (void)unused;
    if (state_open(&state) < 0 || record_open(&record, &state, &run->id) < 0 ||
        finalize_fully(&record, &state) < 0)
        return -1;
    unlink(BUNDLE_FILE);
    AUTO_CLOSE int to = open(BUNDLE_FILE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return to < 0 ? fail_errno("cannot write " BUNDLE_FILE) : bundle_write(&record, NULL, to, &left_out);
}
