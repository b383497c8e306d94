#include "trusted/policy_file/trust.h"

#include "common/base/digest.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"
#include "common/yaml/document.h"
#include "trusted/policy_file/read.h"

#include <stdio.h>

#define MAX_PINNED_BYTES ((size_t)16 << 20)

void trust_set_free(struct trust_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        free(set->files[i].path);
        buf_free(&set->files[i].text);
    }
    free(set->files);
    free(set->copies);
    *set = (struct trust_set){0};
}

const struct trusted_file *trust_set_find(const struct trust_set *set, const char *path)
{
    for (size_t i = 0; i < set->count; i++)
        if (streq(set->files[i].path, path))
            return &set->files[i];
    return NULL;
}

bool trusted_file_equal(const struct trusted_file *a, const struct trusted_file *b)
{
    if (!a || !b)
        return a == b;
    return a->is_executable == b->is_executable && a->text.length == b->text.length &&
           memcmp(a->text.data, b->text.data, a->text.length) == 0;
}

/* A name is absolute if it is that of an included file outside the project. */
static char *place_of(const char *dir, const char *name, bool is_copy)
{
    return *name != '/' ? path_join(dir, name)
           : is_copy    ? xformat("%s/" OUTSIDE_COPIES "%s", dir, name)
                        : xstrdup(name);
}

