/* Egress rules and forwarded ports: read by the policy, enforced by the proxy, and explained by `explain`. */
#pragma once

#include "policy/key.h"
#include "policy/url.h"

struct credential {
    char *header; /* in lower case; NULL if the rule has no credential */
    char *format; /* with {} where the key goes */
    struct key_source key;
};

struct rule {
    struct endpoint endpoint;
    bool is_wildcard;           /* every name below the host, and not the host itself */
    struct host address;        /* where to connect, if `is_address`; else the name is resolved */
    struct strv methods, paths; /* none means any */
    struct credential credential;
    char *ca; /* a file of certificates to trust in place of the system's */
    bool ask; /* each tunnel or request waits for a human */
    char *origin;
};

struct rules {
    struct rule *items;
    size_t count;
};

#define RULES_FOR_EACH(one, rules) \
    for (const struct rule *one = (rules)->items; one && one < (rules)->items + (rules)->count; one++)

/* Reads [*.]HOST[:PORT]. Describes its error. */
int rule_parse_target(const char *text, uint16_t usual_port, struct rule *rule);
struct endpoint_text rule_target(const struct rule *rule);
bool rule_covers(const struct rule *rule, const struct endpoint *endpoint);
/* Whether the proxy must read each request in order to enforce it. */
bool rule_inspects(const struct rule *rule);
/* Whether `rule` allows nothing that `bound` does not. */
bool rule_is_within(const struct rule *rule, const struct rule *bound);
/* Whether some request might be allowed by both. Paths are not compared. */
bool rules_overlap(const struct rule *one, const struct rule *other);
json_t *rule_to_json(const struct rule *rule);
/* All but the source of the credential's key. Describes its error. */
int rule_from_json(const json_t *json, struct rule *rule);
void rules_free(struct rules *rules);

enum denial {
    DENIAL_NONE,
    DENIAL_HOST,    /* no rule names the host and port */
    DENIAL_REQUEST, /* its rules allow other methods or paths */
    DENIAL_ADDRESS, /* it resolves to an address that is not public */
    DENIAL_OTHER,
};

struct question {
    const struct endpoint *endpoint;
    bool tls;
    const char *method, *path; /* NULL for a tunnel; the path is normalised */
};

bool rules_inspect(const struct rules *rules, const struct endpoint *endpoint);
/* Whether any rule that allows it needs a human's approval. */
bool rules_ask(const struct rules *rules, const struct question *question);
/* The rule that allows it. Else NULL, with `*denial` set and the reason described in words for the agent. */
const struct rule *rules_decide(const struct rules *rules, const struct question *question,
                                enum denial *denial);

#define MOST_PORTS 32

/* A listener on one side's loopback, whose connections lead to a port on the other side. */
struct port {
    bool from_host;
    uint16_t port;
    struct endpoint to;
    char *origin;
};

struct ports {
    struct port *items;
    size_t count;
};

json_t *port_to_json(const struct port *port);
int port_from_json(const json_t *json, struct port *port);
void ports_free(struct ports *ports);
