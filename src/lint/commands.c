/*
 * Rules about what runs on the host: hooks, key commands and the audit collector. An agent's applied change
 * to a file that one of them runs is the agent's code outside the sandbox.
 */
#include "lint/rules.h"

#include "base/fd.h"
#include "base/path.h"

enum {
    MOST_SCRIPT_BYTES = 1 << 20
};

static bool mentions_project(const char *text, const char *project)
{
    size_t length = strlen(project);
    for (const char *at = text; (at = strstr(at, project)); at++)
        if (strchr("/\"' \t\n;:)", at[length])) /* or the end */
            return true;
    return strstr(text, "CLAUDE_PROJECT_DIR") != NULL;
}

static bool script_mentions_project(const char *path, const char *project)
{
    struct stat status;
    AUTO_BUF struct buf text = {0};
    AUTO_CLOSE int fd = open_regular(AT_FDCWD, path, &status);
    return fd >= 0 && read_all(fd, &text, MOST_SCRIPT_BYTES) == 0 &&
           mentions_project(buf_text(&text), project);
}

static void lint_command(const struct subject *subject, const struct strv *command, const char *what,
                         const char *origin)
{
    const char *project = subject->project;
    bool names_file = false, reaches_in = false;
    STRV_FOR_EACH (word, command) {
        AUTO_FREE char *path = word == command->items ? find_on_path(*word)
                               : **word == '/'        ? xstrdup(*word)
                                                      : NULL;
        AUTO_FREE char *real = path ? realpath(path, NULL) : NULL;
        if (path_below(path ?: "", project) || path_below(real ?: "", project))
            names_file = true;
        else
            reaches_in |= mentions_project(*word, project);
        reaches_in |= real && script_mentions_project(real, project);
    }
    if (reaches_in)
        flag(subject, FLAW_PROJECT_CODE, origin,
             "%s runs on the host, and refers to the project's directory, whose files an agent may have "
             "written",
             what);
    else if (names_file && (!subject->is_projects || (origin && is_from_ceiling(origin))))
        flag(subject, FLAW_PROJECT_CODE, origin,
             "%s runs a file of the project on the host, and no trust pins it", what);
    else if (names_file)
        flag(subject, FLAW_PROJECT_SCRIPT, origin,
             "%s runs a file of the project on the host, from its trusted copy", what);
}

void lint_commands(const struct subject *subject)
{
    const struct policy *policy = subject->policy;
    const struct role *role = subject->role;
    for (size_t i = 0; i < role->hooks.count; i++) {
        const struct hook *hook = &role->hooks.items[i];
        AUTO_FREE char *what = xformat("the %s hook", hook_event_names[hook->event]);
        lint_command(subject, &hook->command, what, hook->origin);
    }
    RULES_FOR_EACH (rule, &role->network)
        lint_command(subject, &rule->credential.key.command, "the credential's key command", rule->origin);
    for (size_t i = 0; i < policy->model_count; i++)
        lint_command(subject, &policy->models[i].key.command, "the model's key command",
                     policy->models[i].origin);
    lint_command(subject, &policy->proxy.key.command, "the proxy's key command", policy->proxy.origin);
    lint_command(subject, &policy->audit.command, "the audit command", policy->audit_origins.command);
}
