#include "features/doctor/doctor.h"

#include "common/base/dir.h"
#include "common/base/path.h"
#include "common/base/process.h"
#include "common/confine/landlock.h"
#include "common/protocol/diff.h"
#include "common/protocol/proxy.h"
#include "common/protocol/screen.h"
#include "trusted/agent_home/history_merge.h"
#include "trusted/helpers/archive.h"
#include "trusted/kill_switch/halt.h"
#include "trusted/policy_file/read.h"
#include "trusted/record/state.h"
#include "trusted/vm/cache.h"
#include "trusted/vm/kernel_source.h"
#include "trusted/vm/machine.h"

#include <sys/utsname.h>

/* A check returns 0 with `detail` filled in, or sets the last error and returns one of these. */
enum {
    FAILED = -1,
    NOTED = 1,
};

static struct buf trial_record;
static bool tries_vm, is_emulated;

#define FIRECRACKER_TRIAL \
    "To boot it, run 'cordon selftest --isolation vm' in a project with a prepared base."

static int check_kernel(struct buf *detail)
{
    struct utsname system;
    int abi = landlock_abi();
    if (abi < 0 || uname(&system) < 0)
        return FAILED;
    buf_printf(detail, "Linux %s, with Landlock version %d", system.release, abi);
    return 0;
}

static int check_programs(struct buf *detail)
{
    static const char *const names[] = {INIT_PROGRAM, SCREEN_PROGRAM,  HISTORY_PROGRAM, PROXY_PROGRAM,
                                        DIFF_PROGRAM, ARCHIVE_PROGRAM, "profiles",      "data"};
    FOR_EACH (name, names) {
        AUTO_FREE char *path = shipped_file(*name);
        if (access(path, X_OK) < 0) {
            fail_errno("cannot use %s", path);
            return fail_remedy(SHIPPED_FILE_REMEDY);
        }
    }
    buf_printf(detail, "all are beside %s", own_program());
    return 0;
}

static int check_state(struct buf *detail)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    if (state_open(&state) < 0)
        return FAILED;
    buf_puts(detail, state.path);
    return 0;
}

/* Runs cordon itself, and takes what it printed as the error if it fails. */
static int run_probe(const char *project, const char *state, const char *cache)
{
    AUTO_FREE char *kept = xformat("CORDON_CACHE_DIR=%s", cache ?: "");
    AUTO_FREE char *kernel = xformat("CORDON_KERNEL=%s", env_value("CORDON_KERNEL") ?: "");
    AUTO_FREE char *setting = xformat("CORDON_STATE_DIR=%s", state);
    char *const argv[] = {"cordon",
                          "run",
                          "--quiet",
                          "--record",
                          "../record",
                          "--limit",
                          "wall_time=30s",
                          "--isolation",
                          cache ? "vm" : "container",
                          "/bin/sh",
                          "-c",
                          ": >probe",
                          NULL};
    AUTO_CLOSE int output = message_attachment("", 0);
    struct process child;
    struct spawn spawn = {.program = own_program(),
                          .argv = argv,
                          .envp = (char *[]){setting, kept, kernel, NULL},
                          .fds = (int[]){-1, output, output},
                          .fd_count = 3,
                          .directory = project};
    if (process_spawn(&child, &spawn) < 0)
        return -1;
    if (process_wait(&child) == 0)
        return 0;
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv lines = {0};
    AUTO_BUF struct buf remedy = {0};
    lseek(output, 0, SEEK_SET);
    read_all(output, &text, 4096);
    strv_split(&lines, after_prefix(buf_text(&text), "cordon: ") ?: text.data, "\n");
    for (size_t i = 1; i < lines.count; i++)
        buf_printf(&remedy, "%s%s", i > 1 ? "\n" : "",
                   after_prefix(lines.items[i], "        ") ?: lines.items[i]);
    fail("%s", lines.count ? lines.items[0] : "a trial run failed");
    return fail_remedy("%s", buf_text(&remedy));
}

