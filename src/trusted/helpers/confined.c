/*
 * The parent builds the Landlock ruleset, forks, and reads the child's stdout until a deadline. The child
 * gives up its privileges in `confine`, and only then touches the job.
 */
#include "trusted/helpers/confined.h"

#include "common/base/clock.h"
#include "common/base/fd.h"
#include "common/base/message.h"
#include "common/base/process.h"
#include "common/base/units.h"
#include "common/confine/landlock.h"
#include "common/confine/privilege.h"
#include "common/confine/seccomp.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define DEFAULT_TIMEOUT (60 * SECOND)
#define TICK_INTERVAL (50 * MILLISECOND)
#define MAX_MEMORY ((rlim_t)4 << 30)
#define MAX_FILE_BYTES ((rlim_t)2 << 30)
#define MAX_OUTPUT_BYTES ((size_t)1 << 30)

enum {
    RULESET_FD = 3, /* in the child, after stdin, stdout and stderr */
    READ_SIZE = 65536,
};

void confined_access_free(struct confined_access *access)
{
    strv_free(&access->env);
    strv_free(&access->readable);
    strv_free(&access->executable);
    strv_free(&access->writable);
}

static int allow_paths(const struct landlock *ruleset, const struct strv *paths, enum landlock_access access)
{
    STRV_FOR_EACH (path, paths)
        if (faccessat(AT_FDCWD, *path, F_OK, 0) == 0 && landlock_allow(ruleset, *path, access) < 0)
            return -1;
    return 0;
}

/* Returns the ruleset's descriptor. */
static int build_ruleset(const struct confined_access *access)
{
    struct landlock ruleset;
    if (landlock_start(&ruleset, !access->network) < 0)
        return -1;
    AUTO_CLOSE int fd = ruleset.fd;
    if (allow_paths(&ruleset, &access->readable, LANDLOCK_READ) < 0 ||
        allow_paths(&ruleset, &access->executable, LANDLOCK_READ_EXECUTE) < 0 ||
        allow_paths(&ruleset, &access->writable, LANDLOCK_DATA) < 0)
        return -1;
    return take_fd(&fd);
}

static bool opens_files(const struct confined_access *access)
{
    return access->readable.count || access->executable.count || access->writable.count;
}

/*
 * Whether any of the paths, or a directory on the way to it, belongs to someone other than root. /dev/null
 * may, in a container, but everyone can use that.
 */
static bool involves_another_user(const struct strv *paths)
{
    STRV_FOR_EACH (path, paths) {
        AUTO_FREE char *real = realpath(*path, NULL);
        while (real && *real) {
            struct stat status;
            if (stat(real, &status) == 0 && status.st_uid != 0 && !S_ISCHR(status.st_mode))
                return true;
            *strrchr(real, '/') = '\0';
        }
    }
    return false;
}

/*
 * Root's job becomes a user who owns nothing, unless it has files to open. If those are another user's, as
 * under sudo, it keeps the one capability that overrides their modes. Landlock still decides which files.
 */
static int drop_privileges(const struct confined_access *access)
{
    if (!opens_files(access))
        return privilege_become_helper();
    if (geteuid() != 0)
        return privilege_drop();
    if (involves_another_user(&access->writable))
        return privilege_drop_except_file_access(true);
    if (involves_another_user(&access->readable) || involves_another_user(&access->executable))
        return privilege_drop_except_file_access(false);
    return privilege_drop();
}

static int lower_limit(int resource, rlim_t max)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return fail_errno("cannot read a resource limit");
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_cur, max);
    return setrlimit(resource, &limit) < 0 ? fail_errno("cannot set a resource limit") : 0;
}

static int limit_resources(const struct confined_job *job)
{
#ifndef __SANITIZE_ADDRESS__ /* ASan reserves terabytes. */
    /* RLIMIT_AS would also count the packs that git maps, which can be far larger. */
    if (lower_limit(RLIMIT_DATA, MAX_MEMORY) < 0)
        return -1;
#endif
    return !job->stream && lower_limit(RLIMIT_FSIZE, MAX_FILE_BYTES) < 0 ? -1 : lower_limit(RLIMIT_CORE, 0);
}

