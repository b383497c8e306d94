/*
 * The table of all that a pod may send to its run's supervisor, and the handlers for it. The worker there is
 * outside the sandbox, but one escape away from it, on a machine that is not the user's. So it can say how
 * its own run went, and nothing else: its changes are laid over the base that is held here, and the changeset
 * is made from that.
 */
#include "trusted/supervisor/supervisor.h"

#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/json.h"
#include "common/base/path.h"
#include "trusted/finalize/bundle.h"
#include "trusted/finalize/collect.h"
#include "trusted/record/live.h"
#include "trusted/record/record_json.h"
#include "trusted/workspace/held_base.h"
#include "trusted/workspace/stage.h"
#include "trusted/workspace/tree_copy.h"

#include <sys/param.h>
#include <sys/wait.h>

#define MAX_EVENT_BYTES ((size_t)4 << 20)
#define SPARE_BYTES ((uint64_t)2 << 30)

/* A changeset has both sides of each file, and holes and hard links are filled in. */
static uint64_t max_bytes(const struct run *run)
{
    return MIN(run->limits.of[LIMIT_DISK], UINT64_C(1) << 50) * 2 + SPARE_BYTES;
}

static int count_bytes(struct run *run, size_t length)
{
    run->remote.received += length;
    if (run->remote.received > max_bytes(run) || disk_free_space(run->record.dir) < run->meter.disk.reserve)
        return fail("it sent more than the run's disk limit, or this disk, has room for");
    return 0;
}

static int on_hello(struct run *run, const struct wire_frame *frame)
{
    AUTO_FREE char *greeting = xstrndup(frame->body, frame->length);
    run->remote.is_greeted = streq(greeting, WIRE_GREETING);
    if (run->remote.is_greeted)
        return 0;
    fail("the image has %s, and this is " WIRE_GREETING, greeting);
    return fail_remedy("Build the image from this version: make image");
}

/* Tool calls are counted here, where they are judged. */
static void take_usage(struct run *run, const uint64_t *usage, const uint64_t *current)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        if (limit == LIMIT_TOOL_CALLS || limit == LIMIT_REPEATS)
            continue;
        run->meter.usage.of[limit] =
            usage[limit] == UNLIMITED ? UNLIMITED : MIN(usage[limit], UINT64_C(1) << 56);
        run->meter.current.of[limit] = MIN(current[limit], UINT64_C(1) << 56);
    }
    run_publish_usage(run);
}

static int on_pulse(struct run *run, const struct wire_frame *frame)
{
    struct note_progress progress;
    memcpy(&progress, frame->body, sizeof progress);
    take_usage(run, progress.usage, progress.current);
    return 0;
}

/* The events that only the pod can know of. Each is marked, since they are its word alone. */
static int take_event(struct run *run, const char *line, size_t length)
{
    static const char *const copied[] = {"request",       "reply",       "refusal", "lookup",
                                         "limit",         "vm",          "losses",  "service_start",
                                         "service_ready", "service_exit"};
    struct record *record = &run->record;
    json_auto_t *event = json_parse_object(line, length);
    AUTO_FREE char *name = json_get_bytes(event, "event");
    if (!name)
        return fail("its audit log is malformed");
    if (json_get_number(event, "sequence") <= run->remote.logged)
        return 0;
    run->remote.logged = json_get_number(event, "sequence");
    json_object_del(event, "signature");
    json_set_text(event, "reported_by", "pod");
    if (streq(name, "losses"))
        json_get_strv(event, "losses", &record->vm.losses);
    if (streq(name, "vm") && (record_take(record, event, "accelerator vm") < 0 || record_save(record) < 0))
        return -1;
    FOR_EACH (one, copied)
        if (streq(name, *one))
            return run_log(&run->control, *one, TAKE(event));
    if (!streq(name, "sandbox") || record_take(record, event, "layers layers_dropped enforced_by") < 0)
        return 0;
    return run_log(&run->control, name, record_pick(record, AUDIT_SANDBOX_FIELDS " hide")) < 0
               ? -1
               : record_save(record);
}

static int take_events(struct run *run, struct buf *log)
{
    size_t at = 0;
    for (const char *end; (end = memchr(buf_text(log) + at, '\n', log->length - at));
         at = (size_t)(end - log->data) + 1)
        if (take_event(run, log->data + at, (size_t)(end - log->data) - at) < 0)
            return -1;
    buf_consume(log, at);
    return log->length > MAX_EVENT_BYTES ? fail("its audit log is malformed") : 0;
}

