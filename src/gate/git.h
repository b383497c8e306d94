/*
 * Running git on the host. What a sandbox made goes only to a repository of cordon's own, which borrows the
 * project's objects and has none of its settings. In the project, git runs no hook and reaches no remote.
 */
#pragma once

#include "base/buf.h"

struct git {
    const char *project; /* to run in; or NULL */
    const char *own;     /* else cordon's own repository */
    struct strv env;     /* more variables */
};

/* `input` is a descriptor or -1, and `output` may be NULL. The arguments end with NULL. Describes its error.
 */
int git_call(const struct git *git, int input, struct buf *output, ...) __attribute__((sentinel));
/* The same, with text for input, which may be NULL. The output loses its last newline. */
#define GIT(git, text, output, ...) git_ask(git, text, output, (const char *[]){__VA_ARGS__, NULL})
int git_ask(const struct git *git, const struct buf *input, struct buf *output, const char *const *words);
