/*
 * What the user and the agent are told about a run. Nothing in this folder enforces anything: it only puts
 * into words what the other folders have decided. Text that came from a sandbox is made safe for a terminal.
 */
#pragma once

#include "trusted/agent_home/agent_home.h"
#include "trusted/backend/backend.h"
#include "trusted/gateway/gateway.h"
#include "trusted/mounts/inputs.h"
#include "trusted/services/service_monitor.h"

/* briefing.c: the text of the file that tells the agent where it is. The caller frees it. */
char *briefing_write(const struct sandbox_spec *spec, const char *workspace, const char *principal,
                     const struct amounts *limits, const struct inputs *inputs);

/* banner.c: the line that a run begins with. `title` is NULL for "run ID". Returns NULL if the run is quiet.
 */
char *banner_make(const struct sandbox *sandbox, const struct agent_home *home, const char *title);
/* Says where each port of --port is. With `quiet`, only if it is not where it was asked for. */
void banner_print_ports(const struct gateway *gateway, bool quiet);

/* summary.c: the lines that a run ends with. */
struct run_summary {
    const struct sandbox_spec *spec;
    const struct run_control *control;
    const struct amounts *usage;
    const struct gateway *gateway;
    const struct service_monitor *services;
    uint64_t refused_calls;
    const char *foreign_program; /* the name of one that was killed for its architecture; or NULL */
    bool wrote_to_grant;
    bool is_agent;    /* the command has an agent's profile */
    bool has_results; /* in /out */
};

void summary_print(const struct run_summary *run);

/* reasons.c */

/* Sets the last error to the reason for stopping at `limit`. */
void describe_limit_reached(const struct run_control *control, const struct meter *meter,
                            const struct gateway *gateway, enum limit limit);
/* The `cordon selftest` command whose policy has the same digest as this one's. The caller frees it. */
char *describe_selftest_command(const struct sandbox_spec *spec);
/* Adds lines about changes that the sandbox lost, each after a newline; nothing if there are none. */
void describe_losses(const struct record *record, struct buf *text);

/* traffic_report.c: adds lines that say what was refused, and what would allow it, each after a newline. */
void traffic_report_describe(const struct tally *tally, const char *run, struct buf *text);

/* service_report.c */

/* Sets the last error to the reason why `monitor->failed` did not come up. */
void service_report_failure(const struct service_monitor *monitor);
/* Once its log is sealed: if that failure ended the run, adds the log's last lines to `why`. */
void service_report_add_log(const struct service_monitor *monitor, struct error *why);
/* Adds a line for each service that exited during the run. */
void service_report_exits(const struct service_monitor *monitor, struct buf *text);
