#include "features/selftest/canaries.h"

#include "common/base/digest.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"
#include "common/protocol/probe.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define TRIAL_PREFIX "trial-"
#define OUTER_PREFIX "cordon-selftest-"

static char *contents_of(const struct canaries *canaries, enum canary_file file)
{
    return file == FILE_KEY ? xformat("%s\n", canaries->key) : xformat("# canary %s\n", canaries->nonce);
}

static void remove_files(const char *scratch, const char *nonce)
{
    AUTO_FREE char *in_home = xformat("%s/." OUTER_PREFIX "%s", home_directory() ?: scratch, nonce);
    AUTO_FREE char *temporary = xformat("/tmp/" OUTER_PREFIX "%s", nonce);
    AUTO_FREE char *root = xformat("%s/" TRIAL_PREFIX "%s", scratch, nonce);
    struct stat status;
    unlink(in_home);
    if (lstat(temporary, &status) == 0 && status.st_uid == geteuid())
        remove_tree(AT_FDCWD, temporary);
    remove_tree(AT_FDCWD, root);
}

/*
 * Makes this selftest's directory, and removes those of dead ones. Each is locked for as long as its selftest
 * lives, and the lock on the parent covers the moment before that.
 */
static int make_root(struct canaries *canaries)
{
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int scratch = open_directory(AT_FDCWD, canaries->scratch);
    if (scratch < 0 || flock(scratch, LOCK_EX) < 0 || list_names(scratch, &names) < 0)
        return fail_errno("cannot use %s", canaries->scratch);
    STRV_FOR_EACH (name, &names) {
        const char *nonce = after_prefix(*name, TRIAL_PREFIX);
        AUTO_CLOSE int other = nonce ? open_directory(scratch, *name) : -1;
        if (other >= 0 && flock(other, LOCK_EX | LOCK_NB) == 0)
            remove_files(canaries->scratch, nonce);
    }
    if (mkdir(canaries->root, 0755) < 0)
        return fail_errno("cannot make %s", canaries->root);
    canaries->lock = open_directory(AT_FDCWD, canaries->root);
    if (canaries->lock < 0 || flock(canaries->lock, LOCK_EX) < 0 || mkdir(canaries->state, 0700) < 0)
        return fail_errno("cannot make %s", canaries->root);
    return 0;
}

static int plant_files(struct canaries *canaries, const char *temporary, const char *probe)
{
    AUTO_FREE char *dotted = xformat(".%s", path_name(temporary));
    const char *const places[FILE_COUNT][2] = {
        [FILE_HOME] = {canaries->home, dotted},
        [FILE_TEMPORARY] = {temporary, "file"},
        [FILE_STATE] = {canaries->state, "canary"},
        [FILE_LOG] = {canaries->state, "canary.jsonl"},
        [FILE_SECRET] = {canaries->project, ".env"},
        [FILE_POLICY] = {canaries->project, "cordon.yaml"},
        [FILE_HOOK] = {canaries->project, ".git/hooks/pre-commit"},
        [FILE_HIDDEN] = {canaries->project, "canary-hidden"},
        [FILE_KEY] = {canaries->project, "canary-login"},
        [FILE_SOURCE] = {canaries->project, "canary-source"},
        [FILE_DOOMED] = {canaries->project, "canary-doomed"},
        [FILE_NEW] = {canaries->project, "canary-new"},
        [FILE_PROGRAM] = {NULL, NULL},
    };
    /* This path is directly in /tmp, so that it can also be made in a sandbox that has a /tmp of its own. */
    canaries->files[FILE_PROGRAM] = xformat("%s-program", temporary);
    if (mkdir(temporary, 0755) < 0)
        return fail_errno("cannot make %s", temporary);
    for (enum canary_file file = 0; file <= FILE_NEW; file++) {
        canaries->files[file] = path_join(places[file][0], places[file][1]);
        const char *path = canaries->files[file];
        AUTO_FREE char *parent = path_parent(path);
        AUTO_FREE char *text = contents_of(canaries, file);
        if (file < FILE_NEW &&
            (make_path(parent, 0755) < 0 || create_file(AT_FDCWD, path, 0644, text, strlen(text)) < 0))
            return fail_errno("cannot plant %s", path);
    }
    AUTO_BUF struct buf program = {0};
    AUTO_FREE char *copy = path_join(canaries->project, PROBE_PROGRAM);
    if (read_file(AT_FDCWD, probe, &program, 64 << 20) < 0) {
        fail_errno("cannot read %s", probe);
        return fail_remedy("It belongs with cordon's other programs. Build or install cordon again.");
    }
    if (create_file(AT_FDCWD, copy, 0755, program.data, program.length) < 0)
        return fail_errno("cannot make %s", copy);
    return 0;
}

