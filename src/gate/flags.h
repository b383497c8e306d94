/* Files that the host would later run or trust, without anyone's thinking of them as code. */
#pragma once

#include "base/buf.h"

/* What kind of file `path` is, or is inside; NULL if it is ordinary. `own` are the paths that the policy
 * names. */
const char *flag_of(const char *path, const struct strv *own);
