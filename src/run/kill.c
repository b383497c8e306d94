#include "run/kill.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/process.h"
#include "record/live.h"

#include <signal.h>

/* How long the supervisor gets to write the record, once the sandbox is dead. */
#define SUPERVISOR_PATIENCE (2 * SECOND)

static bool await_supervisor(int note)
{
    uint64_t until = clock_now() + SUPERVISOR_PATIENCE;
    while (live_supervisor(note, NULL) && clock_now() < until)
        clock_sleep(MILLISECOND);
    return !live_supervisor(note, NULL);
}

int kill_run(const struct state *state, const struct run_id *id)
{
    AUTO_CLOSE int note = live_open(state, id);
    if (note < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot find the processes of run %s", id->text);
    bool going = live_supervisor(note, NULL);
    live_request_kill(note);

    /* The kernel lets the first process of a PID namespace die only after all the others. */
    struct live_note contents = live_read(note);
    AUTO_CLOSE int sandbox = process_mark_open(&contents.sandbox);
    bool out_of_sight = sandbox < 0 && errno != ESRCH;
    if (sandbox >= 0 &&
        ((pidfd_signal(sandbox, SIGKILL) < 0 && errno != ESRCH) || !pidfd_exited(sandbox, -1)))
        return fail_errno("cannot kill run %s", id->text);
    if (!await_supervisor(note) && out_of_sight) {
        fail("run %s is in another PID namespace, and its supervisor does not answer", id->text);
        return fail_remedy("Run 'cordon kill' where the run was started.");
    }
    return going;
}
