/*
 * Reading and writing a sandbox's files for a caller outside. It is done inside, by a process like any
 * command's, so paths, links and modes mean what they do there, and the sandbox needs no program for it.
 */
#pragma once

#include "common/base/error.h"
#include "common/protocol/init.h"

#include <sys/types.h>

/* In memory that the process shares with its parent. */
struct transfer {
    uint64_t sent;
    struct error error; /* if it exits with STATUS_ERROR */
};

/* Starts the process, and returns its pid, or -1 with errno. */
pid_t transfer_start(const struct job_request *request, const int streams[3], struct transfer **transfer);
