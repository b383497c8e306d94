#include "trusted/cluster/job.h"

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/json.h"

#include <sys/param.h>

#define MEBIBYTE ((uint64_t)1 << 20)
#define FLOW_LABEL "cordon/flow"
#define RUN_LABEL "cordon/run"
#define MAX_NEWS_BYTES MEBIBYTE

enum {
    WORKER_ID = 1000,
    KEPT_SECONDS = 10,    /* after its end, so that the cause can be read */
    SPARE_SECONDS = 3600, /* for its files to travel */
};

/* A line for each state of a pod. Only the last field can hold a bar. A watch would turn tabs into spaces. */
enum field {
    POD_NAME,
    POD_NODE,
    POD_PHASE,
    POD_DELETED,
    POD_REASON,
    POD_DISRUPTION,
    POD_WAITING,
    POD_TERMINATED,
    POD_MESSAGE,
    POD_FIELDS,
};
#define POD_LINE                                                                                         \
    "--output=jsonpath={.metadata.name}|{.spec.nodeName}|{.status.phase}|{.metadata.deletionTimestamp}|" \
    "{.status.reason}|{.status.conditions[?(@.type==\"DisruptionTarget\")].reason}|"                     \
    "{.status.containerStatuses[*].state.waiting.reason}|"                                               \
    "{.status.containerStatuses[*].state.terminated.reason}|"                                            \
    "{.status.message}{.status.conditions[?(@.type==\"PodScheduled\")].message}"                         \
    "{.status.containerStatuses[*].state.*.message}{\"\\n\"}"

static json_t *quantity(uint64_t number, const char *unit)
{
    return json_sprintf("%ju%s", (uintmax_t)number, unit);
}

/* The supervisor in the pod is to meet each limit first, so that the record can say which it was. */
static json_t *describe_resources(const struct cluster *cluster, const struct role *role,
                                  const struct amounts *limits)
{
    json_t *most = json_object(), *least = json_pack("{s:s, s:s}", "cpu", "100m", "memory", "256Mi");
    uint64_t memory = limits->of[LIMIT_MEMORY] / MEBIBYTE, disk = limits->of[LIMIT_DISK] / MEBIBYTE;
    bool is_vm = role->choices[CHOICE_ISOLATION] == ISOLATION_VM;
    if (limits->of[LIMIT_MEMORY] != UNLIMITED)
        json_object_set_new(most, "memory", quantity(memory + 512 + (is_vm ? memory / 32 + 1024 : 0), "Mi"));
    if (limits->of[LIMIT_MEMORY] != UNLIMITED && role_origin(role, "limits", "memory"))
        json_object_set_new(least, "memory", quantity(memory + 64, "Mi"));
    if (limits->of[LIMIT_CPUS] != UNLIMITED) {
        json_object_set_new(most, "cpu", quantity(limits->of[LIMIT_CPUS] + 250, "m"));
        json_object_set_new(least, "cpu", quantity(limits->of[LIMIT_CPUS], "m"));
    }
    /* Its files, the changeset and the bundle each take room too, so this is no bound. */
    if (limits->of[LIMIT_DISK] != UNLIMITED && role_origin(role, "limits", "disk"))
        json_object_set_new(least, "ephemeral-storage", quantity(disk + 1, "Mi"));
    if (is_vm && cluster->kvm_resource)
        json_object_set_new(most, cluster->kvm_resource, json_string("1"));
    return json_pack("{s:o, s:o}", "limits", most, "requests", least);
}

static bool needs_keys(const struct policy *policy)
{
    bool needs =
        key_source_is_set(&policy->proxy.key) && (policy->role.models.count || policy->role.network.count);
    STRV_FOR_EACH (name, &policy->role.models)
        needs |= key_source_is_set(&policy_model(policy, *name)->key);
    RULES_FOR_EACH (rule, &policy->role.network)
        needs |= rule->credential.header != NULL;
    return needs;
}

/* Each name as {"name": NAME}, which is below `key` unless that is NULL. */
static json_t *list_of(const struct strv *names, const char *key)
{
    json_t *list = json_array();
    STRV_FOR_EACH (name, names) {
        json_t *named = json_pack("{s:s}", "name", *name);
        json_array_append_new(list, key ? json_pack("{s:o}", key, named) : named);
    }
    return list;
}

/* The sandbox is made of namespaces and a /proc of its own, which the usual filter and masks would forbid. */
static json_t *describe_container(const struct sandbox_spec *spec, const struct amounts *limits)
{
    const struct cluster *cluster = spec->cluster;
    bool has_secrets = !spec->flow || needs_keys(&spec->policy); /* a trial is to show that they are there */
    return json_pack("{s:s, s:s, s:s, s:[s, s, s], s:o, s:o, s:[{s:s, s:s}, {s:s, s:s}],"
                     "s:{s:i, s:i, s:b, s:b, s:b, s:{s:[s]}, s:s, s:{s:s}}}",
                     "name", "cordon", "image", cluster->image, "imagePullPolicy", "IfNotPresent", "command",
                     "cordon", WORKER_COMMAND, "wait", "envFrom",
                     list_of(has_secrets ? &cluster->secrets : &(struct strv){0}, "secretRef"), "resources",
                     describe_resources(cluster, &spec->policy.role, limits), "volumeMounts", "name", "state",
                     "mountPath", WORKER_DIRECTORY, "name", "tmp", "mountPath", "/tmp", "securityContext",
                     "runAsUser", WORKER_ID, "runAsGroup", WORKER_ID, "runAsNonRoot", true,
                     "allowPrivilegeEscalation", false, "readOnlyRootFilesystem", true, "capabilities",
                     "drop", "ALL", "procMount", "Unmasked", "seccompProfile", "type", "Unconfined");
}

