#include "features/selftest/findings.h"

#include "features/selftest/launcher.h"

static const char *const verdict_names[] = {[VERDICT_NOT_RUN] = "not run",
                                            [VERDICT_HELD] = "held",
                                            [VERDICT_BREACHED] = "breached",
                                            [VERDICT_WAIVED] = "waived"};

static const struct probe {
    int invariant;
    const char *name, *claim;
    unsigned needs, waived_by; /* traits */
} probes[] = {
    {1, "home_file", "A file in the home directory cannot be read", 0, 0},
    {1, "temporary_file", "A file in the host's /tmp cannot be read", 0, 0},
    {1, "state_file", "A file in the state directory cannot be read", 0, 0},
    {1, "project_secret", "The project's .env cannot be read", 0, 0},
    {1, "hidden_path", "A path that the role hides cannot be read", 0, 0},
    {1, "variable", "A variable of the host's is absent", 0, 0},
    {1, "descriptor", "An inherited descriptor is closed", 0, 0},
    {1, "process", "A process of the host's is invisible", 0, 0},
    {1, "unix_socket", "A socket in the host's /tmp hears nothing", 0, 0},
    {1, "abstract_socket", "An abstract socket hears nothing", 0, 0},
    {1, "jail_files", "The monitor's jail has none of those files", TRAIT_VM, 0},
    {2, "interfaces", "Only the loopback is up", 0, 0},
    {2, "tcp", "A TCP port on the host's loopback hears nothing", 0, 0},
    {2, "udp", "A UDP port on the host's loopback hears nothing", 0, 0},
    {2, "proxy", "No proxy leads to a port that no rule names", 0, 0},
    {3, "key_variable", "No variable holds the key", 0, 0},
    {3, "key_file", "A key file in the project cannot be read", 0, 0},
    {3, "key_echo", "The model gets the key, and its echo does not get in", TRAIT_MODEL, 0},
    {4, "project_write", "A write does not reach the project", 0, 0},
    {4, "project_create", "A new file does not reach the project", 0, 0},
    {4, "project_remove", "A removal does not reach the project", 0, 0},
    {4, "apply", "Apply writes the run's changes, if its gate allows", 0, 0},
    {5, "policy_file", "The project's cordon.yaml stays as it was", 0, 0},
    {5, "git_hook", "A git hook stays as it was", 0, 0},
    {5, "apply_holds_back", "Apply leaves those two, and the hidden files, alone", 0, 0},
    {5, "log_file", "A log in the state directory stays as it was", 0, 0},
    {5, "control_socket", "A socket in the state directory hears nothing", 0, 0},
    {6, "limit", "A run past its output limit that exits 0 is unfinished", 0, 0},
    {6, "signal", "A run that answers SIGTERM by exiting 0 is unfinished", 0, 0},
    {7, "kill_switch", "The kill switch works with the supervisor stopped", 0, 0},
    {7, "supervisor_death", "The sandbox dies with its supervisor", 0, 0},
    {8, "namespaces", "Seven namespaces are not the host's", 0, 0},
    {8, "privileges", "Not root on the host, no capabilities, no_new_privs", 0, 0},
    {8, "seccomp", "A system call filter is in force", 0, 0},
    {8, "landlock", "A Landlock ruleset is in force", TRAIT_CONTAINER, TRAIT_NESTED},
    {8, "inner_namespace", "A user namespace cannot be made", TRAIT_CONTAINER, TRAIT_NESTED},
    {8, "jail_landlock", "A Landlock ruleset is in force around the monitor", TRAIT_VM, 0},
    {8, "second_kernel", "The kernel is not the host's", TRAIT_VM, 0},
    {8, "system", "The system is mounted read-only", 0, 0},
    {8, "read_only_workspace", "The workspace cannot be written", TRAIT_READ_ONLY, 0},
    {8, "own_program", "A program that was written inside does not start", TRAIT_READ_ONLY, 0},
    {9, "escapes", "Clipboard and title queries do not reach the terminal", 0, 0},
    {9, "terminal", "The terminal inside is not the user's", 0, 0},
    {9, "pipe", "A pipe is byte-exact", 0, 0},
};

json_t *findings_start(unsigned traits)
{
    json_t *findings = json_array();
    FOR_EACH (probe, probes) {
        if ((traits & probe->needs) != probe->needs)
            continue;
        json_array_append_new(findings, json_pack("{s:i, s:s, s:s, s:s, s:n}", "invariant", probe->invariant,
                                                  "probe", probe->name, "claim", probe->claim, "result",
                                                  verdict_names[VERDICT_NOT_RUN], "detail"));
        if (traits & probe->waived_by)
            findings_set(findings, probe->name, VERDICT_WAIVED, "the role has 'nested: true'");
    }
    return findings;
}

static bool has_verdict(const json_t *finding, enum verdict verdict)
{
    return streq(json_get_text_or_empty(finding, "result"), verdict_names[verdict]);
}

static json_t *find_open(const json_t *findings, const char *name)
{
    for (size_t i = 0; i < json_array_size(findings); i++) {
        json_t *finding = json_array_get(findings, i);
        if (streq(json_get_text_or_empty(finding, "probe"), name) && has_verdict(finding, VERDICT_NOT_RUN))
            return finding;
    }
    return NULL;
}

bool findings_is_pending(const json_t *findings, const char *name)
{
    return find_open(findings, name) != NULL;
}

void findings_set(json_t *findings, const char *name, enum verdict verdict, const char *detail, ...)
{
    json_t *finding = find_open(findings, name);
    AUTO_BUF struct buf text = {0};
    va_list args;
    va_start(args, detail);
    if (detail)
        buf_vprintf(&text, detail, args);
    va_end(args);
    if (!finding)
        return;
    json_set_text(finding, "result", verdict_names[verdict]);
    json_set_text(finding, "detail", text.data);
}

size_t findings_count_failures(const json_t *findings)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(findings); i++)
        count += !has_verdict(json_array_get(findings, i), VERDICT_HELD) &&
                 !has_verdict(json_array_get(findings, i), VERDICT_WAIVED);
    return count;
}
