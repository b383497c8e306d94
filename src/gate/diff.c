/*
 * Showing a changeset as a git patch. What a patch cannot say, such as an empty directory or an unusual
 * mode, comes first in lines that begin with "#". On a terminal nothing in it can act as a control.
 */
#include "gate/review.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/message.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "diff/protocol.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

struct printer {
    const struct changeset *set;
    const struct selection *selection; /* or NULL */
    const struct diff_style *style;
    const struct change *current;
    bool to_terminal, as_counts;
    uint64_t files, added, removed;
    struct process helper;
    int channel;
};

/* `in_hunk` carries over from line to line, so that a file's own text cannot pass for a heading. */
static const char *colour_of(const char *line, bool *in_hunk)
{
    *in_hunk = *line == '@' || (*in_hunk && *line != 'd');
    return !*in_hunk      ? (*line == '#' ? "\033[33m" : "\033[1m")
           : *line == '+' ? "\033[32m"
           : *line == '-' ? "\033[31m"
           : *line == '@' ? "\033[36m"
                          : "";
}

static int emit(const struct printer *printer, const struct buf *text)
{
    if (printer->style->take) {
        printer->style->take(printer->style->context, printer->current, text);
        return 0;
    }
    AUTO_BUF struct buf visible = {0};
    bool in_colour = !env_value("NO_COLOR") && !streq(env_value("TERM") ?: "dumb", "dumb") &&
                     isatty(STDERR_FILENO) && !printer->as_counts;
    bool in_hunk = false;
    for (size_t at = 0; printer->to_terminal && at < text->length;) {
        const char *line = text->data + at,
                   *end = memchr(line, '\n', text->length - at) ?: text->data + text->length;
        const char *colour = in_colour ? colour_of(line, &in_hunk) : "";
        buf_puts(&visible, colour);
        text_add_visible(&visible, line, (size_t)(end - line), TEXT_KEEP_LAYOUT);
        buf_puts(&visible, *colour ? "\033[m\n" : "\n");
        at += (size_t)(end - line) + 1;
    }
    text = printer->to_terminal ? &visible : text;
    return write_all(STDOUT_FILENO, text->data, text->length) < 0 ? fail_errno("cannot write the patch") : 0;
}

/* As git quotes names. */
static void add_quotable(struct buf *out, const char *prefix, const char *path, bool always)
{
    AUTO_BUF struct buf escaped = {0};
    for (const unsigned char *at = (const unsigned char *)path; *at; at++) {
        if (*at == '"' || *at == '\\')
            buf_printf(&escaped, "\\%c", *at);
        else if (*at < 0x20 || *at >= 0x7f)
            buf_printf(&escaped, "\\%03o", *at);
        else
            buf_putc(&escaped, (char)*at);
    }
    const char *quote = escaped.length == strlen(path) && !always ? "" : "\"";
    buf_printf(out, "%s%s%s%s", quote, prefix, escaped.data, quote);
}

static void add_name(struct buf *out, const char *prefix, const char *path)
{
    add_quotable(out, prefix, path, false);
}

static unsigned git_mode(const struct version *version)
{
    return version->type == ENTRY_LINK ? 0120000 : version->mode & 0100 ? 0100755 : 0100644;
}

static bool is_usual_mode(mode_t mode)
{
    return mode == 0644 || mode == 0755;
}

static void add_note(struct buf *out, const struct change *change, const char *format, ...) PRINTF(3, 4);

static void add_note(struct buf *out, const struct change *change, const char *format, ...)
{
    buf_puts(out, "# ");
    add_quotable(out, "", change->path,
                 strchr(change->path, ':') != NULL); /* or it could pass for the note */
    va_list args;
    va_start(args, format);
    buf_vprintf(out, format, args);
    va_end(args);
    buf_putc(out, '\n');
}

static void add_notes(struct buf *out, const struct printer *printer, const struct change *change)
{
    const struct changeset *set = printer->set;
    const char *flag = printer->selection ? selection_flag(printer->selection, change) : NULL;
    if (flag && (change->old.type == change->new.type || change_is_file(change)))
        add_note(out, change, ": FLAGGED, as %s; it is applied only when named", flag);
    const struct version *old = &change->old, *new = &change->new;
    bool has_children = change + 1 < set->changes + set->count && path_below(change[1].path, change->path) &&
                        !change[1].withheld;
    if (change->stale)
        add_note(out, change, ": changed in the project during the run; the patch below also reverses that");
    if (change->withheld) {
        if (change->withheld != WITHHELD_GIT)
            add_note(out, change, ": left out, because %s", withheld_reason(change->withheld));
    } else if (old->type == new->type) {
        if (old->mode != new->mode &&
            (new->type == ENTRY_DIRECTORY || !is_usual_mode(old->mode) || !is_usual_mode(new->mode)))
            add_note(out, change, ": mode %04o becomes %04o", old->mode, new->mode);
    } else {
        if (old->type == ENTRY_SPECIAL || (old->type == ENTRY_DIRECTORY && !has_children))
            add_note(out, change, ": deleted %s",
                     old->type == ENTRY_SPECIAL ? "socket or FIFO" : "empty directory");
        if (new->type == ENTRY_DIRECTORY && (!has_children || new->mode != 0755))
            add_note(out, change, ": new directory, mode %04o", new->mode);
        if (new->type == ENTRY_FILE && !is_usual_mode(new->mode))
            add_note(out, change, ": new file, mode %04o", new->mode);
    }
}

