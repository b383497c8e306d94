/*
 * cordon-proxy: the one way out of a sandbox, and the only process besides the supervisor that holds a key.
 *
 * It accepts on sockets that belong to the sandbox's network namespace, and connects from the host's. It
 * parses what the sandbox sends, so it confines itself before the first connection: it can write no file,
 * read only what TLS and name lookups need, start no program, and signal or trace no process.
 */
#include "base/fd.h"
#include "base/process.h"
#include "confine/landlock.h"
#include "confine/privilege.h"
#include "confine/seccomp.h"
#include "proxy/client.h"
#include "proxy/config.h"
#include "proxy/egress/authority.h"
#include "proxy/model/budget.h"
#include "proxy/model/inference.h"
#include "proxy/net/dial.h"

#include <signal.h>

enum {
    DNS_PORT = 53
};

static int allow_reading(const struct landlock *ruleset)
{
    static const char *const paths[] = {
        "/etc/ssl/certs",
        "/etc/pki/tls/certs",
        "/etc/pki/ca-trust",
        "/etc/ca-certificates",
        "/usr/share/ca-certificates",
        "/usr/local/share/ca-certificates",
        "/etc/resolv.conf",
        "/etc/hosts",
        "/etc/host.conf",
        "/etc/nsswitch.conf",
        "/etc/gai.conf",
        "/run/systemd/resolve",
        "/run/resolvconf",
        "/etc/ld.so.cache",
        "/lib",
        "/lib64",
        "/usr/lib",
        "/usr/lib64", /* the name service's modules */
    };
    FOR_EACH (path, paths)
        if (landlock_allow(ruleset, *path, LANDLOCK_READ) < 0 && errno != EACCES)
            return -1;
    return 0;
}

static int allow_ports(const struct landlock *ruleset)
{
    int result = landlock_allow_port(ruleset, DNS_PORT);
    if (config.proxy.endpoint.port)
        result |= landlock_allow_port(ruleset, config.proxy.endpoint.port);
    for (size_t i = 0; i < config.route_count; i++)
        result |= landlock_allow_port(ruleset, config.routes[i].url.endpoint.port);
    RULES_FOR_EACH (rule, &config.rules)
        result |= landlock_allow_port(ruleset, rule->endpoint.port);
    for (size_t i = 0; i < config.ports.count; i++)
        result |= landlock_allow_port(ruleset, config.ports.items[i].to.port);
    return result;
}

static int confine(void)
{
    struct landlock ruleset;
    if (privilege_become_helper() < 0 || landlock_start(&ruleset, true) < 0 || allow_reading(&ruleset) < 0 ||
        (config.downloads.replies ? landlock_allow_fd(&ruleset, PROXY_CACHE_FD, LANDLOCK_READ)
                                  : allow_ports(&ruleset)) < 0)
        return -1;
    return landlock_enforce(&ruleset) < 0 ? -1 : seccomp_enforce(SECCOMP_PROXY);
}

static void on_supervisor(evutil_socket_t fd, short what, void *unused)
{
    (void)what;
    (void)unused;
    AUTO_MESSAGE struct message message;
    if (message_receive(fd, &message) < 0 || message.fd_count != (message.type != PROXY_VERDICT)) {
        clients_report_open();
        _exit(0);
    }
    bool is_forwarded = message.value >= 0 && (size_t)message.value < config.ports.count;
    if (message.type == PROXY_VERDICT)
        question_on_verdict(&message);
    else if (message.type == PROXY_TRANSCRIPT)
        inference_keep_transcript(take_fd(&message.fds[0]));
    else if (message.type == PROXY_SOCKETS)
        dial_use_sandbox_sockets(take_fd(&message.fds[0]));
    else
        clients_listen(take_fd(&message.fds[0]), is_forwarded ? &config.ports.items[message.value] : NULL);
}

static int offer_authority(void)
{
    AUTO_BUF struct buf pem = {0};
    bool needed = config.downloads.are_cached;
    RULES_FOR_EACH (rule, &config.rules)
        needed |= rule_inspects(rule);
    if (!needed || authority_create(&pem) < 0)
        return needed ? -1 : 0;
    return message_send_body(PROXY_CHANNEL_FD, PROXY_AUTHORITY, 0, pem.data, pem.length) < 0
               ? fail_errno("the supervisor has gone")
               : 0;
}

static int serve(void)
{
    signal(SIGPIPE, SIG_IGN);
    raise_descriptor_limit();
    clients_prepare();
    if (config_load(PROXY_CONFIG_FD) < 0 || account_open(PROXY_GAUGES_FD) < 0 || tls_init() < 0)
        return -1;
    close(PROXY_CONFIG_FD);
    close(PROXY_GAUGES_FD);
    close(PROXY_PURSE_FD);
    budget_start();
    tasks_watch(PROXY_CHANNEL_FD, on_supervisor, NULL);
    if (confine() < 0 || offer_authority() < 0)
        return -1;
    event_base_dispatch(tasks_loop());
    return fail("the proxy's event loop failed");
}

int main(void)
{
    if (fcntl(PROXY_GAUGES_FD, F_GETFD) < 0) {
        say("%s is a part of cordon, and is not run by hand", PROXY_PROGRAM);
        _exit(STATUS_ERROR);
    }
    serve();
    message_send_error(PROXY_CHANNEL_FD);
    _exit(STATUS_ERROR);
}
