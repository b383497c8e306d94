/* One call to a model, from its vetting to its settlement. Functions describe their errors. */
#pragma once

#include "proxy/client.h"
#include "proxy/config.h"

struct inference;

/* Takes over the descriptor. */
void inference_keep_transcript(int fd);

/*
 * Vets the client's request, whose body is whole. `path` is below the model. Returns NULL, with the status to
 * refuse with.
 */
struct inference *inference_open(struct client *client, const struct route *route, const char *path,
                                 unsigned *status);
/* Before a wait: gives back most of its memory. */
void inference_shelve(struct inference *inference);
/* Waits for room in the budget, and leaves in the client's request the body to send. */
enum progress inference_admit(struct inference *inference);
void inference_note_sent(struct inference *inference);

/* Returns whether the reply must go through the next two, and not straight to the client. */
bool inference_on_head(struct inference *inference, const struct http_message *reply);
int inference_feed(struct inference *inference, const struct buf *piece, bool is_last);
/* Moves what the client may now have into `out`. Returns whether more is held. */
bool inference_drain(struct inference *inference, struct buf *out);
bool inference_is_stream(const struct inference *inference);

/* The client has left. Returns whether the reply is worth reading on, for its usage. */
bool inference_abandon(struct inference *inference);
/* Settles it, if that has not happened yet. `inference` may be NULL. */
void inference_close(struct inference *inference);
