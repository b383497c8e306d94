/* The keys of a flow and of its stages. */
#include "trusted/policy_file/schema.h"

#include "common/base/path.h"
#include "common/base/text.h"

enum {
    DEFAULT_PARALLEL_RUNS = 4, /* an agent decides how wide a fan-out is, so this is never unbounded */
    MAX_STAGES = 64,
};

static int read_stage_role(const struct node *value, void *target)
{
    return read_text(value, target) < 0 ? -1 : check_role_named(value);
}

/* Reads `each`, which is STAGE or STAGE/PATTERN. */
static int read_each(const struct node *value, void *target)
{
    struct stage_definition *stage = target;
    if (read_text(value, &stage->each) < 0 || node_check_plain(value) < 0)
        return -1;
    char *slash = strchr(stage->each, '/');
    stage->pattern = xstrdup(slash ? slash + 1 : "**");
    stage->takes_directories = has_suffix(stage->pattern, "/");
    if (stage->takes_directories)
        stage->pattern[strlen(stage->pattern) - 1] = '\0';
    if (slash)
        *slash = '\0';
    if (*stage->each && *stage->pattern && path_is_plain(stage->pattern))
        return 0;
    node_fail(value, "'%s' is not a stage, or a stage and a pattern", value->text);
    return fail_remedy(
        "Write STAGE for each file in its /out, STAGE/*.md for some, or STAGE/*/ for directories.");
}

/* Since a stage can name only those above it, no flow has a cycle. */
static int check_earlier(const struct node *place, const struct flow_definition *flow, const char *name)
{
    struct suggestion suggestion = {.word = name};
    for (size_t i = 0; i + 1 < flow->stage_count; i++) {
        if (streq(flow->stages[i].name, name))
            return 0;
        suggestion_offer(&suggestion, flow->stages[i].name);
    }
    node_fail(place, "there is no stage named '%s' above this one", name);
    return suggestion.best ? fail_remedy("Did you mean '%s'?", suggestion.best) : -1;
}

static int check_sources(const struct node *value, const struct flow_definition *flow,
                         const struct stage_definition *stage)
{
    AUTO_STRV struct strv seen = {0};
    if (stage->each && check_earlier(node_member(value, "each"), flow, stage->each) < 0)
        return -1;
    strv_add(&seen, stage->each ?: "");
    for (size_t i = 0; i < stage->inputs.count; i++) {
        const struct node *input = node_member(value, "inputs")->children[i];
        if (check_earlier(input, flow, input->text) < 0)
            return -1;
        if (strv_contains(&seen, input->text))
            return node_fail(input, "stage '%s' is named twice in 'each' and 'inputs'", input->text);
        strv_add(&seen, input->text);
    }
    if (stage->is_partial && !stage->inputs.count)
        return node_fail(node_member(value, "partial") ?: value,
                         "'partial' is for a stage that has 'inputs'");
    return 0;
}

static int read_reproduce(const struct node *value, void *target)
{
    struct stage_definition *stage = target;
    const struct policy *policy = reader_of(value)->policy;
    stage->reproduces = true;
    if (value->kind == NODE_SCALAR && value->is_plain && streq(value->text, "true"))
        return 0;
    if (value->kind == NODE_SCALAR)
        strv_add(&stage->targets, value->text);
    else if (read_texts(value, &stage->targets) < 0)
        return -1;
    STRV_FOR_EACH (name, &stage->targets)
        if (!json_object_get(policy->role.targets, *name) && !policy->environment.fuzzers_build)
            return node_fail(value, "there is no target named '%s'", *name);
    return stage->targets.count ? 0 : node_fail(value, "name a target, or write true for all of them");
}

static int read_outputs(const struct node *value, void *target)
{
    AUTO_STRV struct strv given = {0};
    if (read_texts(value, &given) < 0)
        return -1;
    for (size_t i = 0; i < given.count; i++) {
        const char *pattern = after_prefix(given.items[i], "/out/") ?: given.items[i];
        AUTO_FREE char *bare = xstrndup(pattern, strlen(pattern) - has_suffix(pattern, "/"));
        if (!*bare || !path_is_plain(bare))
            return node_fail(value->children[i], "'%s' is not a pattern below /out, such as report.md",
                             given.items[i]);
        strv_add(target, pattern);
    }
    return 0;
}

