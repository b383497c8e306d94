#include "trusted/record/record_json.h"

#include "common/base/error.h"

/* How one C type is stored. `read` gets a zeroed field, and returns false for an unknown value. */
struct field_type {
    size_t size;
    bool (*read)(const json_t *object, const char *key, void *field);
    void (*write)(json_t *object, const char *key, const void *field);
    void (*release)(void *field); /* or NULL */
};

static bool read_string(const json_t *object, const char *key, void *field)
{
    *(char **)field = json_get_bytes(object, key);
    return true;
}

static void write_text(json_t *object, const char *key, const void *field)
{
    json_set_text(object, key, *(char *const *)field);
}

static void write_path(json_t *object, const char *key, const void *field)
{
    json_set_bytes(object, key, *(char *const *)field);
}

static bool read_list(const json_t *object, const char *key, void *field)
{
    json_get_strv(object, key, field);
    return true;
}

static void write_list(json_t *object, const char *key, const void *field)
{
    json_set_strv(object, key, field);
}

static void release_list(void *field)
{
    strv_free(field);
}

static bool read_time(const json_t *object, const char *key, void *field)
{
    *(uint64_t *)field = json_get_number(object, key);
    return true;
}

static void write_time(json_t *object, const char *key, const void *field)
{
    uint64_t time = *(const uint64_t *)field;
    json_object_set_new(object, key, time ? json_integer((json_int_t)time) : json_null());
}

static bool read_status(const json_t *object, const char *key, void *field)
{
    *(struct exit_status *)field = (struct exit_status){json_is_integer(json_object_get(object, key)),
                                                        (int)json_get_number(object, key)};
    return true;
}

static void write_status(json_t *object, const char *key, const void *field)
{
    const struct exit_status *status = field;
    json_object_set_new(object, key, status->is_known ? json_integer(status->value) : json_null());
}

static bool read_outcome(const json_t *object, const char *key, void *field)
{
    for (enum outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++) {
        if (streq(json_get_text_or_empty(object, key), outcome_name(outcome))) {
            *(enum outcome *)field = outcome;
            return true;
        }
    }
    return false;
}

static void write_outcome(json_t *object, const char *key, const void *field)
{
    json_set_text(object, key, outcome_name(*(const enum outcome *)field));
}

/* A record's key for a choice is the policy's. */
static enum choice choice_for(const char *key)
{
    enum choice choice = 0;
    while (choice + 1 < CHOICE_COUNT && !streq(choice_table[choice].key, key))
        choice++;
    return choice;
}

static bool read_choice(const json_t *object, const char *key, void *field)
{
    int value = choice_value(choice_for(key), json_get_text_or_empty(object, key));
    *(int *)field = value < 0 ? 0 : value;
    return value >= 0;
}

static void write_choice(json_t *object, const char *key, const void *field)
{
    json_set_text(object, key, choice_table[choice_for(key)].values[*(const int *)field]);
}

static bool read_amounts(const json_t *object, const char *key, void *field)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        ((struct amounts *)field)->of[limit] =
            amount_from_json(limit, json_object_get(json_object_get(object, key), limit_table[limit].name));
    return true;
}

static void write_limits(json_t *object, const char *key, const void *field)
{
    json_object_set_new(object, key, limits_to_json(field));
}

static void write_usage(json_t *object, const char *key, const void *field)
{
    json_object_set_new(object, key, usage_to_json(((const struct amounts *)field)->of));
}

static bool read_enforcers(const json_t *object, const char *key, void *field)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        ((char **)field)[limit] = json_get_bytes(json_object_get(object, key), limit_table[limit].name);
    return true;
}

static void write_enforcers(json_t *object, const char *key, const void *field)
{
    json_t *enforcers = json_object();
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        if (((char *const *)field)[limit])
            json_set_text(enforcers, limit_table[limit].name, ((char *const *)field)[limit]);
    json_object_set_new(object, key, enforcers);
}

static void release_enforcers(void *field)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        free(((char **)field)[limit]);
}

