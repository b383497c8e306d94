#include "confined/init/job.h"

#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/protocol/sandbox_paths.h"
#include "confined/init/merge_git.h"
#include "confined/init/spawn.h"

#include <signal.h>
#include <sys/param.h>
#include <sys/wait.h>

static int open_terminal(struct job *job, const struct job_settings *settings)
{
    int unlocked = 0;
    AUTO_CLOSE int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (master < 0 || ioctl(master, TIOCSPTLCK, &unlocked) < 0)
        return fail_errno("cannot make a terminal");
    job->terminal = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    /* The size comes first: once it is this session's terminal, setting it would send a false SIGWINCH. */
    if (job->terminal < 0 || ioctl(job->terminal, TIOCSWINSZ, &settings->size) < 0 ||
        ioctl(job->terminal, TIOCSCTTY, 0) < 0 || tcsetattr(job->terminal, TCSANOW, &settings->modes) < 0 ||
        message_send_fds(job->channel, JOB_TERMINAL, 0, &master, 1) < 0)
        return fail_errno("cannot set up the terminal");
    return 0;
}

#define INDEX_COPY "/tmp/.cordon-index"
#define INDEX_ORIGIN_LINK "/tmp/.cordon-index-place"

/*
 * Copies git's updated index into a read-only workspace. Git itself worked on a copy, because the filters
 * that it runs must not get to write there.
 */
static void put_index_back(const struct job *job)
{
    struct stat status;
    AUTO_BUF struct buf index = {0};
    AUTO_FREE char *origin = read_link(AT_FDCWD, INDEX_ORIGIN_LINK);
    AUTO_CLOSE int copy = open_regular(AT_FDCWD, INDEX_COPY, &status);
    AUTO_FREE char *workspace = read_link(AT_FDCWD, SANDBOX_PROJECT_LINK);
    const char *below = origin && workspace ? path_below(origin, workspace) : NULL;
    const char *outside = origin ? path_below(origin, SANDBOX_GIT) : NULL;
    if ((outside || (below && strstr(origin, "/.git/"))) && has_suffix(origin, "/index") &&
        read_all(copy, &index, 1 << 30) == 0) {
        AUTO_CLOSE int original = open_beneath(outside ? job->git_writable_mount : job->writable_mount,
                                               outside ?: below, O_WRONLY | O_TRUNC | O_NONBLOCK);
        write_all(original, index.data, index.length);
    }
    unlink(INDEX_COPY);
    unlink(INDEX_ORIGIN_LINK);
}

/*
 * To git, a tracked file that is hidden looks deleted, until the index says not to look for it. A
 * repository's settings can run programs, which is why this happens here and not on the host.
 */
static void mark_hidden_files(const struct strv *pairs, const struct job *job)
{
    static const char script[] =
        "cd -P \"" SANDBOX_PROJECT_LINK "/$0\" && g='git -c core.fsmonitor=false -c "
        "core.hooksPath=/dev/null --literal-pathspecs' "
        "&& if [ ! -w " SANDBOX_PROJECT_LINK " ]; then i=$($g rev-parse --absolute-git-dir)/index "
        "&& ln -s \"$i\" " INDEX_ORIGIN_LINK " "
        "&& cp \"$i\" " INDEX_COPY " && export GIT_INDEX_FILE=" INDEX_COPY "; fi "
        "&& $g ls-files -z -- \"$@\" | $g update-index -z --skip-worktree --stdin";
    const int null = STDIN_FILENO;
    for (size_t i = 0; i < pairs->count;) {
        AUTO_STRV struct strv argv = {0};
        const char *repository = pairs->items[i];
        strv_split(&argv, "/bin/sh -c", " ");
        strv_add(&argv, script);
        strv_add(&argv, repository);
        for (; i < pairs->count && streq(pairs->items[i], repository) && argv.count < 500; i += 2)
            strv_add(&argv, pairs->items[i + 1]);
        pid_t pid = spawn(&(struct program){.argv = argv.items, .streams = {null, null, null}});
        if (pid > 0)
            waitpid(pid, NULL, 0);
        put_index_back(job);
    }
}

static int choose_streams(const struct job *job, const struct job_settings *settings,
                          const struct message *start, int streams[3])
{
    size_t next = 1;
    for (int i = 0; i < 3; i++) {
        enum stream_kind kind = settings->streams[i];
        if (kind == STREAM_PIPE && next == start->fd_count)
            return fail("a stream is missing from the command");
        streams[i] = kind == STREAM_PIPE                  ? start->fds[next++]
                     : kind == STREAM_TERMINAL            ? job->terminal
                     : kind == STREAM_AS_STDOUT && i == 2 ? streams[1]
                                                          : STDIN_FILENO; /* init's own is /dev/null */
    }
    return 0;
}

