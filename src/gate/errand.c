#include "gate/errand.h"

#include "base/fd.h"
#include "base/path.h"
#include "record/terms.h"
#include "run/run.h"
#include "snapshot/choice.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* Among them are the key files that the run's policy named. Git's settings are cleaned, not hidden. */
static void hide_as_before(struct policy *policy, const json_t *record)
{
    AUTO_STRV struct strv hidden = {0};
    AUTO_FREE char *project = json_get_bytes(record, "project");
    json_get_strv(record, "hidden", &hidden);
    STRV_FOR_EACH (path, &hidden)
        if (project && !after_prefix(*path, ".git") && !strstr(*path, "/.git"))
            strv_take(&policy->key_files, path_join(project, *path));
}

static int build_policy(struct policy *policy, const char *name, const struct record *record)
{
    static const enum limit limits[] = {LIMIT_WALL_TIME, LIMIT_CPU_TIME,  LIMIT_CPUS,
                                        LIMIT_MEMORY,    LIMIT_PROCESSES, LIMIT_DISK};
    struct role *role = &policy->role;
    const json_t *json = record->json;
    AUTO_ROLE struct role terms;
    role_init(&terms, name);
    /* Under the ceiling for the reviewed run's role, which let that run have all this. */
    if (policy_start(policy, json_get_text_or_empty(json, "role")) < 0 || terms_load(record, &terms) < 0)
        return -1;
    role_free(role);
    role_init(role, name);
    strv_add(&policy->roles, name);
    strv_add_all(&role->read, &terms.read);
    strv_add_all(&role->env, &terms.env);
    json_object_update(role->origins, terms.origins);
    json_get_strv(json, "hide", &role->hide);
    hide_as_before(policy, json);
    FOR_EACH (limit, limits)
        role->limits.of[*limit] = amount_from_json(
            *limit, json_object_get(json_object_get(json, "limits"), limit_table[*limit].name));
    if (streq(name, "checks"))
        role->choices[CHOICE_WORKSPACE] = terms.choices[CHOICE_WORKSPACE];
    if (streq(name, "checks") && terms_load_services(record, &policy->services) < 0)
        return -1;
    role_choose(role, CHOICE_GATE, "none", "the gate");
    if (streq(json_get_text_or_empty(json, "capability"), "poc")) {
        role->choices[CHOICE_CAPABILITY] = CAPABILITY_POC;
        role->choices[CHOICE_EMULATION] = streq(json_get_text_or_empty(json, "accelerator"), "tcg");
    }
    return role_choose(role, CHOICE_ISOLATION, json_get_text_or_empty(json, "isolation"), "the gate");
}

/* Checks see the environment that the run had, with the project as it is now. */
static int stand_on_snapshot(struct run_options *options, const struct errand *errand,
                             const struct review *review)
{
    const char *id = json_get_text(review->record.json, "snapshot");
    return id && streq(errand->role, "checks") ? snapshot_reuse(options, review->state, id) : 0;
}

/* A service must run the code that is being checked, and the preparation may be what brings that in. */
static int execute(struct run_options *options, const struct errand *errand, json_t **record)
{
    if (errand->preparation && options->policy.services.count) {
        services_begin_with(&options->policy.services, errand->preparation);
    } else if (errand->preparation) {
        options->command = (struct strv){0};
        strv_split(&options->command, "sh -c", " ");
        strv_take(&options->command, xformat("(%s) && exec \"$0\" \"$@\"", errand->preparation));
        strv_add_all(&options->command, &errand->command);
    }
    return run_execute(options, record);
}

static _Noreturn void be_supervisor(const struct errand *errand, const struct review *review, int report)
{
    static struct run_options options;
    json_t *record = NULL;
    int null = open("/dev/null", O_RDONLY | O_CLOEXEC), status = -1;
    options = (struct run_options){
        .project = {review->project, ""}, .command = errand->command, .given = errand->given, .quiet = true};
    if (null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        fail_errno("cannot start a sandbox");
    else if (build_policy(&options.policy, errand->role, &review->record) == 0 &&
             stand_on_snapshot(&options, errand, review) == 0)
        status = execute(&options, errand, &record);
    if (status < 0)
        error_print();
    const char *id = json_get_text_or_empty(record, "id");
    _exit(write_all(report, id, strlen(id)) < 0 || status < 0 ? STATUS_ERROR : status);
}

int errand_run(struct errand *errand, const struct review *review)
{
    AUTO_CLOSE int report = message_attachment("", 0);
    char id[RUN_ID_LENGTH + 1] = "";
    pid_t parent = getpid();
    fflush(stdout);
    signal(SIGCHLD, SIG_DFL);
    pid_t child = report < 0 ? -1 : fork();
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != parent))
        _exit(STATUS_ERROR);
    if (child == 0)
        be_supervisor(errand, review, report);
    int status;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return fail_errno("cannot start a sandbox");
    if (read_exactly_at(report, id, RUN_ID_LENGTH, 0) == 0 && run_id_parse(id, &errand->id) &&
        changes_discard(review->state, &errand->id) < 0)
        error_print();
    return shell_status(status);
}
