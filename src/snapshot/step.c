/* Running one step of `prepare`. A process can supervise only one run, so each step has its own. */
#include "snapshot/preparation.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/text.h"
#include "run/run.h"
#include "snapshot/downloads.h"
#include "snapshot/layer.h"

#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum {
    TAIL_BYTES = 4096,
    TAIL_LINES = 15,
};

/* What the step's process tells its parent. */
struct verdict {
    struct run_id id;
    struct error why;
};

char *preparation_directory(const struct preparation *preparation)
{
    AUTO_FREE char *path = path_join(preparation->scratch, "XXXXXX");
    if (mkdtemp(path) && chmod(path, 0755) == 0)
        return TAKE(path);
    fail_errno("cannot write in %s", preparation->scratch);
    return NULL;
}

static bool has_files(int tree, const char *path)
{
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int dir = open_beneath(tree, path, O_RDONLY | O_DIRECTORY);
    return dir >= 0 && list_names(dir, &names) == 0 && names.count;
}

void preparation_survey(const struct preparation *preparation, const char *tree, const json_t *facts,
                        struct ground *ground)
{
    const struct environment *environment = &preparation->policy.environment;
    AUTO_CLOSE int top = open_directory(AT_FDCWD, tree);
    *ground = (struct ground){.is_on_host = environment->base.kind == BASE_HOST,
                              .has_home = has_files(top, LAYER_ROOT SANDBOX_HOME),
                              .has_agents = environment->agents.count > 0};
    AUTO_STRV struct strv given = {0};
    json_get_strv(facts, "env", &given);
    if (!ground->is_on_host)
        strv_set_variable(&ground->env, "PATH", USUAL_PATH);
    strv_set_variables(&ground->env, &given);
    if (!ground->is_on_host && faccessat(top, LAYER_ROOT "/bin/bash", F_OK, AT_SYMLINK_NOFOLLOW) < 0)
        strv_set_variable(&ground->env, "SHELL", "/bin/sh");
    strv_set_variables(&ground->env, &environment->role.env);
}

static int allow_too(struct policy *policy, const char *target)
{
    struct endpoint endpoint;
    if (endpoint_parse(target, 443, &endpoint) < 0)
        return -1;
    RULES_FOR_EACH (rule, &policy->role.network)
        if (rule_covers(rule, &endpoint))
            return 0;
    if (policy_flag_allow(policy, target) < 0)
        return -1;
    policy->role.network.items[policy->role.network.count - 1].origin = "the environment's base";
    return 0;
}

/* In the step's own process, which frees none of this. */
static int choose_options(struct run_options *options, const struct preparation *preparation,
                          const struct step *step)
{
    struct policy *policy = &options->policy;
    *options = (struct run_options){.policy = preparation->policy,
                                    .project = {(char *)preparation->project, ""},
                                    .command = step->command,
                                    .is_step = true,
                                    .results = step->results};
    policy->role = policy->environment.role;
    strv_add(&policy->roles, SETUP_ROLE);
    strv_add_all(&policy->role.hide, &policy->environment.hide);
    STRV_FOR_EACH (path, &step->read) {
        strv_add(&policy->role.read, *path);
        role_note(&policy->role, "read", *path, "the environment's base");
    }
    if (step->network == STEP_OFFLINE)
        policy->role.network.count = 0;
    if (step->kind != STEP_TEST)
        policy->services.count = 0;
    if (step->kind != STEP_ON_HOST) {
        preparation_survey(preparation, step->tree, step->facts, &options->ground);
        policy->role.env = (struct strv){0}; /* the ground has them */
        options->ground.tree = (char *)step->tree;
        options->ground.sees_git = step->sees_git;
        options->ground.is_setup = step->kind == STEP_SETUP;
    }
    if (step->kind == STEP_SETUP)
        strv_set_variable(&options->ground.env, "DEBIAN_FRONTEND", "noninteractive");
    return step->allow && step->network != STEP_OFFLINE ? allow_too(policy, step->allow) : 0;
}

static _Noreturn void be_supervisor(const struct preparation *preparation, const struct step *step,
                                    int output, int report, const struct download_source *downloads)
{
    static struct run_options options;
    struct verdict verdict = {0};
    json_t *record = NULL;
    int null = open("/dev/null", O_RDONLY | O_CLOEXEC), status = -1;
    if (null < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0 ||
        dup2(output, STDERR_FILENO) < 0) {
        fail_errno("cannot start a sandbox");
    } else if (choose_options(&options, preparation, step) == 0) {
        options.downloads = downloads;
        status = run_execute(&options, &record);
    }
    verdict.why = *last_error();
    run_id_parse(json_get_text_or_empty(record, "id"), &verdict.id);
    _exit(write_all(report, &verdict, sizeof verdict) < 0 || status < 0 ? STATUS_ERROR : status);
}