static int start_helper(struct printer *printer)
{
    static char *const argv[] = {DIFF_PROGRAM, NULL}, *const envp[] = {NULL};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot start " DIFF_PROGRAM);
    printer->channel = ends[0];
    AUTO_CLOSE int its_end = ends[1];
    AUTO_FREE char *program = shipped_file(DIFF_PROGRAM);
    struct spawn spawn = {
        .program = program, .argv = argv, .envp = envp, .fds = (int[]){its_end, its_end, -1}, .fd_count = 3};
    return process_spawn(&printer->helper, &spawn);
}

static int compare(struct printer *printer, const struct version *old, const struct version *new,
                   struct buf *out)
{
    if (printer->channel < 0 && start_helper(printer) < 0)
        return -1;
    struct diff_request request = {old ? old->size : DIFF_ABSENT, new ? new->size : DIFF_ABSENT};
    if (write_all(printer->channel, &request, sizeof request) < 0)
        return fail_errno(DIFF_PROGRAM " failed");
    if ((old && changeset_copy(printer->set, old, printer->channel) < 0) ||
        (new &&changeset_copy(printer->set, new, printer->channel) < 0))
        return -1;
    uint64_t length;
    if (recv(printer->channel, &length, sizeof length, MSG_WAITALL) != sizeof length ||
        length > 8 * DIFF_MOST_BYTES)
        return fail(DIFF_PROGRAM " failed");
    buf_resize(out, length);
    return length && recv(printer->channel, out->data, length, MSG_WAITALL) != (ssize_t)length
               ? fail(DIFF_PROGRAM " failed")
               : 0;
}

static void add_file_name(struct buf *out, const char *marker, const char *prefix, const char *path)
{
    buf_puts(out, marker);
    add_name(out, path ? prefix : "", path ?: "/dev/null");
    buf_puts(out, path && strchr(path, ' ') ? "\t\n" : "\n");
}

static int add_contents(struct printer *printer, const char *path, const struct version *old,
                        const struct version *new, struct buf *out)
{
    AUTO_BUF struct buf answer = {0};
    bool too_large = (old && old->size > DIFF_MOST_BYTES) || (new &&new->size > DIFF_MOST_BYTES);
    if (!too_large && compare(printer, old, new, &answer) < 0)
        return -1;
    const char *body = strchrnul(buf_text(&answer), '\n');
    body += *body != '\0';
    bool is_binary = after_prefix(body, "GIT binary patch");
    if (too_large || (is_binary && printer->to_terminal)) {
        buf_printf(out, "Binary files differ: %" PRIu64 " bytes become %" PRIu64 "%s%s\n",
                   old ? old->size : 0, new ? new->size : 0, new ? ", " : "", new ? new->digest.text : "");
        return 0;
    }
    buf_add(out, answer.data, (size_t)(body - answer.data));
    if (*body && !is_binary) {
        add_file_name(out, "--- ", "a/", old ? path : NULL);
        add_file_name(out, "+++ ", "b/", new ? path : NULL);
    }
    buf_add(out, body, answer.length - (size_t)(body - answer.data));
    return 0;
}

static int print_counts(struct printer *printer, const char *from, const char *path, const struct buf *patch)
{
    AUTO_BUF struct buf out = {0};
    uint64_t added = 0, removed = 0;
    const char *end = patch->data + patch->length, *hunks = memmem(patch->data, patch->length, "\n@@ ", 4);
    for (const char *at = hunks; at && at + 1 < end; at = memchr(at + 1, '\n', (size_t)(end - at - 1))) {
        added += at[1] == '+';
        removed += at[1] == '-';
    }
    AUTO_FREE char *counts = !hunks && strstr(patch->data, "\nBinary files")
                                 ? xstrdup("binary")
                                 : xformat("+%ju -%ju", (uintmax_t)added, (uintmax_t)removed);
    buf_printf(&out, "%-14s ", counts);
    if (from)
        add_name(&out, "", from);
    buf_puts(&out, from ? " => " : "");
    add_name(&out, "", path);
    buf_putc(&out, '\n');
    printer->files++;
    printer->added += added;
    printer->removed += removed;
    return emit(printer, &out);
}

static int print_rename(struct printer *printer, const char *from, const char *to)
{
    AUTO_BUF struct buf out = {0};
    buf_puts(&out, "diff --git ");
    add_name(&out, "a/", from);
    buf_putc(&out, ' ');
    add_name(&out, "b/", to);
    buf_puts(&out, "\nsimilarity index 100%\nrename from ");
    add_name(&out, "", from);
    buf_puts(&out, "\nrename to ");
    add_name(&out, "", to);
    buf_putc(&out, '\n');
    return printer->as_counts ? print_counts(printer, from, to, &out) : emit(printer, &out);
}

