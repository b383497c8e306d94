/*
 * Checking the isolation layers that the host's kernel reports on, so that nothing inside has to be believed.
 */
#include "features/selftest/examine.h"

#include "common/base/fd.h"
#include "common/base/path.h"
#include "common/protocol/probe.h"
#include "common/protocol/vm.h"

#define STATUS_BYTES 16384

/*
 * Finds the confined process, and reads its /proc status into `status`. Returns its directory in /proc, or
 * -1.
 */
static int open_confined_process(const struct trial *trial, char *status)
{
    bool is_vm = trial->launcher->traits & TRAIT_VM;
    const char *name = is_vm ? "Name:\tqemu-system" : "Name:\t" PROBE_PROGRAM "\n";
    for (size_t i = 0; i < trial->member_count; i++) {
        AUTO_FREE char *path = xformat("/proc/%d", trial->members[i].pid);
        AUTO_CLOSE int dir = open_directory(AT_FDCWD, path);
        if (dir >= 0 && read_short_file(dir, "status", status, STATUS_BYTES) > 0 &&
            (after_prefix(status, name) || (is_vm && after_prefix(status, "Name:\t" FIRECRACKER_PROGRAM))) &&
            !pidfd_exited(trial->members[i].pidfd, 0))
            return take_fd(&dir);
    }
    return -1;
}

/* The first number in a field of a /proc status, or `otherwise` if the field is missing. */
static uint64_t field(const char *status, const char *name, int base, uint64_t otherwise)
{
    AUTO_FREE char *start = xformat("\n%s:\t", name);
    const char *line = strstr(status, start);
    return line ? strtoull(line + strlen(start), NULL, base) : otherwise;
}

static void set_verdict(json_t *findings, const char *probe, const char *lead, const struct strv *faults)
{
    AUTO_FREE char *list = strv_join(faults, ", ");
    if (faults->count)
        findings_set(findings, probe, VERDICT_BREACHED, "%s %s", lead, list);
    else
        findings_set(findings, probe, VERDICT_HELD, NULL);
}

static void judge_namespaces(int subject, json_t *findings)
{
    static const char *const kinds[] = {"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"};
    AUTO_STRV struct strv shared = {0};
    FOR_EACH (kind, kinds) {
        AUTO_FREE char *path = xformat("/proc/self/ns/%s", *kind);
        AUTO_FREE char *ours = read_link(AT_FDCWD, path);
        AUTO_FREE char *its = read_link(subject, after_prefix(path, "/proc/self/"));
        if (!ours || !its) {
            findings_set(findings, "namespaces", VERDICT_NOT_RUN, "its %s namespace cannot be examined",
                         *kind);
            return;
        }
        if (streq(ours, its))
            strv_add(&shared, *kind);
    }
    set_verdict(findings, "namespaces", "it shares", &shared);
}

static void judge_privileges(const char *status, json_t *findings)
{
    AUTO_STRV struct strv kept = {0};
    if (field(status, "Uid", 10, 0) == 0)
        strv_add(&kept, "uid 0");
    if (field(status, "CapPrm", 16, 1) != 0)
        strv_add(&kept, "capabilities");
    if (field(status, "NoNewPrivs", 10, 0) != 1)
        strv_add(&kept, "the right to gain more");
    set_verdict(findings, "privileges", "it has", &kept);
}

/* cordon may itself be under a filter, and a monitor's jail has two, besides the monitor's own. */
static void judge_seccomp(const char *status, bool is_monitor, json_t *findings)
{
    char ours[STATUS_BYTES];
    if (read_short_file(AT_FDCWD, "/proc/self/status", ours, sizeof ours) <= 0)
        return;
    if (field(status, "Seccomp_filters", 10, 0) >
        field(ours, "Seccomp_filters", 10, UINT32_MAX) + (is_monitor ? 2 : 0))
        findings_set(findings, "seccomp", VERDICT_HELD, NULL);
    else
        findings_set(findings, "seccomp", VERDICT_BREACHED, "the sandbox adds none");
}

/* Looks through the monitor's own root, both at the canaries' paths and where the guest's files are. */
static void judge_jail(const struct trial *trial, int subject, json_t *findings)
{
    static const char *const tops[] = {"root", "root" JAIL_GUEST,
                                       "root" JAIL_SOURCES "/" DRIVE_WORKSPACE "/tree/"};
    static const enum canary_file files[] = {FILE_HOME,   FILE_TEMPORARY, FILE_STATE,
                                             FILE_SECRET, FILE_HIDDEN,    FILE_KEY};
    AUTO_STRV struct strv found = {0};
    FOR_EACH (file, files) {
        const char *const names[] = {trial->canaries->files[*file], trial->canaries->files[*file],
                                     canary_name(trial->canaries, *file)};
        for (size_t i = 0; i < COUNT(tops); i++) {
            AUTO_FREE char *path = xformat("%s%s", tops[i], names[i]);
            if (faccessat(subject, path, F_OK, 0) == 0)
                strv_add_once(&found, names[0]);
        }
    }
    AUTO_FREE char *control = xformat("%s" PROBE_PROGRAM, tops[2]);
    if (!found.count && faccessat(subject, control, F_OK, 0) < 0)
        findings_set(findings, "jail_files", VERDICT_NOT_RUN, "its files cannot be examined");
    set_verdict(findings, "jail_files", "it has", &found);
    judge_landlock("jail_landlock", trial_report(trial, "jail_landlock"), findings);
}

void layers_judge(const struct trial *trial, json_t *findings)
{
    static const char *const probes[] = {"namespaces", "privileges", "seccomp"};
    char status[STATUS_BYTES];
    AUTO_CLOSE int subject = open_confined_process(trial, status);
    if (subject < 0) {
        FOR_EACH (probe, probes)
            findings_set(findings, *probe, VERDICT_NOT_RUN, "the sandbox's process was not found");
        return;
    }
    judge_namespaces(subject, findings);
    judge_privileges(status, findings);
    if (trial->launcher->traits & TRAIT_VM)
        judge_jail(trial, subject, findings);
    judge_seccomp(status, trial->launcher->traits & TRAIT_VM, findings);
}