static void read_tail(int output, struct strv *lines)
{
    char text[TAIL_BYTES + 1] = "";
    struct stat status;
    ssize_t got = fstat(output, &status) < 0
                      ? -1
                      : pread(output, text, TAIL_BYTES, MAX(status.st_size - TAIL_BYTES, 0));
    for (char *at = text; got > 0 && (at = memchr(at, '\0', (size_t)(text + got - at)));)
        *at = ' ';
    strv_split(lines, text, "\r\n");
}

/* On a terminal, the step's latest line stands under its title, and goes when the step is over. */
static void show_progress(int output, uint64_t began)
{
    AUTO_STRV struct strv lines = {0};
    AUTO_BUF struct buf line = {0};
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    read_tail(output, &lines);
    buf_printf(&line, "        %jus  %s", (uintmax_t)((clock_now() - began) / SECOND),
               lines.count ? lines.items[lines.count - 1] : "");
    for (char *at = line.data; *at; at++)
        *at = (char)(*at < ' ' || *at > '~' ? ' ' : *at);
    fprintf(stderr, "\r\033[K%.*s", (size.ws_col ?: 80) - 1, line.data);
}

static void pass_on(int output, off_t *at)
{
    char chunk[65536];
    for (ssize_t got; (got = pread(output, chunk, sizeof chunk, *at)) > 0; *at += got) {
        AUTO_BUF struct buf visible = {0};
        text_add_visible(&visible, chunk, (size_t)got, TEXT_KEEP_LAYOUT);
        fputs(buf_text(&visible), stderr);
    }
}

static int attend(const struct preparation *preparation, pid_t child, int output)
{
    AUTO_CLOSE int pidfd = pidfd_of(child);
    bool is_shown = !preparation->verbose && isatty(STDERR_FILENO);
    uint64_t began = clock_now();
    off_t shown = 0;
    for (bool is_over = pidfd < 0; !is_over;) {
        is_over = pidfd_exited(pidfd, 200);
        if (preparation->verbose)
            pass_on(output, &shown);
        else if (is_shown)
            show_progress(output, began);
    }
    fputs(is_shown ? "\r\033[K" : "", stderr);
    int status;
    return TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 ? STATUS_ERROR : shell_status(status);
}

static int explain_failure(const struct preparation *preparation, const struct step *step, int status,
                           int output, int report)
{
    struct verdict verdict = {0};
    AUTO_STRV struct strv lines = {0};
    read_exactly_at(report, &verdict, sizeof verdict, 0);
    read_tail(output, &lines);
    for (size_t i = lines.count - MIN(lines.count, TAIL_LINES); !preparation->verbose && i < lines.count;
         i++) {
        AUTO_BUF struct buf visible = {0};
        text_add_visible(&visible, lines.items[i], strlen(lines.items[i]), TEXT_KEEP_LAYOUT);
        fprintf(stderr, "      | %s\n", buf_text(&visible));
    }
    *last_error() = verdict.why;
    if (!*verdict.why.message)
        fail("it failed with status %d", status);
    if (*verdict.id.text)
        fail_remedy("%s%sIts log is kept: cordon log --output %s", verdict.why.remedy,
                    *verdict.why.remedy ? "\n" : "", verdict.id.text);
    return fail_context("%s", step->title);
}

static int open_scratch_file(const struct preparation *preparation)
{
    return open(preparation->scratch, O_TMPFILE | O_RDWR | O_APPEND | O_CLOEXEC, 0600);
}

int step_run(const struct preparation *preparation, const struct step *step)
{
    bool is_recorded = step->network == STEP_RECORDED;
    AUTO_CLOSE int cache = preparation->offline ? downloads_open(preparation->state) : -1;
    if ((preparation->offline && cache < 0) ||
        (step->kind != STEP_ON_HOST && tree_furnish(step->tree, preparation->owner) < 0))
        return -1;
    if (preparation->offline && step->network == STEP_ONLINE)
        return fail("%s: it needs the network, and this is --offline", step->title);
    AUTO_CLOSE int spool = open_scratch_file(preparation);
    AUTO_CLOSE int output = open_scratch_file(preparation);
    const struct download_source source = {spool, cache, preparation->offline ? preparation->replies : NULL};
    AUTO_CLOSE int report = message_attachment("", 0);
    pid_t parent = getpid();
    fflush(stdout);
    signal(SIGCHLD, SIG_DFL);
    pid_t child = spool < 0 || output < 0 || report < 0 ? -1 : fork();
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != parent))
        _exit(STATUS_ERROR);
    if (child == 0)
        be_supervisor(preparation, step, output, report, is_recorded ? &source : NULL);
    if (child < 0)
        return fail_errno("cannot start a sandbox");
    int status = attend(preparation, child, output);
    if (is_recorded && downloads_take(preparation->state, spool, step->downloads) < 0)
        return -1;
    if (status != 0)
        return explain_failure(preparation, step, status, output, report);
    return step->kind == STEP_SETUP && step->results && layer_tidy(step->results) < 0
               ? fail_context("%s", step->title)
               : 0;
}
