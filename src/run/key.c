/* Fetching a model's key, on the host. No message here ever quotes one. */
#include "run/gateway.h"

#include "base/fd.h"
#include "base/path.h"

#include <ctype.h>

enum {
    LONGEST_KEY = 16384
};

static int from_command(const struct strv *command, struct buf *key)
{
    AUTO_FREE char *program = find_on_path(command->items[0]);
    if (!program)
        return fail("%s is not on PATH", command->items[0]);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot make a pipe");
    AUTO_CLOSE int output = ends[0];
    AUTO_CLOSE int its_output = ends[1];

    struct process child;
    struct spawn spawn = {.program = program,
                          .argv = command->items,
                          .envp = environ,
                          .fds = (int[]){-1, its_output, STDERR_FILENO},
                          .fd_count = 3};
    if (process_spawn(&child, &spawn) < 0)
        return -1;
    close_fd(&its_output);
    if (read_all(output, key, LONGEST_KEY) < 0) {
        fail_errno("cannot read what %s printed", program);
        process_kill_and_wait(&child);
        return -1;
    }
    int status = shell_status(process_wait(&child));
    return status ? fail("%s exited with status %d", program, status) : 0;
}

static int from_source(const struct key_source *source, struct buf *key)
{
    if (source->file)
        return read_file(AT_FDCWD, source->file, key, LONGEST_KEY) < 0
                   ? fail_errno("cannot read %s", source->file)
                   : 0;
    if (!source->env)
        return from_command(&source->command, key);
    if (!env_value(source->env)) {
        fail("%s is not set", source->env);
        return fail_remedy(
            "Export it. It stays with cordon's proxy; the agent only gets a token for this run.");
    }
    buf_puts(key, env_value(source->env));
    return 0;
}

static int tidy(struct buf *key)
{
    if (after_prefix(buf_text(key), "\xef\xbb\xbf"))
        buf_consume(key, 3);
    buf_consume(key, strspn(key->data, " \t\r\n"));
    while (key->length && isspace((unsigned char)key->data[key->length - 1]))
        buf_resize(key, key->length - 1);
    for (size_t i = 0; i < key->length; i++)
        if (!isgraph((unsigned char)key->data[i]))
            return fail("it has a space, a second line or a character that no key has");
    return key->length ? 0 : fail("it is empty");
}

char *key_fetch(const struct model *model)
{
    AUTO_BUF struct buf key = {0};
    if (from_source(&model->key, &key) == 0 && tidy(&key) == 0)
        return buf_take(&key);
    fail_context("no key for model '%s'", model->name);
    return NULL;
}
