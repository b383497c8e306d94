#include "features/findings/describe.h"

#include "common/base/path.h"
#include "trusted/proof/verdict.h"

#include <ctype.h>

static json_t *location_of(const json_t *frame)
{
    AUTO_BUF struct buf uri = {0};
    for (const char *at = json_get_text_or_empty(frame, "file"); *at; at++)
        buf_printf(&uri, isalnum((unsigned char)*at) || strchr("/._-", *at) ? "%c" : "%%%02X",
                   (unsigned char)*at);
    json_t *physical =
        json_pack("{s:{s:s, s:s}}", "artifactLocation", "uri", buf_text(&uri), "uriBaseId", "%SRCROOT%");
    json_t *location = json_pack("{s:o}", "physicalLocation", physical);
    if (json_get_number(frame, "line"))
        json_object_set_new(physical, "region",
                            json_pack("{s:O}", "startLine", json_object_get(frame, "line")));
    if (json_get_text(frame, "function"))
        json_object_set_new(
            location, "logicalLocations",
            json_pack("[{s:s, s:s}]", "name", json_get_text(frame, "function"), "kind", "function"));
    return location;
}

/* In a message, brackets begin a link and braces a placeholder. */
static json_t *message_of(const char *words)
{
    AUTO_BUF struct buf text = {0};
    for (const char *at = words; *at; at++)
        buf_printf(&text, "%.1s%c", strchr("[]\\", *at) ? "\\" : strchr("{}", *at) ? at : "", *at);
    return json_pack("{s:o}", "text", json_text(buf_text(&text)));
}

static json_t *result_of(const json_t *finding)
{
    const char *severity = json_get_text_or_empty(finding, "severity");
    const json_t *frames = json_object_get(finding, "frames");
    AUTO_FREE char *words = crash_describe(finding);
    json_t *stack = json_array(), *properties = json_object();
    for (size_t i = 0; i < json_array_size(frames); i++)
        json_array_append_new(stack, json_pack("{s:o}", "location", location_of(json_array_get(frames, i))));
    static const char *const kept[] = {"state", "severity", "evidence", "weaker", "inputs", "runs"};
    FOR_EACH (key, kept)
        json_object_set(properties, *key, json_object_get(finding, *key));
    json_t *result = json_pack(
        "{s:s, s:s, s:o, s:o, s:[{s:o}], s:{s:s}, s:o}", "ruleId", json_get_text_or_empty(finding, "kind"),
        "level",
        streq(severity, "high")  ? "error"
        : streq(severity, "low") ? "note"
                                 : "warning",
        "message", message_of(words), "locations",
        json_array_size(frames) ? json_pack("[o]", location_of(json_array_get(frames, 0))) : json_array(),
        "stacks", "frames", stack, "partialFingerprints", "cordonSignature/v1",
        json_get_text_or_empty(finding, "signature"), "properties", properties);
    if (streq(json_get_text_or_empty(finding, "state"), "dismissed"))
        json_object_set_new(result, "suppressions",
                            json_pack("[{s:s, s:s, s:s}]", "kind", "external", "status", "accepted",
                                      "justification", json_get_text_or_empty(finding, "dismissal")));
    return result;
}

json_t *describe_in_sarif(const json_t *findings)
{
    AUTO_STRV struct strv kinds = {0};
    json_t *results = json_array(), *rules = json_array();
    const json_t *finding;
    size_t index;
    json_array_foreach (findings, index, finding) {
        if (streq(json_get_text_or_empty(finding, "state"), "fixed"))
            continue;
        strv_add_once(&kinds, json_get_text_or_empty(finding, "kind"));
        json_array_append_new(results, result_of(finding));
    }
    STRV_FOR_EACH (kind, &kinds)
        json_array_append_new(rules, json_pack("{s:s, s:o, s:{s:[s]}}", "id", *kind, "shortDescription",
                                               message_of(*kind), "properties", "tags", "security"));
    return json_pack("{s:s, s:s, s:[{s:{s:{s:s, s:s, s:o}}, s:o}]}", "$schema",
                     "https://json.schemastore.org/sarif-2.1.0.json", "version", "2.1.0", "runs", "tool",
                     "driver", "name", "cordon", "version", CORDON_VERSION, "rules", rules, "results",
                     results);
}

void sarif_name_project(json_t *run, const char *path, const char *label, const char *problem)
{
    json_t *invocation = json_pack("{s:b}", "executionSuccessful", !problem);
    AUTO_FREE char *category = xformat("cordon/%s/", *label ? label : path_name(path));
    if (problem)
        json_object_set_new(invocation, "toolExecutionNotifications",
                            json_pack("[{s:s, s:o}]", "level", "error", "message", message_of(problem)));
    json_object_update_new(run, json_pack("{s:{s:o}, s:[o], s:{s:o}}", "automationDetails", "id",
                                          json_text(category), "invocations", invocation, "properties",
                                          "project", json_text(path)));
}
