/* Starting a run. The sandbox's first process is cloned first, and builds its mounts while this goes on. */
#include "run/run.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/path.h"
#include "record/index.h"
#include "record/live.h"
#include "workspace/gitconfig.h"
#include "workspace/mask.h"
#include "workspace/stage.h"

#include <signal.h>
#include <sys/resource.h>

static int start_container(struct run *run)
{
    AUTO_BUF struct buf identity = {0};
    gitconfig_add_identity(&identity, run->options->project.path);
    AUTO_FREE char *stage = xformat("%s/runs/%s", run->state.path, run->record.id.text);
    struct container_spec spec = {
        .layout = &run->layout,
        .stage = stage,
        .gitconfig = identity.data,
        .listen = run->gateway.token != NULL,
    };
    return container_start(&run->container, &spec);
}

/* Only after the clone: the command inherits the user's settings, not these. */
static void adjust_supervisor(void)
{
    struct rlimit files;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static json_t *first_record(const struct run *run)
{
    const struct run_options *options = run->options;
    json_auto_t *policy = policy_to_json(&options->policy);
    AUTO_BUF struct buf text = {0};
    json_add_line(&text, policy);
    AUTO_FREE char *principal = xformat("spiffe://cordon/default/%s", run->record.id.text);
    uint64_t now = clock_wall();

    json_t *json =
        json_pack("{s:i, s:s, s:s?, s:s, s:s, s:s, s:n, s:o, s:s}", "format", RECORD_FORMAT, "id",
                  run->record.id.text, "name", options->name, "role", "default", "principal", principal,
                  "isolation", "container", "accelerator", "layers", container_layers(), "gate", "local");
    json_set_strv(json, "command", &options->command);
    json_set_text(json, "profile", run->profile.name);
    json_set_bytes(json, "project", options->project.path);
    json_set_bytes(json, "directory", run->job.directory.items[0]);
    json_set_strv(json, "models", &options->policy.role.models);
    json_set_text(json, "started", clock_format(now).text);
    json_set_number(json, "started_ns", now);
    json_object_update_new(
        json, json_pack("{s:n, s:s, s:n, s:n, s:n, s:n, s:o, s:{}, s:s, s:n, s:n, s:[]}", "ended", "outcome",
                        outcome_name(OUTCOME_RUNNING), "limit", "reason", "exit_code", "command_exit_code",
                        "limits", limits_to_json(&options->policy.role.limits), "usage", "policy_digest",
                        digest_of(text.data, text.length).text, "snapshot", "changeset", "hidden"));
    return json;
}

/* The note comes first, so that whatever a sudden death leaves behind can be found by it. */
static int register_run(struct run *run)
{
    const struct run_id *id = &run->record.id;
    run->note = live_create(&run->state, id);
    if (run->note < 0)
        return -1;
    if (run->options->name && index_set_name(&run->state, run->options->name, id) < 0)
        return -1;
    run->record.dir = state_make_run(&run->state, id);
    if (run->record.dir < 0)
        return -1;
    run->record.json = first_record(run);
    if (record_save(&run->record) < 0)
        return -1;
    return index_add(&run->state, id, run->options->project.path);
}

static int prepare_stage(struct run *run, int project)
{
    const struct strv *files = &run->profile.files;
    if (stage_create(run->record.dir, project, run->container.owner) < 0)
        return -1;
    for (size_t i = 0; i < files->count; i += 2)
        if (stage_add_to_home(run->record.dir, files->items[i], files->items[i + 1], run->container.owner) <
            0)
            return -1;
    return container_send_stage(&run->container, run->record.dir);
}

static int scan_view(const struct run *run, const struct view *view, int root, struct mask *mask)
{
    static struct inventory_writer inventory;
    bool is_workspace = view->kind == VIEW_WORKSPACE;
    struct scan_options options = {
        .path = view->path,
        .depth = view->kind == VIEW_SYSTEM      ? 0
                 : view->kind == VIEW_TOOLCHAIN ? 1
                                                : -1,
        .patterns = view->kind >= VIEW_GRANT ? &run->options->policy.role.hide : NULL,
        .inventory = is_workspace ? &inventory : NULL,
    };
    if (is_workspace && inventory_begin(&inventory, run->record.dir, STAGE_INVENTORY) < 0)
        return fail_errno("cannot list the project's files");
    if (mask_scan(mask, root, &options) < 0)
        return -1;
    if (is_workspace && inventory_end(&inventory) < 0)
        return fail_errno("cannot list the project's files");

    STRV_FOR_EACH (path, &run->private_paths)
        if (path_below(*path, view->path))
            strv_add(&mask->hidden, path_below(*path, view->path));
    /* A project under /usr/src, say, would show there with its secrets. */
    const char *project = path_below(run->options->project.path, view->path);
    if (project && *project && view->kind < VIEW_GRANT)
        strv_add(&mask->hidden, project);
    return 0;
}

/* The changeset must know what the sandbox never saw, even if it is made after the supervisor's death. */
static int note_hidden(struct run *run, const struct mask *mask, int root)
{
    AUTO_STRV struct strv paths = {0};
    strv_add_all(&paths, &mask->hidden);
    strv_add_all(&paths, &mask->scrubbed);
    strv_sort(&paths);
    json_set_strv(run->record.json, "hidden", &paths);
    mask_list_tracked(mask, root, &run->job.tracked);
    return record_save(&run->record);
}

static int hand_over_view(struct run *run, size_t index)
{
    const struct view *view = &run->layout.views[index];
    AUTO_CLOSE int tree = -1;
    AUTO_CLOSE int root = container_open_view(&run->container, view, &tree);
    AUTO_MASK struct mask mask = {0};
    if (root < 0 || (view->kind == VIEW_WORKSPACE && prepare_stage(run, root) < 0) ||
        (view->is_directory && scan_view(run, view, root, &mask) < 0))
        return -1;
    /* A grant is always seen through an overlay, where a host's socket leads nowhere. */
    bool masked = !mask_is_empty(&mask) || (view->kind == VIEW_GRANT && view->is_directory);
    AUTO_FREE char *name = container_mask_name(index);
    if (masked && mask_write(&mask, root, run->record.dir, name, run->container.owner) < 0)
        return -1;
    if (container_send_view(&run->container, tree, masked) < 0)
        return -1;
    return masked && view->kind == VIEW_WORKSPACE ? note_hidden(run, &mask, root) : 0;
}

int run_launch(struct run *run)
{
    struct job_settings *settings = &run->job.settings;
    settings->umask = umask(022);
    struct error refusal = {0};
    int started = start_container(run);
    if (started < 0)
        refusal = *last_error();
    adjust_supervisor();
    if (register_run(run) < 0)
        return -1;
    if (started < 0) { /* it has a record now, like any other run that could not be set up */
        *last_error() = refusal;
        return -1;
    }
    for (size_t i = 0; i < run->layout.count; i++)
        if (hand_over_view(run, i) < 0)
            return -1;
    if (live_set_sandbox(run->note, run->container.init.pid) < 0 ||
        console_open(&run->console, settings, run->container.owner) < 0)
        return -1;
    run->console_is_open = true;

    /* A killer asks first and then looks for the sandbox, and this does the reverse, so one of them sees. */
    if (live_read(run->note).kill_requested) {
        fail("it was ended with the kill switch");
        run_end(run, OUTCOME_KILLED, 128 + SIGKILL);
        return -1;
    }
    uint64_t allowed = run->options->policy.role.limits.of[LIMIT_WALL_TIME];
    settings->deadline = allowed == UNLIMITED ? NEVER : run->started + allowed;
    return console_start_job(&run->console, run->container.channel, &run->job);
}
