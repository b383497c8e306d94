/*
 * Taking a dead guest's changes off its disk, to where a container would have left them. The run's supervisor
 * does it, or else whoever cleans up after a supervisor that died.
 */
#include "trusted/backend/guest.h"

#include "common/base/deferred_close.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/path.h"
#include "trusted/vm/extract_changes.h"
#include "trusted/workspace/stage.h"

#include <stdio.h>
#include <sys/param.h>

static const struct part {
    unsigned bit;
    const char *name, *path;
    enum extract_mode mode;
} all_parts[] = {
    {PART_WORKSPACE, "workspace", STAGE_UPPER, EXTRACT_LAYER},
    {PART_WORKSPACE, "git", STAGE_GIT_UPPER, EXTRACT_LAYER},
    {PART_OUT, "out", STAGE_OUT, EXTRACT_APPLY},
    {PART_HOME, "home", STAGE_HOME, EXTRACT_APPLY},
    {PART_SYSTEM, "root", STAGE_SYSTEM "/" LAYER_ROOT, EXTRACT_LAYER},
};

static int open_part(int dir, const char *path)
{
    struct stat status;
    if (fstatat(dir, path, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        ((status.st_mode & 0500) != 0500 && fchmodat(dir, path, 0700, 0) < 0))
        return -1;
    return open_directory(dir, path);
}

/* A role that may only read has no changes, whatever its guest says. */
static bool is_taken(const struct record *record, const struct part *part)
{
    return part->bit != PART_WORKSPACE || record->capability != CAPABILITY_READ;
}

static enum extract_mode mode_of(const struct record *record, const struct part *part)
{
    return part == all_parts && faccessat(record->dir, STAGE_BASELINE, F_OK, 0) == 0 ? EXTRACT_MIRROR
                                                                                     : part->mode;
}

static int list_parts(const struct record *record, int dir, struct extract_part *parts, size_t *count)
{
    FOR_EACH (part, all_parts) {
        int to = is_taken(record, part) ? open_part(dir, part->path) : -1;
        if (to >= 0)
            parts[(*count)++] = (struct extract_part){part->name, to, mode_of(record, part)};
        else if (is_taken(record, part) && errno != ENOENT)
            return fail_errno("cannot open the run's %s", part->path);
    }
    return 0;
}

static uid_t owner_of(const struct stat *stage)
{
    return geteuid() == 0 ? stage->st_uid : (uid_t)-1;
}

/* `dir` has the disk. Each part that `to` has a directory for is taken. If that is not the run's, the guest
 * is paused. */
static int take_changes(const struct record *record, int dir, int to, struct strv *losses)
{
    struct stat status, stage;
    struct extract_part parts[COUNT(all_parts)];
    AUTO_CLOSE int disk = open_regular(dir, DRIVE_DISK, &status);
    if (disk < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == EIO))
        return fail_errno("cannot open it");
    if (disk < 0 || fstat(dir, &stage) < 0) {
        strv_add(losses, "the disk is gone");
        return 0;
    }
    /* A limit is overshot before it is noticed, and what was written meanwhile is kept, as in a container. */
    uint64_t limit = record->limits.of[LIMIT_DISK];
    struct disk_extraction extraction = {
        disk,
        parts,
        0,
        owner_of(&stage),
        MIN(MIN(limit, UNLIMITED / 2) + ((uint64_t)1 << 30), disk_free_space(dir) / 10 * 9),
        to != record->dir};
    int result = list_parts(record, to, parts, &extraction.count);
    if (result == 0)
        result = extract_changes(&extraction, losses);
    for (size_t i = 0; i < extraction.count; i++)
        close(parts[i].to);
    return result;
}

