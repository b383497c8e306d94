/* The worker's loop. It waits for nothing but poll, so it notices within WIRE_POD_TIMEOUT that the flow is
 * gone. */
#include "features/worker/worker.h"

#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/json.h"
#include "common/protocol/proxy.h"
#include "trusted/cluster/lease.h"
#include "trusted/cluster/order.h"
#include "trusted/cluster/parcels.h"
#include "trusted/cluster/wire.h"
#include "trusted/kill_switch/kill.h"
#include "trusted/record/live.h"
#include "trusted/supervisor/child_run.h"

#include <signal.h>
#include <sys/file.h>

#define TICK (25 * MILLISECOND)
/* The proxy looks at its budget only so often, so a new lease must stand for longer than that. */
#define LEASE_PAUSE (100 * MILLISECOND)

enum phase {
    PHASE_RECEIVING,
    PHASE_RUNNING,
    PHASE_CLAIMING, /* only for `collect`: the run's processes are not all gone yet */
    PHASE_PACKING,
    PHASE_SENDING,
    PHASE_DONE,
};

static struct {
    enum phase phase;
    struct wire wire;
    struct state state;
    struct pod_run run;
    struct child_run child;
    int claim, questions;
    size_t missing_parcels;
    uint64_t tailed[COUNT(wire_tails)];
    struct note_progress progress;
    struct lessee lessee;
    struct lease_request asked;
    uint64_t asked_at, next_lease;
    bool awaits_lease, has_lease;
} worker = {.questions = -1};

static void send_error(void)
{
    wire_send(&worker.wire, WIRE_ERROR, 0, last_error(), sizeof(struct error));
    worker.phase = PHASE_SENDING;
}

static int take_order(const struct wire_frame *frame)
{
    struct pod_run *run = &worker.run;
    const json_t *digest;
    size_t index;
    run->order = json_parse_object(frame->body, frame->length);
    if (!run_id_parse(json_get_text_or_empty(run->order, "run"), &run->id) ||
        write_all(worker.claim, run->id.text, RUN_ID_LENGTH) < 0)
        return fail("the order is malformed");
    json_array_foreach (json_object_get(run->order, "parcels"), index, digest)
        worker.missing_parcels += json_is_string(digest);
    run->flow = (struct flow_context){.run = run->id,
                                      .stage = "",
                                      .deadline = NEVER,
                                      .shared_budget = shared_budget_create(worker.state.fd)};
    random_hex(run->flow.id.text, RUN_ID_LENGTH);
    memset(&run->flow.limits, 0xff, sizeof run->flow.limits);
    if (json_is_array(json_object_get(run->order, "flow_limits")))
        order_read_amounts(json_object_get(run->order, "flow_limits"), &run->flow.limits);
    struct shared_budget *budget = worker.lessee.budget = shared_budget_map(run->flow.shared_budget, true);
    if (!budget)
        return -1;
    budget->limits = (struct amount){run->flow.limits.of[LIMIT_TOKENS], run->flow.limits.of[LIMIT_COST]};
    budget->tool_calls.limit = UNLIMITED;
    run->flow.tool_calls = &budget->tool_calls;
    run->flow.budget_slot = budget->budget_slots;
    return 0;
}

static int take_piece(const struct wire_frame *frame)
{
    AUTO_FREE char *path = xformat(PARCEL_FILE, frame->value);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    worker.missing_parcels -= !frame->length;
    return fd < 0 || write_all(fd, frame->body, frame->length) < 0 ? fail_errno("cannot write %s", path) : 0;
}

static void take_lease(const struct wire_frame *frame)
{
    struct lease_answer answer;
    memcpy(&answer, frame->body, sizeof answer);
    bool has_grown =
        answer.lease.tokens > worker.asked.kept.tokens || answer.lease.cost > worker.asked.kept.cost;
    lessee_take(&worker.lessee, &answer);
    worker.next_lease = clock_now() + (has_grown ? LEASE_PAUSE : TICK);
    worker.awaits_lease = false;
    worker.has_lease = true;
}

