#include "cli/cli.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "record/audit.h"
#include "run/settle.h"

#include <stdio.h>

static const struct option_row options[] = {
    {"follow", NULL, "Go on printing until the run is over", false},
    {"output", NULL, "Print what the command printed, instead of the events", false},
    {"transcript", NULL, "Print what went to the model and came back, instead of the events", false},
    {"service", "NAME", "Print what this service printed, instead of the events", false},
    {"json", NULL, "Print the events, or the transcript, as JSON Lines", false},
    OPTIONS_END,
};

struct tail {
    const char *name;
    int fd;
    struct buf pending;
    FILE *to;
};

static void add_value(struct buf *out, const char *key, const json_t *event)
{
    const json_t *value = json_object_get(event, key);
    AUTO_STRV struct strv words = {0};
    json_get_strv(event, key, &words);
    if (json_is_string(value)) {
        text_add_shell_word(out, json_string_value(value));
    } else if (json_is_array(value)) {
        AUTO_FREE char *text = text_shell_command(&words);
        buf_printf(out, "[%s]", text);
    } else {
        AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(6));
        buf_puts(out, text ?: "");
    }
}

static void print_event(const char *line, size_t length, bool as_json)
{
    static const char *const left_to_json[] = {"format",    "sequence", "time",     "run",
                                               "principal", "event",    "previous", "signature",
                                               "policy",    "layers",   "output",   "command_hex"};
    json_auto_t *event = json_parse_object(line, length);
    AUTO_BUF struct buf out = {0};
    if (!event) {
        say("the log has a damaged line; check it with 'cordon verify'");
    } else if (as_json) {
        text_add_visible(&out, line, length, 0); /* a line that cordon wrote passes unchanged */
        puts(out.data);
    } else {
        buf_printf(&out, "%s %-9s", json_get_text_or_empty(event, "time"),
                   json_get_text_or_empty(event, "event"));
        FOR_EACH (key, left_to_json)
            json_object_del(event, *key);
        const char *key;
        json_t *value;
        json_object_foreach (event, key, value) {
            if (json_is_null(value))
                continue;
            buf_printf(&out, " %s=", key);
            add_value(&out, key, event);
        }
        print_visible(out.data);
        putchar('\n');
    }
}

static void print_exchange(const char *line, size_t length, bool as_json)
{
    AUTO_BUF struct buf out = {0};
    json_auto_t *entry = as_json ? json_loadb(line, length, JSON_ALLOW_NUL, NULL) : NULL;
    if (!entry) {
        print_transcript_line(line, length);
        return;
    }
    json_add_line(&out, entry);
    fputs(out.data, stdout);
}

/* `from` is where the bytes that have not been searched begin. */
static void print_lines(struct tail *tail, size_t from, bool as_json)
{
    struct buf *pending = &tail->pending;
    void (*print)(const char *, size_t, bool) = streq(tail->name, AUDIT_FILE) ? print_event : print_exchange;
    size_t at = 0;
    for (const char *end; (end = memchr(pending->data + from, '\n', pending->length - from));
         from = at = (size_t)(end + 1 - pending->data))
        print(pending->data + at, (size_t)(end - pending->data) - at, as_json);
    if (at)
        buf_consume(pending, at);
}

/* How many bytes at the end may be the first part of a character, or of a CRLF. */
static size_t unfinished_length(const struct buf *text)
{
    uint32_t ignored;
    for (size_t back = 1; back <= 3 && back <= text->length; back++) {
        const char *start = text->data + text->length - back;
        if ((*start & 0xc0) == 0xc0)
            return utf8_decode(start, back, &ignored) ? 0 : back;
    }
    return text->length && text->data[text->length - 1] == '\r';
}

static void print_output(struct tail *tail, bool at_end)
{
    struct buf *pending = &tail->pending;
    size_t length = pending->length - (at_end ? 0 : unfinished_length(pending));
    AUTO_BUF struct buf out = {0};
    for (size_t at = 0; at < length;) {
        const char *found =
            streq(tail->name, "terminal") ? memmem(pending->data + at, length - at, "\r\n", 2) : NULL;
        size_t end = found ? (size_t)(found - pending->data) : length;
        text_add_visible(&out, pending->data + at, end - at, TEXT_KEEP_LAYOUT);
        at = end + 1;
    }
    fputs(buf_text(&out), tail->to);
    buf_consume(pending, length);
}

