/* The renames that apply a change, and that take it back. */
#include "gate/application.h"

#include "base/error.h"
#include "base/fd.h"

static int change_mode(int fd, mode_t mode)
{
    char by_descriptor[40];
    snprintf(by_descriptor, sizeof by_descriptor, "/proc/self/fd/%d", fd);
    return chmod(by_descriptor, mode);
}

/* A directory that its owner cannot write to is opened up for the length of one rename. */
struct opened {
    int fd;
    mode_t mode; /* to put back, or 0 */
};

static struct opened open_up(int dir, const char *name)
{
    struct stat status;
    struct opened opened = {.fd = open_beneath(dir, name, O_PATH | O_DIRECTORY)};
    if (opened.fd >= 0 && fstat(opened.fd, &status) == 0 && !(status.st_mode & S_IWUSR) &&
        change_mode(opened.fd, (status.st_mode & 07777) | S_IWUSR) == 0)
        opened.mode = status.st_mode;
    return opened;
}

static void close_again(struct opened *opened)
{
    if (opened->mode)
        change_mode(opened->fd, opened->mode & 07777);
    close_fd(&opened->fd);
}

static int move(const struct application *application, size_t index, const char *side, bool into_project)
{
    const char *name, *path = application->steps[index].change->path;
    AUTO_CLOSE int dir = open_parent(application->project, path, &name);
    struct slot staged = slot(side, index);
    int from_dir = into_project ? application->scratch : dir,
        to_dir = into_project ? dir : application->scratch;
    const char *from = into_project ? staged.text : name, *to = into_project ? name : staged.text;
    AUTO(close_again) struct opened parent = open_up(dir, "");
    AUTO(close_again) struct opened itself = open_up(from_dir, from);
    if (dir >= 0 && (renameat2(from_dir, from, to_dir, to, RENAME_NOREPLACE) == 0 ||
                     (errno == EINVAL && renameat(from_dir, from, to_dir, to) == 0)))
        return 0;
    return fail_errno("%s", path);
}

static int set_directory_mode(const struct application *application, const char *path, mode_t mode)
{
    struct stat status;
    AUTO_CLOSE int dir = open_beneath(application->project, path, O_PATH | O_DIRECTORY);
    if (dir < 0 || fstat(dir, &status) < 0 || change_mode(dir, (status.st_mode & 07000) | mode) < 0)
        return fail_errno("%s", path);
    return 0;
}

/* A directory that the sandbox opened up is opened first, and one that it closed is closed last. */
static int set_directory_modes(const struct application *application, bool at_last)
{
    for (size_t n = 0; n < application->count; n++) {
        const struct change *change = application->steps[at_last ? application->count - 1 - n : n].change;
        mode_t mode = at_last ? change->new.mode : change->old.mode | (change->new.mode & 0700);
        if ((at_last ? change->new.type == ENTRY_DIRECTORY : stays_directory(change)) &&
            set_directory_mode(application, change->path, mode) < 0)
            return -1;
    }
    return 0;
}

int moves_commit(const struct application *application)
{
    if (set_directory_modes(application, false) < 0)
        return -1;
    for (size_t i = application->count; i-- > 0;) {
        struct step *step = &application->steps[i];
        if (step->moves_out && move(application, i, "old", false) < 0)
            return -1;
        step->moved_out = step->moves_out;
    }
    for (size_t i = 0; i < application->count; i++) {
        struct step *step = &application->steps[i];
        if (step->moves_in && move(application, i, "new", true) < 0)
            return -1;
        step->moved_in = step->moves_in;
    }
    return set_directory_modes(application, true);
}

bool moves_roll_back(const struct application *application)
{
    bool whole = true;
    for (const struct step *step = application->steps; step < application->steps + application->count; step++)
        if (step->change->new.type == ENTRY_DIRECTORY && (step->moved_in || stays_directory(step->change)))
            set_directory_mode(application, step->change->path, step->change->new.mode | 0700);
    for (size_t i = application->count; i-- > 0;)
        whole &= !application->steps[i].moved_in || move(application, i, "new", false) == 0;
    for (size_t i = 0; i < application->count; i++)
        whole &= !application->steps[i].moved_out || move(application, i, "old", true) == 0;
    for (size_t i = application->count; i-- > 0;) {
        const struct change *change = application->steps[i].change;
        if (stays_directory(change))
            set_directory_mode(application, change->path, change->old.mode);
    }
    return whole;
}