static int take_frame(const struct wire_frame *frame)
{
    bool is_receiving = worker.phase == PHASE_RECEIVING;
    if (frame->type == WIRE_ORDER && is_receiving)
        return take_order(frame);
    if (frame->type == WIRE_FILE && is_receiving)
        return take_piece(frame);
    if (frame->type == WIRE_STOP && is_receiving)
        return fail("it was stopped before it began");
    if (frame->type == WIRE_STOP && worker.phase == PHASE_RUNNING)
        pidfd_signal(worker.child.process.pidfd, SIGTERM);
    if (frame->type == WIRE_LEASE && frame->length == sizeof(struct lease_answer))
        take_lease(frame);
    if (frame->type == WIRE_VERDICT)
        message_send_body(worker.questions, PROXY_VERDICT, frame->value, frame->body, frame->length);
    if (frame->type == WIRE_BYE)
        worker.phase = PHASE_DONE;
    return 0;
}

static void pass_question(void)
{
    AUTO_MESSAGE struct message message = {0};
    AUTO_BUF struct buf body = {0};
    if (message_receive(worker.questions, &message) < 0 || message.type == MESSAGE_CLOSED) {
        close_fd(&worker.questions);
        return;
    }
    buf_add(&body, message.body, message.length);
    if (message.fd_count && lseek(message.fds[0], 0, SEEK_SET) == 0)
        read_all(message.fds[0], &body, SIZE_MAX);
    wire_send(&worker.wire, message.fd_count ? WIRE_QUESTION : WIRE_WITHDRAWAL, message.value, body.data,
              body.length);
}

static void ask_for_lease(bool is_last)
{
    if (!worker.lessee.budget || (!is_last && (worker.awaits_lease || clock_now() < worker.next_lease)))
        return;
    if (is_last) /* Its proxy is dead, and what that had reserved may have been spent. */
        worker.lessee.budget->wanted_tokens = worker.lessee.budget->wanted_cost = 0;
    struct lease_request request = lessee_ask(&worker.lessee);
    bool is_news = is_last || request.wanted.tokens || request.wanted.cost ||
                   memcmp(&request, &worker.asked, sizeof request) != 0;
    if (!is_news && worker.has_lease && clock_now() - worker.asked_at < WIRE_PULSE_INTERVAL)
        return;
    wire_send(&worker.wire, WIRE_LEASE, 0, &request, sizeof request);
    worker.asked = request;
    worker.asked_at = clock_now();
    worker.awaits_lease = true;
}

static void send_tails(void)
{
    static char piece[128 << 10];
    for (size_t i = 0; i < COUNT(wire_tails) && !wire_is_congested(&worker.wire); i++) {
        AUTO_FREE char *path = xformat("runs/%s/%s", worker.run.id.text, wire_tails[i]);
        AUTO_CLOSE int fd = openat(worker.state.fd, path, O_RDONLY | O_CLOEXEC);
        ssize_t got = pread(fd, piece, sizeof piece, (off_t)worker.tailed[i]);
        if (got <= 0)
            continue;
        wire_send(&worker.wire, WIRE_TAIL, (int32_t)i, piece, (size_t)got);
        worker.tailed[i] += (uint64_t)got;
    }
}

static int start_child(enum phase phase, int (*work)(void *pod_run, struct run_result *result))
{
    AUTO_CLOSE int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    worker.phase = phase;
    return child_run_start(&worker.child, null, work, &worker.run);
}

static int start_run(void)
{
    int ends[2];
    if (message_pair(ends) < 0)
        return fail_errno("cannot make a channel");
    AUTO_CLOSE int its_end = worker.run.channel = ends[1];
    worker.questions = ends[0];
    return start_child(PHASE_RUNNING, pod_run_execute);
}

static int on_child_end(void)
{
    struct verdict verdict = child_run_wait(&worker.child);
    error_restore(&verdict.why);
    if (worker.phase == PHASE_RUNNING) {
        AUTO_CLOSE int dir = state_open_run(&worker.state, &worker.run.id);
        error_restore(&verdict.why);
        return dir < 0 ? -1 : start_child(PHASE_PACKING, pod_run_pack);
    }
    ask_for_lease(true);
    if (verdict.status)
        return -1;
    wire_send_file(&worker.wire, 0, open(BUNDLE_FILE, O_RDONLY | O_CLOEXEC));
    worker.phase = PHASE_SENDING;
    return 0;
}

static void kill_sandbox(void)
{
    AUTO_STRV struct strv ids = {0};
    live_list(&worker.state, &ids);
    kill_runs(&worker.state, &ids, KILL_ALL, NULL);
}

