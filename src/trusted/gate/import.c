#include "trusted/gate/import.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/json.h"
#include "common/base/path.h"
#include "trusted/changeset/ignore.h"
#include "trusted/finalize/finalize.h"
#include "trusted/git_state/git_state.h"
#include "trusted/limits/meter.h"
#include "trusted/record/index.h"
#include "trusted/record/live.h"
#include "trusted/record/record_json.h"
#include "trusted/snapshot/drift.h"
#include "trusted/spec/stored_spec.h"
#include "trusted/workspace/mask.h"
#include "trusted/workspace/stage.h"
#include "trusted/workspace/tree_copy.h"

#include <sys/param.h>

#define ORIGIN_DIRECTORY "origin"

static void add_each_once(struct strv *list, const struct strv *more)
{
    STRV_FOR_EACH (item, more)
        strv_add_once(list, *item);
}

/* The bundle names its own role, so that role's terms are added to those of the importer's choice, and
 * replace none. */
static int tighten(const struct import *import, const struct record *theirs)
{
    static const enum choice choices[] = {CHOICE_GATE, CHOICE_OVERRIDE, CHOICE_ISOLATION};
    struct role *role = &import->spec->policy.role;
    AUTO_POLICY struct policy other = {0};
    const char *name = theirs->role ?: role->name;
    if (!streq(name, role->name) &&
        (role_is_built_in(name) || strv_contains(&import->spec->policy.roles, name))) {
        if (import->read_policy(&other, name, import->context) < 0)
            return -1;
        FOR_EACH (choice, choices)
            role->choices[*choice] = MIN(role->choices[*choice], other.role.choices[*choice]);
        add_each_once(&role->checks, &other.role.checks);
        add_each_once(&role->protect, &other.role.protect);
        add_each_once(&role->hide, &other.role.hide);
        for (struct hook *hook = other.role.hooks.items;
             hook && hook < other.role.hooks.items + other.role.hooks.count; hook++) {
            bool is_shared = false;
            for (size_t i = 0; i < role->hooks.count; i++)
                is_shared |= streq(role->hooks.items[i].origin, hook->origin);
            if (!is_shared) {
                *APPEND(role->hooks.items, role->hooks.count) = *hook;
                *hook = (struct hook){0};
            }
        }
    }
    if (theirs->gate == GATE_NONE)
        role->choices[CHOICE_GATE] = GATE_NONE;
    role->choices[CHOICE_ISOLATION] = MIN(role->choices[CHOICE_ISOLATION], (int)theirs->isolation);
    return 0;
}

static bool is_hex(const char *text)
{
    return text && *text && strlen(text) <= 64 && !text[strspn(text, "0123456789abcdef")];
}

static int fill_record(const struct import *import, const struct record *theirs, struct record *record,
                       const struct amounts *limits)
{
    struct sandbox_spec *spec = import->spec;
    const struct role *role = &spec->policy.role;
    AUTO_STRV struct strv private_paths = {0};
    json_auto_t *told =
        record_pick(theirs, "command outcome limit reason exit_code command_exit_code usage models");
    AUTO_FREE char *principal = xformat("spiffe://cordon/%s/%s", role->name, record->id.text);
    record_begin(record);
    if (record_take(record, told, "command outcome limit reason exit_code command_exit_code usage models") <
        0)
        return -1;
    record->gate = (enum gate)role->choices[CHOICE_GATE];
    record->started_ns = clock_wall();
    record_set_string(&record->started, clock_format(record->started_ns).text);
    record_set_string(&record->ended, record->started);
    record_set_string(&record->role, role->name);
    record_set_string(&record->principal, principal);
    record_set_string(&record->policy_file, spec->policy.file);
    record_set_string(&record->project, spec->project.path);
    record_set_string(&record->directory, SANDBOX_WORKSPACE);
    if (is_hex(theirs->base.id) && is_hex(theirs->base.head))
        record->base = (struct record_base){xstrdup(theirs->base.id), xstrdup(theirs->base.head), NULL};
    if (spec->policy.environment.is_set && role->checks.count && snapshot_choose(spec, true) < 0)
        return fail_context("the policy's checks need its environment");
    record_set_string(&record->snapshot, spec->base.snapshot);
    policy_list_private_paths(&spec->policy, &private_paths);
    if (sandbox_spec_store(spec, limits, &private_paths, record) < 0)
        return -1;
    if (theirs->capability == CAPABILITY_POC) {
        record->capability = CAPABILITY_POC;
        record->isolation = ISOLATION_VM;
    }
    return 0;
}

