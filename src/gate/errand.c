#include "gate/errand.h"

#include "base/fd.h"
#include "base/path.h"
#include "record/terms.h"
#include "run/offspring.h"
#include "run/run.h"
#include "snapshot/choice.h"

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

struct assignment {
    const struct errand *errand;
    const struct review *review;
};

static int supervise(void *context, json_t **record)
{
    static struct run_options options;
    const struct errand *errand = ((struct assignment *)context)->errand;
    const struct review *review = ((struct assignment *)context)->review;
    options = (struct run_options){
        .project = {review->project, ""}, .command = errand->command, .given = errand->given, .quiet = true};
    int status = build_policy(&options.policy, errand->role, &review->record) < 0 ||
                         stand_on_snapshot(&options, errand, review) < 0
                     ? -1
                     : execute(&options, errand, record);
    if (status < 0)
        error_print();
    return status;
}

int errand_run(struct errand *errand, const struct review *review)
{
    struct offspring child;
    if (offspring_start(&child, STDERR_FILENO, supervise, &(struct assignment){errand, review}) < 0)
        return -1;
    struct verdict verdict = offspring_wait(&child);
    errand->id = verdict.id;
    if (*errand->id.text && changes_discard(review->state, &errand->id) < 0)
        error_print();
    return verdict.status;
}
