/* The top of a policy file: roles and the audit log. */
#include "trusted/policy_file/include.h"

#include "common/base/path.h"
#include "common/base/text.h"

#include <sys/stat.h>

int check_name(const struct node *name, const char *kind)
{
    const char *text = name->text;
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
    if (length == 0 || length > 64 || text[length] || *text == '.')
        return node_fail(name, "a %s's name is up to 64 letters, digits, '_', '-' and '.', not '%s'", kind,
                         text);
    return 0;
}

int check_role_named(const struct node *name)
{
    if (role_is_built_in(name->text) || strv_contains(&reader_of(name)->policy->roles, name->text))
        return 0;
    return node_fail(name, "there is no role named '%s'", name->text);
}

int check_not_fixed(const struct node *value, bool fixed)
{
    return fixed ? node_fail(value, "the administrator's ceiling, " CEILING_FILE ", has set this already")
                 : 0;
}

/*
 * Whether this entry itself asks for a VM. Inherited values do not count, so the answer is the same whichever
 * role is run.
 */
static bool needs_vm(const struct node *entry, const struct role *role)
{
    return (node_member(entry, "isolation") && role->choices[CHOICE_ISOLATION] == ISOLATION_VM) ||
           (node_member(entry, "capability") && role->choices[CHOICE_CAPABILITY] == CAPABILITY_POC);
}

static int read_defaults(const struct node *value, void *target)
{
    struct policy *policy = target;
    struct role *role = reader_of(value)->source->is_ceiling ? &policy->ceiling : &policy->role;
    if (read_role(value, role) < 0)
        return -1;
    STRV_FOR_EACH (pattern, &role->hide)
        strv_add_once(&policy->environment.hide, *pattern);
    /* A project's lock must not depend on whose machine wrote it. */
    policy->environment.has_vm_roles |= !reader_of(value)->source->is_personal && needs_vm(value, role);
    if (role == &policy->role)
        role_take_definition(role);
    return 0;
}

static int check_not_lowered(const struct node *value, const struct role *role)
{
    bool is_poc = role->choices[CHOICE_CAPABILITY] == CAPABILITY_POC;
    const struct node *isolation = node_member(value, "isolation");
    if (is_poc && isolation && role->choices[CHOICE_ISOLATION] != ISOLATION_VM)
        return node_fail(isolation, "the capability poc needs a VM, and nothing lowers that");
    if (is_poc || !streq(role->name, "validation"))
        return 0;
    node_fail(node_member(value, "capability") ?: value,
              "validation has the capability poc, and nothing lowers that");
    return fail_remedy("For other work, define a role of your own.");
}

/*
 * A typo in a built-in role's name would make a new role, and leave the intended one without its
 * restrictions.
 */
static int check_not_a_typo(const struct node *name)
{
    AUTO_STRV struct strv known = {0};
    struct suggestion suggestion = {.word = name->text};
    strv_split(&known, BUILT_IN_ROLES, ", ");
    STRV_FOR_EACH (candidate, &known)
        suggestion_offer(&suggestion, *candidate);
    if (!suggestion.best || suggestion.distance > 1 || after_prefix(name->text, suggestion.best))
        return 0;
    node_fail(name, "the name '%s' is too like that of a built-in role", name->text);
    return fail_remedy("Did you mean '%s'?", suggestion.best);
}

/* Every role is read, so that a mistake in one shows whichever is run. */
static int read_roles(const struct node *value, void *target)
{
    struct policy *policy = target;
    bool is_ceiling = reader_of(value)->source->is_ceiling;
    if (value->kind == NODE_NULL)
        return 0;
    if (node_expect(value, NODE_MAP) < 0)
        return -1;
    for (size_t i = 0; i < value->count; i += 2) {
        const struct node *name = value->children[i], *fields = value->children[i + 1];
        AUTO_ROLE struct role other;
        role_init(&other, name->text);
        role_take_definition(&other);
        struct role *role = &other;
        if (streq(name->text, policy->role.name))
            role = is_ceiling ? &policy->ceiling : &policy->role;
        if (check_name(name, "role") < 0 || check_not_a_typo(name) < 0 || read_role(fields, role) < 0 ||
            (!is_ceiling && check_not_lowered(fields, role) < 0))
            return -1;
        policy->environment.has_vm_roles |=
            !is_ceiling && !reader_of(value)->source->is_personal &&
            (needs_vm(fields, role) || streq(name->text, "validation") ||
             (streq(name->text, "patching") && !node_member(fields, "isolation")));
        if (!is_ceiling)
            strv_add_once(&policy->roles, name->text);
        STRV_FOR_EACH (pattern, &role->hide)
            strv_add_once(is_ceiling ? &policy->environment.hide : &policy->environment.includable, *pattern);
    }
    return 0;
}

