/*
 * A call: one thing that a caller outside asks of a live sandbox, over the run's socket. The commands `exec`,
 * `cp`, `close` and `mcp` make calls, and so does python/cordon/_wire.py, which must change with this file.
 *
 * The caller sends one RUN_CALL, whose value is CALL_PROTOCOL. Its first descriptor is a file of fields,
 * each NAME=VALUE and a NUL, then one more NUL, and then any input. The others are pipes: none, or stdout and
 * stderr, or stdin and those. A caller with a terminal sends a struct job_settings as the body, which says
 * instead what the pipes are; it then hears init's messages about that terminal too.
 *
 * The last message is CALL_ENDED. By then a command's output is all in the pipes. If the caller goes away
 * before that, its command is killed.
 */
#pragma once

#include "common/base/error.h"
#include "common/protocol/init.h"

#define CALL_PROTOCOL 1
/* So much input may come with the fields, where hooks and the human can read it. */
#define CALL_MAX_INPUT (256 << 10)

/* The values of the field "tool". The role's tool rules know all but the last by these names. */
#define TOOL_EXEC "exec"
#define TOOL_READ_FILE "read_file"
#define TOOL_WRITE_FILE "write_file"
#define TOOL_DIFF "diff" /* is only judged: the caller makes the patch */
#define TOOL_CLOSE "close"

struct call {
    char *tool;
    struct strv words;  /* a program and its arguments, a line for the shell, or as for enum job_kind */
    struct strv env;    /* NAME=VALUE */
    char *cwd;          /* or NULL */
    uint64_t timeout;   /* 0 for none */
    uint64_t max_bytes; /* of a file that is read, or 0 for any; of one that is written, its exact size */
    uint64_t is_line, is_tree, in_background;
    struct buf input;
};

#define AUTO_CALL AUTO(call_free)

void call_free(struct call *call);
/* Returns the descriptor to send. Input that is longer than CALL_MAX_INPUT is left for the caller to stream.
 */
int call_write(const struct call *call);
int call_read(int fd, struct call *call);
enum job_kind call_job_kind(const struct call *call);

enum call_end {
    CALL_EXITED,
    CALL_TIMED_OUT,
    CALL_IN_BACKGROUND,
    /* The rest have a `why`. */
    CALL_REFUSED,
    CALL_FAILED,    /* it could not be done. The sandbox goes on */
    CALL_CUT_SHORT, /* the sandbox has ended */
};

/* The body of CALL_ENDED. */
struct call_result {
    uint32_t end;
    int32_t exit_code;    /* as a shell would give it */
    int32_t launch_error; /* errno, if the program could not be executed */
    uint32_t number;      /* of a command, as `log --exec` takes it */
    uint64_t sent;        /* how many bytes of files to expect */
    char limit[24];       /* the name of the one that ended the run, or empty */
    struct error why;
};
