#include "trusted/record/terms.h"

#include "common/base/digest.h"
#include "common/base/error.h"
#include "common/base/fd.h"

#define TERMS_FILE "terms.json"
#define ADOPTED_FILE "adopted-%s.json" /* takes the second half of its digest */

static json_t *publishing_to_json(const struct publishing *publish)
{
    json_t *json = json_object();
    json_set_bytes(json, "url", publish->url);
    json_set_bytes(json, "user", publish->user);
    json_set_bytes(json, "ca", publish->ca);
    json_set_bytes(json, "env", publish->key.env);
    json_set_bytes(json, "file", publish->key.file);
    json_set_strv(json, "command", &publish->key.command);
    return json;
}

static void add_checks(json_t *json, const struct role *role)
{
    json_set_strv(json, "checks", &role->checks);
    json_set_strv(json, "protect", &role->protect);
    if (!role->findings.count)
        return;
    json_set_strv(json, "findings", &role->findings);
    json_object_set(json, "targets", role->targets);
}

int terms_store(struct record *record, const struct role *role, const struct services *services)
{
    if (role->choices[CHOICE_OVERRIDE] && !role->checks.count && !role->protect.count && !role->publish.url &&
        !role->findings.count && !role->read.count && !role_has_hooks(role, HOOK_BEFORE_APPLY) &&
        !role_has_hooks(role, HOOK_BEFORE_PUBLISH) && role->choices[CHOICE_MONITOR] == ANY_MONITOR)
        return 0;
    json_auto_t *json =
        json_pack("{s:i, s:[], s:b, s:o}", "format", 1, "hooks", "override", role->choices[CHOICE_OVERRIDE],
                  "publish", publishing_to_json(&role->publish));
    AUTO_STRV struct strv env = {0};
    STRV_FOR_EACH (assignment, &role->env) {
        AUTO_FREE char *name = variable_name(*assignment);
        if (!streq(role_origin(role, "env", name), "--env")) /* a value from --env may be a secret */
            strv_add(&env, *assignment);
    }
    json_set_text(json, "workspace", role_choice(role, CHOICE_WORKSPACE));
    if (role->choices[CHOICE_MONITOR] != ANY_MONITOR)
        json_set_text(json, "monitor", role_choice(role, CHOICE_MONITOR));
    add_checks(json, role);
    json_set_strv(json, "read", &role->read);
    json_set_strv(json, "env", &env);
    if (role->checks.count && services->count)
        json_object_set_new(json, "services", services_to_json(services, true));
    for (const struct hook *hook = role->hooks.items; hook && hook < role->hooks.items + role->hooks.count;
         hook++) {
        if (hook->event != HOOK_BEFORE_APPLY && hook->event != HOOK_BEFORE_PUBLISH)
            continue;
        json_t *entry = json_pack("{s:s}", "event", hook_event_names[hook->event]);
        json_set_strv(entry, "command", &hook->command);
        json_array_append_new(json_object_get(json, "hooks"), entry);
    }
    AUTO_BUF struct buf text = {0};
    json_add_line(&text, json);
    record_set_string(&record->terms, digest_of(text.data, text.length).text);
    if (create_file(record->dir, TERMS_FILE, 0400, text.data, text.length) < 0)
        return fail_errno("cannot keep the gate's terms");
    return 0;
}

static void add_all(struct role *role, const json_t *json, const char *key, struct strv *list,
                    const char *origin)
{
    AUTO_STRV struct strv items = {0};
    json_get_strv(json, key, &items);
    STRV_FOR_EACH (item, &items) {
        strv_add_once(list, *item);
        role_set_origin(role, key, *item, origin);
    }
}

static bool has_hook(const struct role *role, const struct hook *hook)
{
    AUTO_FREE char *words = strv_join(&hook->command, "\n");
    for (size_t i = 0; i < role->hooks.count; i++) {
        AUTO_FREE char *others = strv_join(&role->hooks.items[i].command, "\n");
        if (role->hooks.items[i].event == hook->event && streq(words, others))
            return true;
    }
    return false;
}

static void add_hooks(struct role *role, const json_t *hooks, const char *origin)
{
    for (size_t i = 0; i < json_array_size(hooks); i++) {
        const json_t *entry = json_array_get(hooks, i);
        bool is_apply = streq(json_get_text_or_empty(entry, "event"), hook_event_names[HOOK_BEFORE_APPLY]);
        struct hook hook = {.event = is_apply ? HOOK_BEFORE_APPLY : HOOK_BEFORE_PUBLISH};
        json_get_strv(entry, "command", &hook.command);
        if (has_hook(role, &hook)) {
            strv_free(&hook.command);
            continue;
        }
        hook.origin = xstrdup(origin);
        *APPEND(role->hooks.items, role->hooks.count) = hook;
    }
}

