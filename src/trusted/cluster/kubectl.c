#include "trusted/cluster/kubectl.h"

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/message.h"
#include "common/base/path.h"
#include "common/base/text.h"

#include <poll.h>
#include <sys/param.h>

#define TIMEOUT (60 * SECOND)
#define MAX_OUTPUT_BYTES ((size_t)16 << 20)

static int spawn(struct kubectl *kubectl, const struct cluster *cluster, const char *const *words, int input,
                 int output)
{
    AUTO_STRV struct strv argv = {0};
    AUTO_STRV struct strv env = {0};
    AUTO_STRV struct strv files = {0};
    AUTO_BUF struct buf absolute = {0};
    AUTO_FREE char *program = find_on_path("kubectl"), *here = getcwd(NULL, 0);
    if (!program) {
        fail("kubectl is not on PATH");
        return fail_remedy("Install it, and check that 'kubectl get jobs' reaches your cluster.");
    }
    strv_add(&argv, "kubectl");
    if (cluster->context)
        strv_take(&argv, xformat("--context=%s", cluster->context));
    if (cluster->namespace)
        strv_take(&argv, xformat("--namespace=%s", cluster->namespace));
    for (; *words; words++)
        strv_add(&argv, *words);
    /* It does not start in the project, where its plug-ins might find code. */
    for (char **variable = environ; *variable; variable++)
        strv_add(&env, *variable);
    strv_split(&files, getenv("KUBECONFIG") ?: "", ":");
    STRV_FOR_EACH (file, &files)
        buf_join(&absolute, absolute.length ? ":" : "", **file == '/' ? "" : here ?: "", **file == '/' ? "" : "/", *file);
    if (files.count)
        strv_set_variable(&env, "KUBECONFIG", absolute.data);
    kubectl->errors = message_attachment("", 0);
    return process_spawn(&kubectl->process, &(struct spawn){.program = program,
                                                            .argv = argv.items,
                                                            .envp = env.items,
                                                            .fds = (int[]){input, output, kubectl->errors},
                                                            .fd_count = 3,
                                                            .own_session = true});
}

int kubectl_start(struct kubectl *kubectl, const struct cluster *cluster, const char *const *words, int *from,
                  int *to)
{
    int output[2], input[2] = {-1, -1};
    if (pipe2(output, O_CLOEXEC) < 0 || (to && pipe2(input, O_CLOEXEC) < 0))
        return fail_errno("cannot start kubectl");
    AUTO_CLOSE int its_input = input[0];
    AUTO_CLOSE int its_output = output[1];
    *from = output[0];
    if (to)
        *to = input[1];
    return spawn(kubectl, cluster, words, its_input, its_output);
}

char *kubectl_stop(struct kubectl *kubectl)
{
    char text[700] = "";
    AUTO_STRV struct strv lines = {0};
    struct buf line = {0};
    process_kill_and_wait(&kubectl->process);
    AUTO_CLOSE int errors = take_fd(&kubectl->errors);
    off_t size = lseek(errors, 0, SEEK_END);
    if (pread(errors, text, sizeof text - 1, MAX(size - (off_t)sizeof text + 1, 0)) > 0)
        strv_split(&lines, text, "\n");
    if (lines.count)
        text_add_visible(&line, lines.items[lines.count - 1], strlen(lines.items[lines.count - 1]), 0);
    return buf_take(&line);
}

int kubectl_run(const struct cluster *cluster, const char *const *words, const struct buf *input,
                struct buf *output)
{
    struct kubectl kubectl = KUBECTL_NONE;
    AUTO_CLOSE int given = input ? message_attachment(input->data, input->length) : -1;
    AUTO_CLOSE int printed = message_attachment("", 0);
    if (spawn(&kubectl, cluster, words, given, printed) < 0) {
        close_fd(&kubectl.errors);
        return -1;
    }
    bool has_ended = pidfd_exited(kubectl.process.pidfd, TIMEOUT / MILLISECOND);
    int status = has_ended ? process_wait(&kubectl.process) : -1;
    AUTO_FREE char *said = kubectl_stop(&kubectl);
    if (output && lseek(printed, 0, SEEK_SET) == 0)
        read_all(printed, output, MAX_OUTPUT_BYTES);
    return status == 0 ? 0 : fail("kubectl %s: %s", *words, has_ended ? said : "no answer came in a minute");
}

int cluster_open(struct cluster *cluster, const char *name)
{
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv lines = {0};
    if (!streq(name, "kubernetes"))
        return fail("--on takes 'kubernetes', not '%s'", name);
    if (cluster->is_none)
        return fail("%s: the policy lets no run leave this machine", cluster->origin);
    cluster->image = cluster->image ?: xstrdup(DEFAULT_CLUSTER_IMAGE);
    /* Inside a pod, kubectl has no configuration, and so none that could be switched. */
    if (!cluster->context && env_value("KUBERNETES_SERVICE_HOST") && !env_value("KUBECONFIG"))
        return 0;
    if (kubectl_run(cluster,
                    KUBECTL_WORDS("config", "view", "--minify", "--output",
                                  "jsonpath={.contexts[0].name}{\"\\n\"}{.contexts[0].context.namespace}"),
                    NULL, &text) < 0)
        return -1;
    strv_split(&lines, buf_text(&text), "\n");
    if (!cluster->context && lines.count)
        cluster->context = xstrdup(lines.items[0]);
    cluster->namespace = cluster->namespace ?: xstrdup(lines.count > 1 ? lines.items[1] : "default");
    return 0;
}
