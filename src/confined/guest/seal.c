#include "confined/guest/seal.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/protocol/disk_seal.h"
#include "confined/guest/guest.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/xattr.h>

#define CHUNK ((size_t)64 << 10)
#define FILEID_INO32_GEN 1 /* ext4's kind of file handle */

static struct {
    int disk, device;
    struct seal_row *table;
    struct inode_note {
        _Atomic uint64_t stamp; /* when it was last sealed */
        _Atomic uint64_t seal_count;
    } * notes;
    uint64_t began;
    _Atomic bool is_stopped;
} sealing;

/*
 * The kernel refuses a read lease with EAGAIN while the file is open or mapped for writing. Only after that
 * check does it find that leases are turned off, as they are here: one that was granted, however briefly,
 * would fail another's open with O_NONBLOCK.
 */
static bool has_writer(int fd)
{
    if (fcntl(fd, F_SETLEASE, F_RDLCK) < 0)
        return errno != EINVAL;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return false;
}

static int check_writers_show(void)
{
    static const char path[] = GUEST_DISK "/probe";
    AUTO_CLOSE int writer = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    AUTO_CLOSE int reader = open(path, O_RDONLY | O_CLOEXEC);
    bool shows = has_writer(reader);
    close_fd(&writer);
    if (unlink(path) < 0 || !shows || has_writer(reader))
        return fail("this kernel does not show which files are being written");
    return 0;
}

int seal_open(void)
{
    sealing.disk = open_directory(AT_FDCWD, GUEST_DISK);
    sealing.device = open(guest_drive(DRIVE_DISK), O_RDWR | O_CLOEXEC);
    sealing.table =
        mmap(NULL, SEAL_TABLE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, sealing.device, FILE_SYSTEM_BYTES);
    sealing.notes = mmap(NULL, SEAL_ROWS * sizeof *sealing.notes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (sealing.table == MAP_FAILED || sealing.notes == MAP_FAILED ||
        madvise(sealing.table, SEAL_TABLE_BYTES, MADV_RANDOM) < 0 ||
        write_setting(AT_FDCWD, "/proc/sys/fs/leases-enable", "0") < 0)
        return fail_errno("cannot prepare the disk's seals");
    madvise(sealing.notes, SEAL_ROWS * sizeof *sealing.notes, MADV_NOHUGEPAGE);
    sealing.table[0].seals[0] = 0; /* so that the saved guest has this page at hand */
    return check_writers_show();
}

/* The time that a file would be given now. */
static uint64_t file_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return nanoseconds(now);
}

/* A fast guest makes its first files within one tick of that clock, so the next is awaited. */
void seal_after_copy(void)
{
    sealing.began = clock_wall();
    while (file_clock() <= sealing.began)
        clock_sleep(MILLISECOND);
}

static uint64_t stamp_of(const struct stat *status)
{
    return seal_mix(nanoseconds(status->st_ctim)) + (uint64_t)status->st_size;
}

bool seal_is_current(const struct stat *status)
{
    return status->st_ino < SEAL_ROWS && sealing.notes[status->st_ino].stamp == stamp_of(status);
}

static int open_inode(struct seal_hint hint, int flags)
{
    struct {
        unsigned length;
        int type;
        uint32_t inode, generation;
    } handle = {2 * sizeof(uint32_t), FILEID_INO32_GEN, hint.inode, hint.generation};
    return open_by_handle_at(sealing.disk, (struct file_handle *)&handle, flags | O_CLOEXEC);
}

static uint64_t birth_of(int fd)
{
    struct statx status = {0};
    statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &status);
    return (uint64_t)status.stx_btime.tv_sec * SECOND + status.stx_btime.tv_nsec;
}

static bool is_copied_up(int fd)
{
    return fgetxattr(fd, "trusted.overlay.origin", NULL, 0) >= 0;
}

/*
 * In the middle of an open that creates or truncates it, a file is empty and has no writer yet. So an empty
 * one counts once a writer has closed it, or it has long been left alone. The overlay's own close, after a
 * copy-up, shows by the original's time. And the clock must have moved on, or the next write would keep the
 * file's time.
 */
