#include "trusted/finalize/bundle.h"

#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/json.h"
#include "common/base/path.h"
#include "common/confine/privilege.h"
#include "trusted/git_state/git_state.h"
#include "trusted/helpers/archive.h"
#include "trusted/workspace/catalog.h"
#include "trusted/workspace/stage.h"
#include "trusted/workspace/tree_copy.h"

#include <fnmatch.h>
#include <stdio.h>
#include <sys/param.h>

#define HEADER_FILE "bundle.json"
#define DIRECTORY STAGE_PARCEL "-bundle"
/* These are read whole. */
#define MAX_RECORD_BYTES ((off_t)64 << 20)
#define MAX_LIST_BYTES ((off_t)512 << 20)

#define MAX_NAMED_LEFT_OUT 100 /* for each directory */
#define VOUCHERS 2             /* the first of these files */

static const char *const files[] = {RECORD_FILE,        AUDIT_FILE,        TRANSCRIPT_FILE, "terminal",
                                    "stdout",           "stderr",          "exec-*.*",      "service-*.log",
                                    CHANGESET_MANIFEST, CHANGESET_DATA "*"};
static const char *const directories[] = {STAGE_OUT, KEPT_GIT_STATE, STAGE_HOME};

static bool is_among(const char *name, const char *const *patterns, size_t count)
{
    while (count > 0 && fnmatch(patterns[count - 1], name, 0) != 0)
        count--;
    return count > 0;
}

/* Root's files are packed and unpacked by the user that its sandboxes have. */
static int find_owner(uid_t *owner)
{
    *owner = (uid_t)-1;
    return geteuid() == 0 ? privilege_spare_id(HOST_ID_SANDBOX, owner) : 0;
}

/* Of all that is in `dir` but the record and the log, which vouch for it. An unpacker may change modes. */
static int digest_of_contents(int dir, struct digest *digest)
{
    AUTO_STRV struct strv catalog = {0};
    AUTO_STRV struct strv kept = {0};
    if (catalog_scan(dir, &catalog, &(uint64_t){0}) < 0)
        return -1;
    STRV_FOR_EACH (line, &catalog)
        if (!is_among(catalog_path(*line), files, VOUCHERS))
            strv_take(&kept, xformat("%c%s", **line, strchr(*line + 2, ' ')));
    *digest = catalog_digest(&kept);
    return 0;
}

static int gather_directory(const struct record *record, const char *name, int to, uid_t owner,
                            struct strv *left_out)
{
    /* Hard links can make a copy far larger than what the run was allowed to write. */
    uint64_t used = record->usage.of[LIMIT_DISK] == UNLIMITED ? 0 : record->usage.of[LIMIT_DISK];
    struct tree_copy copy = {
        .use = TREE_TO_PACK, .owner = owner, .budget = MAX(used, record->limits.of[LIMIT_DISK])};
    AUTO_CLOSE int dir = make_owned(to, name, owner);
    int result = dir < 0 ? -1 : tree_copy(&copy, record->dir, name, dir);
    AUTO_STRV struct strv paths = copy.left_out;
    if (result < 0 && errno == EDQUOT) {
        strv_add(left_out, name);
        return remove_tree(to, name);
    }
    for (size_t i = 0; i < MIN(paths.count, MAX_NAMED_LEFT_OUT); i++)
        strv_take(left_out, path_join(name, paths.items[i]));
    return result;
}

static int gather(struct record *record, const char *file, int top, uid_t owner, struct strv *left_out)
{
    AUTO_STRV struct strv names = {0};
    struct digest contents;
    AUTO_FREE char *path = path_join("runs", record->id.text);
    AUTO_FREE char *header = xformat("{\"format\":1,\"run\":\"%s\"}\n", record->id.text);
    AUTO_CLOSE int to = make_owned(top, path, owner);
    if (to < 0 || create_file(top, HEADER_FILE, 0444, header, strlen(header)) < 0 ||
        fchmodat(top, HEADER_FILE, 0444, 0) < 0 || list_names(record->dir, &names) < 0)
        return fail_errno("cannot write in the run's directory");
    STRV_FOR_EACH (name, &names)
        if ((is_among(*name, files + VOUCHERS, COUNT(files) - VOUCHERS) &&
             tree_copy_one(record->dir, *name, to, owner) < 0) ||
            (is_among(*name, directories, COUNT(directories) - !!file) &&
             gather_directory(record, *name, to, owner, left_out) < 0))
            return fail_errno("cannot pack the run's %s", *name);
    if (digest_of_contents(to, &contents) < 0)
        return -1;
    json_t *fields = json_pack("{s:o, s:s}", "file", json_text(file), "contents", contents.text);
    json_set_strv(fields, "left_out", left_out);
    if (audit_log_action(record, "export", fields) < 0)
        return -1;
    for (size_t i = 0; i < VOUCHERS; i++)
        if (tree_copy_one(record->dir, files[i], to, owner) < 0)
            return fail_errno("cannot pack the run's %s", files[i]);
    return 0;
}

