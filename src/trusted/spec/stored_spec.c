#include "trusted/spec/stored_spec.h"

#include "common/base/error.h"
#include "common/base/path.h"
#include "trusted/policy_file/read.h"
#include "trusted/record/terms.h"
#include "trusted/sandbox/toolchain.h"

#include <unistd.h>

/* The files in the project that the policy consists of, by each name that leads to them. */
static void set_policy_paths(struct record *record, const struct sandbox_spec *spec)
{
    AUTO_STRV struct strv named = {0};
    strv_add_all(&named, &spec->policy.host_files);
    if (spec->policy.file)
        strv_add(&named, spec->policy.file);
    STRV_FOR_EACH (path, &named) {
        AUTO_FREE char *real = realpath(*path, NULL);
        const char *names[] = {path_below(*path, spec->project.path),
                               path_below(real ?: "", spec->project.path)};
        FOR_EACH (name, names)
            if (*name && **name)
                strv_add_once(&record->policy_paths, *name);
    }
}

int sandbox_spec_store(const struct sandbox_spec *spec, const struct amounts *limits,
                       const struct strv *private_paths, struct record *record)
{
    const struct policy *policy = &spec->policy;
    record->capability = (enum capability)policy->role.choices[CHOICE_CAPABILITY];
    record->isolation = (enum isolation)policy->role.choices[CHOICE_ISOLATION];
    record_set_string(&record->paths, spec->base.tree ? "neutral" : role_choice(&policy->role, CHOICE_PATHS));
    record->limits = *limits;
    set_policy_paths(record, spec);
    strv_add_all(&record->hide, &policy->role.hide);
    strv_add_all(&record->reveal, &policy->role.reveal);
    toolchains_list_variables(&record->toolchain_variables);
    /*
     * Keys are stored under the policy's names too, since a key file may be made, or its link moved, later.
     */
    strv_add_all(&record->private_paths, private_paths);
    STRV_FOR_EACH (file, &policy->key_files)
        strv_add_once(&record->private_paths, *file);
    if (policy->audit.signing_key)
        strv_add_once(&record->private_paths, policy->audit.signing_key);
    return terms_store(record, &policy->role, &policy->services);
}

/* Keeps `list` sorted, and without repeats. */
static void add_paths(struct strv *list, const char *top, const struct strv *paths)
{
    AUTO_STRV struct strv all = *list;
    *list = (struct strv){0};
    STRV_FOR_EACH (path, paths)
        strv_take(&all, path_join(top, *path));
    strv_sort(&all);
    for (size_t i = 0; i < all.count; i++)
        if (i == 0 || !streq(all.items[i], all.items[i - 1]))
            strv_add(list, all.items[i]);
}

/*
 * The changeset must know what the sandbox never saw, even if it is made after the supervisor's death, and so
 * must the run's checks. Paths in the workspace are stored from its top, and all others in full.
 */
void sandbox_spec_store_mask(struct record *record, const struct view *view, const struct mask *mask)
{
    const char *top = view->kind == VIEW_WORKSPACE ? "" : view->path;
    struct strv *hidden = *top ? &record->hidden_outside : &record->hidden;
    if (view->kind != VIEW_GIT) /* what is hidden there is other working trees, which are no secrets */
        add_paths(hidden, top, &mask->hidden);
    add_paths(hidden, top, &mask->scrubbed);
    add_paths(&record->scrubbed, top, &mask->scrubbed);
}

static int load_grants(struct policy *policy, const struct record *record, const char *role_name)
{
    struct role *role = &policy->role;
    AUTO_ROLE struct role terms;
    role_init(&terms, role_name);
    /* The ceiling is the one for the stored run's role, since that is what let the run have these grants. */
    if (policy_start_with_ceiling(policy, record->role) < 0 || terms_load(record, &terms) < 0)
        return -1;
    role_free(role);
    role_init(role, role_name);
    strv_add(&policy->roles, role_name);
    strv_add_all(&role->read, &terms.read);
    strv_add_all(&role->env, &terms.env);
    json_object_update(role->origins, terms.origins);
    role->choices[CHOICE_PATHS] = streq(record->paths ?: "", "host") ? PATHS_HOST : PATHS_NEUTRAL;
    role->choices[CHOICE_WORKSPACE] = terms.choices[CHOICE_WORKSPACE];
    role->choices[CHOICE_MONITOR] = terms.choices[CHOICE_MONITOR];
    return terms_load_services(record, &policy->services);
}

static int load_isolation(struct role *role, const struct record *record)
{
    static const enum limit limits[] = {LIMIT_WALL_TIME, LIMIT_CPU_TIME,  LIMIT_CPUS,
                                        LIMIT_MEMORY,    LIMIT_PROCESSES, LIMIT_DISK};
    FOR_EACH (limit, limits)
        role->limits.of[*limit] = record->limits.of[*limit];
    if (record->capability == CAPABILITY_POC) {
        role->choices[CHOICE_CAPABILITY] = CAPABILITY_POC;
        /* Such a run can only have been emulated if the user agreed to that. */
        role->choices[CHOICE_EMULATION] = streq(record->accelerator ?: "", "tcg");
    }
    return role_choose(role, CHOICE_ISOLATION, choice_table[CHOICE_ISOLATION].values[record->isolation],
                       "the gate");
}

static int load_hidden(struct sandbox_spec *spec, const struct record *record)
{
    struct policy *policy = &spec->policy;
    AUTO_STRV struct strv hidden = {0};
    /* Records began to store private_paths together with toolchain_variables, which is never empty. */
    if (policy->role.read.count && !record->toolchain_variables.count) {
        fail("the record of run %s does not say which keys were hidden in what it was granted",
             record->id.text);
        return fail_remedy("Take its changes into a new run, and apply that: cordon run --from %s -- true",
                           record->id.text);
    }
    strv_add_all(&policy->role.hide, &record->hide);
    strv_add_all(&policy->role.reveal, &record->reveal);
    STRV_FOR_EACH (pattern, &policy->role.reveal)
        role_set_origin(&policy->role, "reveal", *pattern, "the run under review");
    strv_add_all(&policy->key_files, &record->private_paths);
    strv_add_all(&hidden, &record->hidden);
    strv_add_all(&hidden, &record->hidden_outside);
    STRV_FOR_EACH (path, &hidden)
        if (!strv_sorted_contains(&record->scrubbed, *path))
            strv_take(&spec->hidden_paths, path_join(**path == '/' ? "" : record->project, *path));
    /* The reviewer's own PATH may lead to toolchains that the run did not see. */
    strv_add_all(&spec->toolchain_variables, &record->toolchain_variables);
    return 0;
}

int sandbox_spec_load(struct sandbox_spec *spec, const struct record *record, const char *role_name)
{
    spec->project = (struct project){xstrdup(record->project), ""};
    if (load_grants(&spec->policy, record, role_name) < 0 || load_isolation(&spec->policy.role, record) < 0)
        return -1;
    return load_hidden(spec, record);
}

void sandbox_spec_drop_missing_grants(struct sandbox_spec *spec)
{
    struct strv *grants = &spec->policy.role.read;
    AUTO_STRV struct strv all = *grants;
    *grants = (struct strv){0};
    STRV_FOR_EACH (path, &all)
        if (access(*path, F_OK) == 0)
            strv_add(grants, *path);
}

void sandbox_spec_run_first(struct sandbox_spec *spec, const char *preparation)
{
    strv_split(&spec->command, "sh -c", " ");
    strv_take(&spec->command, xformat("(%s) && exec \"$0\" \"$@\"", preparation));
}