static int advance(void)
{
    struct wire_frame frame;
    for (int found; (found = wire_next(&worker.wire, &frame));)
        if (found < 0 || take_frame(&frame) < 0)
            return -1;
    if (worker.phase <= PHASE_RUNNING)
        ask_for_lease(false);
    if (worker.phase == PHASE_RUNNING)
        send_tails();
    if (worker.phase == PHASE_RECEIVING && worker.has_lease && !worker.missing_parcels)
        return start_run();
    if (worker.phase == PHASE_CLAIMING && flock(worker.claim, LOCK_EX | LOCK_NB) == 0)
        return start_child(PHASE_PACKING, pod_run_pack);
    return worker.child.process.pid && pidfd_exited(worker.child.process.pidfd, 0) ? on_child_end() : 0;
}

/* A connection may end without this end's hearing of it. Then the next one says so. */
static bool is_connected(bool collects)
{
    return wire_pump(&worker.wire) && clock_now() - worker.wire.heard_at < WIRE_POD_TIMEOUT &&
           (collects || access(COLLECTED_FILE, F_OK) < 0);
}

static void serve(bool collects)
{
    while (worker.phase != PHASE_DONE && is_connected(collects)) {
        if (advance() < 0)
            send_error();
        AUTO_CLOSE int note = worker.phase == PHASE_RUNNING ? live_open(&worker.state, &worker.run.id) : -1;
        if (note >= 0)
            worker.progress = live_read(note).progress;
        wire_pulse(&worker.wire, &worker.progress, sizeof worker.progress);
        struct pollfd watch[4] = {
            {.fd = worker.questions, .events = POLLIN},
            {.fd = worker.child.process.pid ? worker.child.process.pidfd : -1, .events = POLLIN}};
        wire_watch(&worker.wire, watch + 2);
        if (worker.phase != PHASE_DONE && poll(watch, COUNT(watch), TICK / MILLISECOND) > 0 &&
            watch[0].revents)
            pass_question();
    }
}

/* A pod does one run, whoever connects again. */
static int claim(bool collects)
{
    worker.claim = open(CLAIM_FILE, O_RDWR | O_CLOEXEC | (collects ? 0 : O_CREAT | O_EXCL), 0600);
    if (worker.claim < 0)
        return fail_errno("cannot claim this pod");
    if (!collects)
        return flock(worker.claim, LOCK_EX);
    AUTO_CLOSE int budget = openat(worker.state.fd, SHARED_BUDGET_FILE, O_RDWR | O_CLOEXEC);
    worker.lessee.budget = shared_budget_map(budget, true);
    worker.phase = PHASE_CLAIMING;
    if (create_file(AT_FDCWD, COLLECTED_FILE, 0600, "", 0) < 0 ||
        read_exactly(worker.claim, worker.run.id.text, RUN_ID_LENGTH) < 0)
        return fail("its run never began");
    return 0;
}

int worker_main(const char *mode)
{
    bool collects = streq(mode, "collect");
    if (access(WORKER_DIRECTORY, W_OK) < 0 || (!collects && !streq(mode, "wait") && !streq(mode, "run")))
        return fail(WORKER_COMMAND " is a part of 'cordon flow --on kubernetes', and is not run by hand");
    if (streq(mode, "wait"))
        return worker_wait();
    signal(SIGPIPE, SIG_IGN);
    setenv("CORDON_STATE_DIR", WORKER_DIRECTORY "/cordon", true);
    setenv("HOME", WORKER_DIRECTORY "/home", true);
    if (make_path(WORKER_DIRECTORY "/home", 0700) < 0 || state_open(&worker.state) < 0)
        return -1;
    wire_open(&worker.wire, STDIN_FILENO, STDOUT_FILENO);
    wire_send(&worker.wire, WIRE_HELLO, 0, WIRE_GREETING, strlen(WIRE_GREETING));
    if (claim(collects) < 0)
        send_error();
    serve(collects);
    /* The run may be between its start and its live note, where only the signal reaches it. */
    if (worker.child.process.pid)
        pidfd_signal(worker.child.process.pidfd, SIGTERM);
    kill_sandbox();
    if (worker.child.process.pid)
        child_run_wait(&worker.child);
    return worker.phase == PHASE_DONE ? create_file(AT_FDCWD, DONE_FILE, 0600, "", 0) : STATUS_ERROR;
}
