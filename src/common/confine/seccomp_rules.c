/*
 * A build-time program: prints the system call filters as C arrays.
 *
 * Each filter is an allowlist, and any other call fails with ENOSYS, which libraries take as a cue to fall
 * back. A call from another architecture, such as a 32-bit program's, kills the process. In a
 * sandbox it is held instead, so that the supervisor kills the process and can say so.
 *
 * The kernel compiles a filter at every start, so its length is start-up time, and libseccomp spends an
 * instruction on each call. So libseccomp writes only the rules that look at arguments: one program that
 * refuses, and one that allows. Between them goes a search over the runs of consecutive allowed numbers.
 * Each part ends by falling through to the next, and the last answers ENOSYS.
 */
#include "common/base/mem.h"
#include "common/confine/seccomp_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/socket.h>
#include <unistd.h>

/* The kernel reads these arguments as 32 bits, so a comparison must ignore the rest. */
#define INT_IS(index, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, 0xffffffffU, value)
#define HAS_BITS(index, bits) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, bits, bits)

static uint32_t architecture; /* that cordon is built for, which its one argument names */

static void check(int result, const char *what)
{
    if (result < 0) {
        fprintf(stderr, "seccomp rules: %s: %s\n", what, strerror(-result));
        exit(1);
    }
}

#define RULE(filter, action, call, ...)                                                            \
    do {                                                                                           \
        struct scmp_arg_cmp tests[] = {__VA_ARGS__};                                               \
        check(seccomp_rule_add_array(filter, action, SCMP_SYS(call), COUNT(tests), tests), #call); \
    } while (0)

static void allow_ip_sockets(scmp_filter_ctx allow)
{
    static const unsigned families[] = {AF_INET, AF_INET6};
    static const unsigned protocols[] = {0, 1 /* ICMP */, 6 /* TCP */, 17 /* UDP */, 58 /* ICMPv6 */};
    FOR_EACH (family, families)
        FOR_EACH (protocol, protocols)
            RULE(allow, SCMP_ACT_ALLOW, socket, INT_IS(0, *family), INT_IS(2, *protocol));
    RULE(allow, SCMP_ACT_ALLOW, socket, INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_ROUTE));
}

static void nesting_rules(scmp_filter_ctx refuse, scmp_filter_ctx allow)
{
    /* These would type into a terminal, or load another line discipline. */
    static const unsigned requests[] = {TIOCSTI, TIOCLINUX, TIOCSETD};
    FOR_EACH (request, requests)
        RULE(refuse, SCMP_ACT_ERRNO(EPERM), ioctl, INT_IS(1, *request));

    /* A large fallocate waits for the supervisor's answer. XFS's ioctls that reserve space are refused. */
    static const unsigned reservations[] = {0x40305828 /* RESVSP */, 0x4030582a /* RESVSP64 */,
                                            0x40305839 /* ZERO_RANGE */};
    RULE(refuse, SCMP_ACT_NOTIFY, fallocate, SCMP_CMP(3, SCMP_CMP_GT, 65536, 0));
    FOR_EACH (request, reservations)
        RULE(refuse, SCMP_ACT_ERRNO(ENOTTY), ioctl, INT_IS(1, *request));

    /* This is what a kernel without auditing answers. After any other error, useradd and its like give up. */
    RULE(refuse, SCMP_ACT_ERRNO(EPROTONOSUPPORT), socket, INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_AUDIT));

    /* Other families stay closed, above all AF_VSOCK, which network namespaces do not isolate. */
    allow_ip_sockets(allow);
    RULE(allow, SCMP_ACT_ALLOW, socket, INT_IS(0, AF_UNIX));
    RULE(allow, SCMP_ACT_ALLOW, socketpair, INT_IS(0, AF_UNIX));
    RULE(allow, SCMP_ACT_ALLOW, socket, INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_SOCK_DIAG));

    /* Debuggers and sanitizers turn address randomisation off. */
    static const unsigned personas[] = {PER_LINUX, ADDR_NO_RANDOMIZE, 0xffffffffU};
    FOR_EACH (persona, personas)
        RULE(allow, SCMP_ACT_ALLOW, personality, INT_IS(0, *persona));
}