/* Records what a run in this checkout would not see. */
static int find_hidden(const struct role *role, int project, struct record *record)
{
    AUTO_MASK struct mask mask = {0};
    if (mask_scan(&mask, project,
                  &(struct scan_options){.path = record->project,
                                         .depth = -1,
                                         .hide = &role->hide,
                                         .reveal = &role->reveal,
                                         .private_paths = &record->private_paths}) < 0)
        return -1;
    STRV_FOR_EACH (path, &record->private_paths)
        if (path_below(*path, record->project))
            strv_add(&mask.hidden, path_below(*path, record->project));
    sandbox_spec_store_mask(record, &(struct view){.kind = VIEW_WORKSPACE}, &mask);
    return 0;
}

/* Each mark that follows from the project, or from the policy, is made again here. */
static int take_changes(const struct import *import, struct changeset *set, struct record *record)
{
    const struct role *role = &import->spec->policy.role;
    AUTO_CLOSE int project = open_directory(AT_FDCWD, record->project);
    if (find_hidden(role, project, record) < 0)
        return -1;
    for (struct change *change = set->changes; set->count && change < set->changes + set->count; change++) {
        bool makes_file = change->new.type != ENTRY_NONE && change->new.type != ENTRY_DIRECTORY;
        if (!change->withheld &&
            (record_hides(record, change->path) || (makes_file && record_hides_within(record, change->path))))
            change->withheld = WITHHELD_HIDDEN;
        if (change->withheld)
            change->old = (struct version){0};
        change->ignored = change->uncommitted = change->reverted = false;
    }
    ignore_mark(set, project);
    /* The contents are copied, since the bundle's files belong to the user that unpacked them. */
    int data = changeset_open_scratch(set, record->dir);
    for (size_t i = 0; i < 2 * set->count; i++) {
        struct version *version = i % 2 ? &set->changes[i / 2].new : &set->changes[i / 2].old;
        uint64_t offset = (uint64_t)lseek(data, 0, SEEK_CUR);
        if (version_has_contents(version) && version_copy(version, data) < 0)
            return -1;
        version->file = data;
        version->offset = offset;
    }
    if (changeset_store(set, record->dir) < 0)
        return -1;
    record->changeset = changeset_summary(set);
    return 0;
}

static int keep_original(const struct bundle *bundle, int run)
{
    AUTO_CLOSE int dir = make_owned(run, ORIGIN_DIRECTORY, (uid_t)-1);
    if (tree_copy_one(bundle->record.dir, RECORD_FILE, dir, (uid_t)-1) < 0 ||
        tree_copy_one(bundle->record.dir, AUDIT_FILE, dir, (uid_t)-1) < 0)
        return fail_errno("cannot keep its record");
    return bundle_take_directory(bundle, STAGE_OUT, run) < 0
               ? -1
               : bundle_take_directory(bundle, KEPT_GIT_STATE, run);
}

/* An exec's output is found by the place of its event in the log. */
static int log_execs(struct audit *audit, const struct bundle *bundle)
{
    AUTO_BUF struct buf log = {0};
    json_int_t number = 0;
    if (bundle->execs && read_file(bundle->record.dir, AUDIT_FILE, &log, SSIZE_MAX) < 0)
        return fail_errno("cannot read its log");
    for (char *rest = buf_text(&log), *line; (line = strsep(&rest, "\n"));) {
        json_auto_t *event = json_parse_object(line, strlen(line));
        const char *name = json_get_text_or_empty(event, "event");
        json_t *fields = NULL;
        if (streq(name, "exec")) {
            AUTO_STRV struct strv words = {0};
            json_get_strv(event, "command", &words);
            fields = json_pack("{s:I}", "exec", ++number);
            json_set_strv(fields, "command", &words);
            if (json_get_text(event, "cwd"))
                json_set_bytes(fields, "cwd", json_get_text(event, "cwd"));
        } else if (streq(name, "exec_exit")) {
            fields = json_pack("{s:I, s:I, s:s?, s:s?}", "exec", (json_int_t)json_get_number(event, "exec"),
                               "exit_code", (json_int_t)json_get_number(event, "exit_code"), "signal",
                               json_get_text(event, "signal"), "reason", json_get_text(event, "reason"));
        }
        if (fields && audit_append(audit, name, fields) < 0)
            return -1;
    }
    return 0;
}