static int complete_stage(const struct node *value, const struct flow_definition *flow,
                          struct stage_definition *stage)
{
    static const char *const for_commands[] = {"command", "from", "inputs", "outputs", "ask"};
    const struct node *each = node_member(value, "each"), *from = node_member(value, "from");
    if (from && check_earlier(from, flow, stage->from) < 0)
        return -1;
    if (from && each)
        return node_fail(from,
                         "a stage with 'from' has a run for each of that stage's, so it takes no 'each'");
    if (from && flow->stages[flow_stage_named(flow, stage->from)].reproduces)
        return node_fail(from, "stage '%s' makes no changes. Take its findings with 'each'", stage->from);
    if (each && flow->stages[flow_stage_named(flow, stage->each)].reproduces) {
        if (strchr(each->text, '/') || stage->reproduces)
            return node_fail(
                each, "the items of stage '%s' are its findings, which take no pattern and no second replay",
                stage->each);
        free(stage->pattern);
        stage->pattern = xstrdup("*");
        stage->takes_directories = true;
    }
    if (!stage->reproduces) {
        stage->is_line = stage->command.count && node_member(value, "command")->kind == NODE_SCALAR;
        return stage->role && stage->command.count
                   ? 0
                   : node_fail(value, "'%s' is missing", stage->role ? "command" : "role");
    }
    FOR_EACH (key, for_commands)
        if (node_member(value, *key))
            return node_fail(node_member(value, *key), "a stage that has 'reproduce' takes no '%s'", *key);
    stage->role = stage->role ?: xstrdup("validation");
    return each && !stage->takes_directories
               ? 0
               : node_fail(each ?: value, "'each' must say which files to replay, as in scan/*.bin");
}

static int read_stages(const struct node *value, void *target)
{
    static const struct field fields[] = {
        {"role", read_stage_role, offsetof(struct stage_definition, role), false},
        {"command", read_inner_command, offsetof(struct stage_definition, command), false},
        {"each", read_each, 0, false},
        {"inputs", read_texts, offsetof(struct stage_definition, inputs), false},
        {"from", read_text, offsetof(struct stage_definition, from), false},
        {"outputs", read_outputs, offsetof(struct stage_definition, outputs), false},
        {"ask", read_text, offsetof(struct stage_definition, question), false},
        {"reproduce", read_reproduce, 0, false},
        {"partial", read_boolean, offsetof(struct stage_definition, is_partial), false},
    };
    struct flow_definition *flow = target;
    if (node_expect(value, NODE_MAP) < 0)
        return fail_remedy("Put each stage under its name: stages: {scan: {role: discovery, command: ...}}");
    if (value->count == 0 || value->count / 2 > MAX_STAGES)
        return node_fail(value, "a flow has between 1 and %d stages", MAX_STAGES);
    for (size_t i = 0; i < value->count; i += 2) {
        const struct node *name = value->children[i], *entry = value->children[i + 1];
        struct stage_definition *stage = APPEND(flow->stages, flow->stage_count);
        *stage = (struct stage_definition){.name = xstrdup(name->text), .origin = node_location(name)};
        if (check_name(name, "stage") < 0 || read_fields(entry, fields, COUNT(fields), stage) < 0 ||
            check_sources(entry, flow, stage) < 0 || complete_stage(entry, flow, stage) < 0)
            return -1;
    }
    return 0;
}

static int read_flow_limits(const struct node *value, void *target)
{
    if (node_expect(value, NODE_MAP) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i += 2) {
        if (node_expect(value->children[i + 1], NODE_SCALAR) < 0)
            return -1;
        if (flow_set_limit(target, value->children[i]->text, value->children[i + 1]->text) < 0)
            return node_add_location(value->children[i]);
    }
    return 0;
}

int read_flows(const struct node *value, void *target)
{
    static const struct field fields[] = {
        {"limits", read_flow_limits, offsetof(struct flow_definition, limits), false},
        {"stages", read_stages, 0, true},
    };
    struct flow_definitions *flows = target;
    if (reader_of(value)->source->is_ceiling)
        return node_fail(value, "a ceiling bounds runs, and starts no flows; put them in a project's policy");
    if (value->kind == NODE_NULL)
        return 0;
    if (node_expect(value, NODE_MAP) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i += 2) {
        for (size_t earlier = 0; earlier < flows->count; earlier++)
            if (streq(flows->items[earlier].name, value->children[i]->text))
                return node_fail(value->children[i], "an included policy has a flow of this name");
        struct flow_definition *flow = APPEND(flows->items, flows->count);
        flow->name = xstrdup(value->children[i]->text);
        for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
            flow->limits.of[limit] = UNLIMITED;
        flow->limits.of[LIMIT_PARALLEL_RUNS] = DEFAULT_PARALLEL_RUNS;
        if (check_name(value->children[i], "flow") < 0 ||
            read_fields(value->children[i + 1], fields, COUNT(fields), flow) < 0)
            return -1;
    }
    return 0;
}
