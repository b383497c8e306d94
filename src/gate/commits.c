#include "gate/commits.h"

#include "base/dir.h"
#include "base/error.h"
#include "base/message.h"
#include "base/path.h"
#include "gate/errand.h"
#include "workspace/mask.h"
#include "workspace/secrets.h"
#include "workspace/stage.h"

#include <sys/param.h>

#define OWN_REPOSITORY "commits.git"
#define MOST_COMMITS 1000
#define HEXADECIMAL "0123456789abcdef"

/* The argument is the project's HEAD. */
#define PACKING                                                                                          \
    "git rev-parse --verify HEAD >/out/tip && printf '%s\\n' HEAD \"^$0\" | git pack-objects -q --revs " \
    "--stdout >/out/pack"

static int make_own_repository(struct commits *commits, const struct review *review)
{
    AUTO_BUF struct buf facts = {0};
    AUTO_BUF struct buf shallow = {0};
    AUTO_STRV struct strv lines = {0};
    AUTO_FREE char *top = path_join(review->project, ".git");
    if (access(top, F_OK) < 0)
        return fail("the project is not a git repository");
    if (GIT(&commits->project, NULL, &facts, "rev-parse", "--show-object-format", "--path-format=absolute",
            "--git-path", "objects", "--git-path", "shallow", "--verify", "HEAD") < 0)
        return fail_context("the project needs a commit to start from");
    strv_split(&lines, facts.data, "\n");
    if (lines.count != 4)
        return fail("the path of the project's git directory has a line break in it");
    buf_puts(&commits->head, lines.items[3]);

    remove_tree(review->record.dir, OWN_REPOSITORY);
    if (GIT(&commits->own, NULL, NULL, "init", "-q", "--bare", "--template=", "--object-format",
            lines.items[0]) < 0)
        return -1;
    int dir = review->record.dir;
    if (create_file(dir, OWN_REPOSITORY "/objects/info/alternates", 0600, lines.items[1],
                    strlen(lines.items[1])) < 0 ||
        (read_file(AT_FDCWD, lines.items[2], &shallow, 64 << 20) == 0 &&
         create_file(dir, OWN_REPOSITORY "/shallow", 0600, buf_text(&shallow), shallow.length) < 0))
        return fail_errno("cannot make a repository");
    return 0;
}

static int take_pack(struct commits *commits, int run, struct buf *tip)
{
    struct stat status;
    AUTO_CLOSE int out = open_directory(run, STAGE_OUT);
    AUTO_CLOSE int name = open_regular(out, "tip", &status);
    AUTO_CLOSE int pack = open_regular(out, "pack", &status);
    if (name < 0 || pack < 0 || read_all(name, tip, 80) < 0 || (tip->length != 41 && tip->length != 65) ||
        strspn(tip->data, HEXADECIMAL) != tip->length - 1)
        return fail("its commits cannot be packed");
    buf_resize(tip, tip->length - 1);
    return git_call(&commits->own, pack, NULL, "index-pack", "--strict", "--stdin",
                    "--max-input-size=1000000000", NULL);
}

static int fetch(struct commits *commits, const struct review *review, struct buf *tip)
{
    struct strv command = {(char *[]){"sh", "-c", PACKING, commits->head.data, NULL}, 4};
    struct errand errand = {.role = "packing", .given = &review->set, .command = command};
    int status = errand_run(&errand, review);
    AUTO_CLOSE int run = status < 0 || !*errand.id.text ? -1 : state_open_run(review->state, &errand.id);
    int result = status == 0  ? take_pack(commits, run, tip)
                 : status < 0 ? -1
                              : fail("its commits cannot be packed");
    if (run >= 0)
        remove_tree(run, STAGE_OUT);
    return result;
}

static bool is_hidden(const struct review *review, const char *path)
{
    AUTO_STRV struct strv patterns = {0};
    AUTO_STRV struct strv hidden = {0};
    json_get_strv(review->record.json, "hide", &patterns);
    json_get_strv(review->record.json, "hidden", &hidden);
    STRV_FOR_EACH (pattern, &patterns)
        if (mask_pattern_covers(*pattern, path))
            return true;
    STRV_FOR_EACH (known, &hidden)
        if (path_below(path, *known))
            return true;
    return is_secret_path(path);
}