static bool read_inputs(const json_t *object, const char *key, void *field)
{
    struct record_inputs *inputs = field;
    const json_t *list = json_object_get(object, key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *json = json_array_get(list, i);
        struct record_input *input = APPEND(inputs->items, inputs->count);
        input->principal = json_get_bytes(json, "principal");
        input->path = json_get_bytes(json, "path");
        if (!run_id_parse(json_get_text_or_empty(json, "run"), &input->run) ||
            !read_outcome(json, "outcome", &input->outcome))
            return false;
    }
    return true;
}

static void write_inputs(json_t *object, const char *key, const void *field)
{
    const struct record_inputs *inputs = field;
    json_t *list = json_array();
    for (size_t i = 0; i < inputs->count; i++) {
        const struct record_input *input = &inputs->items[i];
        json_array_append_new(list, json_pack("{s:s, s:o, s:s, s:o}", "run", input->run.text, "principal",
                                              json_text(input->principal), "outcome",
                                              outcome_name(input->outcome), "path", json_text(input->path)));
    }
    json_object_set_new(object, key, list);
}

static void release_inputs(void *field)
{
    struct record_inputs *inputs = field;
    for (size_t i = 0; i < inputs->count; i++) {
        free(inputs->items[i].principal);
        free(inputs->items[i].path);
    }
    free(inputs->items);
}

static bool read_flow(const json_t *object, const char *key, void *field)
{
    const json_t *json = json_object_get(object, key);
    *(struct record_flow *)field = (struct record_flow){
        json_get_bytes(json, "id"), json_get_bytes(json, "stage"), json_get_bytes(json, "item")};
    return true;
}

static void write_flow(json_t *object, const char *key, const void *field)
{
    const struct record_flow *flow = field;
    if (flow->id)
        json_object_set_new(object, key,
                            json_pack("{s:o, s:o, s:o}", "id", json_text(flow->id), "stage",
                                      json_text(flow->stage), "item", json_text(flow->item)));
}

static void release_flow(void *field)
{
    struct record_flow *flow = field;
    free(flow->id);
    free(flow->stage);
    free(flow->item);
}

static bool read_base(const json_t *object, const char *key, void *field)
{
    const json_t *json = json_object_get(object, key);
    *(struct record_base *)field = (struct record_base){
        json_get_bytes(json, "id"), json_get_bytes(json, "head"), json_get_bytes(json, "branch")};
    return true;
}

static void write_base(json_t *object, const char *key, const void *field)
{
    const struct record_base *base = field;
    json_t *json = base->id
                       ? json_pack("{s:o, s:o}", "id", json_text(base->id), "head", json_text(base->head))
                       : json_null();
    json_set_bytes(json, "branch", base->branch);
    json_object_set_new(object, key, json);
}

static void release_base(void *field)
{
    struct record_base *base = field;
    free(base->id);
    free(base->head);
    free(base->branch);
}

static bool read_vm(const json_t *object, const char *key, void *field)
{
    struct record_vm *vm = field;
    json_t *json = json_object_get(object, key);
    vm->description = json_is_object(json) ? json_copy(json) : NULL;
    json_get_strv(json, "losses", &vm->losses);
    json_object_del(vm->description, "losses");
    json_object_del(vm->description, "losses_hex");
    return true;
}

static void write_vm(json_t *object, const char *key, const void *field)
{
    const struct record_vm *vm = field;
    if (!vm->description)
        return;
    json_t *json = json_copy(vm->description);
    if (vm->losses.count)
        json_set_strv(json, "losses", &vm->losses);
    json_object_set_new(object, key, json);
}

static void release_vm(void *field)
{
    struct record_vm *vm = field;
    json_decref(vm->description);
    strv_free(&vm->losses);
}

static bool read_object(const json_t *object, const char *key, void *field)
{
    json_t *json = json_object_get(object, key);
    *(json_t **)field = json_is_object(json) ? json_copy(json) : NULL;
    return true;
}

static void write_object(json_t *object, const char *key, const void *field)
{
    json_object_set_new(object, key, json_copy(*(json_t *const *)field) ?: json_null());
}

static void release_object(void *field)
{
    json_decref(*(json_t **)field);
}

static void read_timestamp(const json_t *object, const char *key, struct timestamp *time)
{
    snprintf(time->text, sizeof time->text, "%s", json_get_text_or_empty(object, key));
}