static bool has_crlf(const char *script)
{
    char start[256] = "";
    read_short_file(AT_FDCWD, script, start, sizeof start);
    return after_prefix(start, "#!") && start[strcspn(start, "\r\n")] == '\r';
}

static void explain_failure(const char *command, int to)
{
    int error = errno;
    dup2(to, STDERR_FILENO);
    if (error == ENOENT && access(command, F_OK) < 0)
        say("%s: command not found in the sandbox%s", command,
            strchr(command, ' ') ? "\nLeave out the quotes, or give the line to a shell: sh -c '...'" : "");
    else if (error == ENOENT && has_crlf(command))
        say("cannot run %s: its lines end in CRLF, so the interpreter's name ends in CR\nSave it with LF "
            "line endings.",
            command);
    else
        say("cannot run %s: %s", command,
            error == ENOENT ? "its interpreter is not in the sandbox" : strerror(error));
    dup2(STDIN_FILENO, STDERR_FILENO);
}

static void explain_git_merge(enum git_merge outcome, int to)
{
    dup2(to, STDERR_FILENO);
    say("%s", git_merge_describe(outcome));
    dup2(STDIN_FILENO, STDERR_FILENO);
}

static struct job_request request; /* static, because `environ` points into it */

int job_prepare(struct job *job, const struct message *start)
{
    static char *no_variables[] = {NULL};
    job_request_free(&request);
    job->terminal = -1;
    if (job_request_read(start->fds[0], &request) < 0)
        return -1;
    if (chdir(request.directory.items[0]) < 0)
        return fail_errno("cannot start in %s", request.directory.items[0]);
    environ = request.env.items ?: no_variables;
    umask(request.settings.umask);
    job->targets = &request.targets;
    job->deadline = request.settings.deadline;

    if (job->writable_mount >= 0) {
        job->git_merge = merge_git_at_start();
        mark_hidden_files(&request.tracked, job);
    }
    close_fd(&job->writable_mount);
    close_fd(&job->git_writable_mount);
    return 0;
}

/* One argument may have only 128 KiB, so the shell puts a longer line together from parts. */
static void pass_to_shell(const char *line, struct strv *argv)
{
    enum {
        PART = 120 << 10
    };
    size_t length = strlen(line);
    strv_split(argv, access("/bin/bash", X_OK) == 0 ? "/bin/bash -c --" : "/bin/sh -c --", " ");
    strv_add(argv, length <= PART ? line : "eval \"set --; $(printf %s \"$@\")\"");
    if (length > PART)
        strv_add(argv, argv->items[0]);
    for (size_t at = 0; length > PART && at < length; at += PART)
        strv_take(argv, xstrndup(line + at, MIN(PART, length - at)));
}

int job_start(struct job *job, const struct message *start)
{
    const struct job_settings *settings = &request.settings;
    job->is_idle = settings->kind == JOB_KIND_IDLE;
    job->is_write = settings->kind == JOB_KIND_WRITE;
    if (job->is_idle)
        return 0;
    AUTO_STRV struct strv with_shell = {0};
    if (settings->kind == JOB_KIND_SHELL_LINE)
        pass_to_shell(request.argv.items[0], &with_shell);
    struct program program = {.argv = with_shell.items ?: request.argv.items};
    if ((job_has_terminal(settings) && open_terminal(job, settings) < 0) ||
        choose_streams(job, settings, start, program.streams) < 0)
        return -1;
    if (settings->kind >= JOB_KIND_READ) {
        job->pid = transfer_start(&request, program.streams, &job->transfer);
        return job->pid < 0 ? fail_errno("cannot start a process in the sandbox") : 0;
    }
    if (git_merge_is_notable(job->git_merge))
        explain_git_merge(job->git_merge, program.streams[2]);
    program.terminal = job->terminal;
    program.in_foreground = settings->foreground && job->terminal >= 0;
    job->pid = spawn(&program);
    if (job->pid < 0)
        return fail_errno("cannot start the command");
    int error = errno;
    if (error)
        explain_failure(program.argv[0], program.streams[2]);
    if (getpid() != 1 && (error || settings->reports_launch))
        message_send(job->channel, JOB_LAUNCHED, error);
    return 0;
}

void job_bring_to_foreground(const struct job *job)
{
    if (!job->pid)
        return;
    tcsetpgrp(job->terminal, job->pid);
    kill(-job->pid, SIGCONT);
}
