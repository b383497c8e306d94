#include "run/sight.h"

#include "base/dir.h"
#include "base/error.h"
#include "base/path.h"
#include "container/toolchain.h"
#include "workspace/gitconfig.h"
#include "workspace/secrets.h"

static void add_real_path(struct strv *list, const char *path)
{
    char *real = path ? realpath(path, NULL) : NULL;
    if (real)
        strv_take(list, real);
}

static bool is_git_settings_with_secrets(const char *real)
{
    AUTO_FREE char *parent = path_parent(real);
    AUTO_CLOSE int dir = open_directory(AT_FDCWD, parent);
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf clean = {0};
    AUTO_STRV struct strv includes = {0};
    const char *name = path_name(real);
    return (streq(name, ".gitmodules") || streq(name, ".gitconfig") ||
            (after_prefix(name, "config") && is_git_directory(dir))) &&
           read_file(AT_FDCWD, real, &text, GITCONFIG_MOST_BYTES) == 0 &&
           gitconfig_scrub(buf_text(&text), text.length, &clean, &includes);
}

static int check_grant(const struct sight *sight, const char *real, const struct strv *homes)
{
    if (is_secret_path(real))
        return fail("it is a place for secrets, and those stay hidden");
    struct stat status;
    if (stat(real, &status) < 0)
        return fail_errno("cannot examine it");
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return fail("it is a socket, a FIFO or a device, not a file or a directory");
    if (S_ISREG(status.st_mode) &&
        (is_secret(AT_FDCWD, real, DT_REG) || strv_contains(&sight->private_paths, real)))
        return fail("it holds a key");
    if (S_ISREG(status.st_mode) && is_git_settings_with_secrets(real))
        return fail("it holds git's credentials");
    STRV_FOR_EACH (pattern, &sight->policy->role.hide)
        if (mask_pattern_covers(*pattern, real + 1))
            return fail("the role hides it, with %s", *pattern);
    if (path_below(real, sight->state))
        return fail("it is part of cordon's state");
    /* There, the patterns that start from the project's top would miss. */
    const char *inner = path_below(real, sight->project);
    if (sight->policy->role.hide.count &&
        ((inner && *inner) || (!inner && path_below(sight->project, real)))) {
        fail("it overlaps the project, and would show what 'hide' keeps from the role");
        return fail_remedy("The project is in " SANDBOX_WORKSPACE
                           " already. Grant only what lies beside it.");
    }

    bool too_wide = layout_is_reserved(real);
    STRV_FOR_EACH (home, homes)
        too_wide |= path_below(*home, real) != NULL;
    if (!too_wide)
        return 0;
    fail("it covers your home directory, cordon's state, or one of the sandbox's own directories");
    return fail_remedy("Grant the directories or files in it that the agent needs.");
}

