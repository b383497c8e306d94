#include "gate/out.h"

#include "base/clock.h"
#include "base/dir.h"
#include "base/error.h"
#include "base/path.h"
#include "run/settle.h"
#include "workspace/stage.h"

/* Among the user's own files, a name that the agent chose could mean something: GNUmakefile, or .envrc. */
static int open_empty(const char *path)
{
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int dir = make_path(path, 0777) < 0 ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0 || list_names(dir, &names) < 0)
        return fail_errno("cannot make %s", path);
    if (names.count == 0)
        return take_fd(&dir);
    fail("%s is not empty, and the agent chose the names of these files", path);
    return fail_remedy("Name a new directory.");
}

static void empty(int dir)
{
    AUTO_STRV struct strv names = {0};
    list_names(dir, &names);
    STRV_FOR_EACH (name, &names)
        remove_tree(dir, *name);
}

int out_copy(const struct state *state, const struct run_id *id, const char *directory,
             struct tree_copy *copy, char **outcome)
{
    AUTO_RECORD struct record record = RECORD_CLOSED;
    AUTO_FREE char *here = getcwd(NULL, 0);
    if (!*directory || !here)
        return *directory ? fail_errno("cannot find the current directory")
                          : fail("the directory's name is empty");
    AUTO_FREE char *path = path_absolute(directory, here);
    if (record_open(&record, state, id) < 0 || settle_lock(&record, state) < 0 ||
        settle_recover(&record, state) < 0)
        return -1;
    AUTO_CLOSE int dir = open_empty(path);
    if (dir < 0 || audit_act(&record, "out", json_pack("{s:o}", "directory", json_text(path))) < 0)
        return -1;

    /* Hard links can make a copy far larger than what the run was allowed to write. */
    const json_t *disk = json_object_get(json_object_get(record.json, "limits"), "disk");
    *copy = (struct tree_copy){
        .use = TREE_FOR_HOST, .owner = (uid_t)-1, .budget = amount_from_json(LIMIT_DISK, disk)};
    uint64_t used = json_get_number(json_object_get(record.json, "usage"), "disk");
    copy->budget = used > copy->budget ? used : copy->budget;
    if (tree_copy(copy, record.dir, STAGE_OUT, dir) < 0) {
        if (errno == EDQUOT)
            fail("nothing was copied: with its hard links, /out is larger than the run's disk limit");
        else
            fail_errno("nothing was copied to %s", path);
        empty(dir);
        return -1;
    }
    *outcome = xstrdup(json_get_text_or_empty(record.json, "outcome"));
    json_set_text(record.json, "out_copied", clock_format(clock_wall()).text);
    return record_save(&record);
}
