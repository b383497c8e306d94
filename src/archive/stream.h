/* Bytes that are counted and hashed as they are read, and libarchive on top. Functions describe their errors.
 */
#pragma once

#include "archive/protocol.h"
#include "base/buf.h"

#include <archive.h>
#include <archive_entry.h>
#include <sodium.h>

struct sha256 {
    char text[sizeof SHA256_PREFIX + SHA256_DIGITS];
};

struct stream {
    int fd;                 /* the bytes come from here, */
    struct archive *reader; /* or else from this one's current entry. The stream owns either */
    uint64_t length, most;
    bool has_failed;
    crypto_hash_sha256_state hash;
    char block[65536];
};

#define AUTO_STREAM AUTO(stream_free)
#define AUTO_READER AUTO(reader_free)

struct stream *stream_of_file(int fd, uint64_t most);
struct stream *stream_of_entry(struct archive *reader, uint64_t most);
/* What `packed` holds, without its compression if it has any. NULL on failure. */
struct stream *stream_expand(struct stream *packed, uint64_t most);
/* Reads to the end, into `rest` unless that is NULL, and yields the digest of the whole. */
int stream_finish(struct stream *stream, struct buf *rest, struct sha256 *digest);
void stream_free(struct stream **stream);

/* Of a tar archive without compression. NULL on failure. */
struct archive *reader_of_stream(struct stream *stream);
/* Of a tar archive with any compression, from the file's start. It seeks where it can. NULL on failure. */
struct archive *reader_of_file(int fd);
/* Of a tar archive with any compression, which is the current entry of `outer`. NULL on failure. */
struct archive *reader_of_entry(struct archive *outer);
/* Appends the current entry's contents, unless `out` would grow beyond `most`. */
int reader_contents(struct archive *reader, struct buf *out, size_t most);
/* Appends `bytes` in the same way, without their compression if they have any. */
int expand_bytes(const void *bytes, size_t length, struct buf *out, size_t most);
/* Returns 1, or 0 at the end. */
int reader_next(struct archive *reader, struct archive_entry **entry);
/* Makes what stopped a reader or a writer this thread's error, and returns -1. */
int fail_archive(struct archive *archive);
void reader_free(struct archive **reader);

struct shown {
    char text[256];
};

/* A name from an archive, cut short and harmless, for a message. */
struct shown shown(const char *name);
