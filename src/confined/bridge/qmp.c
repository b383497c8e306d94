/* Saving and restoring a guest over QEMU's protocol, QMP. */
#include "confined/bridge/monitor.h"

#include "common/base/fd.h"

#include <sys/socket.h>

/* With this, the guest's memory stays in its file, and only the devices' state is written out. */
#define OPENING                                                                   \
    "{\"execute\":\"qmp_capabilities\"}"                                          \
    "{\"execute\":\"migrate-set-capabilities\",\"arguments\":{\"capabilities\":[" \
    "{\"capability\":\"x-ignore-shared\",\"state\":true},{\"capability\":\"events\",\"state\":true}]}}"

static int await(struct monitor *qemu, const char *commands, const char *words)
{
    return monitor_ask(qemu, commands, words, (const char *[]){"\"error\"", "\"failed\"", NULL});
}

static int give_file(const struct monitor *qemu, int fd)
{
    static char command[] = "{\"execute\":\"getfd\",\"arguments\":{\"fdname\":\"state\"}}";
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof fd)];
    } control = {.header = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof fd);
    struct msghdr packet = {.msg_iov = &(struct iovec){command, strlen(command)},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = sizeof control};
    if (sendmsg(qemu->control, &packet, MSG_NOSIGNAL) < 0)
        return fail("QEMU ended");
    return 0;
}

/* A guest that is saved while it runs goes on by itself when it is restored. */
int qemu_save(struct monitor *qemu)
{
    AUTO_CLOSE int state = open(SAVED "/" SAVED_STATE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (await(qemu, OPENING "{\"execute\":\"query-status\"}", "\"running\"") < 0 ||
        give_file(qemu, state) < 0 ||
        await(qemu, "{\"execute\":\"migrate\",\"arguments\":{\"uri\":\"fd:state\"}}", "\"completed\"") < 0)
        return fail_context("cannot save the guest");
    return 0;
}

int qemu_restore(struct monitor *qemu)
{
    AUTO_FREE char *commands = xformat(
        OPENING "{\"execute\":\"migrate-incoming\",\"arguments\":{\"uri\":\"fd:%d\"}}", MONITOR_STATE_FD);
    if (await(qemu, commands, "\"RESUME\"") < 0)
        return fail_context("cannot restore the guest");
    return 0;
}
