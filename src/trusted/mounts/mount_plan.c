#include "trusted/mounts/mount_plan.h"

#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"
#include "trusted/sandbox/toolchain.h"
#include "trusted/secrets/names.h"

static void add_real_path(struct strv *list, const char *path)
{
    char *real = path ? realpath(path, NULL) : NULL;
    if (real)
        strv_take(list, real);
}

int mount_plan_check_grant(const struct mount_plan *mount_plan, const char *real)
{
    bool is_revealed = patterns_cover(&mount_plan->policy->role.reveal, real + 1);
    struct stat status;
    if (stat(real, &status) < 0)
        return fail_errno("cannot examine it");
    if (!is_revealed && is_secret_path(real, S_ISDIR(status.st_mode) ? KIND_DIRECTORY : KIND_FILE))
        return fail("it is a place for secrets, and those stay hidden");
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return fail("it is a socket, a FIFO or a device, not a file or a directory");
    if (S_ISREG(status.st_mode) && is_private_path(&mount_plan->private_paths, real))
        return fail("it holds a key");
    if (S_ISREG(status.st_mode) && !is_revealed && is_secret_file(real)) {
        fail("it holds a key or other credentials");
        return fail_remedy(
            "Grant its directory, in which it is hidden or scrubbed. If it holds none, list it "
            "under the role's 'reveal'.");
    }
    const char *pattern =
        hiding_pattern(&mount_plan->policy->role.hide, real + 1, entry_kind_of(status.st_mode));
    if (pattern)
        return fail("the role hides it, with %s", pattern);
    if (path_below(real, mount_plan->state))
        return fail("it is part of cordon's state");
    /*
     * In a grant that overlaps the project, patterns that start from the project's top would not match. At
     * its own path, the workspace covers what the grant has of it.
     */
    const char *inner = path_below(real, mount_plan->project);
    if (mount_plan->policy->role.hide.count && !layout_has_own_paths(&mount_plan->layout) &&
        ((inner && *inner) || (!inner && path_below(mount_plan->project, real)))) {
        fail("it overlaps the project, and would show what 'hide' keeps from the role");
        return fail_remedy("The project is in " SANDBOX_WORKSPACE
                           " already. Grant only what lies beside it.");
    }

    /* What is beside a project below /workspace is the host's, like anything else. */
    bool is_beside = path_below(real, SANDBOX_WORKSPACE) && layout_has_own_paths(&mount_plan->layout) &&
                     path_below(mount_plan->project, SANDBOX_WORKSPACE);
    bool too_wide = layout_is_reserved(real) && !is_beside;
    STRV_FOR_EACH (home, &mount_plan->homes)
        too_wide |= path_below(*home, real) != NULL;
    if (!too_wide)
        return 0;
    fail("it covers your home directory, cordon's state, or one of the sandbox's own directories");
    return fail_remedy("Grant the directories or files in it that the agent needs.");
}

int mount_plan_check_copy(const struct mount_plan *mount_plan, const char *real)
{
    const char *in_project = path_below(real, mount_plan->project);
    const struct strv *hide = &mount_plan->policy->role.hide;
    if (is_secret_path(real, KIND_ANY) || is_private_path(&mount_plan->private_paths, real))
        return fail("it is a place for secrets, and those stay hidden");
    if (hiding_pattern(hide, in_project ?: real + 1, KIND_ANY))
        return fail("the role hides it");
    bool is_too_wide = path_below(real, mount_plan->state) || path_below(real, "/proc");
    STRV_FOR_EACH (home, &mount_plan->homes)
        is_too_wide |= path_below(*home, real) != NULL;
    return is_too_wide ? fail("it leads to your home directory, to cordon's state or to /proc") : 0;
}

static int add_grant(struct mount_plan *mount_plan, const char *path)
{
    AUTO_FREE char *real = layout_follow(&mount_plan->layout, path);
    struct stat status;
    if (!real || stat(real, &status) < 0)
        return fail_errno("cannot grant %s", path);
    if (mount_plan_check_grant(mount_plan, real) < 0)
        return fail_context("cannot grant %s", path);
    layout_add_view(&mount_plan->layout, real, VIEW_GRANT, S_ISDIR(status.st_mode));
    return 0;
}

