/*
 * Git's configuration files, read here because starting git would cost more than starting the sandbox.
 * Nothing in them is ever run.
 */
#pragma once

#include "base/buf.h"

#define GITCONFIG_MOST_BYTES ((size_t)16 << 20)

/*
 * Writes the settings in `text` to `clean`, without credentials: no passwords or tokens in URLs, no extra
 * headers, no credential helpers, no comments. Adds the files that it includes to `includes`. Returns
 * whether anything secret was dropped; if not, the original can be used as it is.
 */
bool gitconfig_scrub(const char *text, size_t length, struct buf *clean, struct strv *includes);

/* The last value of a key, or NULL. It follows no includes. `section` and `key` are in lower case. */
char *gitconfig_get(const char *text, size_t length, const char *section, const char *key);
/* Appends one setting, which overrides any before it. */
void gitconfig_add(struct buf *out, const char *section, const char *key, const char *value);

/*
 * Appends settings that make `principal` the committer. The author is whom the user's own settings name for
 * `project`, or else the principal too.
 */
void gitconfig_add_identity(struct buf *out, const char *project, const char *principal);
