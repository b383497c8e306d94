/* What the supervisor and a sandbox's first process say to each other. */
#pragma once

#include "base/buf.h"
#include "base/message.h"

#include <sys/ioctl.h>
#include <termios.h>

#define INIT_PROGRAM "cordon-init"
#define INIT_CHANNEL_FD 3
/* A writable mount of a read-only workspace, else /dev/null. It is closed before the command starts. */
#define INIT_TWIN_FD 4
#define INIT_GIT_TWIN_FD 5 /* the same, for a git directory outside the project */

enum {
    /* To init. */
    JOB_START = MESSAGE_FIRST, /* descriptors: the request, then one for each STREAM_PIPE */
    JOB_FOREGROUND,            /* let the job use its terminal */
    JOB_PAUSE,                 /* stop every process */
    JOB_RESUME,
    JOB_EXEC, /* descriptors: those of a JOB_START, then the channel for that job */

    JOB_SOCKETS, /* descriptor: the proxy's channel, for JOB_SOCKET */
    JOB_SOCKET,  /* asks for a new TCP socket in the sandbox's network; the answer carries it */

    /* From init. */
    JOB_TERMINAL, /* descriptor: the master side of the job's terminal */
    JOB_STOPPED,  /* value: the signal */
    JOB_EXITED,   /* value: a wait status. Every other process is dead by now */
    JOB_EXPIRED,  /* the deadline passed */

    JOB_MESSAGES_END,
};

/* The body of JOB_EXITED and JOB_EXPIRED. */
struct job_usage {
    uint64_t cpu_time;         /* of all processes that were waited for */
    uint64_t largest_resident; /* of any one of them */
    uint64_t processes;        /* at the end */
};

enum stream_kind {
    STREAM_PIPE,
    STREAM_TERMINAL,
    STREAM_NULL,
    STREAM_AS_STDOUT,
};

struct job_settings {
    enum stream_kind streams[3];
    bool foreground; /* if not, the job stops when it first needs its terminal */
    struct termios modes;
    struct winsize size;
    uint32_t umask;
    uint64_t deadline; /* init keeps it too, in case the supervisor is stopped */
};

struct job_request {
    struct job_settings settings;
    struct strv argv, env;
    struct strv directory; /* one item */
    struct strv tracked;   /* pairs of a repository and a hidden path in it; see mask_list_tracked */
};

#define AUTO_JOB_REQUEST AUTO(job_request_free)

/* Returns a descriptor to send with JOB_START. These two describe their errors. */
int job_request_write(const struct job_request *request);
int job_request_read(int fd, struct job_request *request);
void job_request_free(struct job_request *request);
bool job_has_terminal(const struct job_settings *settings);
