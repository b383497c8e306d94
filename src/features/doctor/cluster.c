/* Whether flows can run on a cluster. Each check needs the one before it. */
#include "features/doctor/doctor.h"

#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/path.h"
#include "trusted/cluster/kubectl.h"
#include "trusted/supervisor/child_run.h"

#define TRIAL_START_TIMEOUT (120 * SECOND)

static int check_rights(const struct cluster *cluster)
{
    static const char *const rights[][3] = {
        {"create", "jobs"}, {"delete", "jobs"}, {"list", "jobs"},   {"get", "pods"},
        {"list", "pods"},   {"watch", "pods"},  {"list", "events"}, {"create", "pods", "--subresource=exec"}};
    AUTO_BUF struct buf missing = {0};
    FOR_EACH (right, rights) {
        AUTO_BUF struct buf answer = {0};
        if (kubectl_run(cluster, KUBECTL_WORDS("auth", "can-i", (*right)[0], (*right)[1], (*right)[2]), NULL,
                        &answer) == 0)
            continue;
        if (!after_prefix(buf_text(&answer), "no"))
            return -1;
        buf_printf(&missing, "%s%s %s%s", missing.length ? ", " : "", (*right)[0], (*right)[1],
                   (*right)[2] ? "/exec" : "");
    }
    if (!missing.length)
        return 0;
    AUTO_FREE char *file = shipped_file("data/kubernetes-rbac.yaml");
    fail("you may not: %s", missing.data);
    return fail_remedy("Have the role in %s bound to you.", file);
}

struct trial {
    const struct policy *policy;
    const char *scratch;
    bool in_vm;
};

static int supervise(void *context, struct run_result *result)
{
    static struct sandbox_spec spec;
    const struct trial *trial = context;
    AUTO_FREE char *state = path_join(trial->scratch, "state");
    spec = (struct sandbox_spec){.cluster = &trial->policy->cluster,
                                 .project = {path_join(trial->scratch, "project"), ""},
                                 .quiet = true};
    policy_init(&spec.policy, "default");
    /* The pod fetches these models' keys, and calls none of them. */
    spec.policy.models = trial->policy->models;
    spec.policy.model_count = trial->policy->model_count;
    spec.policy.role.models = trial->policy->role.models;
    spec.policy.role.choices[CHOICE_SELFTEST] = SELFTEST_REQUIRED;
    spec.policy.role.choices[CHOICE_ISOLATION] = trial->in_vm ? ISOLATION_VM : ISOLATION_CONTAINER;
    spec.policy.role.choices[CHOICE_CAPABILITY] = trial->in_vm ? CAPABILITY_POC : CAPABILITY_BUILD;
    strv_add(&spec.command, "true");
    if (setenv("CORDON_STATE_DIR", state, true) < 0 || mkdir(spec.project.path, 0755) < 0)
        return fail_errno("cannot make %s", spec.project.path);
    return run_execute(&spec, result);
}

static int try_pod(const struct policy *policy, bool in_vm)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_CLOSE int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    struct child_run child;
    if (state_open(&state) < 0)
        return -1;
    AUTO_FREE char *scratch = path_join(state.path, "doctor-XXXXXX");
    if (!mkdtemp(scratch))
        return fail_errno("cannot write in %s", state.path);
    int result = child_run_start(&child, null, supervise, &(struct trial){policy, scratch, in_vm});
    struct verdict verdict =
        result < 0 ? (struct verdict){.status = -1, .why = *last_error()} : child_run_wait(&child);
    remove_tree(AT_FDCWD, scratch);
    error_restore(&verdict.why);
    return verdict.status ? -1 : 0;
}

bool doctor_check_cluster(json_t *checks, struct policy *policy, const char *name, bool with_vm)
{
    struct cluster *cluster = &policy->cluster;
    int result = cluster_open(cluster, name);
    AUTO_FREE char *place = xformat("context %s, namespace %s", cluster->context ?: "of this pod",
                                    cluster->namespace ?: "of this pod");
    AUTO_FREE char *tried = xformat("a trial run and a selftest worked, in %s", cluster->image ?: "");
    cluster->start_timeout = cluster->start_timeout ?: TRIAL_START_TIMEOUT;
    return doctor_report(checks, "kubectl", result, place) &&
           doctor_report(checks, "rights", check_rights(cluster), "you have all that a flow needs") &&
           doctor_report(checks, "pod", try_pod(policy, false), tried) &&
           (!with_vm ||
            doctor_report(checks, "vm", try_pod(policy, true), "a trial run and a selftest worked, on KVM"));
}
