#include "run/run.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/release.h"
#include "record/live.h"
#include "run/settle.h"

#include <signal.h>
#include <sys/signalfd.h>

static int watch_signals(struct run *run)
{
    static const int numbers[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                  SIGUSR2, SIGALRM, SIGTSTP, SIGWINCH};
    sigset_t set;
    sigemptyset(&set);
    FOR_EACH (number, numbers) {
        struct sigaction action;
        if (sigaction(*number, NULL, &action) == 0 && action.sa_handler != SIG_IGN) /* as under nohup */
            sigaddset(&set, *number);
    }
    run->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    /* Touching the terminal from the background must not stop the supervisor while the sandbox runs. */
    sigaddset(&set, SIGTTIN);
    sigaddset(&set, SIGTTOU);
    return run->signals < 0 || sigprocmask(SIG_BLOCK, &set, NULL) < 0 ? fail_errno("cannot watch signals")
                                                                      : 0;
}

static void record_ending(struct run *run)
{
    const struct ending *ending = &run->ending;
    json_t *json = run->record.json;
    record_set_outcome(&run->record, ending->outcome);
    json_set_text(json, "ended", clock_format(clock_wall()).text);
    json_set_text(json, "limit", ending->outcome == OUTCOME_LIMIT ? limit_table[ending->limit].name : NULL);
    json_set_text(json, "reason", *ending->why.message ? ending->why.message : NULL);
    json_set_number(json, "exit_code", (uint64_t)ending->status);
    if (run->command_status >= 0)
        json_set_number(json, "command_exit_code", (uint64_t)shell_status(run->command_status));
    json_t *usage = limits_to_json(&run->usage);
    json_set_number(usage, "requests", run->gateway.requests);
    json_object_set_new(json, "usage", usage);
}

static void finish(struct run *run)
{
    /* When init has reported, all else is dead, and its own slow exit can overlap with the rest. */
    if (run->command_status < 0)
        container_destroy(&run->container);
    gateway_stop(&run->gateway);
    run->usage.of[LIMIT_WALL_TIME] = clock_now() - run->started;
    if (run->console_is_open)
        console_close(&run->console, !run->options->quiet);

    int settled = 0;
    if (run->record.json) {
        record_ending(run);
        settled = record_lock(&run->record) < 0 ? -1 : settle(&run->record, &run->state);
    } else if (run->note >= 0) {
        live_remove(&run->state, &run->record.id);
    }
    struct error trouble = *last_error();
    container_destroy(&run->container);

    /* With nothing left to supervise, a signal may end a write to a stream that nobody reads. */
    sigset_t none;
    sigemptyset(&none);
    release_later(take_fd(&run->note));
    release_now();
    close_fd(&run->record.dir);
    while (read(run->signals, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)) > 0)
        ;
    sigprocmask(SIG_SETMASK, &none, NULL);
    run_print_summary(run);
    if (settled < 0) {
        *last_error() = trouble;
        error_print();
        run->ending.status = run->ending.status ?: STATUS_ERROR;
    }
}

int run_execute(struct run_options *options)
{
    /* Static, because a pump that is stuck in a write may use it until the process exits. */
    static struct run run;
    run = (struct run){
        .options = options,
        .state = STATE_CLOSED,
        .gateway = GATEWAY_NONE,
        .record = RECORD_CLOSED,
        .note = -1,
        .container = CONTAINER_NONE,
        .command_status = -1,
    };
    random_hex(run.record.id.text, RUN_ID_LENGTH);
    signal(SIGCHLD, SIG_DFL);
    if (run_plan(&run) < 0 || watch_signals(&run) < 0) {
        error_print();
        return STATUS_ERROR;
    }
    run.started = clock_now();
    if (run_launch(&run) < 0)
        run_end(&run, OUTCOME_ERROR, STATUS_ERROR);
    else
        run_supervise(&run);
    finish(&run);
    return run.ending.status;
}
