/* Which files count as secrets. */
#pragma once

#include "base/mem.h"

/* Whether the name alone marks a secret, whatever the file holds. */
bool is_secret_name(const char *name);

/* Whether the path is, or lies in, something with such a name. */
bool is_secret_path(const char *path);

/*
 * Whether the entry `name` in `dir`, of type DT_*, is a secret. Most names are decided without a system
 * call; only those that suggest a key are opened.
 */
bool is_secret(int dir, const char *name, unsigned char type);

/* Whether `name`, which has NAME.pub beside it, is that key's private half. */
bool is_private_half(int dir, const char *name);
