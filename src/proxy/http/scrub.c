#include "proxy/http/scrub.h"

#include <ctype.h>

void scrub_list_add(struct strv *secrets, const char *secret)
{
    AUTO_BUF struct buf in_url = {0};
    AUTO_BUF struct buf in_json = {0};
    for (const char *at = secret; *at; at++) {
        buf_printf(&in_url, isalnum((unsigned char)*at) || strchr("-._~", *at) ? "%c" : "%%%02X", *at);
        buf_printf(&in_json, strchr("/\"\\", *at) ? "\\%c" : "%c", *at);
    }
    strv_add_once(secrets, secret);
    strv_add_once(secrets, buf_text(&in_url));
    strv_add_once(secrets, buf_text(&in_json));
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