/* Arguments, and the scripts in a virtual environment, may name the project by its path on the host. */
static bool uses_host_path(const char *project, const struct strv *command)
{
    static const char *const markers[] = {".venv/pyvenv.cfg", "venv/pyvenv.cfg"};
    STRV_FOR_EACH (word, command)
        if (path_below(*word, project))
            return true;
    FOR_EACH (marker, markers) {
        AUTO_FREE char *path = path_join(project, *marker);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}

static bool is_granted(const struct layout *layout, const char *path)
{
    for (const struct view *view = layout->views; view < layout->views + layout->count; view++)
        if (view->kind == VIEW_GRANT && path_below(path, view->path))
            return true;
    return false;
}

static void add_git_directory(struct mount_plan *mount_plan, const struct strv *homes)
{
    STRV_FOR_EACH (pattern, &mount_plan->policy->role.hide)
        if (pattern_covers(*pattern, ".git/HEAD") || pattern_covers(*pattern, ".git/objects/pack"))
            return;
    AUTO_GIT_LINK struct git_link link = {0};
    bool is_believed =
        git_link_read(&link, mount_plan->project) ||
        (mount_plan->policy->role.read.count && git_link_read_unverified(&link, mount_plan->project) &&
         is_granted(&mount_plan->layout, link.common));
    if (!is_believed || is_secret_path(link.common, KIND_DIRECTORY) ||
        path_below(link.common, mount_plan->state))
        return;
    STRV_FOR_EACH (home, homes)
        if (path_below(*home, link.common))
            return;
    layout_add_view(&mount_plan->layout, link.common, VIEW_GIT, true);
    mount_plan->git = link;
    link = (struct git_link){0};
}

int mount_plan_build(struct mount_plan *mount_plan, const struct strv *command, struct strv *env)
{
    const struct policy *policy = mount_plan->policy;
    const struct snapshot_base *base = mount_plan->base ?: &(struct snapshot_base){0};
    bool is_on_host = !base->tree || base->is_on_host;
    layout_init(&mount_plan->layout, mount_plan->project);
    mount_plan->layout.tree = base->tree;
    if (is_on_host)
        layout_add_system(&mount_plan->layout);
    if (base->is_on_host && access(PACKAGE_DATABASE, F_OK) == 0)
        layout_add_view(&mount_plan->layout, PACKAGE_DATABASE, VIEW_SYSTEM, true);
    if (layout_covers(&mount_plan->layout, mount_plan->state)) {
        fail("the state directory %s is among the system's files, which every sandbox can read",
             mount_plan->state);
        return fail_remedy("Set CORDON_STATE_DIR to a directory elsewhere.");
    }
    if (secret_rules_load() < 0)
        return -1;
    if (policy->role.choices[CHOICE_PATHS] == PATHS_HOST && !base->tree && !base->is_setup)
        layout_use_own_paths(&mount_plan->layout);
    policy_list_private_paths(policy, &mount_plan->private_paths);

    AUTO_FREE char *account = account_home_directory();
    struct strv *homes = &mount_plan->homes;
    add_real_path(homes, home_directory());
    add_real_path(homes, account);
    strv_add(homes, mount_plan->state);
    STRV_FOR_EACH (path, &policy->role.read)
        if (add_grant(mount_plan, *path) < 0)
            return fail_context("%s", role_origin(&policy->role, "read", *path));
    if (is_on_host)
        toolchains_add(&(struct toolchain_search){&mount_plan->layout, mount_plan->project, homes,
                                                  &mount_plan->private_paths, env},
                       command->count ? command->items[0] : "sh");
    snapshot_base_add_variables(base, env);
    if (!base->is_setup && !layout_has_own_paths(&mount_plan->layout) &&
        uses_host_path(mount_plan->project, command))
        layout_add_link(&mount_plan->layout, mount_plan->project, SANDBOX_WORKSPACE);
    layout_finish(&mount_plan->layout,
                  policy->role.choices[CHOICE_CAPABILITY] != CAPABILITY_READ && !base->is_setup);
    if (mount_plan->delivery && mount_plan->delivery->has_git)
        layout_add_view(&mount_plan->layout, mount_plan->project, VIEW_GIT, true);
    else if (!base->tree || base->sees_git)
        add_git_directory(mount_plan, homes);
    return 0;
}

void mount_plan_free(struct mount_plan *mount_plan)
{
    layout_free(&mount_plan->layout);
    strv_free(&mount_plan->private_paths);
    strv_free(&mount_plan->homes);
    git_link_free(&mount_plan->git);
}

/* The role's patterns, as they would apply within the project's .git. */
static void add_git_patterns(const struct strv *patterns, struct strv *within)
{
    STRV_FOR_EACH (pattern, patterns) {
        const char *text = *pattern + (**pattern == '/'), *slash = strchr(*pattern, '/');
        AUTO_FREE char *first = xstrndup(text, strcspn(text, "/"));
        if (!slash || !slash[1] || streq(first, "**"))
            strv_add(within, *pattern);
        if (text[strlen(first)] && path_matches(first, ".git"))
            strv_add(within, text + strlen(first));
    }
}

static int scan_git_directory(const struct mount_plan *mount_plan, int root, struct scan_options options,
                              struct mask *mask)
{
    AUTO_STRV struct strv patterns = {0};
    AUTO_STRV struct strv shared = {0};
    add_git_patterns(options.hide, &patterns);
    git_link_list_shared(&mount_plan->git, &shared);
    options.hide = &patterns;
    options.reveal = NULL;
    options.is_git_directory = true;
    options.only = &shared;
    if (mask_scan(mask, root, &options) < 0)
        return -1;
    return git_link_hide_others(&mount_plan->git, mask);
}

void mount_plan_hide_private(const struct mount_plan *mount_plan, const char *top, int root,
                             const struct mask *scrubbed, struct mask *mask)
{
    STRV_FOR_EACH (path, &mount_plan->private_paths)
        if (path_below(*path, top))
            strv_add(&mask->hidden, path_below(*path, top));
    for (size_t i = 0; mount_plan->hidden_paths && i < mount_plan->hidden_paths->count; i++) {
        const char *below = path_below(mount_plan->hidden_paths->items[i], top);
        AUTO_CLOSE int entry = below && *below ? open_beneath(root, below, O_PATH | O_NOFOLLOW) : -1;
        if (entry >= 0 && !strv_contains(&mask->scrubbed, below) &&
            !strv_contains(&scrubbed->scrubbed, below))
            strv_add(&mask->hidden, below);
    }
}

/* Returns -1 for no bound. A toolchain outside the homes is the system's, and too large to walk each time. */
static int scan_depth(const struct mount_plan *mount_plan, const struct view *view)
{
    if (view->kind != VIEW_TOOLCHAIN)
        return view->kind == VIEW_SYSTEM ? 0 : -1;
    STRV_FOR_EACH (home, &mount_plan->homes)
        if (path_below(view->path, *home))
            return -1;
    return 1;
}

int mount_plan_scan(const struct mount_plan *mount_plan, const struct view *view, int root, struct mask *mask)
{
    struct scan_options options = {
        .path = view->path,
        .depth = scan_depth(mount_plan, view),
        .hide = view->kind >= VIEW_GRANT ? &mount_plan->policy->role.hide : NULL,
        .reveal = &mount_plan->policy->role.reveal,
        .private_paths = &mount_plan->private_paths,
        .is_toolchain = view->kind == VIEW_TOOLCHAIN,
        .state = mount_plan->state,
        .is_outside = view->kind <= VIEW_GRANT,
    };
    int result;
    if (view->kind == VIEW_GIT)
        result = scan_git_directory(mount_plan, root, options, mask);
    else
        result = mask_scan(mask, root, &options);
    if (result < 0)
        return -1;
    mount_plan_hide_private(mount_plan, view->path, root, mask, mask);
    if (view->kind >= VIEW_GRANT)
        return 0;
    /* A project under /usr/src, say, would show there with its secrets, unless the workspace covers it. */
    const char *project = path_below(mount_plan->project, view->path);
    if (project && *project && !layout_has_own_paths(&mount_plan->layout))
        strv_add(&mask->hidden, project);
    return 0;
}
