/*
 * The files of a run that was made elsewhere: its record, log, changeset and contents, with a NUL after each.
 * Each is read even if the one before it was refused, so that no digest hides a parser from the fuzzer.
 */
#include "fuzz.h"
#include "scratch.h"

#include "common/base/path.h"
#include "trusted/changeset/changeset.h"
#include "trusted/record/audit.h"
#include "trusted/record/record_json.h"

static void read_run(int dir)
{
    const struct state state = {scratch_path, dir};
    AUTO_RECORD struct record record = RECORD_CLOSED;
    AUTO_AUDIT_REPORT struct audit_report report = {0};
    REQUIRE(run_id_parse("0123456789ab", &record.id));
    record.dir = open_directory(dir, ".");
    if (record_reread(&record, &state) < 0)
        return;
    json_auto_t *json = record_to_json(&record);
    REQUIRE(json);
    audit_verify(&record, &state, NULL, &report);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {RECORD_FILE, AUDIT_FILE, CHANGESET_MANIFEST, CHANGESET_DATA};
    struct digest digest;
    FOR_EACH (name, names) {
        size_t length = strnlen((const char *)data, size), taken = length + (length < size);
        scratch_write(*name, data, length);
        if (streq(*name, CHANGESET_MANIFEST))
            digest = digest_of(data, length);
        data += taken;
        size -= taken;
    }
    read_run(scratch_directory());
    AUTO_CHANGESET struct changeset set = {0};
    if (changeset_load(&set, scratch_directory(), digest.text) < 0)
        return 0;
    CHANGESET_FOR_EACH (change, &set) {
        REQUIRE(path_is_plain(change->path));
        if (version_has_contents(&change->new))
            version_copy(&change->new, -1);
    }
    return 0;
}
