#include "trusted/exec/copy.h"

#include "common/base/clock.h"
#include "common/base/dir.h"
#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/protocol/file_stream.h"
#include "trusted/changeset/changeset.h"
#include "trusted/exec/caller.h"
#include "trusted/helpers/confined.h"
#include "trusted/secrets/names.h"
#include "trusted/secrets/rules.h"
#include "trusted/workspace/mask.h"

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#define RECEIVED "received"

/* The last part of a path as it was typed, without the slashes that may follow it. */
static char *last_part(const char *path)
{
    AUTO_STRV struct strv parts = {0};
    strv_split(&parts, path, "/");
    return xstrdup(parts.count && !streq(parts.items[parts.count - 1], "..") ? parts.items[parts.count - 1]
                                                                             : ".");
}

static const char *find_hiding_pattern(const struct record *record, const char *real)
{
    struct stat status = {0};
    lstat(real, &status);
    return hiding_pattern(&record->hide, path_below(real, record->project) ?: real + 1,
                          entry_kind_of(status.st_mode));
}

/* The run's own scan knows more than a name tells: what a secret links to, and copies of the keys. */
static bool is_hidden_in_run(const struct record *record, const char *real)
{
    const char *in_project = path_below(real, record->project);
    STRV_FOR_EACH (hidden, in_project ? &record->hidden : &record->hidden_outside)
        if (path_below(in_project ?: real, *hidden))
            return true;
    return false;
}

/* A secret may be known only by the name of a link to it, such as the one that was typed. */
static int check_links(const struct record *record, const char *source)
{
    AUTO_FREE char *here = getcwd(NULL, 0);
    AUTO_FREE char *path = path_absolute(source, here ?: "/");
    for (int hops = 0; hops < 40; hops++) {
        const char *in_project = path_below(path, record->project);
        bool is_revealed = in_project && *in_project && patterns_cover(&record->reveal, in_project);
        const char *pattern = find_hiding_pattern(record, path);
        if (pattern)
            return fail("the role hides it, with %s", pattern);
        if (is_private_path(&record->private_paths, path))
            return fail("it holds a key");
        if (!is_revealed && (is_hidden_in_run(record, path) || is_secret_path(path, KIND_ANY)))
            return fail("it holds a credential, and those stay outside");
        AUTO_FREE char *target = read_link(AT_FDCWD, path), *parent = path_parent(path);
        if (!target)
            break;
        free(path);
        path = path_absolute(target, parent);
    }
    return 0;
}

static int check_source(const struct record *record, const struct state *state, const char *real,
                        bool is_directory)
{
    AUTO_FREE char *home = realpath(home_directory() ?: "/", NULL);
    AUTO_FREE char *own = realpath(state->path, NULL);
    AUTO_STRV struct strv parts = {0};
    const char *in_project = path_below(real, record->project);
    bool is_revealed = in_project && *in_project && patterns_cover(&record->reveal, in_project);
    strv_split(&parts, real, "/");
    if (check_links(record, real) < 0)
        return -1;
    if (!own || path_below(real, own) || path_below(own, real) || path_below(home ?: "/", real) ||
        path_below(real, "/proc"))
        return fail("it covers your home directory, cordon's state or /proc");
    if (strv_contains(&parts, ".git"))
        return fail("it is one of git's own files, which may hold secrets");
    if (!is_revealed && !is_directory && is_secret_file(real))
        return fail("it holds a credential, and those stay outside");
    return 0;
}

struct source_tree {
    const struct record *record;
    const char *top;
    struct mask mask;
    struct copy_report *report;
};

static bool admit(void *context, const char *path, const char **text)
{
    struct source_tree *tree = context;
    AUTO_FREE char *real = path_join(tree->top, path);
    struct stat status;
    *text = mask_clean_text(&tree->mask, path);
    if (strv_sorted_contains(&tree->mask.hidden, path) || strv_contains(&tree->mask.git_directories, path) ||
        is_git_name(path_name(path)) || find_hiding_pattern(tree->record, real) ||
        is_private_path(&tree->record->private_paths, real) ||
        (!*text && is_hidden_in_run(tree->record, real)) ||
        (lstat(real, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) &&
         !S_ISLNK(status.st_mode))) {
        strv_add(&tree->report->left_out, path);
        return false;
    }
    if (*text)
        strv_add(&tree->report->scrubbed, path);
    return true;
}

static int scan_source(struct source_tree *tree, int fd)
{
    const struct record *record = tree->record;
    bool is_in_project = path_below(tree->top, record->project);
    if (is_git_directory(fd))
        return fail("it is a git directory, whose history may hold secrets");
    if (mask_scan(&tree->mask, fd,
                  &(struct scan_options){.path = tree->top,
                                         .top = is_in_project ? record->project : NULL,
                                         .depth = -1,
                                         .hide = &record->hide,
                                         .reveal = is_in_project ? &record->reveal : NULL,
                                         .private_paths = &record->private_paths}) < 0)
        return -1;
    strv_sort(&tree->mask.hidden);
    return 0;
}

