/* The proxy as a TLS client. It always verifies. */
#pragma once

#include "base/buf.h"
#include "policy/host.h"

#include <openssl/ssl.h>

/* Whom to believe. */
struct trust {
    struct buf certificates; /* PEM */
    bool with_system;
    SSL_CTX *context; /* made at first use */
};

/* These describe their errors. The first must come before the proxy confines itself. */
int tls_init(void);
int trust_add_file(struct trust *trust, const char *path);
SSL *tls_for_server(struct trust *trust, const struct host *host);

/* With the settings that both ends of the proxy share. */
SSL_CTX *tls_new_context(const SSL_METHOD *method);
