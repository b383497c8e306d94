#include "gate/checks.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/path.h"
#include "gate/errand.h"
#include "policy/policy.h"
#include "record/audit.h"
#include "run/hook.h"

#include <signal.h>

static int override(struct review *review, const struct trial *trial)
{
    AUTO_POLICY struct policy now = {0};
    if (policy_start(&now, json_get_text_or_empty(review->record.json, "role")) < 0)
        return -1;
    if (!review->terms.choices[CHOICE_OVERRIDE] || !now.ceiling.choices[CHOICE_OVERRIDE])
        return fail("%s allows no override", now.ceiling.choices[CHOICE_OVERRIDE]
                                                 ? "the run's policy"
                                                 : "the administrator's ceiling");
    if (!trial->override[strspn(trial->override, " ")])
        return fail("--override takes a reason, for the log");
    json_t *fields = json_pack("{s:s, s:s, s:o}", "digest", review->set.digest.text, "skipped",
                               hook_event_names[trial->event], "reason", json_text(trial->override));
    return audit_act(&review->record, "override", fields);
}

static int run_hook(const struct review *review, const struct trial *trial, const struct hook *hook)
{
    const json_t *record = review->record.json;
    json_auto_t *json =
        json_pack("{s:s, s:s, s:o, s:O, s:s?, s:{s:s, s:O, s:O}}", "session_id", review->record.id.text,
                  "hook_event_name", trial->event == HOOK_BEFORE_APPLY ? "BeforeApply" : "BeforePublish",
                  "cwd", json_text(review->project), "run", record, "commit", trial->commit, "cordon",
                  "event", hook_event_names[trial->event], "role", json_object_get(record, "role"),
                  "principal", json_object_get(record, "principal"));
    AUTO_BUF struct buf input = {0};
    AUTO_BUF struct buf reason = {0};
    struct hook_run run = {0};
    json_set_strv(json, "paths", trial->paths);
    json_set_text(json, "git_dir", trial->git_directory);
    json_add_line(&input, json);
    signal(SIGCHLD, SIG_DFL);
    if (hook_start(&run, &hook->command, &input, review->project, review->record.id.text) < 0)
        return fail_context("a hook failed");
    uint64_t patience = amount_from_json(LIMIT_HOOK_TIMEOUT,
                                         json_object_get(json_object_get(record, "limits"), "hook_timeout"));
    pidfd_exited(run.process.pidfd, clock_timeout_ms(patience == UNLIMITED ? NEVER : clock_now() + patience));
    if (hook_finish(&run, &reason) == HOOK_ALLOWS)
        return 0;
    return fail("the hook %s refused it%s%s", path_name(hook->command.items[0]), reason.length ? ": " : "",
                reason.data);
}

static int run_check(struct review *review, const struct trial *trial, const char *check)
{
    struct errand errand = {.role = "checks",
                            .given = trial->given,
                            .preparation = trial->preparation,
                            .command = {(char *[]){"sh", "-c", (char *)check, NULL}, 3}};
    say("checking: %s", check);
    int status = errand_run(&errand, review);
    if (status < 0)
        return -1;
    json_t *fields =
        json_pack("{s:s, s:s?, s:o, s:s, s:i}", "digest", review->set.digest.text, "commit", trial->commit,
                  "command", json_text(check), "in_run", errand.id.text, "exit_code", status);
    if (audit_act(&review->record, "check", fields) < 0)
        return -1;
    return status ? fail("the check '%s' failed, with status %d", check, status) : 0;
}

int checks_pass(struct review *review, const struct trial *trial)
{
    const struct role *terms = &review->terms;
    int result = 0;
    if (trial->override)
        return override(review, trial);
    /* A hook may want to see the diff. */
    record_unlock(&review->record);
    for (size_t i = 0; result == 0 && i < terms->hooks.count; i++)
        result =
            terms->hooks.items[i].event == trial->event ? run_hook(review, trial, &terms->hooks.items[i]) : 0;
    struct error cause = *last_error();
    if (record_lock(&review->record) < 0 || record_reread(&review->record, review->state) < 0)
        return -1;
    *last_error() = cause;
    for (size_t i = 0; result == 0 && i < terms->checks.count; i++)
        result = run_check(review, trial, terms->checks.items[i]);
    if (result < 0 && terms->choices[CHOICE_OVERRIDE])
        fail_remedy("Go on with 'cordon run --from %s', or take the responsibility with --override REASON.",
                    review->record.id.text);
    return result;
}