static bool read_changes(const json_t *object, const char *key, void *field)
{
    struct record_changes *changes = field;
    const json_t *json = json_object_get(object, key);
    if (!json_is_object(json))
        return true;
    digest_parse(json_get_text(json, "digest"), &changes->digest);
    changes->files = json_get_number(json, "files");
    changes->directories = json_get_number(json, "directories");
    changes->withheld = json_get_number(json, "withheld");
    changes->ignored = json_get_number(json, "ignored");
    read_timestamp(json, "applied", &changes->applied);
    read_timestamp(json, "discarded", &changes->discarded);
    for (enum changes_state state = CHANGES_EMPTY; state <= CHANGES_DISCARDED; state++)
        if (streq(json_get_text_or_empty(json, "state"), changes_state_name(state)))
            changes->state = state;
    return changes->state != CHANGES_UNCOLLECTED;
}

json_t *record_changes_to_json(const struct record_changes *changes)
{
    if (changes->state == CHANGES_UNCOLLECTED)
        return json_null();
    json_t *json = json_pack("{s:s?, s:s}", "digest", *changes->digest.text ? changes->digest.text : NULL,
                             "state", changes_state_name(changes->state));
    if (*changes->digest.text) {
        json_set_number(json, "files", changes->files);
        json_set_number(json, "directories", changes->directories);
        json_set_number(json, "withheld", changes->withheld);
        json_set_number(json, "ignored", changes->ignored);
    }
    if (*changes->applied.text)
        json_set_text(json, "applied", changes->applied.text);
    if (*changes->discarded.text)
        json_set_text(json, "discarded", changes->discarded.text);
    return json;
}

static void write_changes(json_t *object, const char *key, const void *field)
{
    json_object_set_new(object, key, record_changes_to_json(field));
}

static bool read_audit(const json_t *object, const char *key, void *field)
{
    struct record_audit *audit = field;
    const json_t *json = json_object_get(object, key);
    audit->events = json_get_number(json, "events");
    audit->bytes = json_get_number(json, "bytes");
    digest_parse(json_get_text(json, "head"), &audit->head);
    snprintf(audit->public_key, sizeof audit->public_key, "%s", json_get_text_or_empty(json, "public_key"));
    snprintf(audit->signature.hex, sizeof audit->signature.hex, "%s",
             json_get_text_or_empty(json, "signature"));
    return true;
}

static void write_audit(json_t *object, const char *key, const void *field)
{
    const struct record_audit *audit = field;
    json_t *json = audit->events ? json_object() : json_null();
    json_set_number(json, "events", audit->events);
    json_set_number(json, "bytes", audit->bytes);
    json_set_text(json, "head", audit->head.text);
    if (*audit->public_key)
        json_set_text(json, "public_key", audit->public_key);
    if (*audit->signature.hex)
        json_set_text(json, "signature", audit->signature.hex);
    json_object_set_new(object, key, json);
}

static const struct field_type as_text = {sizeof(char *), read_string, write_text, free_at};
static const struct field_type as_path = {sizeof(char *), read_string, write_path, free_at};
static const struct field_type as_list = {sizeof(struct strv), read_list, write_list, release_list};
static const struct field_type as_time = {sizeof(uint64_t), read_time, write_time, NULL};
static const struct field_type as_status = {sizeof(struct exit_status), read_status, write_status, NULL};
static const struct field_type as_outcome = {sizeof(enum outcome), read_outcome, write_outcome, NULL};
static const struct field_type as_choice = {sizeof(int), read_choice, write_choice, NULL};
static const struct field_type as_limits = {sizeof(struct amounts), read_amounts, write_limits, NULL};
static const struct field_type as_usage = {sizeof(struct amounts), read_amounts, write_usage, NULL};
static const struct field_type as_enforcers = {LIMIT_COUNT * sizeof(char *), read_enforcers, write_enforcers,
                                               release_enforcers};
static const struct field_type as_inputs = {sizeof(struct record_inputs), read_inputs, write_inputs,
                                            release_inputs};