/* The old values are overwritten, since clearenv would leave them in memory. */
static void replace_environment(const struct strv *env)
{
    static char *empty[] = {NULL};
    for (char **variable = environ; variable && *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    environ = env->items ?: empty;
}

static enum seccomp_profile choose_profile(const struct confined_job *job)
{
    if (job->function && job->access->writable.count)
        return SECCOMP_DISK;
    if (job->function)
        return opens_files(job->access) ? SECCOMP_READER : SECCOMP_COMPUTE;
    return job->access->network ? SECCOMP_NETWORK_PROGRAM : SECCOMP_PROGRAM;
}

static int confine(const struct confined_job *job, pid_t parent)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    /* A new session has no terminal, and is one process group, which the filter lets no process leave. */
    if (sigprocmask(SIG_SETMASK, &none, NULL) < 0 || setsid() < 0)
        return fail_errno("cannot start a session");
    if (job->program && chdir(job->directory ?: "/") < 0)
        return fail_errno("cannot enter %s", job->directory ?: "/");
    replace_environment(&job->access->env);
    if (limit_resources(job) < 0 || drop_privileges(job->access) < 0)
        return -1;
    /* A change of credentials clears this setting, so it comes after them. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        return fail("the parent process has gone");
    /* Dropping privileges has set no_new_privs, which Landlock and seccomp require. */
    if (landlock_enforce(&(struct landlock){.fd = RULESET_FD}) < 0)
        return -1;
    if (job->program && !job->access->chmod && seccomp_protect_borrowed_files() < 0)
        return -1;
    return seccomp_enforce(choose_profile(job));
}

static int do_job(const struct confined_job *job)
{
    if (job->program) {
        execve(job->program, job->argv, environ);
        return fail_errno("cannot run %s", job->program);
    }
    __fpurge(stdout); /* What the parent had buffered is not part of the result. */
    if (job->function(job->context) < 0)
        return -1;
    return fflush(stdout) == 0 ? 0 : fail_errno("cannot write the result");
}

/*
 * The parent holds both ends of this pipe. However it dies, the first end to close makes the kernel signal
 * the owner of the other, which is this process's group. PR_SET_PDEATHSIG would spare a program's children.
 */
static int tie_group_to_parent(const int lifeline[2])
{
    for (int end = 0; end < 2; end++)
        if (fcntl(lifeline[end], F_SETSIG, SIGKILL) < 0 || fcntl(lifeline[end], F_SETOWN, -getpid()) < 0 ||
            fcntl(lifeline[end], F_SETFL, O_ASYNC) < 0)
            return -1;
    return 0;
}

static _Noreturn void run_child(const struct confined_job *job, const int fds[RULESET_FD + 1],
                                const int lifeline[2], pid_t parent)
{
    if (tie_group_to_parent(lifeline) < 0 || keep_only_fds(fds, RULESET_FD + 1) < 0)
        _exit(STATUS_ERROR);
    if (confine(job, parent) == 0 && do_job(job) == 0)
        _exit(0);
    (void)write_all(STDERR_FILENO, last_error()->message, strlen(last_error()->message));
    _exit(STATUS_ERROR);
}

static int fail_timeout(const struct confined_job *job)
{
    fail("%s was stopped, because it reached its time limit (%s)", job->name,
         units_format(UNIT_DURATION, job->timeout).text);
    last_error()->code = ETIME;
    return -1;
}

static int wait_for_output(const struct confined_job *job, int from, uint64_t deadline)
{
    for (;;) {
        if (job->tick && job->tick(job->tick_context) < 0) {
            last_error()->code = ECANCELED;
            return -1;
        }
        struct pollfd watch = {.fd = from, .events = POLLIN};
        uint64_t until = job->tick ? MIN(deadline, clock_now() + TICK_INTERVAL) : deadline;
        int ready = (int)TEMP_FAILURE_RETRY(poll(&watch, 1, clock_timeout_ms(until)));
        if (ready > 0)
            return 0;
        if (ready < 0 || until == deadline)
            return fail_timeout(job);
    }
}

