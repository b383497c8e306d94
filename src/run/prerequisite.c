/* `selftest: required`: a run starts only if a selftest of the same policy has passed here. */
#include "run/run.h"

#include "base/path.h"
#include "base/text.h"
#include "record/proof.h"

static void add_flag(struct strv *words, const char *flag, const char *value)
{
    strv_add(words, flag);
    if (*value)
        strv_add(words, value);
}

/* A flow's runs have no flags of their own, but their policies remember its. */
static void add_flows_flags(struct strv *words, const struct run_options *options)
{
    const struct policy *policy = &options->policy;
    AUTO_FREE char *usual = path_join(options->project.path, PROJECT_POLICY);
    if (policy->file && !streq(policy->file, usual))
        add_flag(words, "--policy", policy->file);
    if (after_prefix(role_origin(&policy->role, "emulation", NULL) ?: "", "--"))
        add_flag(words, "--allow-emulation", "");
    if (after_prefix(policy->audit_origins.signing_key ?: "", "--"))
        add_flag(words, "--audit-key", policy->audit.signing_key);
}

/* The selftest whose policy has this run's digest. */
static char *describe_selftest(const struct run_options *options)
{
    const struct role *role = &options->policy.role;
    const struct strv *flags = &options->flags;
    AUTO_STRV struct strv words = {0};
    strv_split(&words, "cordon selftest", " ");
    if (!streq(role->name, "default"))
        add_flag(&words, "--role", role->name);
    if (flags->count == 0)
        add_flows_flags(&words, options);
    for (size_t i = 0; i < flags->count; i += 2) {
        const char *flag = flags->items[i];
        if (!streq(flag, "--input") && !streq(flag, "--role") && !streq(flag, "--isolation"))
            add_flag(&words, flag, flags->items[i + 1]);
    }
    if (after_prefix(role_origin(role, "isolation", NULL) ?: "", "--"))
        add_flag(&words, "--isolation", role_choice(role, CHOICE_ISOLATION));
    STRV_FOR_EACH (name, &role->models)
        if (streq(role_origin(role, "models", *name) ?: "", FROM_PROFILE))
            add_flag(&words, "--model", *name);
    return text_shell_command(&words);
}

json_t *run_policy_to_prove(const struct run_options *options)
{
    /* No selftest can be of a step of `prepare`, which comes before it, or of the gate's own errands. */
    bool is_cordons_own = options->is_selftest || options->is_step || options->given;
    return options->policy.role.choices[CHOICE_SELFTEST] == SELFTEST_REQUIRED && !is_cordons_own
               ? policy_to_json(&options->policy)
               : NULL;
}

int run_check_proof(const struct run *run, json_t *policy)
{
    const struct role *role = &run->options->policy.role;
    if (!policy)
        return 0;
    /* Of what --from may have tightened since, only this makes it another sandbox. */
    json_set_text(policy, "isolation", role_choice(role, CHOICE_ISOLATION));
    json_auto_t *subject =
        proof_subject(policy, run->guest.is_wanted ? run->guest.machine.kernel.image.text : NULL);
    if (proof_check(&run->state, subject) == 0)
        return 0;
    AUTO_FREE char *command = describe_selftest(run->options);
    fail_context("role %s requires a selftest that passed (%s)", role->name,
                 role_origin(role, "selftest", NULL));
    return fail_remedy("Run: %s", command);
}
