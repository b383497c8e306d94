/*
 * Applying a changeset, which is the one way that a sandbox's bytes reach the project.
 *
 * Every path is opened from the project's descriptor, and no link is followed. First each path is checked
 * against what the run started from. Then the new files are written into a scratch directory in the project.
 * Only then does anything change, by renames alone: the old entries out, children first, and the new ones in,
 * parents first. If a rename fails, those before it are reversed.
 */
#include "gate/review.h"

#include "base/dir.h"
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"

#include <signal.h>
#include <stdio.h>
#include <sys/file.h>

enum {
    MOST_CONFLICTS_SHOWN = 6
};

struct step {
    const struct change *change;
    bool moves_out, moves_in;
    bool moved_out, moved_in;
};

struct application {
    const struct changeset *set;
    int project, scratch;
    struct step *steps;
    size_t count;
    struct strv leaving, arriving; /* the paths that the changeset removes, and the directories it makes */
};

struct slot {
    char text[32];
};

static struct slot slot(const char *side, size_t index)
{
    struct slot name;
    snprintf(name.text, sizeof name.text, "%s-%zu", side, index);
    return name;
}

static bool stays_directory(const struct change *change)
{
    return change->old.type == ENTRY_DIRECTORY && change->new.type == ENTRY_DIRECTORY;
}

/* Whether a directory that is to go holds something that the changeset does not remove. */
static bool has_other_entries(const struct application *application, const char *path)
{
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int dir = open_beneath(application->project, path, O_RDONLY | O_DIRECTORY);
    if (dir < 0 || list_names(dir, &names) < 0)
        return true;
    STRV_FOR_EACH (name, &names) {
        AUTO_FREE char *inner = path_join(path, *name);
        if (!strv_sorted_contains(&application->leaving, inner))
            return true;
    }
    return false;
}