static void refuse_namespaces(scmp_filter_ctx refuse)
{
    static const unsigned namespaces[] = {CLONE_NEWUSER, CLONE_NEWNS,  CLONE_NEWPID,   CLONE_NEWNET,
                                          CLONE_NEWIPC,  CLONE_NEWUTS, CLONE_NEWCGROUP};
    FOR_EACH (flag, namespaces) {
        RULE(refuse, SCMP_ACT_ERRNO(EPERM), clone, HAS_BITS(0, *flag));
        RULE(refuse, SCMP_ACT_ERRNO(EPERM), unshare, HAS_BITS(0, *flag));
    }
}

static void sandbox_rules(scmp_filter_ctx refuse, scmp_filter_ctx allow)
{
    refuse_namespaces(refuse);
    nesting_rules(refuse, allow);
}

static void proxy_rules(scmp_filter_ctx refuse, scmp_filter_ctx allow)
{
    (void)refuse;
    allow_ip_sockets(allow);
    /* Name lookups run in a thread, which reports over a socket pair. */
    RULE(allow, SCMP_ACT_ALLOW, clone, HAS_BITS(0, CLONE_THREAD));
    RULE(allow, SCMP_ACT_ALLOW, socketpair, INT_IS(0, AF_UNIX),
         SCMP_CMP(1, SCMP_CMP_MASKED_EQ, 0xf, SOCK_STREAM));
    RULE(allow, SCMP_ACT_ALLOW, ioctl, INT_IS(1, FIONREAD));
    RULE(allow, SCMP_ACT_ALLOW, ioctl, INT_IS(1, FIONBIO));
}

static void disk_rules(scmp_filter_ctx refuse, scmp_filter_ctx allow)
{
    (void)refuse;
    /* Device number 0 allows whiteouts, FIFOs and sockets, and no real device. */
    RULE(allow, SCMP_ACT_ALLOW, mknodat, INT_IS(3, 0));
    /* libext2fs asks how the disk was opened. */
    RULE(allow, SCMP_ACT_ALLOW, fcntl, INT_IS(1, F_GETFD));
    RULE(allow, SCMP_ACT_ALLOW, fcntl, INT_IS(1, F_GETFL));
}

static void screen_rules(scmp_filter_ctx refuse, scmp_filter_ctx allow)
{
    (void)refuse;
    RULE(allow, SCMP_ACT_ALLOW, ioctl, INT_IS(1, TIOCSWINSZ));
}

static void reader_rules(scmp_filter_ctx refuse, scmp_filter_ctx allow)
{
    /* Before its version 3, Landlock lets a file that may only be read be opened with O_TRUNC. */
    RULE(refuse, SCMP_ACT_ERRNO(EACCES), open, SCMP_CMP(1, SCMP_CMP_MASKED_EQ, O_TRUNC | O_ACCMODE, O_TRUNC));
    RULE(refuse, SCMP_ACT_ERRNO(EACCES), openat,
         SCMP_CMP(2, SCMP_CMP_MASKED_EQ, O_TRUNC | O_ACCMODE, O_TRUNC));
    /* Not F_SETOWN, with which a descriptor sends signals to another process. */
    static const unsigned commands[] = {F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL};
    FOR_EACH (command, commands)
        RULE(allow, SCMP_ACT_ALLOW, fcntl, INT_IS(1, *command));
}

static void program_rules(scmp_filter_ctx refuse, scmp_filter_ctx allow)
{
    reader_rules(refuse, allow);
    refuse_namespaces(refuse);
    /* Its own limits, and no other process's. */
    RULE(allow, SCMP_ACT_ALLOW, prlimit64, INT_IS(0, 0));
}

static void network_program_rules(scmp_filter_ctx refuse, scmp_filter_ctx allow)
{
    program_rules(refuse, allow);
    proxy_rules(refuse, allow);
}

enum {
    MAX_CALLS = 1024
};

static void mark_calls(const char *list, bool allowed[MAX_CALLS])
{
    char *names = strdup(list);
    for (const char *name = strtok(names, " "); name; name = strtok(NULL, " ")) {
        int number = seccomp_syscall_resolve_name_arch(architecture, name);
        check(number == __NR_SCMP_ERROR || number >= MAX_CALLS - 1 ? -ENOSYS : 0, name);
        if (number >= 0) /* otherwise this architecture lacks it */
            allowed[number] = true;
    }
    free(names);
}

static void print_op(struct sock_filter op)
{
    printf("    {%#x, %u, %u, %#x},\n", op.code, op.jt, op.jf, op.k);
}

/*
 * `edges` are the numbers at which the answer changes, beginning with a change to "allowed". A search over
 * `count` of them takes `count` instructions; `after` more lie between it and the "allow" at the end.
 */
