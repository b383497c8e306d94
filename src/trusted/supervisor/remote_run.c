/*
 * A run on a cluster, as its supervisor at home sees it. The record, the log, the hooks, the approvals, the
 * budget and the changeset are all made here, as for any run. The pod has the sandbox and the proxy, under a
 * supervisor of its own.
 *
 * The kill switch takes `kubectl exec` for the sandbox. So it needs nobody's help here either: with the
 * connection gone, the pod stops.
 */
#include "trusted/supervisor/supervisor.h"

#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/json.h"
#include "common/confine/privilege.h"
#include "trusted/cluster/order.h"
#include "trusted/kill_switch/halt.h"
#include "trusted/record/live.h"

#include <signal.h>
#include <sys/param.h>

#define TICK (250 * MILLISECOND)
/* For a pod that was told to stop to begin sending its bundle. */
#define STOP_TIMEOUT (120 * SECOND)

static int stage_and_pack(struct run *run)
{
    struct remote *remote = &run->remote;
    signal(SIGPIPE, SIG_IGN);
    raise_descriptor_limit();
    if (run_await_start(run) < 0 || run_record_create(run) < 0 ||
        (geteuid() == 0 && privilege_spare_id(HOST_ID_SANDBOX, &run->sandbox.container.owner) < 0))
        return -1;
    meter_start(&run->meter, &run->limits, &run->sandbox.cgroup, run->record.dir);
    run->record.outcome = OUTCOME_RUNNING;
    if (run_prepare_views(run) < 0 || record_save(&run->record) < 0 ||
        parcels_make(&run->sandbox, remote->parcels) < 0 ||
        lessor_open(&remote->lessor, run->spec->flow) < 0 ||
        run_socket_listen(&run->socket, run->record.dir) < 0 || halt_register_process() < 0)
        return -1;
    if (message_pair(remote->verdicts) < 0)
        return fail_errno("cannot make a channel");
    run->approvals.proxy_channel = remote->verdicts;
    run_check_while_waiting(&run->control);
    return run_is_going(&run->control) ? 0 : -1;
}

/* Waits for anything to happen, and serves all but the pod. Returns whether `job.news` is readable. */
static bool turn(struct run *run)
{
    struct remote *remote = &run->remote;
    struct pollfd watch[7] = {{.fd = run->control.signals},
                              {.fd = run_socket_fd(&run->socket)},
                              {.fd = remote->job.news},
                              {.fd = approvals_fd(&run->approvals)},
                              {.fd = remote->verdicts[1]}};
    FOR_EACH (one, watch)
        one->events = POLLIN;
    wire_watch(&remote->wire, watch + 5);
    poll(watch, COUNT(watch), clock_timeout_ms(MIN(clock_now() + TICK, approvals_deadline(&run->approvals))));
    if (watch[0].revents)
        run_take_signal(&run->control);
    if (watch[1].revents)
        run_socket_serve(&run->socket, RUN_WITHOUT_SANDBOX);
    run_check_while_waiting(&run->control);
    if (!run_is_going(&run->control))
        approvals_stop(&run->approvals);
    approvals_advance(&run->approvals);
    for (struct message verdict;
         poll(&watch[4], 1, 0) > 0 && message_receive(remote->verdicts[1], &verdict) == 0;)
        wire_send(&remote->wire, WIRE_VERDICT, verdict.value, verdict.body, verdict.length);
    return watch[2].revents;
}

static int await_pod(struct run *run)
{
    struct cluster_job *job = &run->remote.job;
    uint64_t deadline = clock_now() + (run->spec->cluster->start_timeout ?: DEFAULT_START_TIMEOUT);
    if (cluster_job_create(job, run->spec, &run->record.id, &run->limits) < 0)
        return -1;
    while (!job->is_running) {
        if ((turn(run) && cluster_job_take_news(job) < 0) || !run_is_going(&run->control))
            return -1;
        if (clock_now() > deadline)
            return cluster_job_explain_delay(job);
    }
    json_set_text(run->record.origin, "pod", job->pod);
    json_set_text(run->record.origin, "node", job->node);
    json_t *fields = json_copy(run->record.origin);
    return run_log(&run->control, "pod", fields) < 0 ? -1 : record_save(&run->record);
}

static int connect_to_pod(struct run *run, const char *mode)
{
    struct remote *remote = &run->remote;
    int from = -1, to = -1;
    int result = cluster_job_connect(&remote->job, mode, &remote->connection, &from, &to);
    wire_open(&remote->wire, from, to);
    remote->is_greeted = false;
    buf_free(&remote->log);
    close_fd(&remote->bundle);
    return result;
}

static int send_order(struct run *run)
{
    static const char *const passed[] = {"CORDON_FLOW", "CORDON_STAGE",    "CORDON_ITEM",
                                         "TZ",          "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL"};
    struct remote *remote = &run->remote;
    const struct flow_context *flow = run->spec->flow;
    struct delivery delivery = {.has_git = layout_has_git(&run->mount_plan.layout),
                                .has_earlier_changes = run->spec->from != NULL,
                                .briefing = run->briefing,
                                .git_settings = buf_text(&run->user_git.settings),
                                .tracked = run->job.tracked};
    FOR_EACH (name, passed)
        if (strv_variable(&run->job.env, *name))
            strv_set_variable(&delivery.variables, *name, strv_variable(&run->job.env, *name));
    json_auto_t *order = order_write(run->spec, &run->limits, &delivery, run->profile.name),
                *digests = json_array();
    strv_free(&delivery.variables);
    if (!order)
        return -1;
    FOR_EACH (parcel, remote->parcels)
        json_array_append_new(digests, json_text(parcel->fd < 0 ? NULL : parcel->digest.text));
    json_object_update_new(order,
                           json_pack("{s:s, s:O, s:o?}", "run", run->record.id.text, "parcels", digests,
                                     "flow_limits", flow ? order_write_amounts(&flow->limits) : NULL));
    AUTO_BUF struct buf text = {0};
    json_add_line(&text, order);
    wire_send(&remote->wire, WIRE_ORDER, 0, text.data, text.length);
    for (int kind = 0; kind < PARCEL_KINDS; kind++)
        if (remote->parcels[kind].fd >= 0)
            wire_send_file(&remote->wire, kind, take_fd(&remote->parcels[kind].fd));
    remote->is_ordered = true;
    return 0;
}

