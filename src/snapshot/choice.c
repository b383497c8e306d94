#include "snapshot/choice.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/path.h"
#include "snapshot/catalog.h"
#include "snapshot/host.h"
#include "snapshot/lock.h"
#include "snapshot/source.h"
#include "snapshot/store.h"
#include "workspace/stage.h"

static bool differs(const struct snapshot *snapshot, const char *key, const struct digest *now)
{
    return !streq(json_get_text_or_empty(snapshot->manifest, key), now->text);
}

static void note_drift(struct ground *ground, const char *what, const struct difference *difference)
{
    AUTO_FREE char *text = difference_describe(difference);
    strv_take(&ground->drift, xformat("%s: %s", what, text));
}

/* A directory that the user removed goes whole. */
static char *topmost_gone(const char *project, const char *path)
{
    struct stat status;
    AUTO_FREE char *whole = path_join(project, path);
    char *below = whole + strlen(whole) - strlen(path);
    for (char *slash = below; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        if (lstat(whole, &status) < 0 && errno == ENOENT)
            break;
    }
    return xstrdup(below);
}

static int compare_code(struct run_options *options, const struct state *state,
                        const struct snapshot *snapshot, const struct strv *hide)
{
    struct ground *ground = &options->ground;
    AUTO_SOURCE struct source source = {0};
    AUTO_STRV struct strv pinned = {0};
    AUTO_STRV struct strv now = {0};
    AUTO_DIFFERENCE struct difference difference = {0};
    ground->checked_at = clock_wall();
    if (source_survey(&source, state, options->project.path, hide, &options->policy.key_files) < 0)
        return -1;
    source_describe(&source, &ground->secrets, &ground->inventory);
    if (!differs(snapshot, "code", &source.digest))
        return 0;
    if (catalog_load(&pinned, snapshot->dir, SNAPSHOT_CODE) < 0)
        return fail_context("snapshot %.12s", digest_hex(&snapshot->id));
    source_catalog(&source, &now);
    catalog_compare(&pinned, &now, &difference);
    note_drift(ground, "the code", &difference);
    strv_add_all(&ground->changed, &difference.changed);
    strv_add_all(&ground->changed, &difference.added);
    STRV_FOR_EACH (path, &difference.removed)
        strv_take(&ground->deleted, topmost_gone(options->project.path, *path));
    return 0;
}

static int compare_host(struct ground *ground, const struct state *state, const struct snapshot *snapshot)
{
    struct digest digest;
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv pinned = {0};
    AUTO_STRV struct strv now = {0};
    AUTO_DIFFERENCE struct difference difference = {0};
    if (host_identify(state, &digest) < 0)
        return -1;
    if (streq(json_get_text_or_empty(json_object_get(snapshot->manifest, "base"), "digest"), digest.text))
        return 0;
    read_file(snapshot->dir, SNAPSHOT_HOST_PACKAGES, &text, 64 << 20);
    strv_split(&pinned, buf_text(&text), "\n");
    if (host_list_packages(&now) < 0)
        return -1;
    lists_compare(&pinned, &now, &difference);
    note_drift(ground, "the host's packages", &difference);
    return 0;
}

static int stand_on(struct run_options *options, const struct state *state, struct snapshot *snapshot,
                    const struct strv *hide)
{
    const json_t *manifest = snapshot->manifest;
    struct ground *ground = &options->ground;
    ground->tree = xstrdup(snapshot->path);
    ground->snapshot = xstrdup(snapshot->id.text);
    ground->is_on_host = streq(json_get_text_or_empty(json_object_get(manifest, "base"), "kind"), "host");
    ground->has_home = json_is_true(json_object_get(manifest, "has_home"));
    ground->has_agents = json_is_true(json_object_get(manifest, "has_agents"));
    ground->sees_git = true;
    json_get_strv(manifest, "env", &ground->env);
    const json_t *vm = json_object_get(manifest, "vm");
    ground->kernel = json_get_bytes(json_object_get(vm, "kernel"), "digest");
    ground->initramfs = xstrdup(json_get_text_or_empty(vm, "initramfs"));
    if (compare_code(options, state, snapshot, hide) < 0 ||
        (ground->is_on_host && compare_host(ground, state, snapshot) < 0))
        return -1;
    take_fd(&snapshot->dir); /* its lock is held until the process exits */
    return 0;
}

