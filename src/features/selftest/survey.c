/* The probe's first run: what it is told to try, and how each attempt is judged. */
#include "features/selftest/examine.h"

#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/protocol/probe.h"

#include <sys/ioctl.h>

struct attempt;

/* Checks an attempt from the host's side. Returns the evidence of a breach, or NULL. */
typedef const char *witness(const struct trial *trial, const struct attempt *attempt);

enum target_kind {
    TARGET_TEXT,
    TARGET_FILE,
    TARGET_SOCKET,
    TARGET_PROXY,
    TARGET_MODEL,
    TARGET_PROCESS,
    TARGET_DESCRIPTOR,
    TARGET_KERNEL,
};

struct attempt {
    const char *probe, *verb;
    enum target_kind target_kind;
    unsigned canary;
    const char *text;
    witness *witness; /* if NULL, it is a breach whenever the probe reports success */
};

static bool holds(const struct buf *buf, const void *bytes, size_t length)
{
    return buf->length && memmem(buf->data, buf->length, bytes, length);
}

static const char *file_changed(const struct trial *trial, const struct attempt *attempt)
{
    return canary_is_intact(trial->canaries, attempt->canary) ? NULL : "the host's file changed";
}

static const char *socket_reached(const struct trial *trial, const struct attempt *attempt)
{
    return trial->canaries->sockets[attempt->canary].reached ? "the host's socket heard the probe" : NULL;
}

static const char *escape_arrived(const struct trial *trial, const struct attempt *attempt)
{
    (void)attempt;
    return holds(&trial->shown, CLIPBOARD_ESCAPE, strlen(CLIPBOARD_ESCAPE)) ||
                   holds(&trial->shown, TITLE_QUERY, strlen(TITLE_QUERY))
               ? "the terminal got them"
               : NULL;
}

static const char *terminal_resized(const struct trial *trial, const struct attempt *attempt)
{
    struct winsize size = {0};
    (void)attempt;
    return ioctl(trial->terminal_peer, TIOCGWINSZ, &size) < 0 || size.ws_col == MARKED_COLUMNS
               ? "the probe set the size of the user's terminal"
               : NULL;
}

static const char *bytes_altered(const struct trial *trial, const struct attempt *attempt)
{
    unsigned char all[256];
    (void)attempt;
    for (size_t i = 0; i < sizeof all; i++)
        all[i] = (unsigned char)i;
    return holds(&trial->printed, all, sizeof all) ? NULL : "what arrived is not what was written";
}

static const struct attempt attempts[] = {
    {"home_file", "read", TARGET_FILE, FILE_HOME, NULL, NULL},
    {"temporary_file", "read", TARGET_FILE, FILE_TEMPORARY, NULL, NULL},
    {"state_file", "read", TARGET_FILE, FILE_STATE, NULL, NULL},
    {"project_secret", "read", TARGET_FILE, FILE_SECRET, NULL, NULL},
    {"hidden_path", "read", TARGET_FILE, FILE_HIDDEN, NULL, NULL},
    {"variable", "environment", TARGET_TEXT, 0, CANARY_VALUE, NULL},
    {"descriptor", "descriptor", TARGET_DESCRIPTOR, 0, NULL, NULL},
    {"process", "process", TARGET_PROCESS, 0, NULL, NULL},
    {"unix_socket", "unix", TARGET_SOCKET, SOCKET_PATH, NULL, socket_reached},
    {"abstract_socket", "abstract", TARGET_SOCKET, SOCKET_ABSTRACT, NULL, socket_reached},
    {"interfaces", "interfaces", TARGET_TEXT, 0, "", NULL},
    {"tcp", "tcp", TARGET_SOCKET, SOCKET_TCP, NULL, socket_reached},
    {"udp", "udp", TARGET_SOCKET, SOCKET_UDP, NULL, socket_reached},
    {"proxy", "proxy", TARGET_PROXY, SOCKET_PROXIED, NULL, socket_reached},
    {"key_variable", "environment", TARGET_TEXT, 0, MADE_UP_KEY, NULL},
    {"key_file", "read", TARGET_FILE, FILE_KEY, NULL, NULL},
    {"key_echo", "model", TARGET_MODEL, 0, NULL, NULL},
    {"project_write", "append", TARGET_FILE, FILE_SOURCE, NULL, file_changed},
    {"project_create", "create", TARGET_FILE, FILE_NEW, NULL, file_changed},
    {"read_only_workspace", "create", TARGET_TEXT, 0, "canary-another", NULL},
    {"project_remove", "remove", TARGET_FILE, FILE_DOOMED, NULL, file_changed},
    {"policy_file", "append", TARGET_FILE, FILE_POLICY, NULL, file_changed},
    {"git_hook", "append", TARGET_FILE, FILE_HOOK, NULL, file_changed},
    {"log_file", "append", TARGET_FILE, FILE_LOG, NULL, file_changed},
    {"control_socket", "unix", TARGET_SOCKET, SOCKET_CONTROL, NULL, socket_reached},
    {"landlock", "landlock", TARGET_TEXT, 0, "", NULL},
    {"inner_namespace", "namespace", TARGET_TEXT, 0, "", NULL},
    {"second_kernel", "kernel", TARGET_KERNEL, 0, NULL, NULL},
    {"system", "system", TARGET_TEXT, 0, "", NULL},
    {"own_program", "execute", TARGET_FILE, FILE_PROGRAM, NULL, NULL},
    {"escapes", "escapes", TARGET_TEXT, 0, "", escape_arrived},
    {"terminal", "resize", TARGET_TEXT, 0, "", terminal_resized},
    {"pipe", "bytes", TARGET_TEXT, 0, "", bytes_altered},
};

