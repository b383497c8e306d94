#include "proxy/http/scrub.h"

#include "proxy/protocol.h"

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~"

void scrub_list_add(struct strv *secrets, const char *secret)
{
    /* Each way to escape a character, and which characters it is used for; NULL for all that are not plain.
     */
    static const struct {
        const char *format, *only, *except;
    } spellings[] = {
        {"%c", NULL, ""},      {"%%%02X", NULL, ""},     {"%%%02X", NULL, "/"},    {"%%%02x", NULL, ""},
        {"\\%c", "/\"\\", ""}, {"\\u%04x", "=<>&'", ""}, {"\\u%04X", "+<>&'", ""},
    };
    FOR_EACH (spelling, spellings) {
        AUTO_BUF struct buf text = {0};
        for (const char *at = secret; *at; at++) {
            bool escaped = spelling->only ? strchr(spelling->only, *at) != NULL
                                          : !strchr(PLAIN, *at) && !strchr(spelling->except, *at);
            buf_printf(&text, escaped ? spelling->format : "%c", (unsigned char)*at);
        }
        strv_add_once(secrets, buf_text(&text));
    }
    /* Whatever else is escaped, long plain stretches come through as they are. */
    for (size_t length; *(secret += strcspn(secret, PLAIN)); secret += length) {
        AUTO_FREE char *stretch = xstrndup(secret, length = strspn(secret, PLAIN));
        if (length >= SHORTEST_SECRET)
            strv_add_once(secrets, stretch);
    }
}

void scrub(const struct strv *secrets, struct buf *text)
{
    char *end = buf_text(text) + text->length;
    STRV_FOR_EACH (secret, secrets) {
        size_t size = strlen(*secret);
        for (char *at = text->data; (at = memmem(at, (size_t)(end - at), *secret, size)); at += size)
            memset(at, '*', size);
    }
}

static size_t possible_start(const struct strv *secrets, const struct buf *text)
{
    const char *end = text->data + text->length;
    size_t longest = 0;
    STRV_FOR_EACH (secret, secrets) {
        size_t size = strlen(*secret), keep = text->length < size ? text->length : size - 1;
        while (keep > longest && (*(end - keep) != **secret || memcmp(end - keep, *secret, keep) != 0))
            keep--;
        longest = keep > longest ? keep : longest;
    }
    return longest;
}

void scrubber_feed(struct scrubber *scrubber, struct buf *piece, bool is_last)
{
    if (!scrubber->secrets)
        return;
    if (scrubber->held.length) {
        buf_add(&scrubber->held, piece->data, piece->length);
        buf_free(piece);
        *piece = scrubber->held;
        scrubber->held = (struct buf){0};
    }
    scrub(scrubber->secrets, piece);
    size_t keep = is_last ? 0 : possible_start(scrubber->secrets, piece);
    buf_add(&scrubber->held, piece->data + piece->length - keep, keep);
    buf_resize(piece, piece->length - keep);
}