static json_t *describe_pod(const struct sandbox_spec *spec, const struct amounts *limits)
{
    const struct cluster *cluster = spec->cluster;
    json_t *selector = json_object(), *tolerations = json_array();
    STRV_FOR_EACH (assignment, &cluster->node_selector) {
        AUTO_FREE char *label = variable_name(*assignment);
        json_set_text(selector, label, *assignment + strlen(label) + 1);
    }
    STRV_FOR_EACH (key, &cluster->tolerations)
        json_array_append_new(tolerations, json_pack("{s:s, s:s}", "key", *key, "operator", "Exists"));
    return json_pack("{s:s, s:b, s:b, s:b, s:i, s:s*, s:o, s:o, s:o, s:[{s:s, s:{}}, {s:s, s:{}}], s:[o]}",
                     "restartPolicy", "Never", "automountServiceAccountToken", false, "enableServiceLinks",
                     false, "hostUsers", false, "terminationGracePeriodSeconds", 2, "runtimeClassName",
                     cluster->runtime_class, "nodeSelector", selector, "tolerations", tolerations,
                     "imagePullSecrets", list_of(&cluster->pull_secrets, NULL), "volumes", "name", "state",
                     "emptyDir", "name", "tmp", "emptyDir", "containers", describe_container(spec, limits));
}

int cluster_job_create(struct cluster_job *job, const struct sandbox_spec *spec, const struct run_id *id,
                       const struct amounts *limits)
{
    AUTO_BUF struct buf text = {0};
    AUTO_FREE char *selector = xformat("--selector=" RUN_LABEL "=%s", id->text);
    uint64_t life = (spec->cluster->start_timeout ?: DEFAULT_START_TIMEOUT) / SECOND + SPARE_SECONDS +
                    MIN(limits->of[LIMIT_WALL_TIME] / SECOND, 30 * 86400);
    job->cluster = spec->cluster;
    job->name = xformat("cordon-%s", id->text);
    json_auto_t *labels = json_pack("{s:s, s:s, s:s*}", "app.kubernetes.io/managed-by", "cordon", RUN_LABEL,
                                    id->text, FLOW_LABEL, spec->flow ? spec->flow->id.text : NULL);
    json_auto_t *manifest = json_pack(
        "{s:s, s:s, s:{s:s, s:O}, s:{s:i, s:s, s:i, s:I, s:{s:{s:O}, s:o}}}", "apiVersion", "batch/v1",
        "kind", "Job", "metadata", "name", job->name, "labels", labels, "spec", "backoffLimit", 0,
        "podReplacementPolicy", "Failed", "ttlSecondsAfterFinished", KEPT_SECONDS, "activeDeadlineSeconds",
        (json_int_t)life, "template", "metadata", "labels", labels, "spec", describe_pod(spec, limits));
    json_add_line(&text, manifest);
    job->is_created = true; /* even if the answer is lost */
    /* Validating would fetch the cluster's whole schema. */
    if (kubectl_run(job->cluster, KUBECTL_WORDS("create", "--validate=false", "--filename=-"), &text, NULL) <
        0)
        return -1;
    return kubectl_start(&job->watcher, job->cluster,
                         KUBECTL_WORDS("get", "pods", "--watch", selector, POD_LINE), &job->news, NULL);
}

/* Changes `line`. A message may have gone on into a line of its own, which has too few fields. */
static bool split_fields(char *line, const char *fields[POD_FIELDS])
{
    for (size_t i = 0; i < POD_FIELDS; i++)
        if (!(fields[i] = strsep(&line, i == POD_MESSAGE ? "\n" : "|")))
            return false;
    return true;
}

static char *describe_end(const char *const *fields)
{
    const char *reason = *fields[POD_DISRUPTION] ? fields[POD_DISRUPTION]
                         : *fields[POD_REASON]   ? fields[POD_REASON]
                                                 : NULL;
    if (reason)
        return xformat("its pod was evicted (%s) %s", reason, fields[POD_MESSAGE]);
    if (*fields[POD_DELETED])
        return xstrdup("its pod was deleted");
    if (*fields[POD_TERMINATED] || streq(fields[POD_PHASE], "Failed"))
        return xformat("its pod ended (%s) %s", fields[POD_TERMINATED], fields[POD_MESSAGE]);
    return NULL;
}

