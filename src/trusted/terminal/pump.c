#include "trusted/terminal/pump.h"

#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/fd.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <termios.h>

enum {
    CHUNK = 65536,
    STACK = 512 << 10,
    EXACT_BYTES = 1 << 20, /* a command that reads more than this from a pipe is fed in bulk */
};

static int start_thread(pthread_t *thread, void *(*body)(void *), void *pump)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK);
    errno = pthread_create(thread, &attributes, body, pump);
    pthread_attr_destroy(&attributes);
    return errno ? -1 : 0;
}

static void drop_carriage_returns(struct buf *text)
{
    size_t kept = 0;
    for (size_t i = 0; i < text->length; i++)
        if (text->data[i] != '\r' || text->data[i + 1] != '\n')
            text->data[kept++] = text->data[i];
    buf_resize(text, kept);
}

static int deliver(struct output_pump *pump, const char *bytes, size_t length)
{
    AUTO_BUF struct buf safe = {0};
    if (pump->filtered) {
        escape_filter_feed(&pump->filter, bytes, length, &safe);
        pump->is_on_alternate_screen = escape_filter_is_on_alternate_screen(&pump->filter);
        if (pump->plain_newlines)
            drop_carriage_returns(&safe);
    }
    pump->mid_line = bytes[length - 1] != '\n';
    return write_all(pump->to, pump->filtered ? safe.data : bytes, pump->filtered ? safe.length : length);
}

/* Without a limit on output, only so much of each stream is kept. */
#define MAX_KEPT ((uint64_t)256 << 20)