static bool is_meant_to_be_empty(int fd, const struct stat *status, bool was_closed)
{
    uint64_t changed = nanoseconds(status->st_ctim), now = file_clock();
    if (changed + QUIET_TIME <= now)
        return true;
    return was_closed && changed < now && !(is_copied_up(fd) && nanoseconds(status->st_mtim) < birth_of(fd));
}

/*
 * A log stays open for as long as its program runs, so it is sealed when its writer pauses. That is safe only
 * for a file that the run made, since a half-written log then replaces no earlier file.
 */
static bool is_quiet_log(int fd, const struct stat *status)
{
    return status->st_size > 0 && nanoseconds(status->st_ctim) + QUIET_TIME <= file_clock() &&
           !is_copied_up(fd) && birth_of(fd) > sealing.began;
}

static bool is_unchanged(int fd, const struct stat *before)
{
    struct stat now;
    return fstat(fd, &now) == 0 && now.st_nlink && stamp_of(&now) == stamp_of(before);
}

/* It gives up as soon as the file changes. */
static bool sum_file(int fd, const struct stat *status, uint64_t *sum)
{
    uint64_t words[CHUNK / sizeof(uint64_t)], size = (uint64_t)status->st_size;
    bool has_holes = size > CHUNK && (uint64_t)status->st_blocks * 512 < size;
    for (uint64_t at = 0; at < size; at += CHUNK) {
        off_t data = has_holes ? lseek(fd, (off_t)at, SEEK_DATA) : (off_t)at;
        if (data < 0 || (uint64_t)data >= size)
            return data < 0 && errno == ENXIO;
        at = (uint64_t)data / SEAL_BLOCK * SEAL_BLOCK;
        size_t length = MIN(CHUNK, size - at);
        if (read_exactly_at(fd, words, length, at) < 0 || (at && !is_unchanged(fd, status)))
            return false;
        *sum += seal_sum(words, length, at);
    }
    return true;
}

static void record(const struct stat *status, uint64_t seal)
{
    struct inode_note *note = &sealing.notes[status->st_ino];
    struct seal_row *row = &sealing.table[status->st_ino];
    note->stamp = stamp_of(status);
    FOR_EACH (known, row->seals)
        if (*known == seal)
            return;
    row->seals[note->seal_count++ % SEALS_PER_INODE] = seal;
}

enum seal_result seal_file(struct seal_hint hint, uint64_t max_bytes)
{
    /* Opening a FIFO in earnest would wake whoever waits at its other end. */
    struct stat status;
    AUTO_CLOSE int path = hint.inode && hint.inode < SEAL_ROWS ? open_inode(hint, O_PATH) : -1;
    if (path < 0 || fstat(path, &status) < 0 || !S_ISREG(status.st_mode) || !status.st_nlink)
        return SEAL_SETTLED;
    if ((uint64_t)status.st_size > max_bytes)
        return SEAL_TOO_LARGE;
    /* `path` keeps the number from going to another file. */
    AUTO_CLOSE int fd = open_inode(hint, O_RDONLY | O_NONBLOCK);
    uint32_t generation = hint.generation;
    if (fd < 0 || (!generation && ioctl(fd, FS_IOC_GETVERSION, &generation) < 0))
        return SEAL_BUSY;
    if (status.st_size == 0 && !is_meant_to_be_empty(fd, &status, hint.was_closed))
        return has_writer(fd) ? SEAL_BUSY : seal_is_current(&status) ? SEAL_SETTLED : SEAL_JUST_EMPTIED;

    /* A writer that comes and goes between the two looks for one moves the file's time. */
    uint64_t sum = 0;
    bool is_log = is_quiet_log(fd, &status);
    if ((!is_log && has_writer(fd)) || !sum_file(fd, &status, &sum) || (!is_log && has_writer(fd)) ||
        !is_unchanged(fd, &status))
        return SEAL_BUSY;
    if (!sealing.is_stopped)
        record(&status, seal_make(sum, generation, (uint64_t)status.st_size, status.st_mtim));
    return SEAL_SETTLED;
}

void seal_flush(void)
{
    sync_file_range(sealing.device, FILE_SYSTEM_BYTES, SEAL_TABLE_BYTES,
                    SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
}

void seal_stop(void)
{
    sealing.is_stopped = true;
}

void seal_mark_written_out(void)
{
    sealing.table[0].seals[0] = SEAL_WRITTEN_OUT;
    seal_flush();
}
