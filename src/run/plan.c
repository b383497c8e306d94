/* What the sandbox will see, and what its command is told. Nothing is started or written for the run yet. */
#include "run/run.h"

#include "base/dir.h"
#include "base/path.h"
#include "container/toolchain.h"
#include "record/index.h"
#include "run/halt.h"
#include "run/settle.h"
#include "workspace/secrets.h"

/* How the user's terminal, language and name look. No other variable passes unless it is named. */
static const char *const inherited[] = {
    "TERM",
    "COLORTERM",
    "NO_COLOR",
    "CLICOLOR_FORCE",
    "FORCE_COLOR",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "LC_COLLATE",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NUMERIC",
    "LC_TIME",
    "TZ",
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
};

static void add_real_path(struct strv *list, const char *path)
{
    char *real = path ? realpath(path, NULL) : NULL;
    if (real)
        strv_take(list, real);
}

static int check_grant(const struct run *run, const char *real, const struct strv *homes)
{
    if (is_secret_path(real))
        return fail("it is a place for secrets, and those stay hidden");
    struct stat status;
    if (stat(real, &status) < 0)
        return fail_errno("cannot examine it");
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return fail("it is a socket, a FIFO or a device, not a file or a directory");
    if (S_ISREG(status.st_mode) &&
        (is_secret(AT_FDCWD, real, DT_REG) || strv_contains(&run->private_paths, real)))
        return fail("it holds a key");
    if (path_below(real, run->state.path))
        return fail("it is part of cordon's state");

    bool too_wide = layout_is_reserved(real);
    STRV_FOR_EACH (home, homes)
        too_wide |= path_below(*home, real) != NULL;
    if (!too_wide)
        return 0;
    fail("it covers your home directory, cordon's state, or one of the sandbox's own directories");
    return fail_remedy("Grant the directories or files in it that the agent needs.");
}

static int add_grant(struct run *run, const char *path, const struct strv *homes)
{
    AUTO_FREE char *real = layout_follow(&run->layout, path);
    struct stat status;
    if (!real || stat(real, &status) < 0)
        return fail_errno("cannot grant %s", path);
    if (check_grant(run, real, homes) < 0)
        return fail_context("cannot grant %s", path);
    layout_add_view(&run->layout, real, VIEW_GRANT, S_ISDIR(status.st_mode));
    return 0;
}

/* Arguments, and the scripts in a virtual environment, may name the project by its path on the host. */
static bool uses_host_path(const struct run_options *options)
{
    static const char *const markers[] = {".venv/pyvenv.cfg", "venv/pyvenv.cfg"};
    STRV_FOR_EACH (word, &options->command)
        if (path_below(*word, options->project.path))
            return true;
    FOR_EACH (marker, markers) {
        AUTO_FREE char *path = path_join(options->project.path, *marker);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}

static int plan_views(struct run *run)
{
    const struct run_options *options = run->options;
    layout_init(&run->layout, options->project.path);
    if (layout_covers(&run->layout, run->state.path)) {
        fail("the state directory %s is among the system's files, which every sandbox can read",
             run->state.path);
        return fail_remedy("Set CORDON_STATE_DIR to a directory elsewhere.");
    }
    for (size_t i = 0; i < options->policy.model_count; i++)
        add_real_path(&run->private_paths, options->policy.models[i].key.file);
    add_real_path(&run->private_paths, options->policy.audit.signing_key);

    AUTO_STRV struct strv homes = {0};
    AUTO_FREE char *account = account_home_directory();
    add_real_path(&homes, home_directory());
    add_real_path(&homes, account);
    strv_add(&homes, run->state.path);
    STRV_FOR_EACH (path, &options->policy.role.read)
        if (add_grant(run, *path, &homes) < 0)
            return -1;
    struct toolchain_search search = {&run->layout, options->project.path, &homes, &run->job.env};
    toolchains_add(&search, options->command.items[0]);
    if (uses_host_path(options))
        layout_add_link(&run->layout, options->project.path, SANDBOX_WORKSPACE);
    layout_finish(&run->layout);
    return 0;
}

static int plan_environment(struct run *run)
{
    struct strv *env = &run->job.env;
    FOR_EACH (name, inherited)
        if (getenv(*name))
            strv_set_variable(env, *name, getenv(*name));
    strv_set_variable(env, "HOME", SANDBOX_HOME);
    strv_set_variable(env, "USER", SANDBOX_USER);
    strv_set_variable(env, "LOGNAME", SANDBOX_USER);
    strv_set_variable(env, "SHELL", "/bin/bash");
    strv_set_variable(env, "PWD", run->job.directory.items[0]);
    strv_set_variable(env, "CORDON_RUN", run->record.id.text);
    strv_set_variables(env, &run->profile.env);
    strv_set_variables(env, &run->options->policy.role.env);
    return gateway_check_leaks(&run->gateway, env, &run->options->command);
}

static int open_earlier(struct run *run)
{
    struct record *earlier = &run->earlier;
    struct run_id id;
    if (index_resolve(&run->state, run->options->from, &id) < 0 ||
        record_open(earlier, &run->state, &id) < 0 || settle_fully(earlier, &run->state) < 0)
        return -1;
    AUTO_FREE char *project = json_get_bytes(earlier->json, "project");
    if (!project || !streq(project, run->options->project.path)) {
        fail("run %s was in another project, %s", id.text, project ?: "");
        return fail_remedy("Change to that directory first.");
    }
    if (streq(record_changes_state(earlier), "discarded"))
        return fail("the changes of run %s were discarded", id.text);
    int result = changeset_load(&run->earlier_changes, earlier->dir, record_changes_digest(earlier));
    record_unlock(earlier);
    return result;
}

int run_plan(struct run *run)
{
    struct run_options *options = run->options;
    AUTO_FREE char *state = state_locate();
    if (!state || project_check(&options->project, state) < 0 || state_open(&run->state) < 0 ||
        halt_check(&run->state) < 0)
        return -1;
    if (options->from && open_earlier(run) < 0)
        return fail_context("--from");
    run->limits = options->policy.role.limits;
    limits_resolve(&run->limits, run->state.fd);
    if (profile_find(&run->profile, options->command.items[0]) < 0 ||
        (run->profile.api && policy_grant_api(&options->policy, run->profile.api) < 0))
        return -1;
    strv_add_all(&run->job.argv, &options->command);
    strv_take(&run->job.directory, path_join(SANDBOX_WORKSPACE, options->project.subdirectory));
    if (gateway_prepare(&run->gateway, &options->policy, &run->job.env) < 0 || plan_views(run) < 0)
        return -1;
    return plan_environment(run);
}
