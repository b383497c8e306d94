#include "trusted/cluster/parcels.h"

#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/path.h"
#include "trusted/finalize/collect.h"
#include "trusted/helpers/archive.h"
#include "trusted/record/flow.h"
#include "trusted/workspace/held_base.h"
#include "trusted/workspace/stage.h"
#include "trusted/workspace/tree_copy.h"

#include <sys/file.h>

#define DRAFT STAGE_PARCEL "-draft"

static int flatten(const struct layers *layers, int to, uid_t owner)
{
    AUTO_STRV struct strv names = {0};
    if (layers_list(layers, &names) < 0)
        return fail_errno("cannot list it");
    STRV_FOR_EACH (name, &names) {
        struct stat status;
        AUTO_LAYERS struct layers inner = {0};
        int from = layers_find(layers, *name, &status);
        if (from < 0 || (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)))
            continue;
        /* What cannot be read here could not be read in a sandbox here either. */
        if (!S_ISDIR(status.st_mode)) {
            if (tree_copy_one(from, *name, to, owner) < 0 && errno != EACCES)
                return fail_errno("%s", *name);
            continue;
        }
        AUTO_CLOSE int dir = make_owned(to, *name, owner);
        if (dir < 0 || (layers_enter(layers, *name, &inner) < 0 && errno != EACCES))
            return fail_errno("%s", *name);
        if (flatten(&inner, dir, owner) < 0)
            return fail_context("%s", *name);
        fchmod(dir, (status.st_mode & 0777) | 0700);
        futimens(dir, (struct timespec[]){status.st_atim, status.st_mtim});
    }
    return 0;
}

static int add_base(const struct layers *layers, int draft, const char *key, uid_t owner)
{
    AUTO_FREE char *path = xformat("%s/tree", key), *hold = xformat("1\ndelivered\n%s\ntree\n", key);
    AUTO_CLOSE int layer = make_owned(draft, path, owner);
    AUTO_CLOSE int files = make_owned(layer, BASE_FILES, owner);
    if (files < 0 || create_file(layer, BASE_HOLD, 0444, hold, strlen(hold)) < 0 ||
        create_file(layer, BASE_MANIFEST, 0444, "", 0) < 0)
        return fail_errno("cannot write in the run's directory");
    return flatten(layers, files, owner) < 0 ? fail_context("cannot pack the project") : 0;
}

static int pack_draft(int run, uid_t owner, int to)
{
    AUTO_CLOSE int draft = open_directory(run, DRAFT);
    int result = archive_pack(draft, owner, to);
    remove_tree(run, DRAFT);
    return result;
}

static int pack_base(const struct sandbox *sandbox, int to)
{
    int run = sandbox->control->record->dir;
    uid_t owner = sandbox->container.owner;
    AUTO_LAYERS struct layers tree = {0};
    AUTO_LAYERS struct layers git = {0};
    AUTO_CLOSE int snapshot = collect_open_snapshot(sandbox->control->record);
    AUTO_CLOSE int draft = make_owned(run, DRAFT, owner);
    if (draft < 0 || !stage_open_lower(run, "", snapshot, &tree))
        return fail_errno("cannot open the run's base");
    if (add_base(&tree, draft, DELIVERED_TREE, owner) < 0 ||
        (held_base_add_layers(run, STAGE_GIT_BASE, &git) && add_base(&git, draft, DELIVERED_GIT, owner) < 0))
        return -1;
    return pack_draft(run, owner, to);
}

static int pack_system(const struct sandbox *sandbox, int to)
{
    AUTO_FREE char *path = path_join(sandbox->spec->base.tree, LAYER_ROOT);
    AUTO_CLOSE int root = open_directory(AT_FDCWD, path);
    return root < 0 ? fail_errno("cannot open %s", path) : archive_pack(root, sandbox->container.owner, to);
}

