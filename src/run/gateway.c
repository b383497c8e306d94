#include "run/gateway.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "base/path.h"
#include "record/audit.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/param.h>

/* For a dismissed proxy to report what was open. */
#define REPORT_PATIENCE (2 * SECOND)

int gateway_fd(const struct gateway *gateway)
{
    return gateway->channel >= 0 ? gateway->channel : gateway->listener;
}

/* Sealed, since the supervisor would die of reading a file that the proxy had shortened. */
static int share_gauges(struct gateway *gateway)
{
    AUTO_CLOSE int fd = memfd_create("cordon-gauges", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, sizeof *gateway->gauges) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return -1;
    void *shared = mmap(NULL, sizeof *gateway->gauges, PROT_READ, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED)
        return -1;
    gateway->gauges = shared;
    return take_fd(&fd);
}

static int start_proxy(struct gateway *gateway)
{
    static char *const argv[] = {PROXY_PROGRAM, NULL}, *const envp[] = {NULL};
    AUTO_BUF struct buf text = {0};
    json_add_line(&text, gateway->routes.config);
    AUTO_CLOSE int config = message_attachment(text.data, text.length);
    AUTO_CLOSE int gauges = share_gauges(gateway);
    int ends[2];
    if (config < 0 || gauges < 0 || message_pair(ends) < 0)
        return fail_errno("cannot start the proxy");
    gateway->channel = ends[0];
    AUTO_CLOSE int its_end = ends[1];
    AUTO_FREE char *program = shipped_file(PROXY_PROGRAM);
    const struct download_source *downloads = gateway->routes.downloads;
    const int fds[] = {-1,
                       -1,
                       -1,
                       [PROXY_CHANNEL_FD] = its_end,
                       [PROXY_CONFIG_FD] = config,
                       [PROXY_GAUGES_FD] = gauges,
                       [PROXY_SPOOL_FD] = downloads ? downloads->spool : -1,
                       [PROXY_CACHE_FD] = downloads ? downloads->cache : -1,
                       [PROXY_PURSE_FD] = gateway->routes.member ? gateway->routes.member->purse : -1};
    struct spawn spawn = {.program = program,
                          .argv = argv,
                          .envp = envp,
                          .fds = fds,
                          .fd_count = COUNT(fds),
                          .own_session = true};
    return process_spawn(&gateway->proxy, &spawn);
}

/* If the proxy has died, its channel will say why. */
static int hand_over(const struct gateway *gateway, uint32_t type, int value, int taken)
{
    AUTO_CLOSE int fd = taken;
    return message_send_fds(gateway->channel, type, value, &fd, 1) < 0 && errno != EPIPE &&
                   errno != ECONNRESET
               ? fail_errno("cannot reach the proxy")
               : 0;
}

static int listen_on_host(const struct port *port)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port->port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0)
        return fail_errno("%s: cannot listen on port %u of this machine", port->origin, port->port);
    return take_fd(&fd);
}

static int open_inward(struct gateway *gateway, const struct port *port, int index)
{
    int ends[2];
    if (gateway->sockets < 0) {
        if (message_pair(ends) < 0)
            return fail_errno("cannot forward a port");
        gateway->sockets = ends[0];
        if (hand_over(gateway, PROXY_SOCKETS, 0, ends[1]) < 0)
            return -1;
    }
    int listener = listen_on_host(port);
    return listener < 0 ? -1 : hand_over(gateway, PROXY_LISTEN, index, listener);
}

int gateway_open(struct gateway *gateway, const struct ports *ports)
{
    AUTO_MESSAGE struct message authority = {0};
    if (!gateway->routes.inspects && ports->count == 0)
        return 0;
    if (start_proxy(gateway) < 0)
        return -1;
    if (gateway->routes.inspects && message_expect(gateway->channel, PROXY_AUTHORITY, 0, &authority) < 0)
        return fail_context("cannot start the proxy");
    buf_puts(&gateway->routes.certificates, authority.body);
    for (size_t i = 0; i < ports->count; i++)
        if (ports->items[i].from_host && open_inward(gateway, &ports->items[i], (int)i) < 0)
            return -1;
    return 0;
}

