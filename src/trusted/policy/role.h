/*
 * A role: what one principal may do.
 *
 * Each value has an origin, which is the file and line or the flag that set it. A value without one is
 * cordon's default. The ceiling relies on that to tell what someone asked for from what it may silently
 * lower.
 */
#pragma once

#include "common/rules/limits.h"
#include "common/rules/rule.h"

/* The values of each of these go from the strictest to the loosest. */
enum capability {
    CAPABILITY_READ,
    CAPABILITY_BUILD,
    CAPABILITY_POC,
};

enum isolation {
    ISOLATION_VM,
    ISOLATION_CONTAINER,
};

enum gate {
    GATE_NONE,
    GATE_LOCAL,
    GATE_PROPOSE,
};

enum workspace {
    WORKSPACE_OVERLAY,
    WORKSPACE_COPY,
};

enum selftest {
    SELFTEST_REQUIRED,
    SELFTEST_OPTIONAL,
};

enum paths {
    PATHS_NEUTRAL,
    PATHS_HOST,
};

enum unknown_hosts {
    UNKNOWN_HOSTS_DENY,
    UNKNOWN_HOSTS_ASK,
};

/* Neither of the first two is within the other. */
enum monitor_choice {
    ONLY_FIRECRACKER,
    ONLY_QEMU,
    ANY_MONITOR,
};

/* The keys of a role that take one of a few fixed values. choice_table describes them. */
enum choice {
    CHOICE_CAPABILITY,
    CHOICE_ISOLATION,
    CHOICE_OVERRIDE,
    CHOICE_GATE,
    CHOICE_NESTED,
    CHOICE_WORKSPACE,
    CHOICE_EMULATION,
    CHOICE_SELFTEST,
    CHOICE_PATHS,
    CHOICE_PERSONAL,
    CHOICE_UNKNOWN_HOSTS,
    CHOICE_MONITOR,
    CHOICE_COUNT,
};

struct choice_info {
    const char *key;
    const char *values[4]; /* followed by NULL */
    int default_value;
};

extern const struct choice_info choice_table[CHOICE_COUNT];

enum hook_event {
    HOOK_BEFORE_RUN,
    HOOK_TOOL_CALL,
    HOOK_REQUEST,
    HOOK_AFTER_RUN,
    HOOK_BEFORE_APPLY,
    HOOK_BEFORE_PUBLISH,
    HOOK_ON_APPROVAL,
};

extern const char *const hook_event_names[];

struct hook {
    enum hook_event event;
    struct strv command;
    char *origin;
};

struct hooks {
    struct hook *items;
    size_t count;
};

struct publishing {
    char *url; /* NULL if there is nowhere to publish */
    char *user, *ca;
    struct key_source key;
    bool is_automatic;
};

void publishing_free(struct publishing *publish);

struct role {
    char *name;
    int choices[CHOICE_COUNT];
    struct amounts limits;
    struct strv models;
    struct strv read;         /* absolute paths */
    struct strv hide, reveal; /* patterns */
    struct strv env;          /* NAME=VALUE */
    struct strv instructions;
    struct rules network;
    struct ports ports;
    struct {
        struct strv allow, deny, ask; /* patterns; `allow` binds only if it has an origin */
    } tools;
    struct strv features; /* the model provider's features that the role opts in to */
    struct hooks hooks;
    struct strv checks;   /* shell commands */
    struct strv protect;  /* patterns */
    json_t *targets;      /* the policy's, by name; see trusted/policy_file/schema_target.c */
    struct strv findings; /* the signatures of those that its changes must fix */
    struct publishing publish;
    json_t *origins; /* maps KEY or KEY.ITEM to its origin */
};

#define TARGET_TIMEOUT 60 /* seconds for one replay, unless the target says */
#define AUTO_ROLE AUTO(role_free)
#define BUILT_IN_ROLES "default, discovery, validation, patching, reporting"

void role_init(struct role *role, const char *name);
void role_free(struct role *role);
bool role_is_built_in(const char *name);
bool role_has_hooks(const struct role *role, enum hook_event event);
/*
 * These set a built-in role's values. Its preferences go before a policy's `defaults`, which override them.
 * Its definition goes after those.
 */
void role_take_preferences(struct role *role);
void role_take_definition(struct role *role);

int role_choose(struct role *role, enum choice choice, const char *value, const char *origin);
const char *role_choice(const struct role *role, enum choice choice);
/* The index of `value` among the choice's values, or -1. */
int choice_value(enum choice choice, const char *value);

/* These set and get the origin of a key, or of one item in its list. `item` may be NULL. */
void role_set_origin(struct role *role, const char *key, const char *item, const char *origin);
const char *role_origin(const struct role *role, const char *key, const char *item);

/* The JSON has the names of variables, and not their values. */
json_t *role_to_json(const struct role *role);
