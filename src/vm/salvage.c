/* The helper has read hostile bytes, so nothing that it says is believed without a check. */
#include "vm/salvage.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "disk/protocol.h"

#include <poll.h>
#include <stdio.h>

#define LEAST_MEMORY ((uint64_t)512 << 20)
#define MOST_MEMORY ((uint64_t)4 << 30)
#define LEAST_SECONDS 30
#define BYTES_PER_SECOND ((uint64_t)4 << 20) /* of a disk that holds nothing but names and inodes */
#define WAITING_FACTOR 4                     /* the time that may pass, against the processor's */
#define LONGEST_LOSS 256

/* Unlike fchmod, it takes an O_PATH descriptor. */
static int change_mode(int fd, mode_t mode)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return chmod(path, mode & ALLPERMS);
}

/* Opens a part for reading, whatever its mode. */
static int open_part(int part)
{
    struct stat status;
    int fd = open_directory(part, ".");
    if (fd >= 0 || errno != EACCES)
        return fd;
    if (fstat(part, &status) < 0 || change_mode(part, status.st_mode | S_IRWXU) < 0)
        return -1;
    AUTO_CLOSE int unlocked = open_directory(part, ".");
    return change_mode(part, status.st_mode) < 0 ? -1 : take_fd(&unlocked);
}

static int clear_spare(int part)
{
    struct stat status;
    if (fstatat(part, DISK_SPARE, &status, AT_SYMLINK_NOFOLLOW) < 0 && errno == ENOENT)
        return 0;
    if (fstat(part, &status) < 0 || fchmod(part, (status.st_mode & ALLPERMS) | S_IRWXU) < 0)
        return -1;
    int result = remove_tree(part, DISK_SPARE);
    return fchmod(part, status.st_mode & ALLPERMS) < 0 ? -1 : result;
}

/* Landlock lets the helper open a directory for reading only in a part, but lets it have O_PATH anywhere. */
static int unlock(const struct message *message)
{
    errno = EINVAL;
    if (message->fd_count != 1 || fcntl(message->fds[0], F_GETFL) & O_PATH ||
        !is_entry_name(message->body, message->length))
        return -1;
    struct stat status;
    AUTO_CLOSE int dir = open_beneath(message->fds[0], message->body, O_PATH | O_DIRECTORY);
    return dir < 0 || fstat(dir, &status) < 0 ? -1 : change_mode(dir, status.st_mode | S_IRWXU);
}

static bool await(int channel, uint64_t deadline)
{
    struct pollfd wanted = {.fd = channel, .events = POLLIN};
    while (clock_now() < deadline)
        if (poll(&wanted, 1, clock_timeout_ms(deadline)) > 0)
            return true;
    return false;
}

static void add_loss(struct strv *losses, const struct message *message)
{
    AUTO_BUF struct buf line = {0};
    text_add_visible(&line, message->body, message->length < LONGEST_LOSS ? message->length : LONGEST_LOSS,
                     0);
    strv_add(losses, buf_text(&line));
}

static int attend(int channel, const struct disk_request *request, struct strv *losses)
{
    AUTO_MESSAGE struct message first = {0};
    if (message_send_body(channel, DISK_REQUEST, 0, request, sizeof *request) < 0)
        return fail_errno("cannot instruct " DISK_PROGRAM);
    if (message_expect(channel, DISK_CONFINED, 0, &first) < 0)
        return fail_context("cannot start " DISK_PROGRAM);
    if (fcntl(channel, F_SETFL, O_NONBLOCK) < 0)
        return fail_errno("cannot hear from " DISK_PROGRAM);

    uint64_t deadline = clock_now() + request->most_seconds * WAITING_FACTOR * SECOND;
    for (int told = 0; await(channel, deadline);) {
        AUTO_MESSAGE struct message message = {0};
        if (message_receive(channel, &message) < 0)
            break;
        if (message.type == MESSAGE_ERROR)
            return message_adopt_error(&message);
        if (message.type == DISK_DONE) {
            if (message.value > told)
                strv_take(losses, xformat("and %d more", message.value - told));
            return 0;
        }
        if (message.type == DISK_LOSS && told++ < DISK_MOST_LOSSES)
            add_loss(losses, &message);
        else if (message.type != DISK_UNLOCK ||
                 message_send(channel, DISK_UNLOCKED, unlock(&message) < 0 ? errno : 0) < 0)
            break;
    }
    strv_add(losses, "the rest of the guest's disk is unread: " DISK_PROGRAM
                     " crashed, or ran out of time or memory");
    return 0;
}

static int make_request(const struct salvage *salvage, struct disk_request *request)
{
    struct stat status;
    if (fstat(salvage->disk, &status) < 0)
        return fail_errno("cannot examine the guest's disk");
    uint64_t allocated = (uint64_t)status.st_blocks * 512, memory = LEAST_MEMORY + 4 * allocated;
    *request = (struct disk_request){
        .most_bytes = salvage->most_bytes,
        .most_memory = memory < MOST_MEMORY ? memory : MOST_MEMORY,
        .most_seconds = LEAST_SECONDS + allocated / BYTES_PER_SECOND,
        .owner = salvage->owner,
        .count = (uint32_t)salvage->count,
    };
    for (size_t i = 0; i < salvage->count; i++) {
        const struct salvage_part *part = &salvage->parts[i];
        if (i >= DISK_MOST_PARTS || strlen(part->name) >= sizeof request->parts[i].name)
            return fail("the guest's disk cannot have the part %s", part->name);
        request->parts[i].mode = part->mode;
        memcpy(request->parts[i].name, part->name, strlen(part->name));
    }
    return 0;
}

/* `fds` are the helper's, except for its channel. */
static int send_helper(const struct disk_request *request, int *fds, struct strv *losses)
{
    int ends[2];
    if (message_pair(ends) < 0)
        return fail_errno("cannot start " DISK_PROGRAM);
    AUTO_CLOSE int channel = ends[0];
    AUTO_FREE char *program = shipped_file(DISK_PROGRAM);
    fds[DISK_FD_CHANNEL] = ends[1];
    struct spawn spawn = {.program = program,
                          .argv = (char *[]){DISK_PROGRAM, NULL},
                          .envp = (char *[]){NULL},
                          .fds = fds,
                          .fd_count = DISK_FD_FIRST_PART + request->count,
                          .own_session = true};
    struct process helper = {0};
    int result = process_spawn(&helper, &spawn);
    close(ends[1]);
    if (result < 0)
        return -1;
    result = attend(channel, request, losses);
    process_kill_and_wait(&helper);
    return result;
}

int salvage_disk(const struct salvage *salvage, struct strv *losses)
{
    struct disk_request request;
    if (make_request(salvage, &request) < 0)
        return -1;
    int fds[DISK_FD_FIRST_PART + DISK_MOST_PARTS] = {-1, salvage->disk, -1};
    int *parts = fds + DISK_FD_FIRST_PART, result = 0;
    size_t opened = 0;
    for (; opened < salvage->count && result == 0; opened++)
        if ((parts[opened] = open_part(salvage->parts[opened].to)) < 0 || clear_spare(parts[opened]) < 0)
            result = fail_errno("cannot open the directory for %s", salvage->parts[opened].name);
    if (result == 0)
        result = send_helper(&request, fds, losses);
    for (size_t i = 0; i < opened; i++) {
        if (parts[i] >= 0 && clear_spare(parts[i]) < 0 && result == 0)
            result = fail_errno("cannot remove an unfinished file from %s", salvage->parts[i].name);
        close_fd(&parts[i]);
    }
    return result < 0 ? fail_context("cannot take the changes off the guest's disk") : 0;
}
