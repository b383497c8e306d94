/* The checkouts that a flow works on. Among several, one that cannot be used is left out, and the rest go on.
 */
#include "features/flow/flow.h"

#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/json.h"
#include "common/base/path.h"
#include "trusted/snapshot/source.h"
#include "trusted/workspace/catalog.h"

#define CODE_FILE "code" /* a catalog of the project when the flow began */
#define MAX_LIST_BYTES ((size_t)1 << 20)

enum {
    MAX_PROJECTS = 1000
};

/* A path has a slash, and a label has none. */
static bool has_project(const struct flow *flow, const char *text)
{
    for (size_t i = 0; i < flow->project_count; i++)
        if (streq(flow->projects[i].path, text) || streq(flow->projects[i].label, text))
            return true;
    return false;
}

/* It takes off what editors and shells leave around a path. */
static char *trim(char *line)
{
    line += strspn(line, " \t");
    size_t length = strlen(line);
    while (length && strchr(" \t", line[length - 1]))
        line[--length] = '\0';
    if (length < 2 || !strchr("\"'", *line) || line[length - 1] != *line)
        return line;
    line[length - 1] = '\0';
    return line + 1;
}

static void add_project(struct flow *flow, const char *text, const char *directory)
{
    struct stat status;
    AUTO_FREE char *named = path_absolute(text, directory);
    char *real = realpath(named, NULL), *path = real ?: TAKE(named);
    int result = !real ? fail_errno("cannot use %s", path)
                 : stat(path, &status) < 0 || !S_ISDIR(status.st_mode)
                     ? fail("%s is not a directory", path)
                     : project_check(&(struct project){path, ""}, flow->state.path);
    if (has_project(flow, path)) {
        free(path);
        return;
    }
    char *label = xstrdup(path_name(path));
    for (unsigned number = 2; has_project(flow, label); number++) {
        free(label);
        label = xformat("%s-%u", path_name(path), number);
    }
    *APPEND(flow->projects, flow->project_count) =
        (struct flow_project){path, label, result < 0 ? xstrdup(last_error()->message) : NULL, NULL};
}

/* Such a list has no directory of its own, and cannot be read again. */
static bool is_stream(const char *file)
{
    struct stat status;
    return streq(file, "/dev/stdin") || path_below(file, "/dev/fd") || path_below(file, "/proc/self/fd") ||
           (stat(file, &status) == 0 && S_ISFIFO(status.st_mode));
}

static int read_list(struct flow *flow, const char *file)
{
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv lines = {0};
    if (read_file(AT_FDCWD, file, &text, MAX_LIST_BYTES) < 0)
        return fail_errno("cannot read the list of projects, %s", file);
    if (strlen(buf_text(&text)) < text.length) {
        fail("%s is not text in UTF-8", file);
        return fail_remedy("If it is UTF-16, save it again as UTF-8.");
    }
    AUTO_FREE char *directory =
        is_stream(file) ? path_join(flow->project.path, flow->project.subdirectory) : path_parent(file);
    strv_split(&lines, after_prefix(text.data, "\xef\xbb\xbf") ?: text.data, "\r\n");
    STRV_FOR_EACH (line, &lines) {
        const char *path = trim(*line);
        if (*path && *path != '#')
            add_project(flow, path, directory);
        if (flow->project_count > MAX_PROJECTS)
            return fail("%s lists more than %d projects", file, MAX_PROJECTS);
    }
    return 0;
}

int flow_read_projects(struct flow *flow, const char *file, const json_t *earlier)
{
    if (!file) {
        APPEND(flow->projects, flow->project_count)->path = flow->project.path;
        return 0;
    }
    bool is_recalled = earlier && is_stream(file);
    for (size_t i = 0; is_recalled && i < json_array_size(earlier); i++) {
        AUTO_FREE char *path = json_get_bytes(json_array_get(earlier, i), "path");
        if (path)
            add_project(flow, path, "/");
    }
    if (!is_recalled && read_list(flow, file) < 0)
        return -1;
    for (size_t i = 0; i < flow->project_count; i++)
        if (!flow->projects[i].problem)
            return 0;
    if (flow->project_count)
        return fail("no project in %s can be used: %s", file, flow->projects->problem);
    fail("%s lists no project", file);
    return fail_remedy("Put the path of one checkout on each line.");
}

