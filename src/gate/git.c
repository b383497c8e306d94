#include "gate/git.h"

#include "base/fd.h"
#include "base/message.h"
#include "base/path.h"
#include "base/process.h"

#include <signal.h>
#include <stdarg.h>

#define MOST_OUTPUT ((size_t)1 << 30)

static void build_environment(const struct git *git, struct strv *env)
{
    static const char *const passed[] = {"PATH", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"};
    static const char *const for_settings[] = {"HOME", "XDG_CONFIG_HOME", "SUDO_UID"};
    FOR_EACH (name, passed)
        if (getenv(*name))
            strv_set_variable(env, *name, getenv(*name));
    FOR_EACH (name, for_settings)
        if (git->project && getenv(*name))
            strv_set_variable(env, *name, getenv(*name));
    strv_set_variable(env, "GIT_ALLOW_PROTOCOL", git->project ? "none" : "http:https");
    strv_set_variable(env, "GIT_TERMINAL_PROMPT", "0");
    strv_set_variable(env, "GIT_NO_REPLACE_OBJECTS", "1");
    if (!git->project) {
        strv_set_variable(env, "GIT_DIR", git->own);
        strv_set_variable(env, "GIT_CONFIG_NOSYSTEM", "1");
    }
    strv_set_variables(env, &git->env);
}

static int call(const struct git *git, int input, struct buf *output, const char *const *words)
{
    AUTO_FREE char *program = find_on_path("git");
    AUTO_STRV struct strv argv = {0};
    AUTO_STRV struct strv env = {0};
    AUTO_BUF struct buf unwanted = {0};
    AUTO_CLOSE int errors = message_attachment("", 0);
    struct process child;
    int ends[2];
    if (!program || errors < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return program ? fail_errno("cannot run git") : fail("git is not on PATH");
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    strv_split(&argv, "git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c http.followRedirects=false",
               " ");
    for (const char *const *word = words; *word; word++)
        strv_add(&argv, *word);
    build_environment(git, &env);
    struct spawn spawn = {program, argv.items,   env.items, (int[]){input, writer, errors},
                          3,       git->project, false};
    signal(SIGCHLD, SIG_DFL);
    if (process_spawn(&child, &spawn) < 0)
        return -1;
    close_fd(&writer);
    output = output ?: &unwanted;
    buf_resize(output, 0);
    if (read_all(reader, output, MOST_OUTPUT) < 0) {
        fail_errno("cannot read from git %s", words[0]);
        process_kill_and_wait(&child);
        return -1;
    }
    if (process_wait(&child) == 0)
        return 0;
    char said[400] = "";
    ssize_t length = pread(errors, said, sizeof said - 1, 0);
    if (length > 0 && said[length - 1] == '\n')
        said[length - 1] = '\0';
    return fail("git %s failed: %s", words[0], said);
}

int git_call(const struct git *git, int input, struct buf *output, ...)
{
    const char *words[16] = {NULL};
    va_list arguments;
    va_start(arguments, output);
    for (size_t i = 0; i < COUNT(words) - 1 && (words[i] = va_arg(arguments, const char *)); i++)
        ;
    va_end(arguments);
    return call(git, input, output, words);
}

int git_ask(const struct git *git, const struct buf *input, struct buf *output, const char *const *words)
{
    AUTO_CLOSE int fd = input ? message_attachment(input->data ?: "", input->length) : -1;
    if (input && fd < 0)
        return fail_errno("cannot run git");
    if (call(git, fd, output, words) < 0)
        return -1;
    if (output && output->length && output->data[output->length - 1] == '\n')
        buf_resize(output, output->length - 1);
    return 0;
}
