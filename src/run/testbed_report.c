/* What the user, the agent and the record are told about a run's services. */
#include "run/run.h"

#include "base/fd.h"
#include "base/text.h"

#include <sys/param.h>
#include <sys/wait.h>

enum {
    MOST_LINES_SHOWN = 10,
    MOST_BYTES_SHOWN = 560, /* so that they fit in a remedy, with the words around them */
};

static char *describe_exit(int status)
{
    if (!WIFSIGNALED(status))
        return xformat("exited with status %d", shell_status(status));
    const char *name = sigabbrev_np(WTERMSIG(status));
    return name ? xformat("was ended by SIG%s", name) : xformat("was ended by signal %d", WTERMSIG(status));
}

static char *describe_lateness(const struct service_settings *settings, int last)
{
    switch (settings->probe) {
    case PROBE_PORT:
        return xformat("nothing listens on port %u", settings->port);
    case PROBE_HTTP:
        return last ? xformat("port %u answers with status %d", settings->port, last)
                    : xformat("port %u gives no HTTP answer", settings->port);
    case PROBE_NONE:
    case PROBE_EXIT:
        return xstrdup("it is still running");
    default:
        return last == 127 ? xstrdup("its readiness command was not found")
               : last      ? xformat("its readiness command fails with status %d", last)
                           : xstrdup("its readiness command has not finished");
    }
}

static void describe_failure(const struct testbed *testbed)
{
    const struct service_request *request = &testbed->culprit->request;
    const char *name = request->name.items[0];
    int detail = testbed->failure.detail;
    AUTO_FREE char *end = describe_exit(detail);
    AUTO_FREE char *lateness = describe_lateness(&request->settings, detail);
    switch (testbed->failure.event) {
    case SERVICE_NO_DIRECTORY:
        fail("service '%s' cannot start in %s: %s", name, request->directory.items[0], strerror(detail));
        break;
    case SERVICE_NO_PROGRAM:
        fail("service '%s' cannot start: %s: %s", name, request->argv.items[0],
             detail == ENOENT ? "it, or its interpreter, is not in the sandbox" : strerror(detail));
        break;
    case SERVICE_LATE:
        fail("service '%s' was not ready within %s: %s", name,
             units_format(UNIT_DURATION, request->settings.timeout).text, lateness);
        break;
    default:
        fail("service '%s' %s before %s%s", name, end,
             testbed->culprit == &testbed->items[testbed->ready] ? "it was ready" : "the command started",
             detail ? "" : " (a service must stay in the foreground)");
    }
}

void testbed_give_up(struct run *run)
{
    run->testbed.ended_the_run = run->ending.outcome == OUTCOME_RUNNING;
    describe_failure(&run->testbed);
    run_end(run, OUTCOME_ERROR, STATUS_ERROR);
}

/* The last lines, made safe for a terminal. */
static char *end_of_log(int directory, const struct tended *tended)
{
    char bytes[MOST_BYTES_SHOWN];
    size_t length = MIN(tended->log.kept, sizeof bytes);
    AUTO_BUF struct buf safe = {0};
    AUTO_STRV struct strv lines = {0};
    AUTO_CLOSE int fd = openat(directory, tended->log_name, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && read_exactly_at(fd, bytes, length, tended->log.kept - length) == 0)
        text_add_visible(&safe, bytes, length, TEXT_KEEP_LAYOUT);
    const char *start = buf_text(&safe) + safe.length - MIN(safe.length, sizeof bytes);
    bool is_cut = length < tended->log.kept || start != safe.data;
    strv_split(&lines, start, "\n");
    struct buf text = {0};
    size_t first = MAX(lines.count - MIN(lines.count, MOST_LINES_SHOWN), (size_t)(is_cut && lines.count > 1));
    for (size_t i = first; i < lines.count; i++) {
        for (char *tab = lines.items[i]; (tab = strchr(tab, '\t'));)
            *tab = ' ';
        buf_printf(&text, "  %s\n", lines.items[i]);
    }
    return buf_take(&text);
}

void testbed_seal(struct run *run, json_t *files)
{
    struct testbed *testbed = &run->testbed;
    for (size_t i = 0; i < testbed->count; i++)
        output_pump_seal(&testbed->items[i].log, files);
    if (!testbed->ended_the_run || testbed->culprit >= testbed->items + testbed->started)
        return;
    AUTO_FREE char *end = end_of_log(run->record.dir, testbed->culprit);
    *last_error() = run->ending.why;
    if (*end)
        fail_remedy("Its log ends:\n%sRead all of it with: cordon log %s --service %s", end,
                    run->record.id.text, testbed->culprit->request.name.items[0]);
    else
        fail_remedy("It printed nothing.");
    run->ending.why = *last_error();
}

void testbed_amend_record(const struct run *run, json_t *record)
{
    static const enum limit unseen[] = {LIMIT_TOKENS, LIMIT_COST, LIMIT_TOOL_CALLS, LIMIT_REPEATS};
    json_t *names = json_array(), *enforcers = json_object_get(record, "enforced_by");
    SERVICES_FOR_EACH (service, &run->options->policy.services)
        json_array_append_new(names, json_string(service->name));
    json_object_set_new(record, "services", names);
    if (!policy_served_model(&run->options->policy))
        return;
    FOR_EACH (limit, unseen)
        json_object_set_new(json_object_get(record, "usage"), limit_table[*limit].name, json_null());
    FOR_EACH (row, limit_table)
        if (row->by_proxy && !run->gateway.routes.config && json_object_get(enforcers, row->name))
            json_set_text(enforcers, row->name, "no network");
}

void testbed_describe_exits(const struct run *run, struct buf *text)
{
    for (size_t i = 0; i < run->testbed.count; i++) {
        const struct tended *tended = &run->testbed.items[i];
        const char *name = tended->request.name.items[0];
        if (!tended->has_exited || tended == run->testbed.culprit)
            continue;
        AUTO_FREE char *end = describe_exit(tended->status);
        buf_printf(text, "\nService %s %s during the run. Read its log with: cordon log %s --service %s",
                   name, end, run->record.id.text, name);
    }
}

void testbed_brief(const struct run *run, struct buf *text)
{
    const struct services *services = &run->options->policy.services;
    if (services->count)
        buf_puts(text,
                 "\n## Services\n\nThese were started in this sandbox before you. One that exits is not "
                 "started again, unless you do it.\n");
    SERVICES_FOR_EACH (service, services) {
        AUTO_FREE char *words = service_describe(service);
        buf_printf(text, "- %s. Its output is in " SERVICE_LOG_INSIDE "\n", words, service->name);
    }
}
