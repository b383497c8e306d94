/*
 * Applying a changeset, which is the one way that a sandbox's bytes reach the project.
 *
 * Every path is opened from the project's descriptor, and no link is followed. First each path is checked
 * against what the run started from. Then the new files are written into a scratch directory in the project.
 * Only then does anything change, by renames alone: the old entries out, children first, and the new ones in,
 * parents first. If a rename fails, those before it are reversed, and after a crash the journal does the
 * same.
 */
#include "gate/application.h"

#include "base/dir.h"
#include "base/error.h"
#include "base/path.h"
#include "base/text.h"

#include <signal.h>
#include <sys/file.h>

enum {
    MOST_CONFLICTS_SHOWN = 6,
    MOST_SYNCED_SINGLY = 64,
};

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

static int plan(struct application *application, const struct apply_target *target)
{
    const struct run_id *id = target->id;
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
    if (target->is_undo)
        return fail_remedy("cordon never merges. Reverse the rest by hand, from: cordon diff %s", id->text);
    if (stale)
        return fail_remedy(
            "cordon never merges. Pick from 'cordon diff %s' by hand: applied whole, that patch would "
            "reverse your own edits.",
            id->text);
    return fail_remedy("cordon never merges. To merge by hand, take the patch, with 'cordon diff %s > "
                       "changes.patch', or the commits, with --commits.",
                       id->text);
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

/* Nothing may be moved into place before its contents are on the disk. */
static int sync_new(const struct application *application)
{
    for (size_t i = 0; i < application->count; i++) {
        const struct step *step = &application->steps[i];
        if (!step->moves_in || step->change->new.type != ENTRY_FILE)
            continue;
        AUTO_CLOSE int fd = open_beneath(application->scratch, slot("new", i).text, O_RDONLY);
        if (fd < 0 || application->count > MOST_SYNCED_SINGLY)
            return syncfs(application->scratch) < 0 ? fail_errno("cannot write to the disk") : 0;
        if (fsync(fd) < 0)
            return fail_errno("%s", step->change->path);
    }
    return fsync(application->scratch) < 0 ? fail_errno("cannot write to the disk") : 0;
}

static int carry_out(struct application *application, const struct apply_target *target)
{
    AUTO_FREE char *name = xformat(SCRATCH_PREFIX "%s", target->id->text);
    if (faccessat(application->project, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return fail("nothing was applied: %s/%s is in the way", target->project, name);
    if (journal_write(target, NULL, 0) < 0)
        return fail_context("nothing was applied");
    AUTO_CLOSE int scratch = application->scratch =
        mkdirat(application->project, name, 0700) < 0 ? -1 : open_directory(application->project, name);
    if (scratch < 0)
        fail_errno("cannot make %s/%s", target->project, name);
    else if (write_new(application) == 0 && sync_new(application) == 0 &&
             journal_write(target, application->steps, application->count) == 0 &&
             moves_commit(application) == 0 &&
             (fsync(scratch) < 0 ? fail_errno("cannot write to the disk") : journal_write(target, NULL, 0)) ==
                 0)
        return journal_close(target, application->project) < 0 ? fail_context("the changes were applied") : 0;

    struct error cause = *last_error();
    bool whole = moves_roll_back(application);
    if (whole)
        journal_close(target, application->project);
    *last_error() = cause;
    if (whole)
        return fail_context("nothing was applied");
    fail_context("the project is partly changed");
    return fail_remedy("Mend that, and run 'cordon diff': it will put the project back first.");
}

int application_lock_project(const char *project)
{
    /* The path had no link in it when the run began. One there now could lead anywhere. */
    AUTO_CLOSE int top = open("/", O_PATH | O_CLOEXEC);
    int dir = *project == '/' ? open_beneath(top, project + 1, O_RDONLY | O_DIRECTORY) : -1;
    if (dir < 0)
        return fail_errno("cannot open the project %s", project);
    flock(dir, LOCK_EX); /* where the file system has such locks */
    return dir;
}

int apply_changeset(const struct changeset *set, const struct apply_target *target)
{
    AUTO_CLOSE int dir = application_lock_project(target->project);
    struct application application = {.set = set, .project = dir, .scratch = -1};
    int result = dir < 0 ? -1 : plan(&application, target);
    AUTO_STRV struct strv paths = {0};
    for (size_t i = 0; !target->is_rehearsal && i < application.count; i++)
        strv_add(&paths, application.steps[i].change->path);
    if (result == 0 && paths.count && target->before_writing)
        result = target->before_writing(target, &paths);
    if (result == 0 && paths.count) {
        sigset_t all, before;
        sigfillset(&all);
        sigprocmask(SIG_BLOCK, &all, &before);
        signal(SIGXFSZ, SIG_IGN);
        result = carry_out(&application, target);
        signal(SIGXFSZ, SIG_IGN); /* again, to discard one that is pending */
        sigprocmask(SIG_SETMASK, &before, NULL);
    }
    free(application.steps);
    strv_free(&application.leaving);
    strv_free(&application.arriving);
    return result;
}
