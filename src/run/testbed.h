/*
 * A run's services, from the supervisor's side. Init starts and watches them, and this hands them over, keeps
 * their output, and logs what init reports. Init is not trusted: each report is taken only in its turn, and
 * once. Functions describe their errors.
 */
#pragma once

#include "base/json.h"
#include "init/protocol.h"
#include "run/pump.h"

struct run;

struct tended {
    struct service_request request;
    char *log_name;
    struct output_pump log;
    bool has_exited;
    int status; /* as waitpid gave it */
};

struct testbed {
    struct tended *items; /* in the order of the policy's services */
    size_t count, started, ready;
    uint64_t since;               /* when the last one was started */
    const struct tended *culprit; /* the one that did not come up, or NULL */
    struct service_news failure;
    bool ended_the_run;
};

/* Once the command's environment is complete. */
int testbed_plan(struct run *run);
/* Just before the command is handed over. */
int testbed_hand_over(struct run *run);
/* Returns whether the message was a JOB_SERVICE_NEWS that init may send now. */
bool testbed_on_message(struct run *run, const struct message *message);
/* Ends the run, for the culprit's failure. */
void testbed_give_up(struct run *run);

bool testbed_is_ready(const struct testbed *testbed);
/* Whether a service is on its way up, and within its timeout. */
bool testbed_is_starting(const struct testbed *testbed);
bool testbed_is_drained(const struct testbed *testbed);
/* Fails if output could not be kept. */
int testbed_check(const struct testbed *testbed);
/* After console_seal_output: adds the logs to its result, and the end of the culprit's to the run's error. */
void testbed_seal(struct run *run, json_t *files);

/* Adds to the record the services' names, and takes from it what nothing measures or enforces. */
void testbed_amend_record(const struct run *run, json_t *record);
/* For the summary: a line for each service that exited. */
void testbed_describe_exits(const struct run *run, struct buf *text);
/* The briefing's section. */
void testbed_brief(const struct run *run, struct buf *text);