/* Compares a tree with the tip's. `undoing` gets, for update-index, what puts the flagged files back. */
static int survey(struct commits *commits, const struct review *review, const char *tree, struct buf *undoing)
{
    AUTO_BUF struct buf raw = {0};
    AUTO_SELECTION struct selection flags = {0};
    review_prepare_selection(review, &flags);
    if (git_call(&commits->own, -1, &raw, "diff-tree", "-r", "-z", "--no-renames", "--no-abbrev",
                 commits->tip.data, tree, NULL) < 0)
        return -1;
    buf_resize(undoing, 0);
    for (size_t at = 0; at < raw.length;) {
        AUTO_STRV struct strv fields = {0}; /* the modes and the ids, old and new */
        strv_split(&fields, raw.data + at, ": ");
        at += strlen(raw.data + at) + 1;
        if (fields.count != 5 || at >= raw.length)
            return fail("git's answer is malformed");
        char *path = raw.data + at;
        at += strlen(path) + 1;
        if (is_hidden(review, path))
            return fail("a commit touches %s, which is hidden from the sandbox", path);
        bool is_submodule = streq(fields.items[0], "160000") || streq(fields.items[1], "160000");
        bool is_flagged =
            is_submodule || selection_flag(&flags, &(struct change){.path = path, .new.type = ENTRY_FILE});
        strv_add(is_flagged ? &commits->held_back : &commits->paths, path);
        if (is_flagged)
            buf_printf(undoing, "%s %s\t%s%c", fields.items[0], fields.items[2], path, '\0');
    }
    return 0;
}

static int remake(struct commits *commits, const struct review *review, const char *commit)
{
    struct git *git = &commits->own;
    AUTO_BUF struct buf undoing = {0};
    AUTO_BUF struct buf tree = {0};
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf message = {0};
    if (survey(commits, review, commit, &undoing) < 0 || GIT(git, NULL, NULL, "read-tree", commit) < 0 ||
        GIT(git, &undoing, NULL, "update-index", "-z", "--index-info") < 0 ||
        GIT(git, NULL, &tree, "write-tree") < 0 ||
        (undoing.length && survey(commits, review, tree.data, &undoing) < 0) ||
        GIT(git, NULL, &text, "rev-list", "-1", "--no-commit-header", "--format=@%ct +0000%n%B", commit) < 0)
        return -1;
    char *words = strchr(text.data, '\n');
    if (undoing.length || !words)
        return fail("the flagged files cannot be taken out of commit %s", commit);
    *words++ = '\0';
    buf_printf(&message, "%s\nCordon-Run: %s\n", words, review->record.id.text);
    strv_set_variable(&git->env, "GIT_AUTHOR_DATE", text.data);
    strv_set_variable(&git->env, "GIT_COMMITTER_DATE", text.data);
    AUTO_FREE char *parent = xstrdup(commits->tip.data);
    commits->count++;
    return GIT(git, &message, &commits->tip, "commit-tree", "-p", parent, tree.data);
}

static int remake_all(struct commits *commits, const struct review *review, const struct buf *tip)
{
    AUTO_BUF struct buf range = {0};
    AUTO_BUF struct buf listing = {0};
    AUTO_STRV struct strv lines = {0};
    buf_printf(&range, "%s\n^%s\n", tip->data, commits->head.data);
    if (GIT(&commits->own, &range, &listing, "rev-list", "--stdin", "--reverse", "--topo-order",
            "--parents") < 0)
        return -1;
    strv_split(&lines, buf_text(&listing), "\n");
    commits->are_none = lines.count == 0;
    if (lines.count == 0 || lines.count > MOST_COMMITS)
        return fail("it has %s commits that the project lacks", lines.count ? "more than 1,000" : "no");
    STRV_FOR_EACH (line, &lines) {
        if (strlen(*line) != 2 * tip->length + 1)
            return fail(
                "commit %.12s is a merge or has no parent, and only a straight line of commits is taken",
                *line);
        (*line)[tip->length] = '\0';
        if (!commits->base.length) {
            buf_puts(&commits->base, *line + tip->length + 1);
            buf_puts(&commits->tip, commits->base.data);
        }
        if (remake(commits, review, *line) < 0)
            return -1;
    }
    return 0;
}

static void sort_out(struct strv *paths)
{
    AUTO_STRV struct strv all = *paths;
    *paths = (struct strv){0};
    strv_sort(&all);
    for (size_t i = 0; i < all.count; i++)
        if (i == 0 || !streq(all.items[i], all.items[i - 1]))
            strv_add(paths, all.items[i]);
}

