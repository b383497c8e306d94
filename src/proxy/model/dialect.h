/*
 * What the gateway must know of one API. Each has a file, whose fields were checked against the provider's
 * SDK. Functions that can fail describe their errors.
 */
#pragma once

#include "proxy/model/reply.h"
#include "proxy/model/request.h"

#define REFUSED_TOOL "refused_by_cordon" /* no harness has it */

struct dialect {
    const char *name;

    /* Lists of a request's members. Any other is stripped. */
    const char *messages;
    const char *content;  /* that the model reads; a list among them is measured item by item */
    const char *settings; /* that may change how much of the rest it reads */
    const char *harmless; /* that cannot */
    const char *refused;  /* without which the request would mean something else */

    int (*prepare)(struct model_request *request); /* before all else; or NULL */
    /* Vets all but the messages, and reads the cap. */
    int (*vet)(struct model_request *request);
    int (*vet_message)(struct model_request *request, json_t *message);
    /* A new reference to a message or other item, without what differs from turn to turn; or NULL. */
    json_t *(*essence)(json_t *item);
    void (*set_cap)(const struct model_request *request, uint64_t cap);

    /* Takes in one event, and passes on or holds what should be. `event` is NULL for "[DONE]". */
    int (*on_event)(struct reply *reply, json_t *event);
    int (*on_whole)(struct reply *reply, json_t *body);
    /* Turns a call's node into one to REFUSED_TOOL, with these arguments. */
    void (*refuse)(json_t *node, json_t *arguments);
    /* Writes the events of a call that was given to reply_hold_call; NULL if there are none such. */
    void (*render)(struct reply *reply, const struct tool_call *call);
    /* Writes a real event that means nothing. Clients give up on silence, and some choke on a comment. */
    void (*keep_alive)(struct reply *reply);
    bool names_events;
};

extern const struct dialect dialect_anthropic, dialect_chat, dialect_responses, dialect_gemini;

/* Shared by OpenAI's two APIs. */
int openai_vet_content(struct model_request *request, json_t *content);
void openai_vet_tier(struct model_request *request);
void openai_take_usage(struct reply *reply, const json_t *usage, const char *input, const char *output);
/* The arguments of a function call, which come as text. NULL if they are not a JSON object. */
json_t *openai_arguments(const json_t *text);