const char *bundle_why_left_out(const char *path)
{
    return strchr(path, '/') ? TREE_NOT_PACKED
                             : "with its hard links, it is larger than the run's disk limit";
}

json_t *bundle_describe_left_out(const char *path)
{
    return json_pack("{s:o, s:s}", "path", json_text(path), "reason", bundle_why_left_out(path));
}

int bundle_write(struct record *record, const char *file, int to, struct strv *left_out)
{
    uid_t owner;
    if (find_owner(&owner) < 0)
        return -1;
    AUTO_CLOSE int top =
        remove_tree(record->dir, DIRECTORY) < 0 ? -1 : make_owned(record->dir, DIRECTORY, owner);
    int result = gather(record, file, top, owner, left_out) < 0 ? -1 : archive_pack(top, owner, to);
    remove_tree(record->dir, DIRECTORY);
    return result;
}

/* All that reads a run follows links, so there must be none where it looks. */
static int check_entries(int dir, bool may_have_directories)
{
    AUTO_STRV struct strv names = {0};
    if (dir < 0 || list_names(dir, &names) < 0)
        return fail("it holds no run");
    STRV_FOR_EACH (name, &names) {
        struct stat status = {0};
        fstatat(dir, *name, &status, AT_SYMLINK_NOFOLLOW);
        bool is_directory = may_have_directories && is_among(*name, directories, COUNT(directories));
        if (is_directory ? !S_ISDIR(status.st_mode)
                         : !S_ISREG(status.st_mode) || !is_among(*name, files, COUNT(files)))
            return fail("it holds something that no run has: %s", *name);
        if (status.st_size > (streq(*name, RECORD_FILE) ? MAX_RECORD_BYTES
                              : has_suffix(*name, ".jsonl") && !streq(*name, TRANSCRIPT_FILE) ? MAX_LIST_BYTES
                                                                                              : INT64_MAX))
            return fail("its %s is too large", *name);
        AUTO_CLOSE int inner = streq(*name, KEPT_GIT_STATE) ? open_directory(dir, *name) : -1;
        if (inner >= 0 && check_entries(inner, false) < 0)
            return -1;
    }
    return 0;
}

static int open_record(struct bundle *bundle)
{
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv names = {0};
    struct run_id id;
    AUTO_CLOSE int file = open_beneath(bundle->state.fd, HEADER_FILE, O_RDONLY);
    if (file < 0 || read_all(file, &text, 4096) < 0)
        return fail("it is not a bundle that 'cordon export' made");
    json_auto_t *header = json_parse_object(buf_text(&text), text.length);
    if (json_get_number(header, "format") != 1)
        return fail("it has a format that this cordon does not know");
    if (!run_id_parse(json_get_text_or_empty(header, "run"), &id) ||
        list_names(bundle->state.fd, &names) < 0 || names.count != 2)
        return fail("it holds something other than one run");
    AUTO_FREE char *path = path_join("runs", id.text);
    AUTO_CLOSE int dir = open_beneath(bundle->state.fd, path, O_RDONLY | O_DIRECTORY);
    if (check_entries(dir, true) < 0)
        return -1;
    bundle->record.id = id;
    bundle->record.dir = take_fd(&dir);
    return record_reread(&bundle->record, &bundle->state);
}

/* What a capture guarantees by the way in which it is made. */
static int check_changes(const struct changeset *set, uint64_t room)
{
    const struct change *leaf = NULL; /* the last that leaves no directory at its path */
    CHANGESET_FOR_EACH (change, set) {
        bool is_below_leaf = leaf && path_below(change->path, leaf->path);
        if ((change > set->changes && compare_tree_order(change[-1].path, change->path) >= 0) ||
            (is_below_leaf && change->new.type != ENTRY_NONE) || strlen(change->path) >= PATH_MAX ||
            (!change->withheld && (change->new.type == ENTRY_SPECIAL || change->old.type == ENTRY_SPECIAL ||
                                   (!change->new.type && !change->old.type))))
            return fail("its changeset is malformed");
        if (!is_below_leaf)
            leaf = change->new.type == ENTRY_DIRECTORY ? NULL : change;
        const struct version *const sides[] = {&change->old, &change->new};
        FOR_EACH (side, sides) {
            if ((*side)->size > room || (!version_has_contents(*side) && (*side)->size))
                return fail("its changes are larger than the disk limit");
            room -= (*side)->size;
            if (version_has_contents(*side) && version_copy(*side, -1) < 0)
                return -1;
        }
    }
    return 0;
}