static int keep(struct output_pump *pump, const char *bytes, size_t length)
{
    struct output_account *account = pump->account;
    size_t part = account->limit == UINT64_MAX ? MIN(length, MAX_KEPT - pump->kept) : length;
    pthread_mutex_lock(&account->keeping);
    if (account->directory >= 0 && pump->kept_name && part) {
        if (pump->kept_fd < 0) {
            pump->kept_fd =
                openat(account->directory, pump->kept_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
            hasher_start(&pump->hasher);
        }
        if (pump->kept_fd >= 0 && write_all(pump->kept_fd, bytes, part) == 0) {
            hasher_add(&pump->hasher, bytes, part);
            pump->kept += part;
        } else {
            pump->keep_error = errno;
            if (pump->kept_fd >= 0 && ftruncate(pump->kept_fd, (off_t)pump->kept) < 0)
                pump->keep_error = errno;
        }
    }
    pump->seen += length;
    pthread_mutex_unlock(&account->keeping);
    return pump->keep_error ? -1 : 0;
}

/* Returns whether to go on. */
static bool take_output(struct output_pump *pump, const char *bytes, size_t length)
{
    struct output_account *account = pump->account;
    uint64_t before = atomic_fetch_add(&account->bytes, length);
    size_t allowed = MIN(length, account->limit - MIN(before, account->limit));
    if (allowed < length) { /* the supervisor must hear even if the write below never returns */
        pump->was_limited = true;
        eventfd_write(pump->finished, 1);
    }
    if (allowed && keep(pump, bytes, allowed) < 0)
        return false;
    pump->writing = true;
    bool delivered = !allowed || pump->to < 0 || deliver(pump, bytes, allowed) == 0 || pump->filtered;
    if (!delivered && errno != EPIPE)
        pump->error = errno;
    if (!pump->is_background)
        account->last_at = clock_now();
    pump->writing = false;
    return delivered;
}

static void finish_output(struct output_pump *pump)
{
    /* Closing a pipe passes a reader's departure on as SIGPIPE. A terminal's master is still in use. */
    if (!pump->filtered)
        close_fd(&pump->from);
    int finished = pump->finished; /* a pump that is done may be freed */
    pump->state = PUMP_DONE;
    eventfd_write(finished, 1);
}

/* Returns false if the pump is to stop instead. */
static bool await_output(const struct output_pump *pump)
{
    struct pollfd watch[] = {{.fd = pump->from, .events = POLLIN},
                             {.fd = pump->stop ? *pump->stop : -1, .events = POLLIN}};
    poll(watch, COUNT(watch), -1);
    return watch[0].revents || !watch[1].revents;
}

static void *pump_output(void *context)
{
    struct output_pump *pump = context;
    char chunk[CHUNK];
    while (!pump->is_cut) {
        ssize_t got = read(pump->from, chunk, sizeof chunk);
        if (got < 0 && (errno == EINTR || errno == EAGAIN) && await_output(pump))
            continue;
        if (got <= 0 || !take_output(pump, chunk, (size_t)got))
            break;
    }
    finish_output(pump);
    return NULL;
}

void output_pump_wake(struct output_pump *pump, short events)
{
    pthread_t thread;
    pump->state = PUMP_RUNNING;
    if (!(events & POLLIN)) {
        finish_output(pump);
    } else if (start_thread(&thread, pump_output, pump) == 0) {
        pthread_detach(thread);
    } else {
        pump->error = errno;
        finish_output(pump);
    }
}

int output_pump_check(const struct output_pump *pump)
{
    errno = pump->error ? pump->error : pump->keep_error;
    return errno ? fail_errno("cannot %s the command's output", pump->error ? "write" : "keep") : 0;
}

void output_pump_seal(struct output_pump *pump, json_t *files)
{
    if (!pump->account)
        return;
    pthread_mutex_lock(&pump->account->keeping);
    if (pump->kept_fd >= 0)
        json_object_set_new(files, pump->kept_name,
                            json_pack("{s:I, s:I, s:s}", "bytes", (json_int_t)pump->seen, "kept",
                                      (json_int_t)pump->kept, "digest", hasher_finish(&pump->hasher).text));
    close_fd(&pump->kept_fd);
    pump->kept_name = NULL;
    pthread_mutex_unlock(&pump->account->keeping);
}

/* Returns false if the pump is to stop instead. */
static bool await(const struct input_pump *pump, int fd, short events)
{
    struct pollfd watch[] = {{.fd = fd, .events = events}, {.fd = pump->stop, .events = POLLIN}};
    return TEMP_FAILURE_RETRY(poll(watch, COUNT(watch), -1)) > 0 && !watch[1].revents;
}

static size_t count_unread(const struct input_pump *pump)
{
    int count = 0;
    return pump->unread >= 0 && ioctl(pump->unread, FIONREAD, &count) == 0 ? (size_t)count : 0;
}

/* Ctrl-Z as a plain key, and as the two extended keyboard protocols send it. */
static bool has_suspend_key(const char *bytes, size_t length)
{
    return memchr(bytes, '\032', length) || memmem(bytes, length, "\033[122;", 6) ||
           memmem(bytes, length, ";122~", 5);
}

/* Returns how many bytes it took from the user's stream and did not pass on. */
static size_t copy_input(struct input_pump *pump)
{
    char chunk[CHUNK];
    while (await(pump, pump->from, POLLIN)) {
        ssize_t got = read(pump->from, chunk, sizeof chunk);
        if (got < 0 && (errno == EINTR || errno == EAGAIN))
            continue;
        if (got <= 0)
            break;
        pump->has_carried = true;
        if (pump->unread < 0 && has_suspend_key(chunk, (size_t)got))
            pump->suspend_key_at = clock_now();
        struct termios modes;
        pump->interrupted = pump->unread < 0 && tcgetattr(pump->to, &modes) == 0 && (modes.c_lflag & ISIG) &&
                            (cc_t)chunk[got - 1] == modes.c_cc[VINTR];
        for (ssize_t done = 0; done < got;) {
            ssize_t wrote = write(pump->to, chunk + done, (size_t)(got - done));
            if (wrote < 0 && (errno != EAGAIN || !await(pump, pump->to, POLLOUT)))
                return (size_t)(got - done);
            done += wrote < 0 ? 0 : wrote;
        }
    }
    return 0;
}

/*
 * What is read from a pipe cannot be put back. So its contents are lent with tee, and consumed only once
 * the sandbox has read them. The inner pipe has one slot, which makes "writable" mean "empty".
 * Returns whether to go on in bulk.
 */
static bool lend_input(struct input_pump *pump)
{
    char chunk[CHUNK];
    if (fcntl(pump->to, F_SETPIPE_SZ, 1) < 0)
        return true;
    for (size_t total = 0; total < EXACT_BYTES;) {
        ssize_t lent =
            await(pump, pump->from, POLLIN) ? tee(pump->from, pump->to, CHUNK, SPLICE_F_NONBLOCK) : 0;
        if (lent == 0 || (lent < 0 && errno != EAGAIN))
            return lent < 0;
        if (lent > 0)
            pump->has_carried = true;
        bool going_on = await(pump, pump->to, POLLOUT);
        size_t unread = going_on ? 0 : count_unread(pump);
        if (lent > 0 && (size_t)lent > unread && read(pump->from, chunk, (size_t)lent - unread) < 0)
            return false;
        if (!going_on)
            return false;
        total += lent > 0 ? (size_t)lent : 0;
    }
    fcntl(pump->to, F_SETPIPE_SZ, CHUNK);
    return true;
}

static void *pump_input(void *context)
{
    struct input_pump *pump = context;
    struct stat status = {0};
    fstat(pump->from, &status);
    off_t start = S_ISREG(status.st_mode) ? lseek(pump->from, 0, SEEK_CUR) : -1;
    size_t undelivered = !S_ISFIFO(status.st_mode) || lend_input(pump) ? copy_input(pump) : 0;
    if (pump->unread < 0)
        return NULL;
    close_fd(&pump->to);
    if (start >= 0) {
        await(pump, -1, 0);
        off_t position = lseek(pump->from, 0, SEEK_CUR) - (off_t)(undelivered + count_unread(pump));
        lseek(pump->from, position < start ? start : position, SEEK_SET);
    }
    return NULL;
}

int input_pump_start(struct input_pump *pump)
{
    pump->stop = eventfd(0, EFD_CLOEXEC);
    if (pump->stop < 0 || fcntl(pump->to, F_SETFL, O_NONBLOCK) < 0 ||
        start_thread(&pump->thread, pump_input, pump) < 0)
        return fail_errno("cannot pass on the standard input");
    pump->running = true;
    return 0;
}

void input_pump_stop(struct input_pump *pump)
{
    if (!pump->running)
        return;
    pump->running = false;
    eventfd_write(pump->stop, 1);
    /* It can be stuck in a read, if another reader took the bytes that woke it. */
    uint64_t timeout = clock_wall() + 500 * MILLISECOND;
    struct timespec until = {(time_t)(timeout / SECOND), (long)(timeout % SECOND)};
    if (pthread_timedjoin_np(pump->thread, NULL, &until) == 0)
        close_fd(&pump->stop);
    else
        pthread_detach(pump->thread);
}