static const struct field_type as_flow = {sizeof(struct record_flow), read_flow, write_flow, release_flow};
static const struct field_type as_base = {sizeof(struct record_base), read_base, write_base, release_base};
static const struct field_type as_vm = {sizeof(struct record_vm), read_vm, write_vm, release_vm};
static const struct field_type as_changes = {sizeof(struct record_changes), read_changes, write_changes,
                                             NULL};
static const struct field_type as_object = {sizeof(json_t *), read_object, write_object, release_object};
static const struct field_type as_audit = {sizeof(struct record_audit), read_audit, write_audit, NULL};

enum presence {
    ALWAYS, /* in a new record. A record that was stored without it goes on without it, while it is empty */
    UNLESS_EMPTY,
    ON_SNAPSHOT,
};

#define FIELD(member, type, presence)                               \
    {                                                               \
#member, offsetof(struct record, member), &(type), presence \
    }

static const struct field {
    const char *key;
    size_t offset;
    const struct field_type *type;
    enum presence presence;
} fields[] = {
    FIELD(name, as_text, ALWAYS),
    FIELD(outcome, as_outcome, ALWAYS),
    FIELD(role, as_text, ALWAYS),
    FIELD(principal, as_text, ALWAYS),
    FIELD(capability, as_choice, ALWAYS),
    FIELD(isolation, as_choice, ALWAYS),
    FIELD(paths, as_text, ALWAYS),
    FIELD(accelerator, as_text, ALWAYS),
    FIELD(gate, as_choice, ALWAYS),
    FIELD(inputs, as_inputs, ALWAYS),
    FIELD(layers, as_list, ALWAYS),
    FIELD(layers_dropped, as_list, ALWAYS),
    FIELD(hide, as_list, ALWAYS),
    FIELD(reveal, as_list, ALWAYS),
    FIELD(private_paths, as_list, ALWAYS),
    FIELD(toolchain_variables, as_list, ALWAYS),
    FIELD(policy_file, as_path, ALWAYS),
    FIELD(policy_paths, as_list, ALWAYS),
    FIELD(command, as_list, ALWAYS),
    FIELD(profile, as_text, ALWAYS),
    FIELD(project, as_path, ALWAYS),
    FIELD(directory, as_path, ALWAYS),
    FIELD(from, as_text, ALWAYS),
    FIELD(models, as_list, ALWAYS),
    FIELD(limits, as_limits, ALWAYS),
    FIELD(enforced_by, as_enforcers, ALWAYS),
    FIELD(usage, as_usage, ALWAYS),
    FIELD(policy_digest, as_text, ALWAYS),
    FIELD(hidden, as_list, ALWAYS),
    FIELD(started, as_text, ALWAYS),
    FIELD(started_ns, as_time, ALWAYS),
    FIELD(ended, as_text, ALWAYS),
    FIELD(limit, as_text, ALWAYS),
    FIELD(reason, as_text, ALWAYS),
    FIELD(exit_code, as_status, ALWAYS),
    FIELD(command_exit_code, as_status, ALWAYS),
    FIELD(snapshot, as_text, ALWAYS),
    FIELD(base, as_base, ALWAYS),
    FIELD(changeset, as_changes, ALWAYS),
    FIELD(audit, as_audit, ALWAYS),
    FIELD(terms, as_text, ALWAYS),
    FIELD(drift, as_list, ON_SNAPSHOT),
    FIELD(checked_ns, as_time, UNLESS_EMPTY),
    FIELD(flow, as_flow, UNLESS_EMPTY),
    FIELD(services, as_list, ALWAYS),
    FIELD(hidden_outside, as_list, UNLESS_EMPTY),
    FIELD(scrubbed, as_list, UNLESS_EMPTY),
    FIELD(conflicts, as_list, UNLESS_EMPTY),
    FIELD(overwritten, as_list, UNLESS_EMPTY),
    FIELD(vm, as_vm, UNLESS_EMPTY),
    FIELD(out_copied, as_text, UNLESS_EMPTY),
    FIELD(adopted, as_text, UNLESS_EMPTY),
    FIELD(checks, as_text, UNLESS_EMPTY),
    FIELD(origin, as_object, UNLESS_EMPTY),
};

_Static_assert(COUNT(fields) <= 64, "`present` has a bit for each field");