/* The disk has only what differs from the files that the guest was given, so those are copied first. */
int guest_copy_paused(const struct record *record, unsigned parts, int to)
{
    struct stat stage;
    AUTO_STRV struct strv losses = {0};
    AUTO_CLOSE int dir = open_part(record->dir, STAGE_VM);
    if (dir < 0 || fstat(dir, &stage) < 0)
        return fail_errno("cannot open the guest's disk");
    FOR_EACH (part, all_parts) {
        if (!(parts & part->bit) || faccessat(record->dir, part->path, F_OK, 0) < 0)
            continue;
        struct tree_copy copy = {.use = TREE_LAYER, .owner = owner_of(&stage), .budget = UINT64_MAX};
        AUTO_CLOSE int target = make_owned(to, part->path, copy.owner);
        bool is_whole = is_taken(record, part) && mode_of(record, part) == EXTRACT_MIRROR;
        int result = target < 0 ? -1 : is_whole ? 0 : tree_copy(&copy, record->dir, part->path, target);
        strv_free(&copy.left_out);
        if (result < 0)
            return fail_errno("cannot copy the run's %s", part->path);
    }
    if (take_changes(record, dir, to, &losses) < 0)
        return fail_context("cannot read the guest's disk");
    return losses.count ? fail("cannot read all of the guest's disk: %s", losses.items[0]) : 0;
}

int guest_collect_changes(struct audit *audit)
{
    struct record *record = audit->record;
    AUTO_STRV struct strv losses = {0};
    if (!record->vm.description) /* no guest ever started */
        return 0;
    AUTO_CLOSE int dir = open_part(record->dir, STAGE_VM);
    if (dir < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot open the guest's disk");
    if (take_changes(record, dir, record->dir, &losses) < 0)
        return fail_context("cannot read the guest's disk");
    if (losses.count) {
        json_t *fields = json_object();
        json_set_strv(fields, "losses", &losses);
        strv_free(&record->vm.losses);
        strv_add_all(&record->vm.losses, &losses);
        if (audit_append(audit, "losses", fields) < 0)
            return -1;
        record_save(record); /* nobody can find them again once the disk is gone */
    }
    /* Freeing even an empty disk takes milliseconds. A large one's room may be needed for the changeset. */
    struct stat status;
    AUTO_CLOSE int disk = open_regular(dir, DRIVE_DISK, &status);
    if (disk >= 0 && status.st_blocks < (16 << 20) / 512)
        close_later(take_fd(&disk));
    if (remove_tree(record->dir, STAGE_VM) < 0)
        return fail_errno("cannot remove the guest's disk");
    if (losses.count)
        fail("some of the guest's changes are lost: %s", losses.items[0]);
    return losses.count > 0;
}

void guest_finish(struct sandbox *sandbox)
{
    struct run_control *control = sandbox->control;
    struct meter *meter = sandbox->meter;
    if (sandbox->is_booting)
        return;
    if (guest_collect_changes(&control->audit) != 0)
        run_revoke_completion(control);
    /* A disk image can describe more than it holds, so the limit is judged again by what came off it. */
    meter->disk.given = 0;
    meter_count(meter, LIMIT_DISK, disk_meter_finish(&meter->disk) + meter->logs);
    if (ending_is_natural(&control->ending) && meter_is_over(meter, LIMIT_DISK)) {
        control->ending.outcome = OUTCOME_RUNNING;
        run_end_at_limit(control, LIMIT_DISK);
    }
}

/* In a guest, the host's system is part of the one root. A layer keeps the changes to it in LAYER_HOST. */
int guest_arrange_layer(const struct sandbox *sandbox)
{
    const struct layout *layout = sandbox->layout;
    AUTO_CLOSE int system = open_directory(sandbox->control->record->dir, STAGE_SYSTEM);
    for (const struct view *view = layout->views; view < layout->views + layout->count; view++) {
        const char *name;
        AUTO_FREE char *made = xformat(LAYER_ROOT "%s", view->path);
        AUTO_CLOSE int from = view->kind == VIEW_SYSTEM ? open_parent(system, made, &name) : -1;
        AUTO_CLOSE int changed = from < 0 ? -1 : open_beneath(from, name, O_PATH | O_DIRECTORY);
        AUTO_FREE char *parent =
            xformat(LAYER_HOST "%.*s", (int)(path_name(view->path) - view->path), view->path);
        AUTO_CLOSE int to = changed < 0 ? -1 : make_owned(system, parent, sandbox->container.owner);
        if (changed >= 0 && (to < 0 || renameat(from, name, to, name) < 0))
            return fail_errno("cannot keep what the step made in %s", view->path);
    }
    return 0;
}
