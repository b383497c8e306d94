/*
 * The sandbox's services, from init's side. Each starts once the one before it is ready. Until the last one
 * is, any that fails spoils the run; afterwards an exit is only reported. Nothing here blocks, but
 * crew_flush.
 */
#pragma once

#include "init/probe.h"
#include "init/scribe.h"

#define CREW_MOST_WATCHES (1 + JOB_MOST_SERVICES)

struct member {
    struct service_request request;
    pid_t pid; /* 0 unless it runs */
    struct scribe scribe;
};

struct crew {
    int channel;
    struct member *members;
    size_t count, started, ready;
    struct probe probe; /* of the last that was started, until it is ready */
    uint64_t late_at;
    uint64_t paused_at; /* or 0 */
    bool has_failed;
};

/* Acts on a JOB_SERVICE. Describes its error. */
int crew_add(struct crew *crew, struct message *message);
/* Fills in entries for poll, and returns how many. */
size_t crew_watch(const struct crew *crew, struct pollfd *watch);
uint64_t crew_deadline(const struct crew *crew);
void crew_advance(struct crew *crew, const struct pollfd *watch);
void crew_on_exit(struct crew *crew, pid_t pid, int status);
/* During a pause nothing is started, and no timeout runs. */
void crew_pause(struct crew *crew, bool paused);
bool crew_is_ready(const struct crew *crew);
/* Once they are dead: passes on what is left of their output. */
void crew_flush(struct crew *crew);
/* For a copy of init, to which they do not belong. */
void crew_forget(struct crew *crew);
