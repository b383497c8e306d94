#include "cli/cli.h"

#include "cli/policy_options.h"
#include "common/base/error.h"
#include "features/doctor/doctor.h"

#include <stdio.h>

static const struct option_row options[] = {
    {"vm", NULL, "Boot a virtual machine too", false},
    {"on", "kubernetes", "Check the policy's cluster, and not this host", false},
    {"policy", "FILE", "With --on: use this policy, and not the project's cordon.yaml", false},
    OPTION_JSON,
    OPTIONS_END};

static void print_check(const json_t *check)
{
    AUTO_STRV struct strv remedy = {0};
    strv_split(&remedy, json_get_text_or_empty(check, "remedy"), "\n");
    printf("%-5s %-11s ", json_get_text_or_empty(check, "status"), json_get_text_or_empty(check, "name"));
    print_visible(json_get_text_or_empty(check, "detail"));
    STRV_FOR_EACH (line, &remedy) {
        printf("\n%18s", "");
        print_visible(*line);
    }
    putchar('\n');
}

static int doctor(const struct arguments *arguments)
{
    AUTO_PROJECT struct project project = {0};
    AUTO_POLICY struct policy policy = {0};
    const char *on = argument(arguments, "on");
    bool with_vm = argument(arguments, "vm") != NULL;
    if (!on && argument(arguments, "policy"))
        return fail("--policy goes with --on");
    if (on &&
        (project_find(&project) < 0 || policy_from_arguments(&policy, arguments, project.path, NULL) < 0))
        return -1;
    json_t *checks = json_array();
    bool ready = on ? doctor_check_cluster(checks, &policy, on, with_vm) : doctor_check(checks, with_vm);
    json_auto_t *report = json_pack("{s:b, s:o}", "ready", ready, "checks", checks);
    if (argument(arguments, "json")) {
        json_print(report);
    } else {
        for (size_t i = 0; i < json_array_size(checks); i++)
            print_check(json_array_get(checks, i));
        printf("This %s is %sready.\n", on ? "cluster" : "host", ready ? "" : "not ");
    }
    return ready ? 0 : 1;
}

static const struct example examples[] = {
    {"Try a container", "cordon doctor"},
    {"Try a virtual machine too", "cordon doctor --vm"},
    EXAMPLES_END,
};

const struct command command_doctor = {
    .name = "doctor",
    .operands = "",
    .summary = "Check that this host can run sandboxes, and say how to mend it",
    .options = options,
    .run = doctor,
    .examples = examples,
};