/* Pairs a deleted file with an added one that is the same. A flagged file is always shown whole. */
static void find_renames(const struct printer *printer, const struct change **partners)
{
    const struct changeset *set = printer->set;
    json_auto_t *deleted = json_object();
    for (int adding = 0; adding < 2; adding++) {
        for (size_t i = 0; i < set->count; i++) {
            const struct change *change = &set->changes[i];
            const struct version *file = adding ? &change->new : &change->old,
                                 *other = adding ? &change->old : &change->new;
            if (change->withheld || file->type != ENTRY_FILE || other->type != ENTRY_NONE ||
                file->size == 0 || (printer->selection && selection_flag(printer->selection, change)))
                continue;
            AUTO_FREE char *key = xformat("%o %s", git_mode(file), file->digest.text);
            if (!adding) {
                json_set_number(deleted, key, i);
            } else if (json_object_get(deleted, key)) {
                partners[i] = &set->changes[json_get_number(deleted, key)];
                partners[json_get_number(deleted, key)] = change;
                json_object_del(deleted, key);
            }
        }
    }
}

/* Either side may be NULL. */
static int print_file(struct printer *printer, const char *path, const struct version *old,
                      const struct version *new)
{
    bool both = old && new, same_contents = both &&streq(old->digest.text, new->digest.text);
    if ((!old && !new) || (same_contents && git_mode(old) == git_mode(new)))
        return 0;
    AUTO_BUF struct buf out = {0};
    buf_puts(&out, "diff --git ");
    add_name(&out, "a/", path);
    buf_putc(&out, ' ');
    add_name(&out, "b/", path);
    if (!both)
        buf_printf(&out, "\n%s file mode %o", old ? "deleted" : "new", git_mode(old ?: new));
    else if (git_mode(old) != git_mode(new))
        buf_printf(&out, "\nold mode %o\nnew mode %o", git_mode(old), git_mode(new));
    buf_putc(&out, '\n');
    if (!same_contents && add_contents(printer, path, old, new, &out) < 0)
        return fail_context("cannot show %s", path);
    return printer->as_counts ? print_counts(printer, NULL, path, &out) : emit(printer, &out);
}

static int print_all(struct printer *printer)
{
    AUTO_BUF struct buf notes = {0};
    CHANGESET_FOR_EACH (change, printer->set)
        add_notes(&notes, printer, change);
    if (changeset_moves_refs(printer->set))
        buf_puts(
            &notes,
            "# .git: its commits, branches and stashes are left out; 'cordon run --from' still has them\n");
    if (emit(printer, &notes) < 0)
        return -1;
    AUTO_FREE const struct change **partners = xcalloc(printer->set->count + 1, sizeof *partners);
    find_renames(printer, partners);
    CHANGESET_FOR_EACH (change, printer->set) {
        printer->current = change;
        const struct change *partner = partners[change - printer->set->changes];
        if (partner &&
            change->new.type == ENTRY_FILE &&print_rename(printer, partner->path, change->path) < 0)
            return -1;
        const struct version *old = version_has_contents(&change->old) ? &change->old : NULL;
        const struct version *new = version_has_contents(&change->new) ? &change->new : NULL;
        bool changes_type = old && new && old->type != new->type;
        if (!change->withheld && !partner &&
            ((changes_type && print_file(printer, change->path, old, NULL) < 0) ||
             print_file(printer, change->path, changes_type ? NULL : old, new) < 0))
            return -1;
    }
    AUTO_BUF struct buf total = {0};
    buf_printf(&total, "%ju file%s, +%ju -%ju\n", (uintmax_t)printer->files, plural(printer->files),
               (uintmax_t)printer->added, (uintmax_t)printer->removed);
    return printer->as_counts ? emit(printer, &total) : 0;
}

int diff_print(const struct changeset *set, const struct selection *selection, struct diff_style style)
{
    struct printer printer = {.set = set,
                              .selection = selection,
                              .style = &style,
                              .to_terminal = style.for_terminal || style.as_counts,
                              .as_counts = style.as_counts,
                              .channel = -1};
    signal(SIGPIPE, SIG_IGN);
    int result = print_all(&printer);
    close_fd(&printer.channel);
    process_kill_and_wait(&printer.helper);
    return result;
}

int diff_print_texts(const char *path, const struct text_version versions[2])
{
    AUTO_BUF struct buf data = {0};
    struct change change = {.path = (char *)path};
    for (size_t i = 0; i < 2; i++) {
        const struct buf *text = versions[i].text;
        if (!text)
            continue;
        *(i ? &change.new : &change.old) = (struct version){.type = ENTRY_FILE,
                                                            .mode = versions[i].is_executable ? 0755 : 0644,
                                                            .size = text->length,
                                                            .offset = data.length,
                                                            .digest = digest_of(text->data, text->length)};
        buf_add(&data, text->data, text->length);
    }
    AUTO_CLOSE int fd = message_attachment(data.data, data.length);
    return fd < 0 ? fail_errno("cannot show %s", path)
                  : diff_print(&(struct changeset){.changes = &change, .count = 1, .data = fd}, NULL,
                               (struct diff_style){.for_terminal = true});
}
