/* What git ignores, by the project's own files. Those that a sandbox wrote have no say. */
#pragma once

#include "workspace/changeset.h"

/* Sets `ignored` in each change that git would not list. In doubt, a change is not ignored. */
void ignore_mark(struct changeset *set, int project);
