/* The paths in a repository's index. It is read here because its settings could make git run programs. */
#pragma once

#include "base/buf.h"

struct git_index {
    bool is_loaded;
    bool is_known; /* it could be read, and has no part in another file */
    struct strv paths;
};

/* `top` is the directory that has the .git. */
void git_index_load(struct git_index *index, int top);
void git_index_parse(struct git_index *index, const struct buf *bytes);
/* Whether it has this path or any below it, or is not known. */
bool git_index_may_have(const struct git_index *index, const char *path);
void git_index_free(struct git_index *index);