static int read_audit(const struct node *value, void *target)
{
    static const struct field fields[] = {
        {"signing_key", read_path, offsetof(struct audit_settings, signing_key), false},
        {"syslog", read_boolean, offsetof(struct audit_settings, syslog), false},
        {"command", read_command, offsetof(struct audit_settings, command), false},
    };
    struct policy *policy = target;
    char **const origins[] = {&policy->audit_origins.signing_key, &policy->audit_origins.syslog,
                              &policy->audit_origins.command};
    for (size_t i = 0; i < COUNT(fields); i++) {
        const struct node *member = node_member(value, fields[i].key);
        if (member && check_not_fixed(member, is_from_ceiling(*origins[i])) < 0)
            return -1;
        if (!member)
            continue;
        free(*origins[i]);
        *origins[i] = node_location(member);
    }
    if (node_member(value, "command"))
        strv_free(&policy->audit.command);
    return read_fields(value, fields, COUNT(fields), &policy->audit);
}

static int skip(const struct node *value, void *target)
{
    (void)value, (void)target;
    return 0;
}

static const struct field sections[] = {
    {"version", read_version, 0, true},
    {"include", skip, 0, false},
    {"models", read_model_definitions, 0, false},
    {"defaults", read_defaults, 0, false},
    {"roles", read_roles, 0, false},
    {"proxy", read_outer_proxy, offsetof(struct policy, proxy), false},
    {"audit", read_audit, 0, false},
    {"environment", read_environment, offsetof(struct policy, environment), false},
    {"services", read_services, 0, false},
    {"targets", read_targets, offsetof(struct policy, role), false},
    {"flows", read_flows, offsetof(struct policy, flows), false},
    {"cluster", read_cluster, offsetof(struct policy, cluster), false},
};

static int check_top(const struct node *root)
{
    static const char *const project_keys[] = {"environment", "services", "targets", "flows"};
    struct field keys[COUNT(sections)];
    FOR_EACH (key, project_keys)
        if (reader_of(root)->source->is_personal && node_member(root, *key))
            return node_fail(node_member(root, *key), "'%s' belongs in a project's policy", *key);
    for (size_t i = 0; i < COUNT(keys); i++)
        keys[i] = sections[i].required ? sections[i] : (struct field){sections[i].key, skip, 0, false};
    return read_fields(root, keys, COUNT(keys), reader_of(root)->policy);
}

int policy_read(struct policy *policy, const struct policy_source *source)
{
    AUTO_POLICY_PARTS struct policy_parts parts = {0};
    if (policy_parts_load(&parts, policy, source, check_top) < 0)
        return -1;
    if (!source->is_ceiling && !source->is_personal)
        policy->file = xstrdup(source->file);
    FOR_EACH (section, sections)
        for (size_t i = 0; i < parts.root_count; i++) {
            const struct node *value = node_member(parts.roots[i], section->key);
            if (value && section->read(value, (char *)policy + section->offset) < 0)
                return -1;
        }
    return 0;
}

int policy_start_with_ceiling(struct policy *policy, const char *role)
{
    struct stat status;
    policy_init(policy, role);
    if (lstat(CEILING_FILE, &status) < 0 && (errno == ENOENT || errno == ENOTDIR))
        return 0;
    policy->has_ceiling = true;
    if (stat(CEILING_FILE, &status) == 0 && (!S_ISREG(status.st_mode) || (status.st_mode & S_IWOTH)))
        fail(CEILING_FILE " %s", S_ISREG(status.st_mode) ? "can be written by anyone" : "is not a file");
    else if (policy_read(policy, &(struct policy_source){.file = CEILING_FILE, .is_ceiling = true}) == 0)
        return 0;
    return fail_context("the administrator's ceiling cannot be used, so nothing runs");
}

int policy_start(struct policy *policy, const char *role)
{
    struct stat status;
    AUTO_FREE char *file = xdg_path("XDG_CONFIG_HOME", ".config", PERSONAL_POLICY);
    if (policy_start_with_ceiling(policy, role) < 0)
        return -1;
    if (!file || (lstat(file, &status) < 0 && (errno == ENOENT || errno == ENOTDIR || errno == EACCES)))
        return 0;
    strv_add(&policy->host_files, file); /* so that it is flagged, if it is kept in the project */
    return policy_read(policy, &(struct policy_source){.file = file, .is_personal = true});
}