int commits_gather(struct commits *commits, const struct review *review)
{
    AUTO_BUF struct buf tip = {0};
    AUTO_BUF struct buf range = {0};
    AUTO_FREE char *email = xformat("%s@cordon.invalid", review->record.id.text);
    const char *principal = json_get_text_or_empty(review->record.json, "principal");
    commits->directory = xformat("%s/runs/%s/" OWN_REPOSITORY, review->state->path, review->record.id.text);
    commits->own.own = commits->directory;
    commits->project.project = review->project;
    strv_set_variable(&commits->own.env, "GIT_AUTHOR_NAME", principal);
    strv_set_variable(&commits->own.env, "GIT_COMMITTER_NAME", principal);
    strv_set_variable(&commits->own.env, "GIT_AUTHOR_EMAIL", email);
    strv_set_variable(&commits->own.env, "GIT_COMMITTER_EMAIL", email);
    if (make_own_repository(commits, review) < 0 || fetch(commits, review, &tip) < 0 ||
        remake_all(commits, review, &tip) < 0)
        return fail_context("run %s", review->record.id.text);
    sort_out(&commits->paths);
    sort_out(&commits->held_back);
    buf_printf(&range, "%s\n^%s\n", commits->tip.data, commits->base.data);
    AUTO_CLOSE int input = message_attachment(range.data, range.length);
    return git_call(&commits->own, input, &commits->pack, "pack-objects", "-q", "--revs", "--stdout", NULL);
}

static const struct change *shown_at(const struct review *review, const char *path)
{
    CHANGESET_FOR_EACH (change, &review->set)
        if (streq(change->path, path))
            return change->withheld || change->ignored ? NULL : change;
    return NULL;
}

static bool is_version(const struct commits *commits, const struct version *shown, const char *mode,
                       const char *id)
{
    AUTO_BUF struct buf contents = {0};
    if (!version_has_contents(shown))
        return streq(mode, "000000");
    return streq(mode, shown->type == ENTRY_LINK ? "120000"
                       : shown->mode & 0100      ? "100755"
                                                 : "100644") &&
           git_call(&commits->own, -1, &contents, "cat-file", "blob", id, NULL) == 0 &&
           streq(digest_of(buf_text(&contents), contents.length).text, shown->digest.text);
}

/* Both sides count, or the user's uncommitted work would go along unseen. */
static int check_file_shown(const struct commits *commits, const struct review *review, const char *line,
                            const char *path)
{
    const struct change *change = shown_at(review, path);
    AUTO_STRV struct strv fields = {0};
    strv_split(&fields, line, ": ");
    if (change && fields.count == 5 && is_version(commits, &change->old, fields.items[0], fields.items[2]) &&
        is_version(commits, &change->new, fields.items[1], fields.items[3]))
        return 0;
    fail("the commits do not have %s as 'cordon diff' shows it", path);
    return fail_remedy("Look at them with 'cordon apply --commits', and push that branch yourself.");
}

int commits_check_shown(struct commits *commits, const struct review *review)
{
    AUTO_BUF struct buf raw = {0};
    AUTO_SELECTION struct selection flags = {0};
    review_prepare_selection(review, &flags);
    if (git_call(&commits->own, -1, &raw, "diff-tree", "-r", "-z", "--name-only", commits->base.data,
                 commits->head.data, NULL) < 0)
        return -1;
    for (size_t at = 0; at < raw.length; at += strlen(raw.data + at) + 1)
        if (selection_flag(&flags, &(struct change){.path = raw.data + at, .new.type = ENTRY_FILE}))
            return fail("the commits start from an older %s than the project's HEAD has", raw.data + at);
    if (git_call(&commits->own, -1, &raw, "diff-tree", "-r", "-z", "--no-abbrev", commits->base.data,
                 commits->tip.data, NULL) < 0)
        return -1;
    for (size_t at = 0; at < raw.length;) {
        const char *line = raw.data + at, *path = raw.data + MIN(raw.length, at + strlen(line) + 1);
        if (check_file_shown(commits, review, line, path) < 0)
            return -1;
        at += strlen(line) + strlen(path) + 2;
    }
    return 0;
}

void commits_free(struct commits *commits)
{
    if (commits->directory)
        remove_tree(AT_FDCWD, commits->directory);
    free(commits->directory);
    strv_free(&commits->own.env);
    buf_free(&commits->head);
    buf_free(&commits->base);
    buf_free(&commits->tip);
    buf_free(&commits->pack);
    strv_free(&commits->paths);
    strv_free(&commits->held_back);
}
