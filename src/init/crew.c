#include "init/crew.h"

#include "base/clock.h"
#include "base/fd.h"
#include "init/spawn.h"

#include <sys/param.h>

#define FLUSH_PATIENCE (2 * SECOND)

int crew_add(struct crew *crew, struct message *message)
{
    if (message->fd_count != 2 || crew->count == JOB_MOST_SERVICES)
        return fail("a service is malformed");
    struct member *member = APPEND(crew->members, crew->count);
    if (service_request_read(message->fds[0], &member->request) < 0)
        return -1;
    scribe_init(&member->scribe, take_fd(&message->fds[1]), member->request.name.items[0]);
    return 0;
}

static bool is_probing(const struct crew *crew)
{
    return crew->ready < crew->started && !crew->paused_at;
}

static void report(struct crew *crew, size_t index, enum service_event event, int detail)
{
    struct service_news news = {event, detail};
    crew->has_failed |= event != SERVICE_STARTED && event != SERVICE_READY && crew->ready < crew->count;
    message_send_body(crew->channel, JOB_SERVICE_NEWS, (int32_t)index, &news, sizeof news);
}

static void start_next(struct crew *crew)
{
    size_t index = crew->started;
    struct member *member = &crew->members[index];
    const struct service_request *request = &member->request;
    AUTO_CLOSE int directory = open(request->directory.items[0], O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0) {
        report(crew, index, SERVICE_NO_DIRECTORY, errno);
        return;
    }
    AUTO_CLOSE int output = scribe_open(&member->scribe);
    pid_t pid = output < 0 ? -1
                           : spawn(&(struct program){.argv = request->argv.items,
                                                     .env = request->env.items,
                                                     .directory = request->directory.items[0],
                                                     .streams = {STDIN_FILENO, output, output},
                                                     .own_session = true});
    if (pid < 0 || errno) {
        report(crew, index, SERVICE_NO_PROGRAM, errno);
        return;
    }
    member->pid = pid;
    crew->started++;
    crew->late_at = clock_now() + request->settings.timeout;
    probe_start(&crew->probe, request);
    report(crew, index, SERVICE_STARTED, 0);
}

size_t crew_watch(const struct crew *crew, struct pollfd *watch)
{
    watch[0] = is_probing(crew) ? probe_watch(&crew->probe) : (struct pollfd){.fd = -1};
    for (size_t i = 0; i < crew->count; i++)
        watch[1 + i] = scribe_watch(&crew->members[i].scribe);
    return 1 + crew->count;
}

uint64_t crew_deadline(const struct crew *crew)
{
    if (crew->paused_at || crew->ready == crew->count)
        return NEVER;
    return is_probing(crew) ? MIN(crew->late_at, probe_deadline(&crew->probe)) : 0;
}

void crew_advance(struct crew *crew, const struct pollfd *watch)
{
    for (size_t i = 0; i < crew->count; i++)
        if (watch[1 + i].revents)
            scribe_advance(&crew->members[i].scribe);
    if (crew->paused_at || crew->has_failed || crew->ready == crew->count)
        return;
    if (!is_probing(crew)) {
        start_next(crew);
        return;
    }
    probe_advance(&crew->probe, watch[0].revents);
    if (crew->probe.has_passed)
        report(crew, crew->ready++, SERVICE_READY, 0);
    else if (clock_now() >= crew->late_at)
        report(crew, crew->ready, SERVICE_LATE, crew->probe.last);
}

void crew_on_exit(struct crew *crew, pid_t pid, int status)
{
    if (crew->ready < crew->started)
        probe_on_exit(&crew->probe, pid, status);
    for (size_t i = 0; i < crew->started && !crew->has_failed; i++) {
        if (crew->members[i].pid != pid)
            continue;
        crew->members[i].pid = 0;
        if (status == 0 && crew->members[i].request.settings.probe == PROBE_EXIT)
            crew->probe.has_passed = true;
        else
            report(crew, i, SERVICE_EXITED, status);
    }
}

void crew_pause(struct crew *crew, bool paused)
{
    uint64_t now = clock_now();
    crew->late_at += crew->paused_at ? now - crew->paused_at : 0;
    crew->paused_at = paused ? now : 0;
}

bool crew_is_ready(const struct crew *crew)
{
    return crew->ready == crew->count && !crew->has_failed;
}

void crew_flush(struct crew *crew)
{
    uint64_t deadline = clock_now() + FLUSH_PATIENCE;
    for (size_t i = 0; i < crew->count; i++) {
        scribe_flush(&crew->members[i].scribe, deadline);
        scribe_close(&crew->members[i].scribe);
    }
}

void crew_forget(struct crew *crew)
{
    if (crew->ready < crew->started)
        close_fd(&crew->probe.socket);
    for (size_t i = 0; i < crew->count; i++)
        scribe_close(&crew->members[i].scribe);
    crew->count = crew->started = crew->ready = 0;
}