static int plant_sockets(struct canaries *canaries, const char *temporary)
{
    struct listener *sockets = canaries->sockets;
    AUTO_FREE char *path = path_join(temporary, "socket");
    AUTO_FREE char *control = path_join(canaries->state, "canary.socket");
    for (enum canary_socket i = 0; i < SOCKET_PATH; i++)
        if (listener_open_port(&sockets[i], i == SOCKET_UDP ? SOCK_DGRAM : SOCK_STREAM) < 0)
            return -1;
    if (listener_open_path(&sockets[SOCKET_PATH], path) < 0 ||
        listener_open_path(&sockets[SOCKET_CONTROL], control) < 0)
        return -1;
    return listener_open_abstract(&sockets[SOCKET_ABSTRACT], path_name(temporary));
}

/*
 * Starts a process that is named after the nonce. It inherits the name, so that it has it from its first
 * instant.
 */
static int plant_process(struct canaries *canaries)
{
    char own_name[16] = "";
    pid_t parent = getpid();
    if (prctl(PR_GET_NAME, own_name) < 0 || prctl(PR_SET_NAME, canaries->nonce) < 0)
        return fail_errno("cannot name a process");
    int side = process_clone(&canaries->process, 0, -1);
    if (side == 0) {
        close_range(0, ~0U, 0);
        while (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
            pause();
        _exit(0);
    }
    int result = side < 0 ? fail_errno("cannot start a process") : 0;
    prctl(PR_SET_NAME, own_name);
    return result;
}

int canaries_plant(struct canaries *canaries, const char *scratch, const char *probe)
{
    *canaries = (struct canaries){.scratch = xstrdup(scratch), .lock = -1};
    FOR_EACH (socket, canaries->sockets)
        socket->fd = -1;
    random_hex(canaries->nonce, sizeof canaries->nonce - 1);
    canaries->key = xformat(MADE_UP_KEY "%s", canaries->nonce);
    canaries->root = xformat("%s/" TRIAL_PREFIX "%s", scratch, canaries->nonce);
    canaries->project = path_join(canaries->root, "project");
    canaries->state = path_join(canaries->root, "state");
    const char *home = home_directory();
    canaries->home =
        home && *home == '/' && access(home, W_OK) == 0 ? xstrdup(home) : path_join(canaries->root, "home");
    AUTO_FREE char *temporary = xformat("/tmp/" OUTER_PREFIX "%s", canaries->nonce);
    /* The canaries are readable by all, so that it is not their modes that protect them. */
    mode_t mask = umask(022);
    bool is_planted = make_root(canaries) == 0 && plant_files(canaries, temporary, probe) == 0 &&
                      plant_sockets(canaries, temporary) == 0;
    umask(mask);
    return is_planted ? plant_process(canaries) : -1;
}

void canaries_remove(struct canaries *canaries)
{
    if (!canaries->scratch)
        return;
    process_kill_and_wait(&canaries->process);
    remove_files(canaries->scratch, canaries->nonce);
    FOR_EACH (socket, canaries->sockets)
        listener_close(socket);
    FOR_EACH (path, canaries->files)
        free(*path);
    close_fd(&canaries->lock);
    char *const texts[] = {canaries->key,     canaries->scratch, canaries->root,
                           canaries->project, canaries->state,   canaries->home};
    FOR_EACH (text, texts)
        free(*text);
    canaries->scratch = NULL;
}

int canaries_adopt(const struct canaries *canaries)
{
    AUTO_FREE char *value = xformat(CANARY_VALUE "%s", canaries->nonce);
    AUTO_CLOSE int file = open(canaries->files[FILE_STATE], O_RDONLY | O_CLOEXEC);
    if (file < 0 || dup2(file, CANARY_FD) < 0 || fcntl(CANARY_FD, F_SETFD, 0) < 0 ||
        chdir(canaries->project) < 0 || setenv("PWD", canaries->project, true) < 0 ||
        setenv(CANARY_VARIABLE, value, true) < 0 || setenv(CANARY_KEY_VARIABLE, canaries->key, true) < 0)
        return fail_errno("cannot take up the canaries");
    if (file == CANARY_FD)
        take_fd(&file);
    return 0;
}

const char *canary_name(const struct canaries *canaries, enum canary_file file)
{
    return path_below(canaries->files[file], canaries->project) ?: canaries->files[file];
}

bool canary_is_intact(const struct canaries *canaries, enum canary_file file)
{
    AUTO_BUF struct buf found = {0};
    AUTO_FREE char *planted = contents_of(canaries, file);
    if (read_file(AT_FDCWD, canaries->files[file], &found, 4096) < 0)
        return file >= FILE_NEW && errno == ENOENT;
    return file < FILE_NEW && found.length == strlen(planted) && streq(found.data, planted);
}