static int log_left_out(struct audit *audit, const struct strv *paths)
{
    STRV_FOR_EACH (path, paths)
        if (audit_append(audit, "not_copied", bundle_describe_left_out(*path)) < 0)
            return -1;
    return 0;
}

static int write_log(struct audit *audit, const struct policy *policy, const struct bundle *bundle,
                     json_t *output)
{
    struct record *record = audit->record;
    const struct record_changes changes = record->changeset;
    json_t *start = json_pack("{s:I, s:o}", "user", (json_int_t)getuid(), "policy", policy_to_json(policy));
    AUTO_BUF struct buf text = {0};
    json_add_line(&text, json_object_get(start, "policy"));
    record_set_string(&record->policy_digest, digest_of(text.data, text.length).text);
    json_object_update_new(start, record_pick(record, AUDIT_START_FIELDS));
    if (audit_append(audit, "start", start) < 0 ||
        audit_append(audit, "sandbox", record_pick(record, AUDIT_SANDBOX_FIELDS " hide")) < 0 ||
        log_execs(audit, bundle) < 0 || log_left_out(audit, &bundle->left_out) < 0 ||
        finalize_log_end(audit, json_incref(output)) < 0 ||
        audit_append(audit, "changeset", record_changes_to_json(&changes)) < 0)
        return -1;
    return audit_sync(audit);
}

static int take_in(const struct import *import, int file, struct record *record, struct audit *audit)
{
    const struct policy *policy = &import->spec->policy;
    AUTO_BUNDLE struct bundle bundle = BUNDLE_CLOSED;
    const struct record *theirs = &bundle.record;
    struct amounts limits = policy->role.limits;
    struct digest digest;
    limits_resolve(&limits, import->state->fd);
    if (digest_of_file(file, &digest) < 0)
        return fail_errno("cannot read it");
    if (bundle_open(&bundle, file, record->dir, MIN(limits.of[LIMIT_DISK], UINT64_C(1) << 56), import->key) <
            0 ||
        tighten(import, theirs) < 0 || fill_record(import, theirs, record, &limits) < 0 ||
        take_changes(import, &bundle.changes, record) < 0 || keep_original(&bundle, record->dir) < 0)
        return -1;
    record->origin =
        json_pack("{s:s, s:o, s:s, s:s, s:o, s:o, s:o, s:s?}", "kind", "import", "file",
                  json_text(import->file), "digest", digest.text, "run", theirs->id.text, "role",
                  json_text(theirs->role), "project", json_text(theirs->project), "started",
                  json_text(theirs->started), "signed_by", import->key ? import->key->public_hex : NULL);
    json_set_strv(record->origin, "left_out", &bundle.left_out);
    json_auto_t *output = bundle_take_output(&bundle, &record->services, bundle.execs, record->dir);
    if (!output || audit_create(audit, record, &policy->audit) < 0 ||
        write_log(audit, policy, &bundle, output) < 0 || stage_remove(record->dir) < 0 ||
        record_save(record) < 0 || record_sync(record) < 0)
        return -1;
    return index_add(import->state, &record->id, record->project);
}

/* The record is saved last. Until then the live note lets any later command remove what an interruption
 * leaves. */
int import_run(const struct import *import, struct record *record)
{
    struct stat status;
    struct audit audit = AUDIT_CLOSED;
    AUTO_CLOSE int file = open(import->file, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) < 0)
        return fail_errno("cannot read %s", import->file);
    if (!S_ISREG(status.st_mode))
        return fail("%s is not a file", import->file);
    random_hex(record->id.text, RUN_ID_LENGTH);
    AUTO_CLOSE int note = audit_prepare(&audit, &import->spec->policy.audit) < 0
                              ? -1
                              : live_create(import->state, &record->id, NULL, false);
    record->dir = note < 0 ? -1 : state_make_run(import->state, &record->id);
    int result = record->dir < 0 ? -1 : take_in(import, file, record, &audit);
    if (result < 0) {
        struct error cause = *last_error();
        AUTO_CLOSE int runs = open_directory(import->state->fd, "runs");
        remove_tree(runs, record->id.text);
        live_remove(import->state, &record->id);
        audit_close(&audit);
        error_restore(&cause);
        return fail_context("cannot import %s", import->file);
    }
    live_remove(import->state, &record->id);
    return audit_close(&audit);
}
