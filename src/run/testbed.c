#include "run/run.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"

#include <sys/wait.h>

_Static_assert(MOST_SERVICES < JOB_MOST_SERVICES, "init has room for all that a policy may have, and a step");

static int plan_probe(const struct readiness_check *ready, struct service_request *request)
{
    struct url url;
    request->settings = (struct service_settings){
        .probe = ready->by_exit         ? PROBE_EXIT
                 : ready->port          ? PROBE_PORT
                 : ready->http          ? PROBE_HTTP
                 : ready->command.count ? PROBE_COMMAND
                                        : PROBE_NONE,
        .port = ready->port,
        .timeout = ready->timeout,
    };
    strv_add_all(&request->probe, &ready->command);
    if (!ready->http)
        return 0;
    if (url_parse(ready->http, &url) < 0)
        return -1;
    request->settings.port = url.endpoint.port;
    strv_take(&request->probe, xformat("GET %s HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n",
                                       *url.path ? url.path : "/", endpoint_format(&url.endpoint, 80).text));
    return 0;
}

static int plan_service(const struct run *run, const struct service *service, struct service_request *request)
{
    const char *directory = service->directory ?: "";
    strv_add(&request->name, service->name);
    strv_add_all(&request->argv, &service->command);
    strv_take(&request->directory,
              *directory == '/' ? xstrdup(directory) : path_join(SANDBOX_WORKSPACE, directory));
    strv_add_all(&request->env, &run->job.env);
    strv_set_variable(&request->env, "PWD", request->directory.items[0]);
    strv_set_variables(&request->env, &service->env);
    if (plan_probe(&service->ready, request) < 0 ||
        routes_check_leaks(&run->gateway.routes, &request->env, &request->argv) < 0)
        return -1;
    return routes_check_leaks(&run->gateway.routes, &(struct strv){0}, &request->probe);
}

int testbed_plan(struct run *run)
{
    struct testbed *testbed = &run->testbed;
    SERVICES_FOR_EACH (service, &run->options->policy.services) {
        struct tended *tended = APPEND(testbed->items, testbed->count);
        tended->log_name = xformat(SERVICE_LOG_FILE, service->name);
        tended->log.kept_fd = -1;
        if (plan_service(run, service, &tended->request) < 0)
            return fail_context("%s: service '%s'", service->origin, service->name);
    }
    return 0;
}

static bool serves_a_model(const struct policy *policy, const char *service)
{
    STRV_FOR_EACH (name, &policy->role.models)
        if (streq(policy_model(policy, *name)->service ?: "", service))
            return true;
    return false;
}

static int hand_over(struct run *run, struct tended *tended)
{
    int ends[2];
    AUTO_CLOSE int request = service_request_write(&tended->request);
    if (request < 0)
        return -1;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot make a pipe");
    AUTO_CLOSE int its_end = ends[1];
    tended->log = (struct output_pump){
        .account = &run->console.account,
        .kept_name = tended->log_name,
        .kept_fd = -1,
        .from = ends[0],
        .to = -1,
        .finished = run->console.finished,
        /* A chatty database must not hide a stuck agent, but a model's log is the only sign of its requests.
         */
        .is_background = !serves_a_model(&run->options->policy, tended->request.name.items[0]),
    };
    output_pump_wake(&tended->log, POLLIN);
    /* A sandbox that is gone has left its reason in the channel. */
    if (message_send_fds(run->container.channel, JOB_SERVICE, 0, (int[]){request, its_end}, 2) < 0 &&
        errno != EPIPE && errno != ECONNRESET)
        return fail_errno("cannot hand over a service");
    return 0;
}

int testbed_hand_over(struct run *run)
{
    run->testbed.since = clock_now();
    for (size_t i = 0; i < run->testbed.count; i++)
        if (hand_over(run, &run->testbed.items[i]) < 0)
            return -1;
    return 0;
}

static bool is_in_turn(const struct testbed *testbed, size_t index, uint32_t event)
{
    if (index >= testbed->count || testbed->culprit)
        return false;
    switch (event) {
    case SERVICE_STARTED:
    case SERVICE_NO_DIRECTORY:
    case SERVICE_NO_PROGRAM:
        return index == testbed->ready && index == testbed->started;
    case SERVICE_READY:
    case SERVICE_LATE:
        return index == testbed->ready && index < testbed->started;
    case SERVICE_EXITED:
        return index < testbed->started && !testbed->items[index].has_exited;
    default:
        return false;
    }
}

static void on_exit_of(struct run *run, struct tended *tended, int status)
{
    tended->has_exited = true;
    tended->status = status;
    run_log(run, "service_exit",
            json_pack("{s:s, s:i, s:s?}", "service", tended->request.name.items[0], "exit_code",
                      shell_status(status), "signal",
                      WIFSIGNALED(status) ? sigabbrev_np(WTERMSIG(status)) : NULL));
}

bool testbed_on_message(struct run *run, const struct message *message)
{
    struct testbed *testbed = &run->testbed;
    struct service_news news;
    if (message->type != JOB_SERVICE_NEWS || message->length != sizeof news || message->value < 0)
        return false;
    memcpy(&news, message->body, sizeof news);
    if (!is_in_turn(testbed, (size_t)message->value, news.event))
        return false;
    struct tended *tended = &testbed->items[message->value];
    const char *name = tended->request.name.items[0];
    if (news.event == SERVICE_STARTED) {
        json_t *fields = json_pack("{s:s}", "service", name);
        json_set_strv(fields, "command", &tended->request.argv);
        testbed->started++;
        testbed->since = clock_now();
        run_log(run, "service_start", fields);
    } else if (news.event == SERVICE_READY) {
        testbed->ready++;
        run_log(run, "service_ready",
                json_pack("{s:s, s:o}", "service", name, "after",
                          amount_to_json(LIMIT_WALL_TIME, clock_now() - testbed->since)));
        if (testbed_is_ready(testbed))
            run_announce(run);
    } else if (!testbed_is_ready(testbed)) {
        testbed->culprit = tended;
        testbed->failure = news;
    }
    if (news.event == SERVICE_EXITED)
        on_exit_of(run, tended, news.detail);
    return true;
}

bool testbed_is_ready(const struct testbed *testbed)
{
    return testbed->ready == testbed->count;
}

bool testbed_is_starting(const struct testbed *testbed)
{
    return !testbed_is_ready(testbed) &&
           clock_now() - testbed->since < testbed->items[testbed->ready].request.settings.timeout + SECOND;
}

bool testbed_is_drained(const struct testbed *testbed)
{
    for (size_t i = 0; i < testbed->count; i++)
        if (testbed->items[i].log.state == PUMP_RUNNING)
            return false;
    return true;
}

int testbed_check(const struct testbed *testbed)
{
    for (size_t i = 0; i < testbed->count; i++) {
        const struct tended *tended = &testbed->items[i];
        errno = tended->log.error ? tended->log.error : tended->log.keep_error;
        if (errno)
            return fail_errno("cannot keep the output of service '%s'", tended->request.name.items[0]);
    }
    return 0;
}