static int send_source(struct source_tree *tree, const char *source, const char *path)
{
    AUTO_CALL struct call call = {.tool = xstrdup(TOOL_WRITE_FILE), .is_tree = true};
    AUTO_CALLER struct caller caller = {CALLER_NEW, .streams_input = true};
    AUTO_CLOSE int fd = open(tree->top, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    strv_add(&call.words, path);
    strv_take(&call.words, last_part(source));
    if (fd < 0)
        return fail_errno("cannot read %s", source);
    if (caller_start(&caller, tree->record, &call) < 0)
        return -1;
    struct file_sender sender = {.to = caller.fds[CALLER_STDIN], .admit = admit, .context = tree};
    /* If the other end has stopped reading, its reason is the one to give. */
    if (file_stream_send(&sender, fd, source) < 0 && last_error()->code != EPIPE)
        return -1;
    tree->report->files = sender.files;
    close_fd(&caller.fds[CALLER_STDIN]);
    close_fd(&caller.fds[CALLER_STDOUT]);
    close_fd(&caller.fds[CALLER_STDERR]);
    return caller_finish(&caller);
}

int copy_into_run(const struct record *record, const struct state *state, const char *source,
                  const char *path, struct copy_report *report)
{
    struct stat status;
    AUTO_FREE char *real = realpath(source, NULL);
    if (!real || stat(real, &status) < 0)
        return fail_errno("cannot read %s", source);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return fail("%s is neither a file nor a directory", source);
    struct source_tree tree = {record, real, .report = report};
    AUTO_CLOSE int dir = S_ISDIR(status.st_mode) ? open_directory(AT_FDCWD, real) : -1;
    int result = S_ISDIR(status.st_mode) && dir < 0 ? fail_errno("cannot read it") : secret_rules_load();
    if (result < 0 || check_links(record, source) < 0 || check_source(record, state, real, dir >= 0) < 0 ||
        (dir >= 0 && scan_source(&tree, dir) < 0))
        result = fail_context("cannot copy %s", source);
    else
        result = send_source(&tree, source, path);
    mask_free(&tree.mask);
    return result;
}

struct reception {
    const char *directory;
    uint64_t budget;
};

/* Runs confined. It prints each path that it has left out, and a NUL. */
static int receive(const void *context)
{
    const struct reception *reception = context;
    struct file_receiver receiver = {.from = STDIN_FILENO, .is_hostile = true, .budget = reception->budget};
    AUTO_CLOSE int dir = open(reception->directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (file_stream_receive(&receiver, dir, RECEIVED) < 0)
        return -1;
    STRV_FOR_EACH (path, &receiver.left_out)
        fwrite(*path, 1, strlen(*path) + 1, stdout);
    return 0;
}

/* Does not rely on the receiver: removes all but plain files and directories, and git's own files too. */
static int sweep(int parent, const char *name, const char *path, int depth, struct copy_report *report)
{
    struct stat status;
    AUTO_STRV struct strv names = {0};
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    bool is_plain =
        S_ISDIR(status.st_mode) ? depth < 256 : S_ISREG(status.st_mode) && !(status.st_mode & 07111);
    /* Without its HEAD, a bare repository is only files. */
    if (!is_plain || is_git_name(name) || (streq(name, "HEAD") && is_git_directory(parent))) {
        strv_add(&report->left_out, path);
        return remove_tree(parent, name);
    }
    report->files += S_ISREG(status.st_mode);
    AUTO_CLOSE int dir = S_ISDIR(status.st_mode) ? open_directory(parent, name) : -1;
    if (S_ISDIR(status.st_mode) && (dir < 0 || list_names(dir, &names) < 0))
        return -1;
    STRV_FOR_EACH (child, &names) {
        AUTO_FREE char *inner = path_join(path, *child);
        if (sweep(dir, *child, inner, depth + 1, report) < 0)
            return -1;
    }
    return 0;
}

static volatile sig_atomic_t interruption, fetch_channel = -1;

/* The supervisor then kills the sender, so the copy fails as any other does, and is removed. */
static void on_interruption(int number)
{
    interruption = number;
    shutdown(fetch_channel, SHUT_RDWR);
}

static void handle_interruptions(void (*handler)(int))
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    FOR_EACH (number, numbers)
        if (signal(*number, handler) == SIG_IGN)
            signal(*number, SIG_IGN);
}

static int fetch(const struct record *record, const char *path, const char *scratch,
                 struct copy_report *report)
{
    AUTO_CALL struct call call = {.tool = xstrdup(TOOL_READ_FILE), .is_tree = true};
    AUTO_CALLER struct caller caller = {CALLER_NEW};
    AUTO_CONFINED_ACCESS struct confined_access access = {0};
    AUTO_BUF struct buf printed = {0};
    strv_add(&call.words, path);
    strv_add(&access.writable, scratch);
    if (caller_start(&caller, record, &call) < 0)
        return -1;
    fetch_channel = caller.fds[CALLER_CHANNEL];
    if (interruption)
        return fail("it was interrupted");
    const struct reception reception = {scratch, record->limits.of[LIMIT_DISK]};
    int result = run_confined(&(struct confined_job){.name = "the copy",
                                                     .function = receive,
                                                     .context = &reception,
                                                     .stream = &caller.fds[CALLER_STDOUT],
                                                     .access = &access,
                                                     .timeout = NEVER},
                              &printed);
    struct error cause = *last_error();
    fetch_channel = -1;
    close_fd(&caller.fds[CALLER_STDOUT]);
    close_fd(&caller.fds[CALLER_STDERR]);
    caller.received = UINT64_MAX; /* the stream marks its own end */
    if (caller_finish(&caller) < 0 && (result == 0 || last_error()->code != EPIPE))
        return -1;
    error_restore(&cause);
    for (size_t at = 0; at < printed.length; at += strlen(printed.data + at) + 1)
        strv_add(&report->left_out, printed.data + at);
    return result;
}

static int fail_in_the_way(const char *target)
{
    fail("%s is there already, and nothing from a sandbox replaces or joins your files", target);
    return fail_remedy("Name a new file, or a new directory.");
}

/* The directory itself stays, with its owner and mode: it may be a mount point, or where a shell is. */
static int fill_directory(int scratch, int directory)
{
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int received = open_directory(scratch, RECEIVED);
    if (received < 0 && errno == ENOTDIR)
        errno = EEXIST;
    if (received < 0 || list_names(received, &names) < 0)
        return -1;
    STRV_FOR_EACH (name, &names)
        if (renameat2(received, *name, directory, *name, RENAME_NOREPLACE) < 0)
            return -1;
    return 0;
}

static int move_into_place(int scratch, const char *target)
{
    AUTO_FREE char *parent = path_parent(target);
    return make_path(parent, 0777) < 0 ? -1
                                       : renameat2(scratch, RECEIVED, AT_FDCWD, target, RENAME_NOREPLACE);
}

static char *name_scratch(const char *target)
{
    AUTO_FREE char *nearest = xstrdup(target);
    while (access(nearest, F_OK) < 0 && errno == ENOENT) {
        char *parent = path_parent(nearest);
        free(nearest);
        nearest = parent;
    }
    return path_join(nearest, ".cordon-cp-XXXXXX");
}

/* It arrives near its place, and is moved there once it is whole. */
int copy_from_run(const struct record *record, const char *path, const char *destination,
                  struct copy_report *report)
{
    struct stat status;
    AUTO_FREE char *here = getcwd(NULL, 0);
    if (!here || !*destination)
        return here ? fail("the destination is empty") : fail_errno("cannot find the current directory");
    AUTO_FREE char *name = last_part(path);
    bool goes_into =
        has_suffix(destination, "/") || (stat(destination, &status) == 0 && S_ISDIR(status.st_mode));
    AUTO_FREE char *typed = path_join(destination, goes_into ? name : "");
    AUTO_FREE char *target = path_absolute(typed, here);
    AUTO_FREE char *scratch = name_scratch(target);
    AUTO_STRV struct strv names = {0};
    AUTO_CLOSE int existing = open_directory(AT_FDCWD, target);
    bool is_empty_directory = existing >= 0 && list_names(existing, &names) == 0 && !names.count;
    if (lstat(target, &status) == 0 && !is_empty_directory)
        return fail_in_the_way(target);
    if (is_git_name(path_name(target)))
        return fail("a git directory from a sandbox could run programs here, so it cannot be named %s",
                    path_name(target));
    handle_interruptions(on_interruption);
    if (!mkdtemp(scratch))
        return fail_errno("cannot write %s", target);
    AUTO_CLOSE int dir = open_directory(AT_FDCWD, scratch);
    int result = fetch(record, path, scratch, report);
    if (result == 0 &&
        (sweep(dir, RECEIVED, "", 0, report) < 0 ||
         (is_empty_directory ? fill_directory(dir, existing) : move_into_place(dir, target)) < 0))
        result = errno == EEXIST ? fail_in_the_way(target) : fail_errno("cannot write %s", target);
    remove_tree(AT_FDCWD, scratch);
    handle_interruptions(SIG_DFL);
    if (interruption)
        raise(interruption);
    return result < 0 ? fail_context("nothing was copied") : 0;
}