/* The only sure test is a real run. It gets a project and a state of its own, on the real state's disk. */
static int try_run(bool in_vm, struct buf *trial)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    if (state_open(&state) < 0)
        return fail("cannot be tried without a state directory");
    AUTO_FREE char *cache = in_vm ? cache_locate(state.path) : NULL;
    if (in_vm && !cache)
        return -1;
    if (in_vm)
        machine_forget_accelerator(cache);
    AUTO_FREE char *scratch = path_join(state.path, "doctor-XXXXXX");
    if (!mkdtemp(scratch))
        return fail_errno("cannot write in %s", state.path);
    AUTO_FREE char *project = path_join(scratch, "project");
    AUTO_FREE char *inner_state = path_join(scratch, "state");
    /* The marker keeps a repository around the state directory from being taken for the project. */
    AUTO_FREE char *marker = path_join(project, ".git");
    int result;
    if (mkdir(project, 0755) < 0 || create_file(AT_FDCWD, marker, 0644, "", 0) < 0)
        result = fail_errno("cannot make %s", project);
    else
        result = run_probe(project, inner_state, cache);
    AUTO_FREE char *record = path_join(scratch, "record");
    read_file(AT_FDCWD, record, trial, 1 << 20);
    remove_tree(AT_FDCWD, scratch);
    return result;
}

static int check_sandbox(struct buf *detail)
{
    buf_puts(detail, "a trial run worked, with namespaces, an overlay, seccomp and Landlock");
    return try_run(false, &trial_record);
}

static int explain_emulation(void)
{
    is_emulated = true;
    int reason = access("/dev/kvm", R_OK | W_OK) < 0 ? errno : 0;
    fail("VMs are emulated, which is slow and which a poc role refuses without --allow-emulation: %s",
         reason == ENOENT ? "there is no /dev/kvm"
         : reason         ? "you may not use /dev/kvm"
                          : "/dev/kvm opens, but no guest booted on it");
    if (reason == ENOENT)
        fail_remedy("Turn on virtualisation in the firmware, or nested virtualisation for this machine, and "
                    "load kvm_intel or kvm_amd.");
    else if (reason)
        fail_remedy("Join its group, and log in again: sudo usermod -aG kvm $USER");
    else
        fail_remedy("This is usual inside some virtual machines. If the host was only busy, try again with: "
                    "cordon doctor --vm");
    return NOTED;
}

static bool requires_firecracker(void)
{
    AUTO_POLICY struct policy policy = {0};
    return policy_start_with_ceiling(&policy, "default") == 0 && policy_finish(&policy, NULL) == 0 &&
           policy.role.choices[CHOICE_MONITOR] == ONLY_FIRECRACKER;
}

/* A host without VMs is still ready for containers. Booting one takes seconds, so it is asked for. */
static int check_vm(struct buf *detail)
{
    AUTO_BUF struct buf text = {0};
    AUTO_KERNEL_SOURCES struct kernel_sources sources = {0};
    if (machine_check_programs(ANY_MONITOR) < 0 || kernel_sources_find(&sources) < 0)
        return tries_vm ? FAILED : NOTED;
    if (!tries_vm) {
        buf_puts(detail, "a monitor and a kernel are there; 'cordon doctor --vm' boots one");
        return access("/dev/kvm", R_OK | W_OK) < 0 ? explain_emulation() : 0;
    }
    if (requires_firecracker()) {
        if (machine_check_programs(ONLY_FIRECRACKER) < 0)
            return FAILED;
        fail("none was tried: the ceiling requires Firecracker, which runs only on a snapshot");
        fail_remedy(FIRECRACKER_TRIAL);
        return NOTED;
    }
    if (try_run(true, &text) < 0)
        return FAILED;
    json_auto_t *record = json_parse_object(buf_text(&text), text.length);
    buf_printf(detail, "a trial run worked, on KVM, with Linux %s",
               json_get_text_or_empty(json_object_get(json_object_get(record, "vm"), "kernel"), "release"));
    if (streq(json_get_text_or_empty(record, "accelerator"), "kvm"))
        return 0;
    return explain_emulation();
}

