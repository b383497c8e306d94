/*
 * cordon-proxy: the one way out of a sandbox, and the only process besides the supervisor that holds a key.
 *
 * It accepts on a socket that belongs to the sandbox's network namespace, and connects from the host's. It
 * parses what the sandbox sends, so it confines itself before the first connection: it can write no file,
 * read only what TLS and name lookups need, start no program, and signal or trace no process.
 */
#include "base/fd.h"
#include "base/path.h"
#include "confine/landlock.h"
#include "confine/privilege.h"
#include "confine/seccomp.h"
#include "proxy/client.h"
#include "proxy/protocol.h"
#include "proxy/upstream.h"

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

static int confine(const struct routes *routes)
{
    struct landlock ruleset;
    if (privilege_become_helper() < 0 || landlock_start(&ruleset, true) < 0 || allow_reading(&ruleset) < 0 ||
        landlock_allow_port(&ruleset, DNS_PORT) < 0)
        return -1;
    for (size_t i = 0; i < routes->count; i++) {
        struct origin origin;
        if (origin_parse(routes->items[i].url, &origin) < 0 || landlock_allow_port(&ruleset, origin.port) < 0)
            return -1;
    }
    return landlock_enforce(&ruleset) < 0 ? -1 : seccomp_enforce(SECCOMP_PROXY);
}

static void on_supervisor_gone(evutil_socket_t fd, short what, void *unused)
{
    (void)fd;
    (void)what;
    (void)unused;
    _exit(0);
}

static int serve(void)
{
    static struct routes routes;
    signal(SIGPIPE, SIG_IGN);
    struct event_base *events = must_exist(event_base_new());
    if (routes_load(&routes, PROXY_CONFIG_FD) < 0 || upstream_init(events) < 0)
        return -1;
    close(PROXY_CONFIG_FD);
    if (confine(&routes) < 0 || clients_listen(events, PROXY_LISTENER_FD, &routes) < 0)
        return -1;
    if (event_base_once(events, PROXY_CHANNEL_FD, EV_READ, on_supervisor_gone, NULL, NULL) == 0)
        event_base_dispatch(events);
    return fail("the proxy's event loop failed");
}

int main(void)
{
    if (fcntl(PROXY_CONFIG_FD, F_GETFD) < 0) {
        say("%s is a part of cordon, and is not run by hand", PROXY_PROGRAM);
        _exit(STATUS_ERROR);
    }
    serve();
    message_send_error(PROXY_CHANNEL_FD);
    _exit(STATUS_ERROR);
}