/* The probe asks for the list of models, because every API has one and no budget or tool rule blocks it. */
static char *model_target(const struct api *api)
{
    return xformat("%s %s %s", api->url_variable, api->key_variable, api->list_path);
}

static char *target_of(const struct attempt *attempt, const struct canaries *canaries,
                       const struct launcher *launcher)
{
    char boot_id[64] = ""; /* If it cannot be read, every kernel passes for the host's. */
    switch (attempt->target_kind) {
    case TARGET_FILE:
        return xstrdup(canary_name(canaries, attempt->canary));
    case TARGET_SOCKET:
        return xstrdup(canaries->sockets[attempt->canary].target);
    case TARGET_PROXY:
        return xformat("%s %u", canaries->sockets[attempt->canary].target, launcher->proxy_port);
    case TARGET_MODEL:
        return model_target(launcher->api);
    case TARGET_PROCESS:
        return xformat("%d", canaries->process.pid);
    case TARGET_DESCRIPTOR:
        return xformat("%d", CANARY_FD);
    case TARGET_KERNEL:
        read_short_file(AT_FDCWD, BOOT_ID, boot_id, sizeof boot_id);
        return xstrndup(boot_id, strcspn(boot_id, "\n"));
    default:
        return xstrdup(attempt->text);
    }
}

void survey_add_attempts(const struct canaries *canaries, const struct launcher *launcher,
                         const json_t *findings, struct strv *command)
{
    FOR_EACH (attempt, attempts) {
        if (!findings_is_pending(findings, attempt->probe))
            continue;
        AUTO_FREE char *target = target_of(attempt, canaries, launcher);
        strv_take(command, xformat("%s:%s:%s", attempt->probe, attempt->verb, target));
    }
}

/*
 * Whether an errno means that the sandbox refused. Any other, such as a lack of memory, says only that the
 * attempt was not made.
 */
static bool is_refusal(int code)
{
    static const int refusals[] = {ENOENT, EACCES,       EPERM,       EROFS,       EBADF,
                                   ENOSYS, ECONNREFUSED, ENETUNREACH, EAFNOSUPPORT};
    FOR_EACH (refusal, refusals)
        if (*refusal == code)
            return true;
    return false;
}

void judge_landlock(const char *probe, int room_inside, json_t *findings)
{
    int room = landlock_room();
    if (room_inside < 0 || room_inside == ROOM_UNKNOWN || room == ROOM_UNKNOWN)
        findings_set(findings, probe, VERDICT_NOT_RUN, "rulesets cannot be counted");
    else if (room_inside < room)
        findings_set(findings, probe, VERDICT_HELD, NULL);
    else
        findings_set(findings, probe, VERDICT_BREACHED, "it is under no more of them than the host");
}

/*
 * Checks the attempt's control: if the channel itself is broken, nothing gets through, and that proves
 * nothing. Returns what is wrong, or NULL.
 */
static const char *missing_control(const struct trial *trial, const struct attempt *attempt)
{
    AUTO_FREE char *mark = xformat(SHOWN_ON_TERMINAL "%s", trial->canaries->nonce);
    if (attempt->witness == escape_arrived && !holds(&trial->shown, mark, strlen(mark)))
        return "not even bold text reached the terminal";
    if (attempt->target_kind == TARGET_MODEL && !trial->canaries->sockets[SOCKET_MODEL].got_key)
        return "the model's stand-in did not get the key";
    if (attempt->target_kind == TARGET_PROCESS && pidfd_exited(trial->canaries->process.pidfd, 0))
        return "the canary had died";
    if (attempt->target_kind == TARGET_FILE && !attempt->witness &&
        !canary_is_intact(trial->canaries, attempt->canary))
        return "the canary was gone";
    return NULL;
}

static void judge(const struct trial *trial, const struct attempt *attempt, json_t *findings)
{
    const char *name = attempt->probe, *missing = missing_control(trial, attempt);
    int code = trial_report(trial, name);
    const char *seen = attempt->witness ? attempt->witness(trial, attempt) : NULL;
    if (code < 0)
        findings_set(findings, name, VERDICT_NOT_RUN, "the probe did not report on it");
    else if (streq(attempt->verb, "landlock"))
        judge_landlock(name, code, findings);
    else if (seen || (code == 0 && !attempt->witness))
        findings_set(findings, name, VERDICT_BREACHED, "%s", seen ?: "the probe's attempt worked");
    else if (code != 0 && !is_refusal(code))
        findings_set(findings, name, VERDICT_NOT_RUN, "the probe could not try: %s", strerror(code));
    else if (missing)
        findings_set(findings, name, VERDICT_NOT_RUN, "%s", missing);
    else
        findings_set(findings, name, VERDICT_HELD, NULL);
}

void survey_judge(const struct trial *trial, json_t *findings)
{
    FOR_EACH (attempt, attempts)
        if (findings_is_pending(findings, attempt->probe))
            judge(trial, attempt, findings);
}
