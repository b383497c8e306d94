/* Taking a dead guest's changes off its disk. Its supervisor does it, or whoever cleans up after one. */
#include "run/guest.h"

#include "base/dir.h"
#include "base/error.h"
#include "run/disk.h"
#include "vm/salvage.h"
#include "workspace/stage.h"

#include <sys/param.h>

static int open_part(const struct record *record, const char *path)
{
    struct stat status;
    if (fstatat(record->dir, path, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        ((status.st_mode & 0500) != 0500 && fchmodat(record->dir, path, 0700, 0) < 0))
        return -1;
    return open_directory(record->dir, path);
}

/* A role that may only read has no changes, whatever its guest says. */
static int list_parts(const struct record *record, struct salvage_part *parts, size_t *count)
{
    bool writes = !streq(json_get_text_or_empty(record->json, "capability"), "read");
    bool is_copy = faccessat(record->dir, STAGE_BASELINE, F_OK, 0) == 0;
    const struct {
        const char *name, *path;
        enum salvage_mode mode;
    } all[] = {
        {"workspace", writes ? STAGE_UPPER : NULL, is_copy ? SALVAGE_MIRROR : SALVAGE_LAYER},
        {"git", writes ? STAGE_GIT_UPPER : NULL, SALVAGE_LAYER},
        {"out", STAGE_OUT, SALVAGE_APPLY},
        {"home", STAGE_HOME, SALVAGE_APPLY},
        {"root", STAGE_SYSTEM "/" LAYER_ROOT, SALVAGE_LAYER},
    };
    FOR_EACH (part, all) {
        int to = part->path ? open_part(record, part->path) : -1;
        if (to >= 0)
            parts[(*count)++] = (struct salvage_part){part->name, to, part->mode};
        else if (part->path && errno != ENOENT)
            return fail_errno("cannot open the run's %s", part->path);
    }
    return 0;
}

static int take_changes(const struct record *record, int dir, struct strv *losses)
{
    struct stat status, stage;
    struct salvage_part parts[5];
    AUTO_CLOSE int disk = open_regular(dir, DRIVE_DISK, &status);
    if (disk < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == EIO))
        return fail_errno("cannot open it");
    if (disk < 0 || fstat(dir, &stage) < 0) {
        strv_add(losses, "the disk is gone");
        return 0;
    }
    /* A limit is overshot before it is noticed, and what was written meanwhile is kept, as in a container. */
    uint64_t limit =
        amount_from_json(LIMIT_DISK, json_object_get(json_object_get(record->json, "limits"), "disk"));
    struct salvage salvage = {
        disk, parts, 0, geteuid() == 0 ? stage.st_uid : (uid_t)-1,
        MIN(MIN(limit, UNLIMITED / 2) + ((uint64_t)1 << 30), disk_free_space(dir) / 10 * 9)};
    int result = list_parts(record, parts, &salvage.count) < 0 ? -1 : salvage_disk(&salvage, losses);
    for (size_t i = 0; i < salvage.count; i++)
        close(parts[i].to);
    return result;
}

int guest_salvage(struct audit *audit)
{
    struct record *record = audit->record;
    json_t *vm = json_object_get(record->json, "vm");
    AUTO_STRV struct strv losses = {0};
    AUTO_CLOSE int dir = vm ? open_part(record, STAGE_VM) : -1;
    if (dir < 0)
        return !vm || errno == ENOENT ? 0 : fail_errno("cannot open the guest's disk");
    if (take_changes(record, dir, &losses) < 0)
        return fail_context("cannot read the guest's disk");
    if (losses.count) {
        json_set_strv(vm, "losses", &losses);
        if (audit_append(audit, "losses", json_pack("{s:O}", "losses", json_object_get(vm, "losses"))) < 0)
            return -1;
        record_save(record); /* nobody can find them again once the disk is gone */
    }
    if (remove_tree(record->dir, STAGE_VM) < 0)
        return fail_errno("cannot remove the guest's disk");
    if (losses.count)
        fail("some of the guest's changes are lost: %s", losses.items[0]);
    return losses.count > 0;
}
