/*
 * A connection, with or without TLS. Nothing here blocks. Memory is bounded by the caller, who reads from one
 * stream only while the stream that it feeds has little waiting.
 */
#pragma once

#include "base/buf.h"
#include "proxy/net/task.h"

#include <openssl/ssl.h>

#define STREAM_CHUNK ((size_t)32 << 10)

struct stream {
    int fd;
    struct event *event;
    struct task *task;
    SSL *tls;
    struct buf in;    /* plain text */
    struct buf out;   /* as it goes on the wire */
    struct buf early; /* what had been read when TLS began */
    bool readable, writable;
    bool ended;  /* nothing more will come */
    bool broken; /* and it may not all have come */
    bool deaf;   /* nothing more can be written */
};

/* Takes over a non-blocking socket. */
struct stream *stream_open(int fd, struct task *task);
/* `stream` may be NULL. */
void stream_close(struct stream *stream);

/* Adds up to STREAM_CHUNK bytes to `in`, and returns whether there were any. */
bool stream_fill(struct stream *stream);
void stream_consume(struct stream *stream, size_t length);
void stream_write(struct stream *stream, const void *bytes, size_t length);
void stream_puts(struct stream *stream, const char *text);
/* Returns whether all is written, or never can be. */
bool stream_flush(struct stream *stream);
/* Once all is written: tells the peer that no more will be. */
void stream_shut(struct stream *stream);

/* Makes stream_close a reset, so that the peer cannot take what it got for all there was. */
void stream_spoil(struct stream *stream);

/* Without TLS: moves up to `most` bytes across, holding none, and returns how many. `to` must be flushed. */
size_t stream_splice(struct stream *from, struct stream *to, size_t most);

/* Takes over `tls`. */
void stream_start_tls(struct stream *stream, SSL *tls);
enum progress stream_handshake(struct stream *stream);