static int add_grant(struct sight *sight, const char *path, const struct strv *homes)
{
    AUTO_FREE char *real = layout_follow(&sight->layout, path);
    struct stat status;
    if (!real || stat(real, &status) < 0)
        return fail_errno("cannot grant %s", path);
    if (check_grant(sight, real, homes) < 0)
        return fail_context("cannot grant %s", path);
    layout_add_view(&sight->layout, real, VIEW_GRANT, S_ISDIR(status.st_mode));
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

static void add_git_directory(struct sight *sight, const struct strv *homes)
{
    STRV_FOR_EACH (pattern, &sight->policy->role.hide)
        if (mask_pattern_covers(*pattern, ".git/HEAD") || mask_pattern_covers(*pattern, ".git/objects/pack"))
            return;
    AUTO_GIT_LINK struct git_link link = {0};
    if (!git_link_read(&link, sight->project) || is_secret_path(link.common) ||
        path_below(link.common, sight->state))
        return;
    STRV_FOR_EACH (home, homes)
        if (path_below(*home, link.common))
            return;
    layout_add_view(&sight->layout, link.common, VIEW_GIT, true);
    sight->git = link;
    link = (struct git_link){0};
}

int sight_plan(struct sight *sight, const struct strv *command, struct strv *env)
{
    const struct policy *policy = sight->policy;
    const struct ground *ground = sight->ground ?: &(struct ground){0};
    bool is_on_host = !ground->tree || ground->is_on_host;
    layout_init(&sight->layout, sight->project);
    sight->layout.tree = ground->tree;
    bool is_guests = policy->role.choices[CHOICE_ISOLATION] == ISOLATION_VM; /* which sees to these itself */
    sight->layout.is_setup = ground->is_setup && !is_guests;
    sight->layout.has_home = ground->has_home && !is_guests;
    if (is_on_host)
        layout_add_system(&sight->layout);
    if (ground->is_on_host && access(PACKAGE_DATABASE, F_OK) == 0)
        layout_add_view(&sight->layout, PACKAGE_DATABASE, VIEW_SYSTEM, true);
    if (layout_covers(&sight->layout, sight->state)) {
        fail("the state directory %s is among the system's files, which every sandbox can read",
             sight->state);
        return fail_remedy("Set CORDON_STATE_DIR to a directory elsewhere.");
    }
    STRV_FOR_EACH (file, &policy->key_files)
        add_real_path(&sight->private_paths, *file);
    add_real_path(&sight->private_paths, policy->audit.signing_key);
    add_real_path(&sight->private_paths, env_value("CORDON_CACHE_DIR"));

    AUTO_STRV struct strv homes = {0};
    AUTO_FREE char *account = account_home_directory();
    add_real_path(&homes, home_directory());
    add_real_path(&homes, account);
    strv_add(&homes, sight->state);
    STRV_FOR_EACH (path, &policy->role.read)
        if (add_grant(sight, *path, &homes) < 0)
            return fail_context("%s", role_origin(&policy->role, "read", *path));
    if (is_on_host)
        toolchains_add(&(struct toolchain_search){&sight->layout, sight->project, &homes, env},
                       command->items[0]);
    ground_add_variables(ground, env);
    if (!ground->is_setup && uses_host_path(sight->project, command))
        layout_add_link(&sight->layout, sight->project, SANDBOX_WORKSPACE);
    layout_finish(&sight->layout);
    if (!ground->tree || ground->sees_git)
        add_git_directory(sight, &homes);
    return 0;
}

void sight_free(struct sight *sight)
{
    layout_free(&sight->layout);
    strv_free(&sight->private_paths);
    git_link_free(&sight->git);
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

static int scan_git_directory(const struct sight *sight, int root, struct scan_options options,
                              struct mask *mask)
{
    AUTO_STRV struct strv patterns = {0};
    AUTO_STRV struct strv shared = {0};
    add_git_patterns(options.patterns, &patterns);
    git_link_list_shared(&sight->git, &shared);
    options.patterns = &patterns;
    options.only = &shared;
    return mask_scan(mask, root, &options) < 0 ? -1 : git_link_hide_others(&sight->git, mask);
}

int sight_scan(const struct sight *sight, const struct view *view, int root,
               struct inventory_writer *inventory, struct mask *mask)
{
    struct scan_options options = {
        .path = view->path,
        .depth = view->kind == VIEW_SYSTEM      ? 0
                 : view->kind == VIEW_TOOLCHAIN ? 1
                                                : -1,
        .patterns = view->kind >= VIEW_GRANT ? &sight->policy->role.hide : NULL,
        .inventory = inventory,
    };
    if ((view->kind == VIEW_GIT ? scan_git_directory(sight, root, options, mask)
                                : mask_scan(mask, root, &options)) < 0)
        return -1;
    STRV_FOR_EACH (path, &sight->private_paths)
        if (path_below(*path, view->path))
            strv_add(&mask->hidden, path_below(*path, view->path));
    /* A project under /usr/src, say, would show there with its secrets. */
    const char *project = path_below(sight->project, view->path);
    if (project && *project && view->kind < VIEW_GRANT)
        strv_add(&mask->hidden, project);
    return 0;
}

static void explain_hiding(const struct sight *sight, const struct view *view, const char *hidden,
                           struct buf *why)
{
    const struct role *role = &sight->policy->role;
    AUTO_FREE char *path = path_join(view->path, hidden);
    STRV_FOR_EACH (pattern, &role->hide) {
        if (mask_pattern_covers(*pattern, hidden)) {
            buf_printf(why, "%s matches the hide pattern %s (%s)", hidden, *pattern,
                       role_origin(role, "hide", *pattern));
            return;
        }
    }
    if (view->kind == VIEW_GIT) {
        buf_printf(why, "%s is hidden, as a secret or as another working tree's", hidden);
        return;
    }
    buf_printf(why, "%s is hidden, as %s", hidden,
               strv_contains(&sight->private_paths, path) ? "a key that the policy names" : "a secret");
}

static int explain_view(const struct sight *sight, const struct view *view, const char *below,
                        struct buf *why)
{
    const struct role *role = &sight->policy->role;
    AUTO_MASK struct mask mask = {0};
    AUTO_CLOSE int root = view->is_directory ? open_directory(AT_FDCWD, view->path) : -1;
    if (view->is_directory && (root < 0 || sight_scan(sight, view, root, NULL, &mask) < 0))
        return root < 0 ? fail_errno("cannot open %s", view->path) : -1;
    STRV_FOR_EACH (hidden, &mask.hidden) {
        if (path_below(below, *hidden)) {
            explain_hiding(sight, view, *hidden, why);
            return REACH_NONE;
        }
    }
    if (view->kind >= VIEW_GIT && is_secret_path(below) &&
        faccessat(root, below, F_OK, AT_SYMLINK_NOFOLLOW) < 0) {
        buf_printf(why, "%s does not exist, and would be hidden as a secret if it did", below);
        return REACH_NONE;
    }
    bool writable = view->kind >= VIEW_GIT && role->choices[CHOICE_CAPABILITY] != CAPABILITY_READ;
    if (view->kind == VIEW_WORKSPACE)
        buf_printf(why, "it is in the workspace, and the capability is %s (%s)%s",
                   role_choice(role, CHOICE_CAPABILITY), role_origin(role, "capability", NULL) ?: "built in",
                   writable ? "; writes go to a copy" : "");
    else if (view->kind == VIEW_GIT)
        buf_printf(why, "it is in the project's git directory, which the sandbox has at " SANDBOX_GIT "%s",
                   writable ? "; writes go to a copy" : "");
    else if (view->kind != VIEW_GRANT)
        buf_printf(why, "it is in %s, %s", view->path,
                   view->kind == VIEW_SYSTEM ? "which is the system's"
                                             : "a toolchain that your PATH leads to");
    STRV_FOR_EACH (grant, &role->read) {
        AUTO_FREE char *real = view->kind == VIEW_GRANT && !why->length ? realpath(*grant, NULL) : NULL;
        if (real && streq(real, view->path))
            buf_printf(why, "%s is granted (%s)", *grant, role_origin(role, "read", *grant));
    }
    if (strv_contains(&mask.scrubbed, below))
        buf_puts(why, "; its credentials are removed");
    return writable ? REACH_WRITE : REACH_READ;
}

static const struct view *view_of(const struct sight *sight, const char *path)
{
    const struct view *nearest = NULL;
    for (const struct view *view = sight->layout.views; view < sight->layout.views + sight->layout.count;
         view++)
        if (path_below(path, view->path) &&
            (!nearest || (nearest->kind != VIEW_WORKSPACE && strlen(view->path) >= strlen(nearest->path))))
            nearest = view;
    return nearest;
}

int sight_explain(const struct sight *sight, const char *path, struct buf *why)
{
    static const char *const own[] = {SANDBOX_HOME, SANDBOX_OUT, "/tmp", "/var/tmp", "/dev/shm"};
    static const char *const made[] = {SANDBOX_NOTES, SANDBOX_IN,   "/dev",      "/proc",
                                       "/etc/passwd", "/etc/group", "/etc/hosts"};
    const char *inside = path_below(path, SANDBOX_WORKSPACE);
    const char *in_git = sight->git.common ? path_below(path, SANDBOX_GIT) : NULL;
    AUTO_FREE char *on_host = inside   ? path_join(sight->project, inside)
                              : in_git ? path_join(sight->git.common, in_git)
                                       : xstrdup(path);
    AUTO_FREE char *real = realpath(on_host, NULL);
    /* A link that is hidden leads nowhere, so the path counts both as given and as it resolves. */
    const struct view *given = view_of(sight, on_host), *resolved = view_of(sight, real ?: on_host);
    int reach = given && real && !streq(real, on_host)
                    ? explain_view(sight, given, path_below(on_host, given->path), why)
                    : REACH_READ;
    if (reach <= REACH_NONE)
        return reach;
    buf_resize(why, 0);
    if (resolved)
        return explain_view(sight, resolved, path_below(real ?: on_host, resolved->path), why);
    FOR_EACH (place, made) {
        if (path_below(path, *place) && !path_below(path, "/dev/shm")) {
            buf_printf(why, "cordon makes the sandbox's %s, which is not the host's", *place);
            return REACH_READ;
        }
    }
    if (layout_borrows(path)) {
        buf_puts(why, "it is one of the few parts of /etc that programs need");
        return REACH_READ;
    }
    FOR_EACH (place, own) {
        if (streq(path, *place) || (path_below(path, *place) && !real)) {
            buf_printf(why, "the sandbox has a %s of its own, with none of the host's files", *place);
            return REACH_WRITE;
        }
    }
    buf_puts(why, "nothing grants the host's file at this path. To grant one: --read PATH");
    return REACH_NONE;
}
