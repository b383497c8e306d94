/* The files of an image, whether it is a directory or an archive. Functions describe their errors. */
#pragma once

#include "archive/stream.h"

/* Of the directory that cordon holds, if `archive` is -1. NULL on failure. */
struct stream *member_open(int archive, const char *name, uint64_t most);