static void print_search(const unsigned *edges, unsigned first, unsigned count, unsigned after)
{
    if (count == 0)
        return;
    unsigned below = count / 2, above = count - below - 1, middle = first + below,
             to_allow = count - 1 + after;
    bool allows_above = middle % 2 == 0;
    unsigned if_above = above ? below : to_allow + !allows_above,
             if_below = below ? 0 : to_allow + allows_above;
    check(if_above > UINT8_MAX || if_below > UINT8_MAX ? -E2BIG : 0, "jump");
    print_op((struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, edges[middle], (uint8_t)if_above,
                                          (uint8_t)if_below));
    print_search(edges, first, below, above + after);
    print_search(edges, middle + 1, above, after);
}

static void print_allowlist(const char *list)
{
    bool allowed[MAX_CALLS] = {false};
    unsigned edges[MAX_CALLS], count = 0;
    mark_calls(list, allowed);
    for (unsigned number = 0; number < MAX_CALLS; number++)
        if (allowed[number] != (count % 2 == 1))
            edges[count++] = number;
    print_op((struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)));
    print_search(edges, 0, count, 0);
    print_op((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SCMP_ACT_ALLOW));
}

static void print_program(scmp_filter_ctx filter, bool falls_through, uint32_t if_foreign)
{
    static struct sock_filter code[BPF_MAXINSNS];
    int fd = memfd_create("filter", MFD_CLOEXEC);
    check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, if_foreign), "architecture");
    check(seccomp_export_bpf(filter, fd), "export");
    ssize_t length = pread(fd, code, sizeof code, 0);
    check(length <= 0 ? -EIO : 0, "read");

    size_t count = (size_t)length / sizeof *code;
    for (size_t i = 0; i < count; i++) {
        struct sock_filter op = code[i];
        if (falls_through && op.code == (BPF_RET | BPF_K) && op.k == SCMP_ACT_ALLOW)
            op = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, (unsigned)(count - i - 1));
        print_op(op);
    }
    close(fd);
    seccomp_release(filter);
}

static scmp_filter_ctx new_filter(uint32_t otherwise)
{
    scmp_filter_ctx filter = seccomp_init(otherwise);
    check(filter ? 0 : -ENOMEM, "init");
    if (architecture != seccomp_arch_native()) {
        check(seccomp_arch_remove(filter, SCMP_ARCH_NATIVE), "architecture");
        check(seccomp_arch_add(filter, architecture), "architecture");
    }
    return filter;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name, *calls;
        void (*rules)(scmp_filter_ctx refuse, scmp_filter_ctx allow);
    } profiles[] = {
        {"sandbox", SANDBOX_CALLS, sandbox_rules},
        {"nesting", NESTING_CALLS, nesting_rules},
        {"proxy", PROXY_CALLS, proxy_rules},
        {"compute", COMPUTE_CALLS, NULL},
        {"archive", ARCHIVE_CALLS, NULL},
        {"disk", DISK_CALLS, disk_rules},
        {"reader", READER_CALLS, reader_rules},
        {"screen", SCREEN_CALLS, screen_rules},
        {"program", PROGRAM_CALLS, program_rules},
        {"network_program", NETWORK_PROGRAM_CALLS, network_program_rules},
    };
    check(seccomp_api_set(5), "API level"); /* whatever the kernel that builds this can do */
    architecture = argc == 2 ? seccomp_arch_resolve_name(argv[1]) : 0;
    check(architecture ? 0 : -EINVAL, "architecture");
    printf("#define NATIVE_ARCHITECTURE %#xU\n", architecture);
    FOR_EACH (profile, profiles) {
        scmp_filter_ctx refuse = new_filter(SCMP_ACT_ALLOW), allow = new_filter(SCMP_ACT_ERRNO(ENOSYS));
        if (profile->rules)
            profile->rules(refuse, allow);
        printf("static const struct sock_filter filter_%s[] = {\n", profile->name);
        bool is_sandbox = profile->rules == sandbox_rules || profile->rules == nesting_rules;
        /* It also checks the architecture. */
        print_program(refuse, true, is_sandbox ? SCMP_ACT_NOTIFY : SCMP_ACT_KILL_PROCESS);
        print_allowlist(profile->calls);
        print_program(allow, false, SCMP_ACT_KILL_PROCESS);
        puts("};");
    }
    return fflush(stdout) == 0 ? 0 : 1;
}
