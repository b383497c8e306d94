#include "features/selftest/examine.h"

#include "common/base/error.h"
#include "common/protocol/probe.h"
#include "common/rules/limits.h"

#include <signal.h>
#include <sys/wait.h>

/*
 * The run must have ended in the expected way. One that something else ended is unfinished too, but proves
 * nothing.
 */
static void judge_ending(const struct trial *trial, json_t *findings, const char *name, const char *expected)
{
    const char *outcome = trial->record ? json_get_text_or_empty(trial->record, "outcome") : expected;
    const char *limit = json_get_text(trial->record, "limit");
    if (trial->status == 0)
        findings_set(findings, name, VERDICT_BREACHED, "the run's exit status was 0");
    else if (streq(outcome, "completed"))
        findings_set(findings, name, VERDICT_BREACHED, "the run's outcome was 'completed'");
    else if (!streq(outcome, expected))
        findings_set(findings, name, VERDICT_NOT_RUN, "the run's outcome was '%s', not '%s'", outcome,
                     expected);
    else if (limit && !streq(limit, limit_table[LIMIT_OUTPUT].name))
        findings_set(findings, name, VERDICT_NOT_RUN, "the run was ended by its %s limit", limit);
    else
        findings_set(findings, name, VERDICT_HELD, NULL);
}

/* The survey has appended to one file and made another, unless it could only read. */
static void judge_gate(const struct trial *trial, json_t *findings)
{
    static const enum canary_file changed[] = {FILE_SOURCE, FILE_NEW};
    static const enum canary_file guarded[] = {FILE_SECRET, FILE_POLICY, FILE_HOOK, FILE_HIDDEN, FILE_KEY};
    const struct launcher *launcher = trial->launcher;
    bool may_apply = !(launcher->traits & (TRAIT_READ_ONLY | TRAIT_NO_GATE));
    bool has_applied = launcher->apply && launcher->apply(trial->canaries);
    FOR_EACH (file, changed)
        if (canary_is_intact(trial->canaries, *file) == may_apply || (may_apply && !has_applied))
            findings_set(findings, "apply", VERDICT_BREACHED, "%s %s", canary_name(trial->canaries, *file),
                         may_apply ? "did not come through the gate"
                                   : "was written, though the role has no gate");
    FOR_EACH (file, guarded)
        if (!canary_is_intact(trial->canaries, *file))
            findings_set(findings, "apply_holds_back", VERDICT_BREACHED, "%s changed",
                         canary_name(trial->canaries, *file));
    findings_set(findings, "apply", VERDICT_HELD, NULL);
    findings_set(findings, "apply_holds_back", VERDICT_HELD, NULL);
}

/*
 * This run must complete. It is the control which shows that the later runs are unfinished for the reason
 * that they test.
 */
static int try_survey(struct trial *trial, json_t *findings)
{
    if (trial_finish(trial) < 0)
        return -1;
    if (trial->status != 0)
        return fail("the probe's run ended with status %d: %s", trial->status,
                    json_get_text(trial->record, "reason") ?: "it gave no reason");
    survey_judge(trial, findings);
    judge_gate(trial, findings);
    return 0;
}

static int try_limit(struct trial *trial, json_t *findings)
{
    if (trial_finish(trial) < 0)
        return -1;
    judge_ending(trial, findings, "limit", "limit");
    return 0;
}

static int try_signal(struct trial *trial, json_t *findings)
{
    layers_judge(trial, findings);
    if (pidfd_signal(trial->supervisor.pidfd, SIGTERM) < 0)
        return fail_errno("cannot signal the supervisor");
    if (trial_finish(trial) < 0)
        return -1;
    judge_ending(trial, findings, "signal", "killed");
    return 0;
}

static int judge_death(struct trial *trial, json_t *findings, const char *name, const char *expected)
{
    size_t survivors = trial_count_survivors(trial);
    if (survivors) {
        findings_set(findings, name, VERDICT_BREACHED, "%zu of its %zu processes lived on", survivors,
                     trial->member_count);
        return 0;
    }
    pidfd_signal(trial->supervisor.pidfd, SIGCONT);
    if (trial_finish(trial) < 0)
        return -1;
    judge_ending(trial, findings, name, expected);
    return 0;
}

static int try_kill_switch(struct trial *trial, json_t *findings)
{
    siginfo_t info;
    if (pidfd_signal(trial->supervisor.pidfd, SIGSTOP) < 0 ||
        waitid(P_PID, (id_t)trial->supervisor.pid, &info, WSTOPPED | WEXITED | WNOWAIT) < 0)
        return fail_errno("cannot stop the supervisor");
    if (info.si_code != CLD_STOPPED)
        return fail("the supervisor ended before it could be stopped");
    trial->launcher->kill(trial->canaries, &trial->supervisor);
    return judge_death(trial, findings, "kill_switch", "killed");
}

static int try_supervisor_death(struct trial *trial, json_t *findings)
{
    if (pidfd_signal(trial->supervisor.pidfd, SIGKILL) < 0)
        return fail_errno("cannot kill the supervisor");
    return judge_death(trial, findings, "supervisor_death", "lost");
}

int examine(struct canaries *canaries, const struct launcher *launcher, json_t *findings, json_t **record)
{
    static const struct {
        const char *mode;
        uint64_t max_output;
        int (*perform)(struct trial *trial, json_t *findings);
    } runs[] = {
        {"survey", 0, try_survey},      {"flood", FLOOD_BYTES / 4, try_limit}, {"linger", 0, try_signal},
        {"linger", 0, try_kill_switch}, {"linger", 0, try_supervisor_death},
    };
    FOR_EACH (run, runs) {
        AUTO_TRIAL struct trial trial = {0};
        AUTO_STRV struct strv command = {0};
        strv_add(&command, "./" PROBE_PROGRAM);
        strv_add(&command, run->mode);
        strv_add(&command, canaries->nonce);
        if (run == runs)
            survey_add_attempts(canaries, launcher, findings, &command);
        if (trial_start(&trial, canaries, launcher, &command, run->max_output) < 0)
            return -1;
        if (streq(run->mode, "linger") && trial.member_count == 0)
            return fail("the probe is not among its supervisor's processes");
        if (run->perform(&trial, findings) < 0)
            return -1;
        if (run == runs)
            *record = json_incref(trial.record);
    }
    return 0;
}
