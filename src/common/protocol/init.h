/* What the supervisor and a sandbox's first process say to each other. */
#pragma once

#include "common/base/buf.h"
#include "common/base/message.h"

#include <sys/ioctl.h>
#include <termios.h>

#define INIT_PROGRAM "cordon-init"
#define INIT_CHANNEL_FD 3
/* A writable mount of a read-only workspace, else /dev/null. It is closed before the command starts. */
#define INIT_WRITABLE_MOUNT_FD 4
#define INIT_GIT_WRITABLE_MOUNT_FD 5 /* the same, for a git directory outside the project */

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
    JOB_TERMINAL,     /* descriptor: the master side of the job's terminal */
    JOB_STOPPED,      /* value: the signal */
    JOB_EXITED,       /* value: a wait status. Every other process is dead by now */
    JOB_EXPIRED,      /* the deadline passed */
    JOB_UNKNOWN_NAME, /* body: a name that was looked up, and that no rule allows */

    /* About services. */
    JOB_SERVICE, /* to init, for each, before JOB_START. Descriptors: the request, a pipe for its output */
    JOB_SERVICE_NEWS, /* from init. Value: the service's index; body: a struct service_news */
    JOB_ABANDONED,    /* from init: one did not come up, so the command never started. All are dead by now */

    /*
     * Holding the sandbox still. It goes on when the channel is closed. Descriptors of JOB_FREEZE: that
     * channel. Its value says whether to write everything out to the disk too.
     */
    JOB_FREEZE,
    JOB_FROZEN,     /* from init, on that channel */
    JOB_WRITE,      /* to init, on that channel. Descriptors: a file of struct file_write */
    JOB_WRITTEN,    /* the answer. Value: how many succeeded; body: errno for the next */
    JOB_MERGE_GIT,  /* to init, on that channel; see git_merge.h */
    JOB_GIT_MERGED, /* the answer. Value: an enum git_merge */
    JOB_TARGET,     /* to init. Body: one more for the job's `targets` */

    /* About a `cordon exec`, on its own channel. */
    JOB_KILL,     /* to init: kill the command, and all that descends from it */
    JOB_LAUNCHED, /* from init, if the job asked or the value is not 0. Value: why it cannot be executed */

    JOB_CLOSE, /* to an idle init: end, as if a command had exited with 0 */

    JOB_MESSAGES_END,
};

/* The body of JOB_EXITED, JOB_EXPIRED and JOB_ABANDONED. */
struct job_usage {
    uint64_t cpu_time;         /* of all processes that were waited for */
    uint64_t largest_resident; /* of any one of them */
    uint64_t processes;        /* at the end */
    uint64_t sent;             /* how many bytes a job that reads files has written to its stdout */
};

/*
 * One thing to do in the workspace. It is followed by its path, with a NUL, and then by `length` bytes. A
 * path that begins with ".git/" is in the git directory, wherever that is, and its parents are made.
 */
struct file_write {
    uint32_t mode; /* with the type, which is 0 to remove what is there */
    uint32_t path_size;
    uint64_t offset, length, size; /* a large file comes in pieces */
};

enum stream_kind {
    STREAM_PIPE,
    STREAM_TERMINAL,
    STREAM_NULL,
    STREAM_AS_STDOUT,
};

/* What a job does. All from JOB_KIND_READ on are init's own work, and have a path as their first word. */
enum job_kind {
    JOB_KIND_PROGRAM,
    JOB_KIND_SHELL_LINE,
    JOB_KIND_IDLE,       /* nothing: the sandbox waits for `exec` */
    JOB_KIND_READ,       /* a file, to stdout */
    JOB_KIND_WRITE,      /* a file, from stdin */
    JOB_KIND_READ_TREE,  /* the same, as in file_stream.h */
    JOB_KIND_WRITE_TREE, /* the second word is the name that it gets if the path is a directory */
};

struct job_settings {
    enum job_kind kind;
    enum stream_kind streams[3];
    bool reports_launch;
    bool foreground; /* if not, the job stops when it first needs its terminal */
    struct termios modes;
    struct winsize size;
    uint32_t umask;
    uint64_t max_bytes; /* for JOB_KIND_READ */
    uint64_t deadline;  /* init keeps it too, in case the supervisor is stopped */
};

struct job_request {
    struct job_settings settings;
    struct strv argv, env;
    struct strv directory; /* one item */
    struct strv tracked;   /* pairs of a repository and a hidden path in it; see mask_list_tracked */
    struct strv targets;   /* of the role's network rules, each as [*.]HOST:PORT, or *:PORT for any name */
};

#define MAX_UNKNOWN_NAMES 100 /* that are reported */
#define MAX_HOST_NAME_BYTES 253
#define MAX_TARGET_BYTES (MAX_HOST_NAME_BYTES + sizeof "*.:65535")

#define AUTO_JOB_REQUEST AUTO(job_request_free)

/* Returns a descriptor to send with JOB_START. */
int job_request_write(const struct job_request *request);
int job_request_read(int fd, struct job_request *request);
void job_request_free(struct job_request *request);
bool job_has_terminal(const struct job_settings *settings);

#define JOB_MAX_SERVICES 40
#define SERVICE_LOGS_INSIDE "/tmp/cordon-services"
#define SERVICE_LOG_INSIDE SERVICE_LOGS_INSIDE "/%s.log"

enum probe_kind {
    PROBE_NONE,
    PROBE_EXIT, /* it is a step, which is ready when it has exited with 0 */
    PROBE_PORT,
    PROBE_HTTP,
    PROBE_COMMAND,
};

struct service_settings {
    enum probe_kind probe;
    uint16_t port;
    uint64_t timeout; /* from its start */
};

struct service_request {
    struct service_settings settings;
    struct strv argv, env;
    struct strv name, directory; /* one item each */
    struct strv probe;           /* a command, or one item: the text of an HTTP request */
};

/* Returns a descriptor to send with JOB_SERVICE. */
int service_request_write(const struct service_request *request);
int service_request_read(int fd, struct service_request *request);

enum service_event {
    SERVICE_STARTED,
    SERVICE_READY,
    SERVICE_EXITED,       /* detail: a wait status */
    SERVICE_NO_DIRECTORY, /* detail: errno */
    SERVICE_NO_PROGRAM,   /* detail: errno */
    SERVICE_LATE,         /* detail: the last HTTP status or exit status that its check got, or 0 */
};

struct service_news {
    uint32_t event;
    int32_t detail;
};

/* A caller's `path` in the sandbox: absolute, from `directory`, or after "~" from the HOME in `env`. */
char *job_path(const char *path, const char *directory, const struct strv *env);
