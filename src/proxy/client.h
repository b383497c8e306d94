/*
 * A connection to the proxy. It is in one phase at a time, a function that is called until it has to wait.
 * Each module that can take a connection over supplies its own phases.
 */
#pragma once

#include "proxy/account.h"
#include "proxy/http/message.h"
#include "proxy/net/stream.h"
#include "proxy/question.h"

/* For what the sandbox has begun to send: a request's head, a TLS greeting, or the next piece of a body. */
#define CLIENT_PATIENCE (10 * SECOND)
#define CLIENT_BODY_PATIENCE (60 * SECOND)

enum step {
    STEP_WAIT,
    STEP_AGAIN,
    STEP_DROP,
};

struct client {
    struct task task; /* first, so that a task leads to its client */
    LIST_ENTRY(client) link;
    struct stream *stream;
    enum step (*phase)(struct client *client);
    uint64_t since; /* the phase began, or last got somewhere */
    struct http_message request;
    struct action action;
    struct endpoint bound; /* inside a CONNECT whose requests are read: its target. Else the port is 0 */

    enum step (*then)(struct client *client); /* after a phase that several modules use */
    struct inquiry question;
    json_t *errand; /* a request, as it is shown to hooks and to the human */
    bool needs_approval;

    size_t held; /* its share of the memory for whole bodies */
    void *work;  /* the phase's own, until the request is over */
    void (*free_work)(void *work);
};

/* Before the proxy confines itself. */
void clients_prepare(void);
/* Takes over `listener`. `port` is NULL for the proxy's own. */
void clients_listen(int listener, const struct port *port);
/* Before the proxy exits: reports each request that is still open, with what it has carried and spent. */
void clients_report_open(void);

enum step client_enter(struct client *client, enum step (*phase)(struct client *client));
void client_set_work(struct client *client, void *work, void (*free_work)(void *work));
/* Reads more of the request. Returns whether there was any. */
bool client_read(struct client *client);
/* Reads the whole body into memory, and goes on to the phase `then`. */
enum step client_read_body(struct client *client, enum step (*then)(struct client *client));
/* For while the whole request has been read. */
bool client_has_left(struct client *client);

/* These end the request. The first three give the last error as the reason. */
enum step client_refuse(struct client *client, unsigned status, enum denial denial);
enum step client_refuse_unanswered(struct client *client, enum denial denial);
enum step client_fail(struct client *client, bool worth_retrying);
enum step client_finish(struct client *client, bool keep_alive);
