/*
 * Recognising a secret by its name, such as .env, or by the name of what it is a copy of, such as .env.bak.
 */
#pragma once

#include "trusted/secrets/rules.h"

/*
 * Returns the NAME_* tags for an entry, whose directory is absolute. An editor's copy of a secret is one too,
 * and so is a copy of a file that would be scrubbed. `originals` gets the names that it may be a copy of.
 */
unsigned secret_name_tags(const struct entry_name *entry, struct strv *originals);

/* Whether this directory is a Python environment, which is often called .env. */
bool is_python_environment(int dir, const char *name);

/* Whether the path is, or lies in, something that is hidden even if git tracks it. Nothing is opened. */
bool is_secret_path(const char *path, enum entry_kind kind);

/*
 * What the policy hides, it hides with its copies. The next three answer for one path as a scan would: for
 * the entry of this kind, for the directories above it, and for whatever one of those may be a copy of.
 */
void hide_set_add(struct pattern_set *set, const char *pattern);
bool hide_set_covers(struct pattern_set *set, const char *path, enum entry_kind kind);
/* The first pattern that covers the path, or NULL. */
const char *hiding_pattern(const struct strv *hide, const char *path, enum entry_kind kind);
/* Whether the absolute path is one of the policy's key files, or may be a copy of one. */
bool is_private_path(const struct strv *private_paths, const char *path);
