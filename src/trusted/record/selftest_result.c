#include "trusted/record/selftest_result.h"

#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/path.h"

#include <sys/utsname.h>

/* A new build, or a new installation of one, gives each program another size or time. */
static struct digest digest_of_build(void)
{
    AUTO_STRV struct strv names = {0};
    AUTO_BUF struct buf text = {0};
    AUTO_FREE char *directory = path_parent(own_program());
    AUTO_CLOSE int dir = open_directory(AT_FDCWD, directory);
    list_names(dir, &names);
    STRV_FOR_EACH (name, &names) {
        struct stat status;
        if (after_prefix(*name, "cordon") && fstatat(dir, *name, &status, 0) == 0 && S_ISREG(status.st_mode))
            buf_printf(&text, "%s %ju %jd %ju\n", *name, (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                       (uintmax_t)nanoseconds(status.st_mtim));
    }
    return digest_of(buf_text(&text), text.length);
}

json_t *selftest_result_subject(const json_t *policy, const char *snapshot)
{
    struct utsname system = {0};
    AUTO_BUF struct buf text = {0};
    uname(&system);
    json_add_line(&text, policy);
    AUTO_FREE char *kernel = xformat("%s %s", system.release, system.version);
    return json_pack("{s:i, s:s, s:s, s:s, s:s, s:o, s:s?, s:n, s:n, s:n}", "format", SELFTEST_RESULT_FORMAT,
                     "policy_digest", digest_of(text.data, text.length).text, "isolation",
                     json_get_text_or_empty(policy, "isolation"), "version", CORDON_VERSION, "build",
                     digest_of_build().text, "kernel", json_text(kernel), "snapshot", snapshot,
                     "guest_kernel", "accelerator", "monitor");
}

/* Projects may share a policy and not a snapshot, and must not take turns at having a result. */
static char *name_of(const json_t *subject)
{
    const char *snapshot = json_get_text(subject, "snapshot");
    return xformat("%s%s%.16s.json", json_get_text(subject, "policy_digest") + strlen(DIGEST_PREFIX),
                   snapshot ? "-" : "", snapshot ? snapshot + strlen(DIGEST_PREFIX) : "");
}

int selftest_result_store(const struct state *state, const json_t *result)
{
    AUTO_CLOSE int dir = state_subdirectory(state, SELFTEST_RESULTS_DIRECTORY);
    AUTO_FREE char *name = name_of(result);
    AUTO_BUF struct buf line = {0};
    json_add_line(&line, result);
    if (dir < 0)
        return -1;
    if (replace_file_durably(dir, name, line.data, line.length) == 0)
        return 0;
    fail_errno("cannot store the result in %s/" SELFTEST_RESULTS_DIRECTORY, state->path);
    unlinkat(dir, name, 0); /* An earlier pass must not outlive a failure. */
    return -1;
}

int selftest_result_check(const struct state *state, const json_t *subject)
{
    static const char *const fields[][2] = {
        {"format", "is damaged, or has a format that this cordon does not know"},
        {"policy_digest", "is for another policy"},
        {"isolation", "is for another tier"},
        {"version", "is from another version of cordon"},
        {"build", "is from another build of cordon"},
        {"snapshot", "is for another snapshot"},
        {"kernel", "is from another kernel"},
        {"guest_kernel", "is from another guest kernel"},
        {"accelerator", "is from another accelerator"},
        {"monitor", "is from another monitor"},
    };
    AUTO_CLOSE int dir = state_subdirectory(state, SELFTEST_RESULTS_DIRECTORY);
    AUTO_FREE char *name = name_of(subject);
    AUTO_BUF struct buf text = {0};
    if (dir < 0)
        return -1;
    if (read_file(dir, name, &text, 1 << 20) < 0)
        return errno == ENOENT ? fail("there is none for this policy, with these flags and this snapshot")
                               : fail_errno("its result cannot be read");
    json_auto_t *result = json_parse_object(buf_text(&text), text.length);
    if (json_is_false(json_object_get(result, "passed")))
        return fail("the last one failed");
    FOR_EACH (field, fields)
        if (json_object_get(subject, (*field)[0]) &&
            !json_equal(json_object_get(result, (*field)[0]), json_object_get(subject, (*field)[0])))
            return fail("its result %s", (*field)[1]);
    return json_is_true(json_object_get(result, "passed")) ? 0 : fail("its result is damaged");
}
