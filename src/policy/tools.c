/* Which tools a role's model may call. */
#include "policy/policy.h"

#include <fnmatch.h>

/* Without regard to case, since some harnesses mend a name's case and then run the tool. */
static const char *match(const struct strv *patterns, const char *name)
{
    STRV_FOR_EACH (pattern, patterns)
        if (fnmatch(*pattern, name, FNM_CASEFOLD) == 0)
            return *pattern;
    return NULL;
}

/* A layer that asks about a tool has allowed it, but the ceiling's asking grants a role nothing. */
static bool leaves_out(const struct policy *policy, const struct role *layer, const char *name)
{
    STRV_FOR_EACH (pattern, &layer->tools.ask)
        if (fnmatch(*pattern, name, FNM_CASEFOLD) == 0 &&
            (layer == &policy->ceiling || !is_from_ceiling(role_origin(layer, "tools.ask", *pattern))))
            return false;
    return role_origin(layer, "tools.allow", NULL) && !match(&layer->tools.allow, name);
}

enum tool_verdict policy_judge_tool(const struct policy *policy, const char *name, bool with_origin,
                                    struct buf *why)
{
    const struct role *role = &policy->role;
    const char *denied = match(&role->tools.deny, name), *asked = match(&role->tools.ask, name), *origin;
    enum tool_verdict verdict = TOOL_DENIED;
    if (denied) {
        buf_printf(why, "the role denies the tools named %s", denied);
        origin = role_origin(role, "tools.deny", denied);
    } else if (leaves_out(policy, role, name) || leaves_out(policy, &policy->ceiling, name)) {
        buf_puts(why, "it is not among the tools that the role allows");
        origin = role_origin(leaves_out(policy, role, name) ? role : &policy->ceiling, "tools.allow", NULL);
    } else if (asked) {
        buf_printf(why, "the role needs approval for the tools named %s", asked);
        origin = role_origin(role, "tools.ask", asked);
        verdict = TOOL_ASKED;
    } else {
        origin = role_origin(role, "tools.allow", NULL);
        buf_puts(why, origin ? "it is among the tools that the role allows" : "no rule restricts it");
        verdict = TOOL_ALLOWED;
    }
    if (with_origin && origin)
        buf_printf(why, " (%s)", origin);
    return verdict;
}