/* Until the pod has sent all, or the connection has ended. Returns whether that was by its silence. */
static bool converse(struct run *run)
{
    struct remote *remote = &run->remote;
    struct wire_frame frame;
    for (uint64_t stopped_at = 0; !remote->is_over;) {
        turn(run);
        if (!run_is_going(&run->control) && !stopped_at) {
            stopped_at = clock_now();
            wire_send(&remote->wire, WIRE_STOP, 0, NULL, 0);
        }
        wire_pulse(&remote->wire, NULL, 0);
        bool is_open = wire_pump(&remote->wire);
        for (int found; !remote->is_over && (found = wire_next(&remote->wire, &frame));) {
            if (found > 0 && run_take_frame(run, &frame) == 0)
                continue;
            fail_context("its pod");
            run_end(&run->control, OUTCOME_CRASHED, STATUS_ERROR);
            return true;
        }
        /* Nothing goes to a pod that has not shown itself to be this version of cordon. */
        if (remote->is_greeted && !remote->is_ordered && run_is_going(&run->control) && send_order(run) < 0)
            run_end(&run->control, OUTCOME_ERROR, STATUS_ERROR);
        if (!is_open || (stopped_at && !remote->is_ordered))
            return false;
        if (clock_now() - remote->wire.heard_at > WIRE_HOME_TIMEOUT ||
            (stopped_at && remote->bundle < 0 && clock_now() - stopped_at > STOP_TIMEOUT))
            return true;
    }
    return false;
}

static char *disconnect(struct remote *remote)
{
    if (remote->is_over && remote->connection.process.pid) {
        wire_send(&remote->wire, WIRE_BYE, 0, NULL, 0);
        wire_pump(&remote->wire);
        pidfd_exited(remote->connection.process.pidfd, 2000);
    }
    wire_close(&remote->wire);
    return kubectl_stop(&remote->connection);
}

/* Returns whether the pod may still be there, with work that can be saved. */
static bool end_as_lost(struct run *run, bool was_silent, const char *said)
{
    run_check_kill_switch(&run->control);
    if (!run_is_going(&run->control))
        return !was_silent;
    AUTO_FREE char *fate = cluster_job_explain_loss(&run->remote.job);
    if (fate)
        fail("%s", fate);
    else if (was_silent)
        fail("its pod, on the node %s, was silent for %s", run->remote.job.node,
             units_format(UNIT_DURATION, WIRE_HOME_TIMEOUT).text);
    else
        fail("the connection to its pod ended%s%s", *said ? ": " : "", said);
    run_end(&run->control, run->remote.is_ordered || fate || was_silent ? OUTCOME_LOST : OUTCOME_ERROR,
            STATUS_ERROR);
    return !fate && !was_silent;
}

static int work_with_pod(struct run *run)
{
    struct remote *remote = &run->remote;
    struct process_identity mark;
    if (connect_to_pod(run, "run") < 0 || process_identity_make(remote->connection.process.pid, &mark) < 0)
        return -1;
    if (live_write(run->control.note, sandbox, &mark) < 0)
        return fail_errno("cannot note the connection to the pod");
    bool was_silent = converse(run);
    AUTO_FREE char *said = disconnect(remote);
    if (!remote->is_over && end_as_lost(run, was_silent, said) && remote->is_ordered &&
        connect_to_pod(run, "collect") == 0) {
        converse(run);
        free(disconnect(remote));
    }
    return remote->is_over && remote->bundle >= 0 && run_take_bundle(run) < 0
               ? fail_context("the bundle from its pod")
               : 0;
}

/* For a run whose bundle never came: what had arrived of its output. */
static json_t *seal_tails(const struct run *run)
{
    json_t *output = json_object();
    for (size_t i = 1; i < COUNT(wire_tails); i++) {
        struct stat status;
        struct digest digest;
        AUTO_CLOSE int fd = open_regular(run->record.dir, wire_tails[i], &status);
        if (fd >= 0 && digest_of_file(fd, &digest) == 0)
            json_object_set_new(output, wire_tails[i],
                                json_pack("{s:I, s:I, s:s}", "bytes", (json_int_t)status.st_size, "kept",
                                          (json_int_t)status.st_size, "digest", digest.text));
    }
    return output;
}

void run_remotely(struct run *run)
{
    struct remote *remote = &run->remote;
    if (stage_and_pack(run) < 0 || await_pod(run) < 0 || work_with_pod(run) < 0)
        run_end(&run->control, OUTCOME_ERROR, STATUS_ERROR);
    free(disconnect(remote));
    /* What it was leased, and did not give back, counts as spent. */
    meter_count(&run->meter, LIMIT_TOKENS, remote->lessor.lease.tokens);
    if (run->meter.usage.of[LIMIT_COST] != UNLIMITED)
        meter_count(&run->meter, LIMIT_COST, remote->lessor.lease.cost);
    remote->output = remote->output ?: seal_tails(run);
    if (cluster_job_close(&remote->job, !remote->is_over) < 0 && remote->job.is_running)
        run_log(&run->control, "job_left",
                json_pack("{s:s, s:o}", "job", remote->job.name, "reason", json_text(last_error()->message)));
}