static int ask_version(char *path, char *said, size_t size)
{
    struct process child;
    AUTO_CLOSE int output = message_attachment("", 0);
    if (process_spawn(&child, &(struct spawn){.program = path,
                                              .argv = (char *[]){path, "--version", NULL},
                                              .envp = (char *[]){NULL},
                                              .fds = (int[]){-1, output, -1},
                                              .fd_count = 3}) < 0)
        return -1;
    pidfd_exited(child.pidfd, 10000);
    process_kill_and_wait(&child);
    if (pread(output, said, size - 1, 0) < 0 || !after_prefix(said, "Firecracker v"))
        return fail("%s does not answer --version as Firecracker does", path);
    said[strcspn(said, "\r\n")] = '\0';
    return 0;
}

static int check_firecracker(struct buf *detail)
{
    char version[64] = "";
    AUTO_FREE char *path = machine_find_firecracker();
    if (!path && !IS_ARM64 && !env_value("CORDON_FIRECRACKER")) {
        fail("VMs use QEMU. Firecracker shows a guest far less code, and is not installed");
        fail_remedy(FIRECRACKER_REMEDY);
        return NOTED;
    }
    if (path && ask_version(path, version, sizeof version) < 0) {
        fail_remedy(FIRECRACKER_REMEDY);
        return NOTED;
    }
    if (machine_check_programs(ONLY_FIRECRACKER) < 0)
        return NOTED;
    if (is_emulated) {
        fail("VMs use QEMU, since %s runs only on KVM", version);
        return NOTED;
    }
    buf_printf(detail, "%s, at %s, is for VMs on a snapshot with a base of its own. " FIRECRACKER_TRIAL,
               version, path);
    return 0;
}

static int check_limits(struct buf *detail)
{
    json_auto_t *record = json_parse_object(buf_text(&trial_record), trial_record.length);
    const json_t *enforcers = json_object_get(record, "enforced_by");
    const char *memory = json_get_text_or_empty(enforcers, "memory");
    buf_printf(detail, "memory and processes are bounded by %s", memory);
    if (after_prefix(memory, "cgroup") &&
        after_prefix(json_get_text_or_empty(enforcers, "processes"), "cgroup"))
        return 0;
    fail("no cgroup can be used, so the supervisor samples memory and processes, and a run can overshoot");
    fail_remedy(
        "For exact limits, run from a systemd login session, or in a unit with Delegate=yes, on cgroup v2.");
    return NOTED;
}

static int check_halt(struct buf *detail)
{
    AUTO_STATE struct state state = STATE_CLOSED;
    buf_puts(detail, "runs are not halted");
    return state_open(&state) < 0 ? FAILED : halt_check(&state);
}

static int check_keys(struct buf *detail)
{
    FOR_EACH (api, apis)
        if (env_value(api->key_variable))
            buf_printf(detail, "%s%s is set", detail->length ? ", " : "", api->key_variable);
    if (detail->length)
        return 0;
    fail("no model's key is in the environment");
    fail_remedy(
        "To run an agent, export its usual variable, such as ANTHROPIC_API_KEY, or name a key in a policy.");
    return NOTED;
}

bool doctor_report(json_t *checks, const char *name, int result, const char *detail)
{
    const struct error *error = last_error();
    json_array_append_new(checks, json_pack("{s:s, s:s, s:o, s:o}", "name", name, "status",
                                            result == FAILED  ? "fail"
                                            : result == NOTED ? "note"
                                                              : "ok",
                                            "detail", json_text(result ? error->message : detail), "remedy",
                                            json_text(result && *error->remedy ? error->remedy : NULL)));
    return result != FAILED;
}

bool doctor_check(json_t *checks, bool with_vm)
{
    static const struct {
        const char *name;
        int (*check)(struct buf *detail);
    } rows[] = {
        {"kernel", check_kernel},       {"programs", check_programs},
        {"state", check_state},         {"sandbox", check_sandbox},
        {"limits", check_limits},       {"halt", check_halt},
        {"keys", check_keys},           {"vm", check_vm},
        {"monitor", check_firecracker},
    };
    bool ready = true;
    tries_vm = with_vm;
    FOR_EACH (row, rows) {
        AUTO_BUF struct buf detail = {0};
        int result = row->check(&detail);
        ready &= doctor_report(checks, row->name, result, buf_text(&detail));
    }
    return ready;
}