/* It is copied, and not moved, so that a run whose pod is lost still has what it began with. */
static int pack_stage(const struct sandbox *sandbox, int to)
{
    static const char *const parts[] = {STAGE_HOME, STAGE_OUT, STAGE_IN};
    const struct record *record = sandbox->control->record;
    uid_t owner = sandbox->container.owner;
    AUTO_CHANGESET struct changeset changes = {0};
    AUTO_CLOSE int draft = make_owned(record->dir, DRAFT, owner);
    AUTO_CLOSE int inner = make_owned(draft, PARCEL_CHANGES, owner);
    if (inner < 0)
        return fail_errno("cannot write in the run's directory");
    FOR_EACH (part, parts) {
        struct tree_copy copy = {.use = TREE_TO_PACK, .owner = owner, .budget = UNLIMITED};
        AUTO_CLOSE int dir =
            faccessat(record->dir, *part, F_OK, 0) == 0 ? make_owned(draft, *part, owner) : -1;
        if (dir >= 0 && tree_copy(&copy, record->dir, *part, dir) < 0)
            return fail_errno("cannot pack the run's %s directory", *part);
        AUTO_STRV struct strv left_out = copy.left_out;
        if (left_out.count && !streq(*part, STAGE_HOME))
            return fail("/%s/%s cannot go to a pod: " TREE_NOT_PACKED, *part, left_out.items[0]);
    }
    AUTO_STRV struct strv names = {0};
    if (collect_capture(record, record->dir, &changes) < 0 || changeset_store(&changes, inner) < 0)
        return -1;
    list_names(inner, &names);
    STRV_FOR_EACH (name, &names)
        if (fchmodat(inner, *name, 0444, 0) < 0)
            return fail_errno("cannot pack the run's changes");
    return pack_draft(record->dir, owner, to);
}

/* The digest is written last, and so marks the archive as whole. `key` is NULL for one that no other run
 * could use. */
static int make(struct parcel *parcel, const struct sandbox *sandbox, int flow, const char *key,
                int (*pack)(const struct sandbox *sandbox, int to))
{
    char known[sizeof parcel->digest.text] = "";
    int dir = flow >= 0 && key ? flow : sandbox->control->record->dir;
    AUTO_FREE char *name = xformat(STAGE_PARCEL "-%s", project_key(key ?: "").text),
                   *note = xformat("%s.digest", name);
    int fd = parcel->fd = openat(dir, name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno("cannot pack the run's files");
    while (flock(fd, LOCK_EX | LOCK_NB) < 0 && run_is_going(sandbox->control))
        run_sleep(sandbox->control, 20);
    if (!run_is_going(sandbox->control))
        return -1;
    read_short_file(dir, note, known, sizeof known);
    if (!digest_parse(known, &parcel->digest)) {
        if (ftruncate(fd, 0) < 0 || pack(sandbox, fd) < 0)
            return -1;
        if (lseek(fd, 0, SEEK_SET) < 0 || digest_of_file(fd, &parcel->digest) < 0 ||
            replace_file(dir, note, parcel->digest.text, strlen(parcel->digest.text)) < 0)
            return fail_errno("cannot pack the run's files");
    }
    flock(fd, LOCK_UN);
    return 0;
}

int parcels_make(const struct sandbox *sandbox, struct parcel parcels[PARCEL_KINDS])
{
    const struct sandbox_spec *spec = sandbox->spec;
    const struct record *record = sandbox->control->record;
    AUTO_CLOSE int flow = spec->flow ? flow_open_directory(sandbox->control->state, &spec->flow->id) : -1;
    AUTO_FREE char *key =
        xformat("%s %ju %s", record->base.id, (uintmax_t)sandbox->workspace_hash, record->snapshot ?: "");
    parcels[PARCEL_SYSTEM].fd = -1;
    if (make(&parcels[PARCEL_BASE], sandbox, flow, key, pack_base) < 0 ||
        (record->snapshot && make(&parcels[PARCEL_SYSTEM], sandbox, flow, record->snapshot, pack_system) < 0))
        return -1;
    return make(&parcels[PARCEL_STAGE], sandbox, flow, NULL, pack_stage);
}

void parcels_remove(int flow)
{
    AUTO_STRV struct strv names = {0};
    list_names(flow, &names);
    STRV_FOR_EACH (name, &names)
        if (after_prefix(*name, STAGE_PARCEL))
            unlinkat(flow, *name, 0);
}