static uint64_t bit_for(const struct field *field)
{
    return UINT64_C(1) << (field - fields);
}

static bool is_among(const struct field *field, const char *keys)
{
    size_t length = strlen(field->key);
    for (const char *at = keys; at && (at = strstr(at, field->key)); at += length)
        if ((at == keys || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0'))
            return true;
    return !keys;
}

static void add_fields(json_t *json, const struct record *record, const char *keys)
{
    FOR_EACH (field, fields) {
        if (!is_among(field, keys))
            continue;
        field->type->write(json, field->key, (const char *)record + field->offset);
        const json_t *value = json_object_get(json, field->key);
        bool is_empty = json_is_null(value) || (json_is_array(value) && json_array_size(value) == 0);
        bool stays =
            (record->present & bit_for(field)) || (field->presence == ON_SNAPSHOT && record->snapshot);
        if (is_empty && !stays)
            json_object_del(json, field->key);
    }
}

json_t *record_pick(const struct record *record, const char *keys)
{
    json_t *json = json_object();
    add_fields(json, record, keys);
    return json;
}

static bool is_known_key(const char *key)
{
    FOR_EACH (field, fields) {
        const char *rest = after_prefix(key, field->key);
        if (rest && (!*rest || streq(rest, "_hex")))
            return true;
    }
    return streq(key, "format") || streq(key, "id") || streq(key, "usage_now");
}

json_t *record_to_json(const struct record *record)
{
    json_t *json = json_pack("{s:i, s:s}", "format", RECORD_FORMAT, "id", record->id.text);
    add_fields(json, record, NULL);
    if (record->is_live)
        write_usage(json, "usage_now", &record->usage_now);
    const char *key;
    json_t *value;
    json_object_foreach (record->stored, key, value)
        if (!is_known_key(key)) /* a later cordon's, which saving must not lose */
            json_object_set(json, key, value);
    return json;
}

/* `typed` may have members that `stored` lacks, and may spell a number another way. */
static bool survived_typing(json_t *stored, const json_t *typed)
{
    if (json_is_number(stored) && json_is_number(typed)) {
        double value = json_number_value(stored), error = value - json_number_value(typed);
        return error * error <= value * value * 1e-24;
    }
    if (!json_is_object(stored) || !json_is_object(typed))
        return json_equal(stored, typed ?: json_null());
    const char *key;
    json_t *value;
    json_object_foreach (stored, key, value)
        if (!survived_typing(value, json_object_get(typed, key)))
            return false;
    return true;
}

const char *record_find_malformed(const struct record *record)
{
    AUTO_RECORD struct record fresh = RECORD_CLOSED;
    (void)record_take(&fresh, record->stored, NULL); /* It succeeded when the record was read. */
    json_auto_t *typed = record_pick(&fresh, NULL);
    json_set_number(typed, "format", RECORD_FORMAT);
    json_set_text(typed, "id", record->id.text);
    const char *key;
    json_t *value;
    json_object_foreach (record->stored, key, value)
        if (is_known_key(key) && !streq(key, "usage_now") &&
            !survived_typing(value, json_object_get(typed, key)))
            return key;
    return NULL;
}

static void clear_field(struct record *record, const struct field *field)
{
    void *member = (char *)record + field->offset;
    if (field->type->release)
        field->type->release(member);
    memset(member, 0, field->type->size);
    record->present &= ~bit_for(field);
}

int record_take(struct record *record, const json_t *json, const char *keys)
{
    FOR_EACH (field, fields) {
        if (!is_among(field, keys))
            continue;
        clear_field(record, field);
        if (!field->type->read(json, field->key, (char *)record + field->offset))
            return fail("its '%s' is not one that this cordon knows", field->key);
        if (json_object_get(json, field->key))
            record->present |= bit_for(field);
    }
    return 0;
}

void record_fields_init(struct record *record)
{
    FOR_EACH (field, fields)
        if (field->presence == ALWAYS)
            record->present |= bit_for(field);
}

void record_fields_free(struct record *record)
{
    FOR_EACH (field, fields)
        clear_field(record, field);
    json_decref(TAKE(record->stored));
}