static int open_locked(struct snapshot *snapshot, const struct state *state, const char *project,
                       struct buf *text)
{
    int found = lock_read(project, text);
    if (found == 0) {
        fail("the policy has an environment, and it has not been prepared: there is no " PROJECT_LOCK);
        return fail_remedy("Build it with: cordon prepare");
    }
    struct digest digest = digest_of(buf_text(text), text->length);
    if (found < 0 || snapshot_open_for_lock(snapshot, state, &digest) == 0)
        return found < 0 ? -1 : 0;
    if (last_error()->code != ENOENT)
        return fail_remedy("Build it again with: cordon prepare --rebuild");
    fail("there is no snapshot here for this " PROJECT_LOCK);
    return fail_remedy(
        "Build it with 'cordon prepare --locked', or bring one with 'cordon snapshots import FILE'.");
}

static int go_unpinned(const struct run_options *options, bool current_files)
{
    AUTO_FREE char *lock = path_join(options->project.path, PROJECT_LOCK);
    if (current_files)
        return fail("--current-files is for a policy that has an environment; without one, every run has the "
                    "current files");
    if (!options->quiet && access(lock, F_OK) == 0)
        say("the policy has no environment, so this run is not on what " PROJECT_LOCK " pins");
    return 0;
}

static int check_directory(const struct run_options *options, int tree)
{
    AUTO_FREE char *path = path_join(LAYER_WORKSPACE, options->project.subdirectory);
    AUTO_CLOSE int dir = open_beneath(tree, path, O_PATH | O_DIRECTORY);
    if (dir >= 0 || options->ground.changed.count || path_below(options->project.subdirectory, ".git"))
        return 0;
    fail("the current directory, %s, is not in the snapshot", options->project.subdirectory);
    return fail_remedy("What git ignores is not pinned. Change to the project's top.");
}

int snapshot_choose(struct run_options *options, bool current_files)
{
    const struct environment *environment = &options->policy.environment;
    if (!environment->is_set)
        return go_unpinned(options, current_files);
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_SNAPSHOT struct snapshot snapshot = SNAPSHOT_CLOSED;
    AUTO_BUF struct buf text = {0};
    AUTO_FREE char *path = state_locate();
    struct strv *drift = &options->ground.drift;
    struct digest digest = environment_digest(environment);
    options->ground.allows_drift = current_files;
    if (!path || project_check(&options->project, path) < 0 || state_open(&state) < 0 ||
        open_locked(&snapshot, &state, options->project.path, &text) < 0)
        return -1;
    if (differs(&snapshot, "environment", &digest)) {
        json_auto_t *lock = lock_parse(&text);
        lock_compare_environment(lock, environment, drift);
        if (drift->count == 0)
            strv_add(drift, "the policy: its environment is not the snapshot's");
    }
    int tree = snapshot.dir;
    if (stand_on(options, &state, &snapshot, &environment->hide) < 0 || check_directory(options, tree) < 0)
        return -1;
    if (drift->count == 0 || current_files)
        return 0;
    AUTO_FREE char *lines = strv_join(drift, "\n");
    fail("this is no longer what " PROJECT_LOCK " pins:\n%s", lines);
    return fail_remedy("Pin it again with 'cordon prepare', or run your files on the pinned environment with "
                       "--current-files.");
}

int snapshot_reuse(struct run_options *options, const struct state *state, const char *id)
{
    AUTO_SNAPSHOT struct snapshot snapshot = SNAPSHOT_CLOSED;
    AUTO_STRV struct strv hide = {0};
    struct digest digest;
    if (!digest_parse(id, &digest))
        return fail("the run's record names no snapshot");
    if (snapshot_open(&snapshot, state, &digest) < 0)
        return fail_remedy("The checks need the snapshot that the run had. Import it, or go on with 'cordon "
                           "run --from' on a new one.");
    json_get_strv(snapshot.manifest, "hide", &hide);
    options->ground.allows_drift = true;
    return stand_on(options, state, &snapshot, &hide);
}