static int print_more(struct tail *tail, int dir, const struct arguments *arguments, bool at_end)
{
    enum {
        CHUNK = 65536
    };
    bool is_log = streq(tail->name, AUDIT_FILE);
    if (tail->fd < 0)
        tail->fd = openat(dir, tail->name, O_RDONLY | O_CLOEXEC);
    if (tail->fd < 0)
        return errno == ENOENT && !is_log ? 0 : fail_errno("cannot read the run's %s", tail->name);
    for (ssize_t got = 1; got > 0;) {
        got = read(tail->fd, buf_reserve(&tail->pending, CHUNK), CHUNK);
        if (got < 0)
            return fail_errno("cannot read the run's %s", tail->name);
        buf_resize(&tail->pending, tail->pending.length + (size_t)got);
        if (is_log || streq(tail->name, TRANSCRIPT_FILE))
            print_lines(tail, tail->pending.length - (size_t)got, argument(arguments, "json"));
        else
            print_output(tail, at_end && got == 0);
    }
    return fflush(tail->to) == 0 ? 0 : fail_errno("cannot write the output");
}

static int check_service(const struct record *record, const char *name)
{
    AUTO_STRV struct strv names = {0};
    json_get_strv(record->json, "services", &names);
    if (strv_contains(&names, name))
        return 0;
    AUTO_FREE char *list = strv_join(&names, ", ");
    fail("run %s has no service named '%s'", record->id.text, name);
    return names.count ? fail_remedy("It has: %s.", list) : -1;
}

static int show_log(const struct arguments *arguments)
{
    static const char *const outputs[] = AUDIT_OUTPUT_FILES;
    static struct tail tails[COUNT(outputs)];
    AUTO_STATE struct state state = STATE_CLOSED;
    AUTO_RECORD struct record record = RECORD_CLOSED;
    struct run_id id;
    size_t count = argument(arguments, "output") ? COUNT(outputs) : 1;
    const char *service = argument(arguments, "service");
    AUTO_FREE char *service_log = service ? xformat(SERVICE_LOG_FILE, service) : NULL;
    const char *single = service_log ?: argument(arguments, "transcript") ? TRANSCRIPT_FILE : AUDIT_FILE;
    if (service && (count > 1 || argument(arguments, "json") || argument(arguments, "transcript")))
        return fail("--service prints text, and cannot be combined with --json, --output or --transcript");
    if (count > 1 && (argument(arguments, "json") || argument(arguments, "transcript")))
        return fail("--output prints text, and cannot be combined with --json or --transcript");
    if (find_run(arguments, &state, &id) < 0 || record_open(&record, &state, &id) < 0 ||
        (service && check_service(&record, service) < 0))
        return -1;
    for (size_t i = 0; i < count; i++)
        tails[i] = (struct tail){
            .name = count > 1 ? outputs[i] : single, .fd = -1, .to = i == STDERR_FILENO ? stderr : stdout};

    for (;; clock_sleep(50 * MILLISECOND)) {
        /* The log of a run whose supervisor died has no end until someone recovers it. */
        if (record.unfinished && (settle_lock(&record, &state) < 0 || settle_recover(&record, &state) < 0))
            error_print();
        record_unlock(&record);
        bool last = !argument(arguments, "follow") || record_is_over(&record);
        for (size_t i = 0; i < count; i++)
            if (print_more(&tails[i], record.dir, arguments, last) < 0)
                return -1;
        if (last || record_reread(&record, &state) < 0)
            return last ? 0 : -1;
    }
}

static const struct example examples[] = {
    {"Watch the latest run", "cordon log --follow"},
    {"Read what the model was told, and what it answered", "cordon log fix --transcript"},
    EXAMPLES_END,
};

const struct command command_log = {
    .name = "log",
    .operands = "[RUN]",
    .summary = "Print a run's audit events, output or transcript",
    .options = options,
    .most_operands = 1,
    .run = show_log,
    .examples = examples,
};
