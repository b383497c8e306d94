#include "trusted/checkpoint/live_run.h"

#include "common/base/dir.h"
#include "trusted/control/run_client.h"
#include "trusted/finalize/finalize.h"
#include "trusted/workspace/stage.h"

#include <poll.h>

/* A guest may have to boot first, or to write out all that it has cached. */
#define TIMEOUT (300 * SECOND)

int live_run_lock(struct record *record, const struct state *state)
{
    if (record_lock(record) < 0 || record_reread(record, state) < 0)
        return -1;
    if (record_is_over(record))
        return finalize_fully(record, state);
    return record->outcome == OUTCOME_QUEUED ? fail("run %s is still waiting for its turn", record->id.text)
                                             : 1;
}

static bool is_suspended(const struct record *record, const struct state *state)
{
    char text[256];
    pid_t pid = 0;
    AUTO_CLOSE int note = live_open(state, &record->id);
    AUTO_FREE char *path =
        note >= 0 && live_supervisor(note, &pid) && pid ? xformat("/proc/%d/stat", pid) : NULL;
    return path && read_short_file(AT_FDCWD, path, text, sizeof text) > 0 &&
           after_prefix(strrchr(text, ')') ?: "", ") T");
}

/* Returns 1 with the answer, or 0 if the channel was closed without one. */
static int await_answer(int channel, const struct record *record, uint64_t deadline, uint32_t type,
                        struct message *answer)
{
    if (poll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, clock_timeout_ms(deadline)) <= 0)
        return fail("run %s does not answer", record->id.text);
    if (message_receive(channel, answer) < 0 || answer->type == MESSAGE_CLOSED)
        return 0;
    if (answer->type == MESSAGE_ERROR)
        return message_adopt_error(answer) < 0 ? fail_context("run %s", record->id.text) : -1;
    return answer->type == type ? 1 : fail("run %s sent a message that it has no right to", record->id.text);
}

/* Sends a request until the run answers it, and returns 1 with the channel; or until the run is over, and
 * returns 0. */
static int ask(struct record *record, const struct state *state, const struct message *request,
               uint32_t answer_type, int *channel)
{
    for (uint64_t deadline = clock_now() + TIMEOUT; !record_is_over(record);) {
        AUTO_MESSAGE struct message answer = {0};
        if (is_suspended(record, state)) {
            fail("run %s is suspended, and cannot answer", record->id.text);
            return fail_remedy("Let it go on, with 'fg' or 'bg'.");
        }
        *channel = run_socket_connect(record->dir);
        if (request->fd_count)
            lseek(request->fds[0], 0, SEEK_SET);
        int sent = *channel < 0 ? -1 : message_send_whole(*channel, request);
        int answered = sent < 0 ? 0 : await_answer(*channel, record, deadline, answer_type, &answer);
        if (answered > 0)
            return 1;
        close_fd(channel);
        if (answered < 0 || clock_now() > deadline)
            return answered < 0 ? -1 : fail("run %s does not answer", record->id.text);
        record_unlock(record); /* It is starting, or ending. */
        clock_sleep(2 * MILLISECOND);
        if (live_run_lock(record, state) < 0)
            return -1;
    }
    return 0;
}

int live_run_log(struct record *record, const struct state *state, const char *event, json_t *fields)
{
    json_auto_t *given = fields;
    AUTO_MESSAGE struct message request = {.type = RUN_LOG, .length = strlen(event)};
    AUTO_BUF struct buf text = {0};
    AUTO_CLOSE int channel = -1;
    if (!record_is_over(record)) {
        json_set_number(given, "user", getuid());
        json_add_line(&text, given);
        memcpy(request.body, event, request.length);
        request.fds[request.fd_count++] = message_attachment(text.data, text.length);
        int result = request.fds[0] < 0 ? fail_errno("cannot log it")
                                        : ask(record, state, &request, RUN_LOGGED, &channel);
        if (result != 0)
            return result < 0 ? -1 : 0;
    }
    json_object_del(given, "notice");
    return audit_log_action(record, event, TAKE(given));
}

int pause_begin(struct pause *pause, struct record *record, const struct state *state, unsigned parts,
                bool is_to_write)
{
    const struct backend *backend = backend_for_record(record);
    int is_live = ask(record, state, &(struct message){.type = JOB_FREEZE}, JOB_FROZEN, &pause->channel);
    /* The record may have been read before the sandbox was set up, and it says what was hidden from that. */
    if (is_live < 0 || (is_live && record_reread(record, state) < 0))
        return -1;
    pause->record = record;
    if (!is_live || !backend->copy_paused) {
        pause->written = open_directory(record->dir, ".");
        return pause->written < 0 ? fail_errno("cannot open run %s", record->id.text) : is_live;
    }
    pause->written =
        remove_tree(record->dir, STAGE_PAUSED) < 0 ? -1 : make_owned(record->dir, STAGE_PAUSED, (uid_t)-1);
    if (pause->written < 0)
        return fail_errno("cannot write in run %s", record->id.text);
    if (backend->copy_paused(record, parts, pause->written) < 0)
        return -1;
    if (!is_to_write)
        close_fd(&pause->channel);
    return 1;
}

int pause_write(const struct pause *pause, const struct buf *writes, size_t *count)
{
    int32_t error;
    AUTO_MESSAGE struct message answer = {0};
    AUTO_CLOSE int attachment = message_attachment(writes->data, writes->length);
    *count = 0;
    if (attachment < 0 || message_send_fds(pause->channel, JOB_WRITE, 0, &attachment, 1) < 0)
        return fail_errno("cannot reach its sandbox");
    int answered = await_answer(pause->channel, pause->record, clock_now() + TIMEOUT, JOB_WRITTEN, &answer);
    if (answered <= 0)
        return answered < 0 ? -1 : fail("its sandbox has ended");
    memcpy(&error, answer.body, sizeof error);
    *count = (uint32_t)answer.value;
    errno = error;
    return error ? fail_errno("its sandbox cannot write it") : 0;
}

int pause_merge_git(const struct pause *pause, enum git_merge *outcome)
{
    AUTO_MESSAGE struct message answer = {0};
    if (message_send(pause->channel, JOB_MERGE_GIT, 0) < 0)
        return fail_errno("cannot reach its sandbox");
    int answered =
        await_answer(pause->channel, pause->record, clock_now() + TIMEOUT, JOB_GIT_MERGED, &answer);
    if (answered <= 0)
        return answered < 0 ? -1 : fail("its sandbox has ended");
    *outcome = git_merge_of(answer.value);
    return 0;
}

void pause_end(struct pause *pause)
{
    close_fd(&pause->channel);
    close_fd(&pause->written);
    if (pause->record)
        remove_tree(pause->record->dir, STAGE_PAUSED);
    pause->record = NULL;
}
