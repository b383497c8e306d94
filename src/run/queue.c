/* parallel_runs and queued_runs, over all the runs that share a state directory. First come, first served. */
#include "run/run.h"

#include "base/clock.h"
#include "base/fd.h"

#include <poll.h>
#include <sys/file.h>
#include <sys/param.h>

struct others {
    uint64_t running, ahead;
};

static int count_others(const struct run *run, struct others *others)
{
    AUTO_STRV struct strv ids = {0};
    if (live_list(&run->state, &ids) < 0)
        return -1;
    uint64_t since = live_read(run->note).queued_since;
    STRV_FOR_EACH (text, &ids) {
        struct run_id id;
        int order = strcmp(*text, run->record.id.text);
        AUTO_CLOSE int note = order != 0 && run_id_parse(*text, &id) ? live_open(&run->state, &id) : -1;
        if (note < 0 || !live_supervisor(note, NULL))
            continue;
        struct live_note contents = live_read(note);
        if (live_was_killed(&contents) || streq(contents.flow.text, *text))
            continue;
        others->running += contents.queued_since == 0;
        others->ahead += contents.queued_since &&
                         (contents.queued_since < since || (contents.queued_since == since && order < 0));
    }
    return 0;
}

/* Returns 1 if the run may start, and 0 with its place in the queue, or UNLIMITED if that is not known yet.
 */
static int try_to_start(struct run *run, uint64_t *place)
{
    struct others others = {0};
    AUTO_CLOSE int lock = state_subdirectory(&run->state, "live");
    *place = UNLIMITED;
    if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) < 0)
        return lock < 0 ? -1 : 0;
    if (count_others(run, &others) < 0)
        return -1;
    uint64_t slots = run->limits.of[LIMIT_PARALLEL_RUNS];
    uint64_t vacant = slots - MIN(slots, others.running);
    *place = others.ahead - MIN(others.ahead, vacant);
    if (others.ahead >= vacant)
        return 0;
    return live_write(run->note, queued_since, &(uint64_t){0}) < 0 ? fail_errno("cannot leave the queue") : 1;
}

static int join_queue(struct run *run, uint64_t place)
{
    uintmax_t slots = run->limits.of[LIMIT_PARALLEL_RUNS], most = run->limits.of[LIMIT_QUEUED_RUNS];
    if (place >= most) {
        fail("the queue is full: parallel_runs is %ju, and queued_runs is %ju", slots, most);
        return fail_remedy("Try again when a run has ended, or raise one of them with --limit.");
    }
    if (run_log(run, "queued", json_pack("{s:I}", "place", (json_int_t)place + 1)) < 0)
        return -1;
    if (!run->options->quiet)
        say("run %s is waiting its turn: parallel_runs is %ju", run->record.id.text, slots);
    run_announce(run);
    return 0;
}

int run_wait_for_turn(struct run *run)
{
    for (bool joined = false;;) {
        uint64_t place;
        int may_start = try_to_start(run, &place);
        if (may_start)
            return may_start < 0 ? -1 : 0;
        if (!joined && place != UNLIMITED && join_queue(run, place) < 0)
            return -1;
        joined |= place != UNLIMITED;
        /* Those far back need not look often. */
        struct pollfd signals = {.fd = run->signals, .events = POLLIN};
        if (poll(&signals, 1, place == UNLIMITED ? 3 : (int)MIN(20 + 10 * place, 500)) > 0)
            run_on_signal(run);
        run_check_while_waiting(run);
        if (run->ending.outcome != OUTCOME_RUNNING)
            return -1;
    }
}