static int open_transcript(struct gateway *gateway)
{
    if (json_array_size(json_object_get(gateway->routes.config, "models")) == 0)
        return 0;
    gateway->transcript =
        openat(gateway->directory, TRANSCRIPT_FILE, O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int fd = gateway->transcript < 0
                 ? -1
                 : openat(gateway->directory, TRANSCRIPT_FILE, O_WRONLY | O_APPEND | O_CLOEXEC);
    return fd < 0 ? fail_errno("cannot keep a transcript") : hand_over(gateway, PROXY_TRANSCRIPT, 0, fd);
}

int gateway_listen(struct gateway *gateway, int port, int listener)
{
    AUTO_CLOSE int fd = listener;
    if (gateway->channel < 0) {
        gateway->listener = take_fd(&fd);
        return 0;
    }
    fcntl(gateway->channel, F_SETFL, O_NONBLOCK); /* from now on, the supervisor has limits to keep */
    return port == PROXY_OWN_PORT && open_transcript(gateway) < 0
               ? -1
               : hand_over(gateway, PROXY_LISTEN, port, take_fd(&fd));
}

static int take_message(struct gateway *gateway, const struct message *message, struct traffic_event *event)
{
    gateway->active_at = clock_now();
    if (message->type == MESSAGE_CLOSED)
        return fail("the proxy died");
    if (message->type == MESSAGE_ERROR)
        return message_adopt_error(message);
    if (message->type == PROXY_QUESTION || message->type == PROXY_WITHDRAWAL)
        return 0;
    if (message->type != PROXY_LIMIT && message->type != PROXY_GIVING_UP)
        return tally_take(&gateway->tally, message, event);
    bool is_limit =
        message->value >= 0 && message->value < LIMIT_COUNT && limit_table[message->value].by_proxy;
    if (gateway->closed_at || (message->type == PROXY_LIMIT && !is_limit))
        return fail("the proxy sent a malformed message");
    gateway->has_given_up = message->type == PROXY_GIVING_UP;
    gateway->reached = gateway->has_given_up ? LIMIT_COUNT : (enum limit)message->value;
    gateway->detail = xstrdup(message->body);
    gateway->closed_at = gateway->active_at;
    return 0;
}

int gateway_react(struct gateway *gateway, struct message *message, struct traffic_event *event)
{
    *event = (struct traffic_event){0};
    if (poll(&(struct pollfd){.fd = gateway_fd(gateway), .events = POLLIN}, 1, 0) <= 0)
        return 0;
    if (gateway->channel < 0) {
        AUTO_CLOSE int listener = take_fd(&gateway->listener);
        return start_proxy(gateway) < 0 || gateway_listen(gateway, PROXY_OWN_PORT, take_fd(&listener)) < 0
                   ? -1
                   : 1;
    }
    if ((message_receive(gateway->channel, message) < 0 ? fail_errno("cannot hear from the proxy")
                                                        : take_message(gateway, message, event)) == 0)
        return 1;
    close_fd(&gateway->channel);
    return -1;
}

void gateway_dismiss(struct gateway *gateway)
{
    close_fd(&gateway->listener);
    gateway->gone_by = gateway->gone_by ?: clock_now() + REPORT_PATIENCE;
    if (gateway->channel >= 0)
        shutdown(gateway->channel, SHUT_WR);
}

bool gateway_await(const struct gateway *gateway)
{
    uint64_t deadline = gateway->gone_by;
    struct pollfd watch = {.fd = gateway_fd(gateway), .events = POLLIN};
    return watch.fd >= 0 && clock_now() < deadline && poll(&watch, 1, clock_timeout_ms(deadline)) != 0;
}

void gateway_stop(struct gateway *gateway)
{
    close_fd(&gateway->sockets);
    process_kill_and_wait(&gateway->proxy);
}

static uint64_t size_of(int fd)
{
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 ? (uint64_t)status.st_size : 0;
}

uint64_t gateway_stored(const struct gateway *gateway)
{
    return size_of(gateway->transcript) +
           (gateway->routes.downloads ? size_of(gateway->routes.downloads->spool) : 0);
}

json_t *gateway_seal_transcript(struct gateway *gateway)
{
    json_int_t size = (json_int_t)size_of(gateway->transcript);
    AUTO_CLOSE int fd = take_fd(&gateway->transcript);
    return fd < 0
               ? NULL
               : json_pack("{s:I, s:I, s:s}", "bytes", size, "kept", size, "digest", digest_of_file(fd).text);
}

uint64_t gateway_uploaded(const struct gateway *gateway)
{
    return gateway->gauges ? gateway->gauges->uploaded : 0;
}

uint64_t gateway_active_at(const struct gateway *gateway)
{
    return MIN(clock_now(), MAX(gateway->active_at, gateway->gauges ? gateway->gauges->active_at : 0));
}