int flow_drop_project(struct flow *flow, struct flow_project *project)
{
    const struct error *why = last_error();
    project->problem = xformat("%s%s%s", why->message, *why->remedy ? ". " : "", why->remedy);
    for (size_t i = 0; i < flow->project_count; i++)
        if (!flow->projects[i].problem)
            return 0;
    return flow->project_count > 1 ? fail_context("no project can be used. The last, %s", project->label)
                                   : -1;
}

static int survey_code(const struct flow *flow, const struct flow_project *project, struct strv *code)
{
    const struct policy *policy =
        &flow->stages[(size_t)(project - flow->projects) * flow->definition->stage_count].policy;
    AUTO_SOURCE struct source source = {0};
    if (source_survey(&source, &flow->state, project->path, policy, &policy->environment.hide, NULL) < 0)
        return -1;
    source_catalog(&source, code);
    return 0;
}

static bool has_other_code(const struct flow_project *project, const struct strv *code)
{
    return !streq(json_get_text_or_empty(project->json, "code"), catalog_digest(code).text);
}

static int begin_project(struct flow *flow, const struct flow_project *project)
{
    AUTO_STRV struct strv code = {0};
    AUTO_STRV struct strv before = {0};
    AUTO_DIFFERENCE struct difference difference = {0};
    AUTO_FREE char *file =
        project->label ? xformat(CODE_FILE "-%s", project_key(project->path).text) : xstrdup(CODE_FILE);
    if (survey_code(flow, project, &code) < 0)
        return -1;
    if (!json_get_text(project->json, "code")) {
        json_set_text(project->json, "code", catalog_digest(&code).text);
        unlinkat(flow->dir, file, 0);
        return catalog_save(&code, flow->dir, file);
    }
    if (!has_other_code(project, &code))
        return 0;
    json_object_set_new(flow->json, "code_changed", json_true());
    if (flow->current_files)
        return 0;
    if (catalog_load(&before, flow->dir, file) == 0)
        catalog_compare(&before, &code, &difference);
    AUTO_FREE char *changes = difference_describe(&difference);
    fail("the project has changed since flow %s began, so its finished runs saw other files: %s",
         flow->id.text, changes);
    return fail_remedy("Put them back, start a new flow, or go on all the same with --current-files.");
}

static json_t *entry_for(const json_t *earlier, const struct flow_project *project)
{
    json_t *entry = json_pack("{s:o}", "label", json_text(project->label)), *other;
    size_t index;
    json_set_bytes(entry, "path", project->path);
    json_array_foreach (earlier, index, other)
        if (json_equal(json_object_get(other, "path"), json_object_get(entry, "path")))
            json_object_set(entry, "code", json_object_get(other, "code"));
    return entry;
}

int flow_begin_projects(struct flow *flow)
{
    json_auto_t *entries = json_array();
    for (struct flow_project *project = flow->projects; project < flow->projects + flow->project_count;
         project++) {
        project->json =
            project->label ? entry_for(json_object_get(flow->json, "projects"), project) : flow->json;
        if (!project->problem && begin_project(flow, project) < 0 && flow_drop_project(flow, project) < 0)
            return -1;
        if (project->label) {
            json_set_text(project->json, "problem", project->problem);
            json_array_append_new(entries, project->json);
        }
    }
    return json_array_size(entries) ? json_object_set(flow->json, "projects", entries) : 0;
}

void flow_end_projects(struct flow *flow)
{
    for (const struct flow_project *project = flow->projects; project < flow->projects + flow->project_count;
         project++) {
        AUTO_STRV struct strv code = {0};
        if (!project->problem && survey_code(flow, project, &code) == 0 && has_other_code(project, &code))
            json_object_set_new(flow->json, "code_changed", json_true());
    }
}
