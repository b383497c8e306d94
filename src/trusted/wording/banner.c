/* The line on stderr that says, when a run begins, what it is held to. */
#include "trusted/wording/wording.h"

#include "common/base/text.h"

#define MAX_HOSTS_SHOWN 3

static char *describe_network(const struct policy *policy)
{
    const struct role *role = &policy->role;
    AUTO_STRV struct strv ways = {0};
    STRV_FOR_EACH (name, &role->models)
        if (!policy_model(policy, *name)->service)
            strv_take(&ways, xformat("model %s", *name));
    if (role->network.count > MAX_HOSTS_SHOWN)
        strv_take(&ways, xformat("the hosts of %zu rules", role->network.count));
    for (size_t i = 0; role->network.count <= MAX_HOSTS_SHOWN && i < role->network.count; i++)
        strv_add_once(&ways, rule_target(&role->network.items[i]).text);
    if (role->ports.count)
        strv_take(&ways, xformat("%zu forwarded port%s", role->ports.count, plural(role->ports.count)));
    if (role->choices[CHOICE_UNKNOWN_HOSTS] == UNKNOWN_HOSTS_ASK)
        strv_add(&ways, "hosts that you approve");
    AUTO_FREE char *list = strv_join(&ways, ", ");
    return ways.count ? xformat("only to %s", list) : xstrdup("none");
}

static char *describe_services(const struct policy *policy)
{
    struct buf text = {0};
    SERVICES_FOR_EACH (service, &policy->services)
        buf_printf(&text, "%s%s",
                   text.length                  ? ", "
                   : policy->services.count > 1 ? "; services "
                                                : "; service ",
                   service->name);
    STRV_FOR_EACH (name, &policy->role.models)
        if (policy_model(policy, *name)->service)
            buf_printf(&text, "; model %s is inside, and not metered", *name);
    return buf_take(&text);
}

static void add_names(struct buf *text, const char *title, const struct strv *paths)
{
    enum {
        MAX_NAMED = 12
    };
    for (size_t i = 0; i < paths->count && i < MAX_NAMED; i++) {
        buf_puts(text, i ? ", " : title);
        text_add_shell_word(text, paths->items[i]);
    }
    if (paths->count > MAX_NAMED)
        buf_printf(text, ", and %zu more that 'cordon show' lists", paths->count - MAX_NAMED);
}

static char *describe_hidden(const struct record *record)
{
    struct buf text = {0};
    AUTO_STRV struct strv all = {0};
    AUTO_STRV struct strv absent = {0};
    strv_add_all(&all, &record->hidden);
    strv_add_all(&all, &record->hidden_outside);
    /* Those in dependencies come last, since the user is least likely to miss them. */
    for (int in_dependencies = 0; in_dependencies <= 1; in_dependencies++)
        STRV_FOR_EACH (path, &all)
            if (!strv_sorted_contains(&record->scrubbed, *path) &&
                (**path == '/' || strstr(*path, "node_modules/")) == in_dependencies)
                strv_add(&absent, *path);
    add_names(&text, "\nHidden: ", &absent);
    add_names(&text, "\nShown without their credentials: ", &record->scrubbed);
    return buf_take(&text);
}

static void add_missing(struct buf *text, const struct strv *pairs)
{
    enum {
        MAX_LINES = 5
    };
    for (size_t i = 0; i < pairs->count / 2 && i < MAX_LINES; i++) {
        buf_putc(text, '\n');
        text_add_shell_word(text, pairs->items[2 * i]);
        buf_puts(text, " needs a path that the sandbox lacks. If the agent may see it, add: --read ");
        text_add_shell_word(text, pairs->items[2 * i + 1]);
    }
    if (pairs->count / 2 > MAX_LINES)
        buf_printf(text, "\nAt least %zu more paths lead out of the project.", pairs->count / 2 - MAX_LINES);
}

static void add_agent_home(struct buf *text, const struct agent_home *home)
{
    enum {
        MAX_LINES = 12
    };
    for (size_t i = 0; i < home->brought.count; i++)
        buf_printf(text, "%s%s", i ? ", " : "\nYour own set-up came along (--clean leaves it out): ",
                   home->brought.items[i]);
    for (size_t i = 0; i < home->servers.count; i++) {
        buf_puts(text, i ? ", " : "; MCP servers ");
        text_add_shell_word(text, home->servers.items[i]);
    }
    AUTO_FREE char *scrubbed = strv_join(&home->scrubbed, ", ");
    if (*scrubbed)
        buf_printf(text, "\nCredentials were taken out of it: %.400s", scrubbed);
    for (size_t i = 0; i < home->advice.count && i < MAX_LINES; i++)
        buf_printf(text, "\n%s", home->advice.items[i]);
    if (home->advice.count > MAX_LINES)
        buf_printf(text, "\nThere are %zu more such notes, in the event 'personal' of: cordon log",
                   home->advice.count - MAX_LINES);
}

void banner_print_ports(const struct gateway *gateway, bool quiet)
{
    const struct ports *ports = &gateway->live_rules.policy->role.ports;
    for (size_t i = 0; i < ports->count; i++) {
        const struct port *port = &ports->items[i];
        bool has_moved = gateway->host_ports[i] != port->port;
        if (streq(port->origin, FROM_PORT_FLAG) && gateway->host_ports[i] && (has_moved || !quiet))
            say("port %u inside is at 127.0.0.1:%u%s", port->to.port, gateway->host_ports[i],
                has_moved ? ", since the one that you asked for is taken" : "");
    }
}

char *banner_make(const struct sandbox *sandbox, const struct agent_home *home, const char *title)
{
    const struct sandbox_spec *spec = sandbox->spec;
    const struct record *record = sandbox->control->record;
    const struct role *role = &spec->policy.role;
    if (spec->quiet)
        return NULL;
    AUTO_FREE char *network = describe_network(&spec->policy);
    AUTO_FREE char *services = describe_services(&spec->policy);
    size_t hidden = record->hidden.count + record->hidden_outside.count;
    AUTO_FREE char *names = describe_hidden(record);
    AUTO_FREE char *secrets = hidden ? xformat("; %zu secret%s hidden", hidden, plural(hidden)) : xstrdup("");
    const struct snapshot_base *base = &spec->base;
    AUTO_FREE char *snapshot = base->snapshot
                                   ? xformat(", snapshot %.12s%s", base->snapshot + strlen(DIGEST_PREFIX),
                                             base->drift.count ? " (drifted)" : "")
                                   : xstrdup("");
    AUTO_FREE char *run = xformat("run %s", record->id.text);
    AUTO_BUF struct buf advice = {0};
    AUTO_FREE char *dropped = strv_join(sandbox->dropped_git_settings, ", ");
    if (*dropped)
        buf_printf(&advice, "\nGit goes without these settings of yours: %s", dropped);
    add_missing(&advice, &sandbox->missing);
    add_agent_home(&advice, home);
    return xformat("%s: role %s, isolation %s%s, network %s, gate %s%s%s%s%s%s", title ?: run, role->name,
                   role_choice(role, CHOICE_ISOLATION), sandbox->backend->describe(sandbox), network,
                   role_choice(role, CHOICE_GATE), snapshot, services, secrets, names, buf_text(&advice));
}
