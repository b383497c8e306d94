#include "trusted/gate/out.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/path.h"
#include "trusted/checkpoint/live_run.h"
#include "trusted/finalize/finalize.h"
#include "trusted/workspace/stage.h"

/* Among the user's own files, a name that the agent chose could mean something: GNUmakefile, or .envrc. */
static int open_empty(const char *path)
{
    AUTO_STRV struct strv names = {0};
    if (make_path(path, 0777) < 0)
        return fail_errno("cannot make %s", path);
    AUTO_CLOSE int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0 || list_names(dir, &names) < 0)
        return fail_errno("cannot make %s", path);
    if (names.count == 0)
        return take_fd(&dir);
    fail("%s is not empty, and the agent chose the names of these files", path);
    return fail_remedy("Name a new directory.");
}

static void remove_contents(int dir)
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
    if (!*directory)
        return fail("the directory's name is empty");
    if (!here)
        return fail_errno("cannot find the current directory");
    AUTO_FREE char *path = path_absolute(directory, here);
    if (record_open(&record, state, id) < 0 || record_lock(&record) < 0 ||
        record_reread(&record, state) < 0 ||
        (record_is_over(&record) &&
         (finalize_lock(&record, state) < 0 || finalize_recover(&record, state) < 0)))
        return -1;
    AUTO_CLOSE int dir = open_empty(path);
    AUTO_PAUSE struct pause pause = PAUSE_NONE;
    if (dir < 0 || live_run_log(&record, state, "out", json_pack("{s:o}", "directory", json_text(path))) < 0)
        return -1;
    int is_live = pause_begin(&pause, &record, state, PART_OUT, false);
    if (is_live < 0)
        return -1;

    /* Hard links can make a copy far larger than what the run was allowed to write. */
    *copy =
        (struct tree_copy){.use = TREE_FOR_HOST, .owner = (uid_t)-1, .budget = record.limits.of[LIMIT_DISK]};
    uint64_t used = record.usage.of[LIMIT_DISK] == UNLIMITED ? 0 : record.usage.of[LIMIT_DISK];
    copy->budget = used > copy->budget ? used : copy->budget;
    if (tree_copy(copy, pause.written, STAGE_OUT, dir) < 0) {
        if (errno == EDQUOT)
            fail("nothing was copied: with its hard links, /out is larger than the run's disk limit");
        else
            fail_errno("nothing was copied to %s", path);
        remove_contents(dir);
        return -1;
    }
    AUTO_STRV struct strv not_carried = {0};
    json_get_strv(record.origin, "left_out", &not_carried);
    STRV_FOR_EACH (lacking, &not_carried) {
        const char *below = path_below(*lacking, STAGE_OUT);
        if (below)
            strv_add(&copy->left_out, *below ? below : ".");
    }
    *outcome = xstrdup(outcome_name(record.outcome));
    if (is_live) /* It may yet leave more. */
        return 0;
    record_set_string(&record.out_copied, clock_format(clock_wall()).text);
    return record_save(&record);
}
