/* The values in a policy that name something on the host: paths, commands and keys. */
#include "trusted/policy_file/schema.h"

#include "common/base/fd.h"
#include "common/base/path.h"

#include <unistd.h>

/*
 * Refuses a path that enters the project and then leaves it by a link. A project can change where its links
 * lead at any time, long after its policy was trusted.
 */
static int check_stays_in_project(const struct node *value, const char *path)
{
    const char *project = reader_of(value)->source->project;
    AUTO_FREE char *partial = xformat("%s/", path);
    bool entered = false;
    if (!project)
        return 0;
    for (char *slash = partial; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        AUTO_FREE char *real = realpath(partial, NULL);
        if (real && entered && !path_below(real, project)) {
            node_fail(value, "%s is a link that leads out of the project", partial);
            return fail_remedy("If you mean %s, name that.", real);
        }
        entered |= real && path_below(real, project);
    }
    return 0;
}

int read_path(const struct node *value, void *target)
{
    char **path = target;
    AUTO_FREE char *text = NULL;
    AUTO_FREE char *here = getcwd(NULL, 0);
    if (!here)
        return fail_errno("cannot find the current directory");
    if (read_text(value, &text) < 0)
        return -1;
    AUTO_FREE char *file = path_absolute(value->document->file, here);
    AUTO_FREE char *dir = path_parent(file);
    free(*path);
    *path = path_absolute(text, dir);
    return check_stays_in_project(value, *path);
}

/*
 * If `*path` is in the project, or with `outside_too`, lists it among the files to trust, and redirects it to
 * the trusted copy if there are copies.
 */
static int pin(const struct node *value, char **path, bool outside_too)
{
    const struct policy_source *source = reader_of(value)->source;
    strv_add_once(&reader_of(value)->policy->host_files, *path);
    if (!source->project)
        return 0;
    AUTO_FREE char *real = realpath(*path, NULL);
    const char *below = path_below(*path, source->project) ?: path_below(real ?: "", source->project);
    if (!below && !outside_too)
        return 0;
    if (source->pinned)
        strv_add_once(source->pinned, below ?: *path);
    if (!source->copies)
        return 0;
    char *copy =
        below ? path_join(source->copies, below) : xformat("%s/" OUTSIDE_COPIES "%s", source->copies, *path);
    free(*path);
    *path = copy;
    if (access(copy, F_OK) == 0)
        return 0;
    node_fail(value, "'%s' now leads to a file that was not trusted with the policy", value->text);
    return fail_remedy("Review it: cordon trust");
}

int read_pinned_path(const struct node *value, void *target)
{
    return read_path(value, target) < 0 ? -1 : pin(value, target, false);
}

int read_included_file(const struct node *value, char **path, struct buf *text)
{
    struct stat status = {0};
    if (read_path(value, path) < 0)
        return -1;
    AUTO_FREE char *stored = xstrdup(*path);
    if (pin(value, &stored, true) < 0)
        return -1;
    AUTO_FREE char *real = realpath(stored, NULL);
    AUTO_CLOSE int fd = real ? open_regular(AT_FDCWD, real, &status) : -1;
    if (fd >= 0 && read_all(fd, text, DOCUMENT_MAX_BYTES) == 0)
        return 0;
    if (real && fd < 0 && errno == EINVAL)
        fail("cannot include %s: it is %s", *path,
             S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
    else
        fail_errno("cannot include %s", *path);
    return node_add_location(value);
}

/*
 * Refuses a word of a command that refers to the project without being a path, since only a path can be
 * pinned.
 */
static int check_not_from_project(const struct node *word, bool is_program)
{
    const char *project = reader_of(word)->source->project;
    AUTO_FREE char *found = project && is_program ? find_on_path(word->text) : NULL;
    AUTO_FREE char *real = found ? realpath(found, NULL) : NULL;
    if (!project || !(strstr(word->text, project) || strstr(word->text, "CLAUDE_PROJECT_DIR") ||
                      path_below(found ?: "", project) || path_below(real ?: "", project)))
        return 0;
    node_fail(word, "this would run something in the project without its being trusted");
    return fail_remedy("Name the file as a word of its own, such as ./scripts/name.");
}

int read_command(const struct node *value, void *target)
{
    struct strv *command = target;
    strv_free(command);
    if (read_texts(value, command) < 0)
        return -1;
    if (command->count == 0)
        return node_fail(value, "the command is empty");
    for (size_t i = 0; i < command->count; i++) {
        const char *word = value->children[i]->text;
        bool is_path = i == 0 ? strchr(word, '/') != NULL : after_prefix(word, "./") != NULL;
        int result;
        if (is_path)
            result = read_pinned_path(value->children[i], &command->items[i]);
        else if (*word == '/')
            result = pin(value->children[i], &command->items[i], false);
        else
            result = check_not_from_project(value->children[i], i == 0);
        if (result < 0)
            return -1;
    }
    return 0;
}

static int read_key_variable(const struct node *value, void *target)
{
    if (read_text(value, target) < 0)
        return -1;
    /* The message does not quote the value, because a likely mistake is to put the key itself here. */
    if (check_variable_name(value->text) < 0)
        return node_fail(value, "'env' takes the name of a variable");
    strv_add_once(&reader_of(value)->policy->key_variables, value->text);
    return 0;
}

static int read_key_file(const struct node *value, void *target)
{
    if (read_path(value, target) < 0)
        return -1;
    strv_add_once(&reader_of(value)->policy->key_files, *(char **)target);
    return 0;
}

int read_key(const struct node *value, void *target)
{
    static const struct field fields[] = {
        {"env", read_key_variable, offsetof(struct key_source, env), false},
        {"file", read_key_file, offsetof(struct key_source, file), false},
        {"command", read_command, offsetof(struct key_source, command), false},
    };
    if (value->kind != NODE_MAP || value->count != 2)
        return node_fail(value,
                         "say where the key is, with one of {env: NAME}, {file: PATH} or {command: [...]}");
    key_source_free(target);
    return read_fields(value, fields, COUNT(fields), target);
}