static int on_tail(struct run *run, const struct wire_frame *frame)
{
    if (frame->value < 0 || frame->value >= (int)COUNT(wire_tails))
        return fail("it sent a malformed frame");
    if (count_bytes(run, frame->length) < 0)
        return -1;
    if (frame->value == 0) {
        buf_add(&run->remote.log, frame->body, frame->length);
        return take_events(run, &run->remote.log);
    }
    AUTO_CLOSE int fd =
        openat(run->record.dir, wire_tails[frame->value], O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    return fd < 0 || write_all(fd, frame->body, frame->length) < 0 ? fail_errno("its output cannot be kept")
                                                                   : 0;
}

static int on_question(struct run *run, const struct wire_frame *frame)
{
    const size_t size = sizeof(struct proxy_approval_query);
    AUTO_MESSAGE struct message question = {
        .type = PROXY_APPROVAL_QUERY,
        .value = frame->value,
        .length = size,
        .fd_count = 1,
        .fds = {message_attachment(frame->body + size, frame->length - size)}};
    memcpy(question.body, frame->body, size);
    return count_bytes(run, size + AUDIT_MAX_INPUT) < 0
               ? -1
               : approvals_on_question(&run->approvals, &question, false);
}

static int on_withdrawal(struct run *run, const struct wire_frame *frame)
{
    approvals_on_withdrawal(&run->approvals, frame->value);
    return 0;
}

static int on_lease(struct run *run, const struct wire_frame *frame)
{
    struct lease_request request;
    memcpy(&request, frame->body, sizeof request);
    if (!run_is_going(&run->control))
        request.wanted = (struct amount){0};
    struct lease_answer answer = lessor_answer(&run->remote.lessor, &request);
    wire_send(&run->remote.wire, WIRE_LEASE, 0, &answer, sizeof answer);
    return run->remote.wire.outbox.length > 4 * MAX_EVENT_BYTES + PROXY_MAX_INPUT
               ? fail("it has stopped listening")
               : 0;
}

static int on_file(struct run *run, const struct wire_frame *frame)
{
    struct remote *remote = &run->remote;
    if (remote->bundle < 0) {
        remote->bundle = openat(run->record.dir, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
        remote->received = 0;
    }
    if (count_bytes(run, frame->length) < 0)
        return -1;
    remote->is_over = !frame->length;
    return write_all(remote->bundle, frame->body, frame->length) < 0 ? fail_errno("its bundle cannot be kept")
                                                                     : 0;
}

static int on_error(struct run *run, const struct wire_frame *frame)
{
    struct error error;
    memcpy(&error, frame->body, sizeof error);
    fail("in its pod: %.*s", (int)sizeof error.message, error.message);
    fail_remedy("%.*s", (int)sizeof error.remedy, error.remedy);
    run_end(&run->control, OUTCOME_ERROR, STATUS_ERROR);
    close_fd(&run->remote.bundle);
    run->remote.is_over = true;
    return 0;
}

static const struct {
    size_t min_length, max_length;
    int (*handle)(struct run *run, const struct wire_frame *frame);
} pod_frames[WIRE_TYPES] = {
    [WIRE_HELLO] = {BODY_UP_TO(100), on_hello},
    [WIRE_PULSE] = {BODY(struct note_progress), on_pulse},
    [WIRE_TAIL] = {BODY_UP_TO(MAX_EVENT_BYTES), on_tail},
    [WIRE_QUESTION] = {sizeof(struct proxy_approval_query), SIZE_MAX, on_question},
    [WIRE_WITHDRAWAL] = {NO_BODY, on_withdrawal},
    [WIRE_LEASE] = {BODY(struct lease_request), on_lease},
    [WIRE_FILE] = {BODY_UP_TO(SIZE_MAX), on_file},
    [WIRE_ERROR] = {BODY(struct error), on_error},
};

int run_take_frame(struct run *run, const struct wire_frame *frame)
{
    if (!pod_frames[frame->type].handle || frame->length < pod_frames[frame->type].min_length ||
        frame->length > pod_frames[frame->type].max_length ||
        run->remote.is_greeted == (frame->type == WIRE_HELLO))
        return fail("it sent a frame that it has no right to");
    return pod_frames[frame->type].handle(run, frame);
}

static int lay_changes(struct run *run, const struct changeset *changes)
{
    static const char *const layers[] = {STAGE_UPPER, STAGE_GIT_UPPER};
    int dir = run->record.dir;
    uid_t owner = run->sandbox.container.owner;
    AUTO_LAYERS struct layers lower = {0};
    AUTO_LAYERS struct layers git = {0};
    AUTO_CLOSE int snapshot = collect_open_snapshot(&run->record);
    if (!stage_open_lower(dir, "", snapshot, &lower))
        return fail_errno("cannot open the run's base");
    bool has_git = held_base_add_layers(dir, STAGE_GIT_BASE, &git);
    for (size_t i = 0; i < 1U + has_git; i++) {
        AUTO_CLOSE int emptied = remove_tree(dir, layers[i]) < 0 ? -1 : make_owned(dir, layers[i], owner);
        if (emptied < 0)
            return fail_errno("cannot write in the run's directory");
    }
    return stage_restore(dir, changes, &lower, &git, owner, true);
}

/* An end that the command chose is left for run_finish to decide, from its status. */
static void take_ending(struct run *run, const struct record *theirs)
{
    struct run_control *control = &run->control;
    int limit = limit_named(theirs->limit ?: ""), status = theirs->command_exit_code.value & 0xff;
    if (theirs->command_exit_code.is_known)
        run->progress.command_status = W_EXITCODE(status, 0);
    if (!run_is_going(control) || (theirs->command_exit_code.is_known &&
                                   theirs->outcome == (status ? OUTCOME_FAILED : OUTCOME_COMPLETED)))
        return;
    fail("%s", theirs->reason ?: "its pod gave no reason");
    if (theirs->outcome == OUTCOME_LIMIT && limit >= 0) {
        run_end(control, OUTCOME_LIMIT, STATUS_LIMIT);
        control->ending.limit = (enum limit)limit;
    } else {
        bool is_cut = theirs->outcome == OUTCOME_KILLED || theirs->outcome == OUTCOME_CRASHED ||
                      theirs->outcome == OUTCOME_LOST;
        run_end(control, is_cut ? theirs->outcome : OUTCOME_ERROR, STATUS_ERROR);
    }
}

/* A later stage would take the rest of the results for all of them. */
static int take_left_out(struct run *run, const struct strv *paths)
{
    STRV_FOR_EACH (path, paths) {
        if (run_log(&run->control, "not_copied", bundle_describe_left_out(*path)) < 0)
            return -1;
        if (path_below(*path, STAGE_OUT) && run_is_going(&run->control))
            return fail("it lacks /%s: %s", *path, bundle_why_left_out(*path));
    }
    return 0;
}

int run_take_bundle(struct run *run)
{
    struct record *record = &run->record;
    AUTO_BUNDLE struct bundle bundle = BUNDLE_CLOSED;
    AUTO_BUF struct buf log = {0};
    const struct record *theirs = &bundle.record;
    if (bundle_open(&bundle, run->remote.bundle, record->dir, max_bytes(run), NULL) < 0)
        return -1;
    if (!streq(theirs->id.text, record->id.text) || theirs->isolation != record->isolation ||
        theirs->capability != record->capability)
        return fail("it is not of the run that was ordered");
    if (read_file(theirs->dir, AUDIT_FILE, &log, SIZE_MAX) < 0)
        return fail_errno("cannot read its audit log");
    if (take_events(run, &log) < 0)
        return -1;
    take_usage(run, theirs->usage.of, (struct amounts){0}.of);
    /* A pod that failed before it had laid out the run's files has none that could replace them. */
    if (!record_ran_to_its_end(theirs) && !theirs->base.id) {
        take_ending(run, theirs);
        return 0;
    }
    if (lay_changes(run, &bundle.changes) < 0 || bundle_take_directory(&bundle, STAGE_OUT, record->dir) < 0 ||
        bundle_take_directory(&bundle, STAGE_HOME, record->dir) < 0 ||
        !(run->remote.output = bundle_take_output(&bundle, &record->services, 0, record->dir)))
        return -1;
    take_ending(run, theirs);
    return take_left_out(run, &bundle.left_out);
}