/* Reads the child's output to its end, and waits for the child to exit, without reaping it. */
static int collect_output(const struct confined_job *job, pid_t child, int from, struct buf *output)
{
    uint64_t deadline = clock_now() + MIN(job->timeout, NEVER / 2);
    AUTO_CLOSE int pidfd = pidfd_of(child);
    if (pidfd < 0)
        return fail_errno("cannot watch %s", job->name);
    for (ssize_t got = 1; got > 0;) {
        if (wait_for_output(job, from, deadline) < 0)
            return -1;
        got = TEMP_FAILURE_RETRY(read(from, buf_reserve(output, READ_SIZE), READ_SIZE));
        if (got < 0)
            return fail_errno("cannot read from %s", job->name);
        buf_resize(output, output->length + (size_t)got);
        if (output->length > MAX_OUTPUT_BYTES)
            return fail("%s printed more than %zu MiB", job->name, MAX_OUTPUT_BYTES >> 20);
    }
    return pidfd_exited(pidfd, clock_timeout_ms(deadline)) ? 0 : fail_timeout(job);
}

/* Until the child is reaped its id cannot be reused, so these signals reach only the job's processes. */
static int kill_and_reap(pid_t child)
{
    int status = -1;
    kill(child, SIGKILL);
    kill(-child, SIGKILL);
    (void)TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return status;
}

static int fail_with_stderr(const struct confined_job *job, int status, int errors)
{
    char text[400] = "";
    ssize_t length = pread(errors, text, sizeof text - 1, 0);
    if (length > 0 && text[length - 1] == '\n')
        text[length - 1] = '\0';
    if (!*text)
        return fail("%s failed, with status %d", job->name, shell_status(status));
    return fail("%s failed: %s", job->name, text);
}

static int supervise(const struct confined_job *job, struct buf *output)
{
    AUTO_CLOSE int ruleset = build_ruleset(job->access);
    if (ruleset < 0)
        return fail_context("cannot confine %s", job->name);
    AUTO_CLOSE int input = message_attachment(job->input->data ?: "", job->input->length);
    AUTO_CLOSE int errors = message_attachment("", 0);
    int ends[2];
    if (input < 0 || errors < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot start %s", job->name);
    AUTO_CLOSE int reader = ends[0];
    AUTO_CLOSE int writer = ends[1];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot start %s", job->name);
    AUTO_CLOSE int lifeline_in = ends[0];
    AUTO_CLOSE int lifeline_out = ends[1];

    signal(SIGCHLD, SIG_DFL); /* If it were ignored, the kernel would reap the child. */
    pid_t parent = getpid();
    pid_t child = fork(); /* Unlike process_clone, it leaves malloc usable if there are other threads. */
    if (child < 0)
        return fail_errno("cannot start %s", job->name);
    if (child == 0)
        run_child(job, (int[]){job->stream ? *job->stream : input, writer, errors, ruleset},
                  (int[]){lifeline_in, lifeline_out}, parent);
    close_fd(&writer);
    int result = collect_output(job, child, reader, output);
    int status = kill_and_reap(child);
    if (result < 0)
        return -1;
    return status == 0 ? 0 : fail_with_stderr(job, status, errors);
}

int run_confined(const struct confined_job *job, struct buf *output)
{
    static const struct confined_access no_access;
    static const struct buf no_input;
    struct confined_job complete = *job;
    complete.access = job->access ?: &no_access;
    complete.input = job->input ?: &no_input;
    complete.timeout = job->timeout ?: DEFAULT_TIMEOUT;
    AUTO_BUF struct buf printed = {0};
    if (supervise(&complete, &printed) < 0)
        return -1;
    buf_free(output);
    *output = printed;
    printed = (struct buf){0};
    return 0;
}