/* Adds a step if the change is still to be made. Returns why it cannot be, or NULL. */
static const char *plan_step(struct application *application, const struct change *change)
{
    const char *name;
    struct version current;
    AUTO_FREE char *parent = path_parent(change->path);
    AUTO_CLOSE int dir = open_parent(application->project, change->path, &name);
    if (dir < 0 && errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
        return "its directory cannot be opened";
    if (version_read(dir, name, -1, &current) < 0)
        return "it cannot be read";
    if (version_equal(&current, &change->new))
        return NULL;
    if (dir < 0 && !strv_sorted_contains(&application->arriving, parent))
        return "its directory is gone, or is now a link";
    if (change->stale)
        return "it changed in the project while the run went on";
    if (!version_equal(&current, &change->old))
        return current.type == ENTRY_NONE ? "it was removed since the run" : "it changed since the run";
    if (current.type == ENTRY_DIRECTORY && !stays_directory(change) &&
        has_other_entries(application, change->path))
        return "it has gained entries since the run";

    *APPEND(application->steps, application->count) = (struct step){
        .change = change,
        .moves_out = change->old.type != ENTRY_NONE && !stays_directory(change),
        .moves_in = change->new.type != ENTRY_NONE && !stays_directory(change),
    };
    return NULL;
}

static int plan(struct application *application, const struct run_id *id)
{
    CHANGESET_FOR_EACH (change, application->set) {
        if (!change->withheld && change->new.type == ENTRY_NONE)
            strv_add(&application->leaving, change->path);
        if (!change->withheld && change->new.type == ENTRY_DIRECTORY && !stays_directory(change))
            strv_add(&application->arriving, change->path);
    }
    strv_sort(&application->leaving);
    strv_sort(&application->arriving);

    AUTO_BUF struct buf list = {0};
    size_t conflicts = 0;
    bool stale = false;
    CHANGESET_FOR_EACH (change, application->set) {
        const char *problem = change->withheld ? NULL : plan_step(application, change);
        stale |= problem && change->stale;
        if (problem && conflicts++ < MOST_CONFLICTS_SHOWN) {
            buf_puts(&list, "\n  ");
            text_add_visible(&list, change->path, strlen(change->path), 0);
            buf_printf(&list, ": %s", problem);
        }
    }
    if (conflicts == 0)
        return 0;
    fail("nothing was applied, because %zu path%s in conflict with the project:%s%s", conflicts,
         conflicts == 1 ? " is" : "s are", list.data, conflicts > MOST_CONFLICTS_SHOWN ? "\n  ..." : "");
    if (stale)
        return fail_remedy(
            "cordon never merges. Pick from 'cordon diff %s' by hand: applied whole, that patch would "
            "reverse your own edits.",
            id->text);
    return fail_remedy(
        "cordon never merges. To merge by hand, take the patch: cordon diff %s > changes.patch", id->text);
}

/* A file keeps its owner, and a new one gets that of its directory. This matters when root applies. */
static void inherit_owner(const struct application *application, const char *path, const char *staged)
{
    struct stat status;
    AUTO_FREE char *nearest = xstrdup(path);
    for (;;) {
        AUTO_CLOSE int fd = open_beneath(application->project, nearest, O_PATH | O_NOFOLLOW);
        if (fd >= 0 && fstat(fd, &status) == 0)
            break;
        if (!*nearest)
            return;
        AUTO_FREE char *inner = nearest;
        nearest = path_parent(inner);
    }
    if (fchownat(application->scratch, staged, geteuid() == 0 ? status.st_uid : (uid_t)-1, status.st_gid,
                 AT_SYMLINK_NOFOLLOW) < 0)
        return; /* an ordinary user may not be in that group */
}

static int write_new(const struct application *application)
{
    for (size_t i = 0; i < application->count; i++) {
        const struct change *change = application->steps[i].change;
        if (!application->steps[i].moves_in)
            continue;
        if (changeset_extract(application->set, &change->new, application->scratch, slot("new", i).text) < 0)
            return fail_context("%s", change->path);
        inherit_owner(application, change->path, slot("new", i).text);
    }
    return 0;
}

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

static int commit(const struct application *application)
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

/* Returns whether the project is as it was. */
static bool roll_back(const struct application *application)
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

static int carry_out(struct application *application, const char *project, const struct run_id *id)
{
    AUTO_FREE char *name = xformat(".cordon-apply-%s", id->text);
    if (mkdirat(application->project, name, 0700) < 0) {
        fail_errno("nothing was applied: cannot make %s/%s", project, name);
        return errno != EEXIST
                   ? -1
                   : fail_remedy("An interrupted apply left it. Its old-* entries are the files that were "
                                 "being replaced. Put back those that you need, and remove it.");
    }
    AUTO_CLOSE int scratch = application->scratch = open_directory(application->project, name);
    if (scratch >= 0 && write_new(application) == 0 && commit(application) == 0)
        return remove_tree(application->project, name) < 0 ? fail_errno("cannot remove %s/%s", project, name)
                                                           : 0;

    struct error cause = *last_error();
    bool whole = roll_back(application);
    *last_error() = cause;
    if (!whole) {
        fail_context("the project is partly changed");
        return fail_remedy("The files that were being replaced are in %s/%s.", project, name);
    }
    remove_tree(application->project, name);
    return fail_context("nothing was applied");
}

int apply_changeset(const struct changeset *set, const char *project, const struct run_id *id)
{
    /* The path had no link in it when the run began. One there now could lead anywhere. */
    AUTO_CLOSE int top = open("/", O_PATH | O_CLOEXEC);
    AUTO_CLOSE int dir = *project == '/' ? open_beneath(top, project + 1, O_RDONLY | O_DIRECTORY) : -1;
    if (dir < 0)
        return fail_errno("cannot open the project %s", project);
    flock(dir, LOCK_EX); /* against another apply, where the file system has such locks */

    struct application application = {.set = set, .project = dir, .scratch = -1};
    int result = plan(&application, id);
    if (result == 0 && application.count) {
        sigset_t all, before;
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, &before);
        signal(SIGXFSZ, SIG_IGN);
        result = carry_out(&application, project, id);
        signal(SIGXFSZ, SIG_IGN); /* again, to discard one that is pending */
        sigprocmask(SIG_SETMASK, &before, NULL);
    }
    free(application.steps);
    strv_free(&application.leaving);
    strv_free(&application.arriving);
    return result;
}