static json_t *read_by_digest(const struct record *record, const char *name, const char *digest)
{
    AUTO_BUF struct buf text = {0};
    if (read_file(record->dir, name, &text, 16 << 20) < 0 ||
        !streq(digest_of(buf_text(&text), text.length).text, digest)) {
        fail("the gate's terms for run %s were altered or damaged", record->id.text);
        return NULL;
    }
    json_auto_t *json = json_parse_object(text.data, text.length);
    if (json_get_number(json, "format") == 1)
        return TAKE(json);
    fail("the gate's terms for run %s have a format that this cordon does not know", record->id.text);
    return NULL;
}

/* Leaves `*json` NULL if the run has no terms. */
static int read_terms(const struct record *record, json_t **json)
{
    if (record->terms && !(*json = read_by_digest(record, TERMS_FILE, record->terms)))
        return -1;
    if (!record->adopted)
        return 0;
    AUTO_FREE char *name = xformat(ADOPTED_FILE, record->adopted + strlen(record->adopted) / 2);
    json_auto_t *adopted = read_by_digest(record, name, record->adopted);
    *json = *json ?: json_pack("{s:b, s:s}", "override", true, "workspace", "overlay");
    return adopted ? json_object_update(*json, adopted) : -1;
}

json_t *terms_adopt(struct record *record, const struct role *role)
{
    AUTO_BUF struct buf text = {0};
    json_auto_t *json = json_pack("{s:i}", "format", 1);
    add_checks(json, role);
    json_add_line(&text, json);
    struct digest digest = digest_of(text.data, text.length);
    AUTO_FREE char *name = xformat(ADOPTED_FILE, digest.text + strlen(digest.text) / 2);
    if (replace_file_durably(record->dir, name, text.data, text.length) < 0) {
        fail_errno("cannot keep the gate's terms");
        return NULL;
    }
    record_set_string(&record->adopted, digest.text);
    json_object_del(json, "format");
    json_set_text(json, "adopted", digest.text);
    return TAKE(json);
}

static int take(const struct record *record, struct role *role, bool with_grants)
{
    json_auto_t *json = NULL;
    if (read_terms(record, &json) < 0)
        return -1;
    if (!json)
        return 0;
    AUTO_FREE char *origin = xformat("run %s", record->id.text);
    add_all(role, json, "checks", &role->checks, origin);
    add_all(role, json, "protect", &role->protect, origin);
    add_all(role, json, "findings", &role->findings, origin);
    json_object_update(role->targets, json_object_get(json, "targets"));
    add_hooks(role, json_object_get(json, "hooks"), origin);
    if (!json_is_true(json_object_get(json, "override")))
        role_choose(role, CHOICE_OVERRIDE, "false", origin);
    if (json_get_text(json, "monitor") && role->choices[CHOICE_MONITOR] == ANY_MONITOR &&
        role_choose(role, CHOICE_MONITOR, json_get_text(json, "monitor"), origin) < 0)
        return -1;
    if (!with_grants)
        return 0;
    const json_t *publish = json_object_get(json, "publish");
    if (role_choose(role, CHOICE_WORKSPACE, json_get_text_or_empty(json, "workspace"), origin) < 0)
        return -1;
    add_all(role, json, "read", &role->read, origin);
    json_get_strv(json, "env", &role->env);
    STRV_FOR_EACH (assignment, &role->env) {
        AUTO_FREE char *name = variable_name(*assignment);
        role_set_origin(role, "env", name, origin);
    }
    role->publish =
        (struct publishing){.url = json_get_bytes(publish, "url"),
                            .user = json_get_bytes(publish, "user"),
                            .ca = json_get_bytes(publish, "ca"),
                            .key = {json_get_bytes(publish, "env"), json_get_bytes(publish, "file"), {0}}};
    json_get_strv(publish, "command", &role->publish.key.command);
    return 0;
}

int terms_inherit(const struct record *record, struct role *role)
{
    return take(record, role, false);
}

int terms_load(const struct record *record, struct role *role)
{
    return take(record, role, true);
}

int terms_load_services(const struct record *record, struct services *services)
{
    json_auto_t *json = NULL;
    AUTO_FREE char *origin = xformat("run %s", record->id.text);
    if (read_terms(record, &json) < 0)
        return -1;
    services_from_json(json_object_get(json, "services"), origin, services);
    return 0;
}
