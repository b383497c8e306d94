#include "cli/cli.h"

#include "cli/policy_options.h"
#include "common/base/error.h"
#include "common/base/fd.h"
#include "common/base/json.h"
#include "common/base/path.h"
#include "common/base/text.h"
#include "trusted/finalize/bundle.h"
#include "trusted/finalize/finalize.h"
#include "trusted/gate/import.h"
#include "trusted/policy_file/read.h"
#include "trusted/record/record_json.h"

#include <stdio.h>

static const struct option_row export_options[] = {OPTION_JSON, OPTIONS_END};

static void say_left_out(const json_t *holder)
{
    AUTO_STRV struct strv paths = {0};
    json_get_strv(holder, "left_out", &paths);
    STRV_FOR_EACH (path, &paths) {
        AUTO_BUF struct buf word = {0};
        AUTO_FREE char *inside = xformat("/%s", *path);
        text_add_shell_word(&word, inside);
        say("%s is left out: %s", word.data, bundle_why_left_out(*path));
    }
}

/* The file gets its name only once it is whole, and replaces none. */
static int export(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_RECORD struct record record = RECORD_CLOSED;
    const char *file = arguments->operands.items[1];
    AUTO_STRV struct strv left_out = {0};
    struct run_id id;
    struct digest digest;
    if (check_is_file_name(file) < 0 || find_run(arguments, &state, &id) < 0 ||
        record_open(&record, &state, &id) < 0 || finalize_fully(&record, &state) < 0)
        return -1;
    if (record.changeset.state == CHANGES_DISCARDED)
        return fail("the changes of run %s were discarded", id.text);
    if (faccessat(AT_FDCWD, file, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return fail("%s exists already", file);
    AUTO_FREE char *draft = xformat("%s.%s.part", file, id.text);
    AUTO_CLOSE int fd = open(draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno("cannot write %s", file);
    int result = bundle_write(&record, file, fd, &left_out);
    if (result == 0 && (fsync(fd) < 0 || lseek(fd, 0, SEEK_SET) < 0 || digest_of_file(fd, &digest) < 0 ||
                        rename(draft, file) < 0))
        result = fail_errno("cannot write %s", file);
    unlink(draft);
    if (result < 0)
        return -1;
    json_auto_t *json =
        json_pack("{s:s, s:o, s:s}", "run", id.text, "file", json_text(file), "digest", digest.text);
    json_set_strv(json, "left_out", &left_out);
    say_left_out(json);
    if (argument(arguments, "json"))
        json_print(json);
    else
        printf("Exported run %s. Its file has the digest %s.\n", id.text, digest.text);
    return 0;
}

static const struct example export_examples[] = {
    {"Put the run named fix in a file, for a reviewer elsewhere", "cordon export fix fix.cordon"},
    EXAMPLES_END,
};

const struct command command_export = {
    .name = "export",
    .operands = "RUN FILE",
    .summary = "Put a finished run, with its changes, results and log, in one file",
    .options = export_options,
    .min_operands = 2,
    .max_operands = 2,
    .run = export,
    .examples = export_examples,
};

static const struct option_row import_options[] = {
    {"policy", "FILE", "Use this policy, and not the project's cordon.yaml", false},
    {"role", "NAME", "Hold it to this role's gate, and not to that of 'default'", false},
    {"key", "FILE", "Require its log to be signed with this key, public or private", false},
    OPTION_JSON,
    OPTIONS_END,
};

static struct sandbox_spec spec;

static int read_policy(struct policy *policy, const char *role, const void *arguments)
{
    if (policy_start(policy, role) < 0 ||
        policy_add_arguments(policy, arguments, spec.project.path, NULL) < 0)
        return -1;
    strv_free(&policy->role.models); /* none will be called */
    return policy_finish(policy, NULL);
}

static int import(const struct arguments *arguments)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_RECORD struct record record = RECORD_CLOSED;
    AUTO_FREE char *here = getcwd(NULL, 0), *file = path_absolute(arguments->operands.items[0], here ?: "/");
    const char *key_file = argument(arguments, "key");
    struct signing_key key = {0};
    spec.quiet = true;
    if (check_is_file_name(arguments->operands.items[0]) < 0 ||
        (key_file && signing_key_load(&key, key_file) < 0) || open_project(&spec.project, &state) < 0 ||
        read_policy(&spec.policy, argument(arguments, "role") ?: "default", arguments) < 0 ||
        import_run(&(struct import){&state, &spec, file, key_file ? &key : NULL, read_policy, arguments},
                   &record) < 0)
        return -1;
    json_auto_t *json = record_to_json(&record);
    say_left_out(record.origin);
    say("run %s is imported. %s that its outcome was '%s'. Review it with: cordon diff %s", record.id.text,
        key_file ? "The holder of that key says" : "Nothing shows who made it. It says",
        outcome_name(record.outcome), record.id.text);
    if (argument(arguments, "json"))
        json_print(json);
    else
        puts(record.id.text);
    return 0;
}

static const struct example import_examples[] = {
    {"Take in a run that CI made and signed, for review here", "cordon import --key ci.pub fix.cordon"},
    EXAMPLES_END,
};

const struct command command_import = {
    .name = "import",
    .operands = "FILE",
    .summary = "Take in a run that was exported, under this project's gate",
    .options = import_options,
    .min_operands = 1,
    .max_operands = 1,
    .run = import,
    .examples = import_examples,
};