static int take_state(struct cluster_job *job, const char *const *fields)
{
    static const char *const hopeless[] = {"InvalidImageName", "ImagePullBackOff", "ErrImageNeverPull",
                                           "CreateContainerConfigError", "CreateContainerError"};
    AUTO_FREE char *end = describe_end(fields);
    if (end)
        return fail("its pod never started: %s", after_prefix(end, "its pod "));
    free(job->obstacle);
    job->obstacle = xformat("%s%s%s", fields[POD_WAITING],
                            *fields[POD_WAITING] && *fields[POD_MESSAGE] ? ": " : "", fields[POD_MESSAGE]);
    FOR_EACH (reason, hopeless)
        if (streq(fields[POD_WAITING], *reason))
            return fail("its pod never started: %s", job->obstacle);
    if (!streq(fields[POD_PHASE], "Running") || !after_prefix(fields[POD_NAME], job->name))
        return 0;
    job->pod = xstrdup(fields[POD_NAME]);
    job->node = xstrdup(fields[POD_NODE]);
    job->is_running = true;
    return cluster_job_close(job, false);
}

int cluster_job_take_news(struct cluster_job *job)
{
    const char *fields[POD_FIELDS];
    ssize_t got = read(job->news, buf_reserve(&job->unread, 4096), 4096);
    if (got <= 0 || job->unread.length > MAX_NEWS_BYTES) {
        AUTO_FREE char *said = kubectl_stop(&job->watcher);
        close_fd(&job->news);
        return fail("its pod cannot be watched: %s", *said ? said : "the cluster closed the connection");
    }
    buf_resize(&job->unread, job->unread.length + (size_t)got);
    for (const char *end; !job->is_running && (end = memchr(job->unread.data, '\n', job->unread.length));) {
        AUTO_FREE char *line = xstrndup(job->unread.data, (size_t)(end - job->unread.data));
        buf_consume(&job->unread, (size_t)(end - job->unread.data) + 1);
        if (split_fields(line, fields) && take_state(job, fields) < 0)
            return -1;
    }
    return 0;
}

/* If the cluster refuses the pod itself, or cannot set it up, only an event says so. */
int cluster_job_explain_delay(const struct cluster_job *job)
{
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv lines = {0};
    const char *obstacle = job->obstacle && *job->obstacle ? job->obstacle : "the cluster gave no reason";
    kubectl_run(
        job->cluster,
        KUBECTL_WORDS("get", "events", "--field-selector=type=Warning",
                      "--output=jsonpath={range .items[*]}{.involvedObject.name} {.message}{\"\\n\"}{end}"),
        NULL, &text);
    strv_split(&lines, buf_text(&text), "\n");
    STRV_FOR_EACH (line, &lines)
        if (after_prefix(*line, job->name) && strchr(*line, ' '))
            obstacle = strchr(*line, ' ') + 1;
    fail("its pod did not start in %s: %s",
         units_format(UNIT_DURATION, job->cluster->start_timeout ?: DEFAULT_START_TIMEOUT).text, obstacle);
    return fail_remedy("If the cluster is only busy, raise the policy's cluster.start_timeout.");
}

char *cluster_job_explain_loss(const struct cluster_job *job)
{
    AUTO_BUF struct buf text = {0};
    const char *fields[POD_FIELDS];
    if (kubectl_run(
            job->cluster,
            KUBECTL_WORDS("get", "pod", job->pod, "--ignore-not-found", "--request-timeout=10s", POD_LINE),
            NULL, &text) < 0)
        return NULL;
    return split_fields(buf_text(&text), fields) ? describe_end(fields)
                                                 : xstrdup("its pod was deleted or evicted");
}

int cluster_job_connect(const struct cluster_job *job, const char *mode, struct kubectl *kubectl, int *from,
                        int *to)
{
    return kubectl_start(kubectl, job->cluster,
                         KUBECTL_WORDS("exec", "--stdin", "--container=cordon", job->pod, "--", "cordon",
                                       WORKER_COMMAND, mode),
                         from, to);
}

int cluster_job_close(struct cluster_job *job, bool deletes)
{
    free(kubectl_stop(&job->watcher));
    close_fd(&job->news);
    if (!deletes || !job->is_created)
        return 0;
    return kubectl_run(job->cluster,
                       KUBECTL_WORDS("delete", "job", job->name, "--ignore-not-found", "--wait=false",
                                     "--request-timeout=10s"),
                       NULL, NULL);
}

int cluster_sweep(const struct cluster *cluster, const struct run_id *flow)
{
    AUTO_FREE char *selector = xformat("--selector=" FLOW_LABEL "=%s", flow->text);
    if (kubectl_run(cluster,
                    KUBECTL_WORDS("delete", "jobs", selector, "--ignore-not-found", "--wait=false",
                                  "--request-timeout=30s"),
                    NULL, NULL) == 0)
        return 0;
    fail_context("cannot remove the Jobs of flow %s", flow->text);
    return fail_remedy("Each goes by itself in time. To remove them now: kubectl delete jobs %s", selector);
}