/* A later sandbox is given these files unseen. */
static int check_git_state(int run, uint64_t room)
{
    AUTO_CHANGESET struct changeset set = {0};
    if (changeset_load_named(&set, run, KEPT_GIT_STATE) < 0)
        return -1;
    CHANGESET_FOR_EACH (change, &set)
        if (change->withheld != WITHHELD_GIT || !after_prefix(change->path, ".git/"))
            return fail("its copy of git's state is malformed");
    return check_changes(&set, room);
}

int bundle_open(struct bundle *bundle, int file, int run, uint64_t max_bytes, const struct signing_key *key)
{
    const struct record *record = &bundle->record;
    AUTO_AUDIT_REPORT struct audit_report report = {0};
    struct digest contents;
    if (find_owner(&bundle->owner) < 0)
        return -1;
    bundle->state = (struct state){xstrdup("the bundle"), make_owned(run, DIRECTORY, bundle->owner)};
    if (bundle->state.fd < 0)
        return fail_errno("cannot write in the run's directory");
    if (archive_unpack(&(struct destination_tree){bundle->state.fd, bundle->owner, max_bytes}, file, NULL) <
        0)
        return fail_remedy("%s", "");
    if (open_record(bundle) < 0 || audit_verify(record, &bundle->state, key, &report) < 0)
        return -1;
    if (!record_is_over(record) || record->unfinished || !report.has_end || !*record->changeset.digest.text)
        return fail("its run has not ended, or has no changeset");
    bundle->output = TAKE(report.output);
    bundle->execs = report.execs;
    if (changeset_load(&bundle->changes, record->dir, record->changeset.digest.text) < 0)
        return -1;
    if (check_changes(&bundle->changes, max_bytes) < 0 || check_git_state(record->dir, max_bytes) < 0 ||
        digest_of_contents(record->dir, &contents) < 0)
        return -1;
    json_get_strv(report.export, "left_out", &bundle->left_out);
    if (bundle->left_out.count > MAX_NAMED_LEFT_OUT * COUNT(directories))
        return fail("its log is malformed");
    return streq(contents.text, json_get_text_or_empty(report.export, "contents"))
               ? 0
               : fail("its files are not those that its log says were exported");
}

int bundle_take_directory(const struct bundle *bundle, const char *name, int run)
{
    if (remove_tree(run, name) < 0 || (renameat(bundle->record.dir, name, run, name) < 0 && errno != ENOENT))
        return fail_errno("cannot keep the run's %s directory", name);
    return 0;
}

static int take_file(const struct bundle *bundle, const char *name, int run, json_t *output)
{
    struct stat status;
    struct digest digest;
    unlinkat(run, name, 0);
    AUTO_CLOSE int from = open_regular(bundle->record.dir, name, &status);
    if (from < 0)
        return 0;
    AUTO_CLOSE int to = openat(run, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (to < 0 || tree_copy_contents(from, to, &status) < 0 || lseek(to, 0, SEEK_SET) < 0 ||
        digest_of_file(to, &digest) < 0)
        return fail_errno("cannot keep the run's %s", name);
    json_int_t written = json_integer_value(json_object_get(json_object_get(bundle->output, name), "bytes"));
    return json_object_set_new(output, name,
                               json_pack("{s:I, s:I, s:s}", "bytes", MAX(written, (json_int_t)status.st_size),
                                         "kept", (json_int_t)status.st_size, "digest", digest.text));
}

json_t *bundle_take_output(const struct bundle *bundle, const struct strv *services, uint64_t execs, int run)
{
    AUTO_STRV struct strv names = {0};
    json_auto_t *output = json_object();
    audit_list_output_files(services, execs, &names);
    STRV_FOR_EACH (name, &names)
        if (take_file(bundle, *name, run, output) < 0)
            return NULL;
    return TAKE(output);
}

void bundle_close(struct bundle *bundle)
{
    changeset_free(&bundle->changes);
    strv_free(&bundle->left_out);
    json_decref(TAKE(bundle->output));
    record_close(&bundle->record);
    state_close(&bundle->state);
}
