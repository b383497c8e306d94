#include "trusted/control/run_client.h"

#include "common/base/error.h"
#include "common/base/fd.h"
#include "trusted/workspace/stage.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

/* The path goes through the directory's descriptor, because a socket's path is limited to 107 bytes. */
struct sockaddr_un run_socket_address(int run)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" STAGE_SOCKET, run);
    return address;
}

int run_socket_connect(int run)
{
    struct sockaddr_un address = run_socket_address(run);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return fail_errno("its sandbox is not up, or has just ended");
    return take_fd(&fd);
}

int run_socket_decide(const struct state *state, const struct run_id *id, const struct message *request,
                      uint32_t answer_type)
{
    AUTO_CLOSE int run = state_open_run(state, id);
    AUTO_CLOSE int channel = run < 0 ? -1 : run_socket_connect(run);
    AUTO_MESSAGE struct message answer = {0};
    if (channel < 0)
        return -1;
    if (message_send_whole(channel, request) < 0)
        return fail_errno("cannot reach run %s", id->text);
    if (poll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, 5000) == 0)
        say("run %s is not answering, and may be suspended; your decision waits for it", id->text);
    return message_expect(channel, answer_type, 0, &answer) < 0 ? -1 : answer.value;
}