static bool exists(const char *dir, const char *name)
{
    struct stat status;
    AUTO_FREE char *path = place_of(dir, name, false);
    return lstat(path, &status) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

/* A hostile project's file may be a link to a secret, a FIFO, or endless. */
static int add_file(struct trust_set *set, const char *dir, const char *name)
{
    AUTO_FREE char *path = place_of(dir, name, dir == set->copies);
    AUTO_FREE char *real = realpath(path, NULL);
    AUTO_FREE char *top = realpath(dir, NULL);
    if (!real || !top)
        return fail_errno("cannot read %s", path);
    if (*name != '/' && !path_below(real, top))
        return fail("%s is a link that leads out of the project", path);
    struct stat status;
    AUTO_CLOSE int fd = open_regular(AT_FDCWD, real, &status);
    if (fd < 0)
        return stat(real, &status) == 0 && !S_ISREG(status.st_mode) ? fail("%s is not a regular file", path)
                                                                    : fail_errno("cannot read %s", path);
    size_t max = streq(name, PROJECT_POLICY) ? DOCUMENT_MAX_BYTES : MAX_PINNED_BYTES;
    struct trusted_file *file = APPEND(set->files, set->count);
    *file = (struct trusted_file){.path = xstrdup(name), .is_executable = status.st_mode & S_IXUSR};
    if (read_all(fd, &file->text, max) < 0)
        return errno == EFBIG ? fail("%s is larger than %zu MiB", path, max >> 20)
                              : fail_errno("cannot read %s", path);
    buf_text(&file->text);
    return 0;
}

static int read_policy(struct policy *policy, const struct trust_set *set, const char *project,
                       struct strv *pinned)
{
    AUTO_FREE char *file = path_join(project, PROJECT_POLICY);
    struct policy_source source = {.file = file,
                                   .text = &set->files[0].text,
                                   .project = project,
                                   .copies = set->copies,
                                   .pinned = pinned};
    return policy_read(policy, &source);
}

int policy_read_set(struct policy *policy, const struct trust_set *set, const char *project)
{
    return read_policy(policy, set, project, NULL);
}

int policy_read_untrusted(struct policy *policy, const char *project)
{
    AUTO_TRUST_SET struct trust_set set = {0};
    if (!exists(project, PROJECT_POLICY))
        return 0;
    return add_file(&set, project, PROJECT_POLICY) < 0 ? -1 : read_policy(policy, &set, project, NULL);
}

int trust_load_current(struct trust_set *set, const char *project)
{
    AUTO_POLICY struct policy policy = {0};
    AUTO_STRV struct strv names = {0};
    if (!exists(project, PROJECT_POLICY))
        return 0;
    if (policy_start(&policy, "default") < 0 || add_file(set, project, PROJECT_POLICY) < 0 ||
        read_policy(&policy, set, project, &names) < 0)
        return -1;
    if (exists(project, PROJECT_LOCK))
        strv_add_once(&names, PROJECT_LOCK);
    STRV_FOR_EACH (name, &names)
        if (!trust_set_find(set, *name) && add_file(set, project, *name) < 0)
            return fail_context("what the policy names in the project is trusted with it");
    return 0;
}

static char *trust_file_path(const char *state, const char *project)
{
    return xformat("%s/trust/%s.json", state,
                   digest_of(project, strlen(project)).text + strlen(DIGEST_PREFIX));
}

static struct digest digest_of_set(const struct trust_set *set)
{
    struct hasher hasher;
    hasher_start(&hasher);
    for (size_t i = 0; i < set->count; i++) {
        const struct trusted_file *file = &set->files[i];
        AUTO_FREE char *head = xformat("%d %zu %s", file->is_executable, file->text.length, file->path);
        hasher_add(&hasher, head, strlen(head) + 1);
        hasher_add(&hasher, file->text.data, file->text.length);
    }
    return hasher_finish(&hasher);
}

int trust_load_accepted(struct trust_set *set, const char *state, const char *project)
{
    AUTO_FREE char *path = trust_file_path(state, project);
    AUTO_BUF struct buf text = {0};
    if (read_file(AT_FDCWD, path, &text, MAX_PINNED_BYTES) < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : fail_errno("cannot read %s", path);
    json_auto_t *note = json_parse_object(buf_text(&text), text.length);
    AUTO_STRV struct strv names = {0};
    json_get_strv(note, "files", &names);
    set->copies = xformat("%s/trust/%s", state, json_get_text_or_empty(note, "copies"));
    bool is_intact = json_get_number(note, "format") == 1 && names.count;
    STRV_FOR_EACH (name, &names)
        is_intact = is_intact && add_file(set, set->copies, *name) == 0;
    if (is_intact && has_suffix(digest_of_set(set).text, json_get_text_or_empty(note, "copies")))
        return 0;
    trust_set_free(set);
    fail("the trusted copy of this project's policy is damaged, or is from a later cordon");
    return fail_remedy("Review the policy again: cordon trust");
}

static int write_copies(const struct trust_set *set, int dir)
{
    for (size_t i = 0; i < set->count; i++) {
        const struct trusted_file *file = &set->files[i];
        const char *name = path_name(file->path);
        AUTO_FREE char *place = place_of(".", file->path, true), *parent = path_parent(place);
        AUTO_CLOSE int inner = make_beneath(dir, parent, 0700);
        if (inner < 0 || replace_file(inner, name, file->text.data, file->text.length) < 0 ||
            fchmodat(inner, name, file->is_executable ? 0500 : 0400, 0) < 0)
            return -1;
    }
    return 0;
}

int trust_accept(const struct trust_set *set, const char *state, const char *project)
{
    AUTO_FREE char *path = trust_file_path(state, project);
    if (set->count == 0)
        return unlink(path) < 0 && errno != ENOENT ? fail_errno("cannot remove %s", path) : 0;
    struct digest digest = digest_of_set(set);
    const char *copies = digest.text + strlen(DIGEST_PREFIX);
    AUTO_STRV struct strv names = {0};
    for (size_t i = 0; i < set->count; i++)
        strv_add(&names, set->files[i].path);
    json_auto_t *note = json_pack("{s:i, s:s}", "format", 1, "copies", copies);
    json_set_bytes(note, "project", project);
    json_set_strv(note, "files", &names);
    AUTO_BUF struct buf line = {0};
    json_add_line(&line, note);

    AUTO_FREE char *store = path_parent(path);
    if (make_path(store, 0700) < 0)
        return fail_errno("cannot write in %s", store);
    AUTO_CLOSE int top = open_directory(AT_FDCWD, store);
    AUTO_CLOSE int dir = top < 0 ? -1 : make_beneath(top, copies, 0700);
    if (dir < 0 || write_copies(set, dir) < 0 ||
        replace_file(top, path_name(path), line.data, line.length) < 0)
        return fail_errno("cannot write in %s", store);
    return 0;
}

static int fail_untrusted(const char *project, const char *name, const char *what)
{
    AUTO_FREE char *path = place_of(project, name, false);
    fail("%s %s", path, what);
    return fail_remedy("Review it with 'cordon trust', or name a policy of your own with --policy.");
}

/*
 * Refuses to run without a policy where the user probably expects one. Without git, the project is the
 * current directory, so changing into a subdirectory would leave the policy behind.
 */
static int check_no_policy_is_missed(const char *state, const char *project)
{
    if (exists(project, "cordon.yml"))
        return fail("%s/cordon.yml would be ignored; name it " PROJECT_POLICY, project);
    AUTO_FREE char *above = xstrdup(exists(project, ".git") ? "" : project);
    for (char *slash = strrchr(above, '/'); slash && slash != above; slash = strrchr(above, '/')) {
        *slash = '\0';
        AUTO_FREE char *note = trust_file_path(state, above);
        if (access(note, F_OK) == 0) {
            fail("this is a folder of %s, whose policy would not apply here", above);
            return fail_remedy("Run from there, or name a policy with --policy.");
        }
    }
    return 0;
}

static char *own_lock_path(const char *state, const char *project, const struct buf *text)
{
    AUTO_FREE char *both = xformat("%s %s", digest_of(text->data, text->length).text, project);
    return xformat("%s/trust/lock-%s", state, digest_of(both, strlen(both)).text + strlen(DIGEST_PREFIX));
}

int trust_own_lock(const char *state, const char *project, const struct buf *text)
{
    AUTO_FREE char *path = own_lock_path(state, project, text);
    AUTO_FREE char *store = path_parent(path);
    if (make_path(store, 0700) < 0 || (create_file(AT_FDCWD, path, 0400, "", 0) < 0 && errno != EEXIST))
        return fail_errno("cannot write in %s", store);
    return 0;
}

/*
 * A missing lock is accepted: a policy that has an environment runs nothing without one, so removing it lifts
 * no restriction.
 */
static int check_lock(const struct trust_set *accepted, const char *state, const char *project)
{
    AUTO_TRUST_SET struct trust_set now = {0};
    const struct trusted_file *known = trust_set_find(accepted, PROJECT_LOCK);
    if (!exists(project, PROJECT_LOCK))
        return 0;
    if (add_file(&now, project, PROJECT_LOCK) < 0)
        return -1;
    AUTO_FREE char *own = own_lock_path(state, project, &now.files->text);
    if (trusted_file_equal(known, now.files) || access(own, F_OK) == 0)
        return 0;
    return fail_untrusted(project, PROJECT_LOCK,
                          known ? "is not trusted: it has changed since you accepted it"
                                : "is not trusted: it is new since you accepted the policy");
}

int policy_read_trusted(struct policy *policy, const char *state, const char *project)
{
    AUTO_TRUST_SET struct trust_set accepted = {0};
    AUTO_TRUST_SET struct trust_set now = {0};
    if (trust_load_accepted(&accepted, state, project) < 0)
        return -1;
    if (accepted.count == 0 && exists(project, PROJECT_POLICY))
        return fail_untrusted(project, PROJECT_POLICY,
                              "is not trusted: a project does not get to choose its own rules");
    if (accepted.count == 0)
        return check_no_policy_is_missed(state, project);
    for (size_t i = 0; i < accepted.count; i++) {
        const char *name = accepted.files[i].path;
        if (streq(name, PROJECT_LOCK))
            continue;
        if (!exists(project, name)) /* Deleting a trusted file would lift its restrictions. */
            return fail_untrusted(project, name, "was trusted, and is gone");
        if (add_file(&now, project, name) < 0)
            return -1;
        if (!trusted_file_equal(&now.files[now.count - 1], &accepted.files[i]))
            return fail_untrusted(project, name, "is not trusted: it has changed since you accepted it");
    }
    return check_lock(&accepted, state, project) < 0 ? -1 : read_policy(policy, &accepted, project, NULL);
}
