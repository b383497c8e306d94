/*
 * A build-time program: prints the system call filters as C arrays.
 *
 * Each filter is an allowlist, and any other call fails with ENOSYS, which libraries take as a cue to fall
 * back. A call from another architecture, such as a 32-bit program's, kills the process.
 *
 * libseccomp cannot say "allow, except for these arguments". So each filter is two of its programs, end to
 * end: the first refuses, and wherever it would allow, it jumps to the second, which is the allowlist.
 */
#include "base/mem.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <sched.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/socket.h>
#include <unistd.h>

#define COMPUTE_CALLS                                                                                 \
    "read write pread64 writev close lseek fstat brk mmap munmap mremap mprotect madvise futex exit " \
    "exit_group rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall getpid gettid "  \
    "clock_gettime gettimeofday time getrandom sched_yield "

#define PROXY_CALLS                                                                                    \
    COMPUTE_CALLS                                                                                      \
    "readv openat newfstatat statx access faccessat getdents64 fcntl pipe2 eventfd2 poll ppoll "       \
    "epoll_create1 epoll_ctl epoll_wait epoll_pwait accept4 bind connect shutdown getsockname "        \
    "getpeername getsockopt setsockopt sendto sendmsg sendmmsg recvfrom recvmsg uname sysinfo getuid " \
    "geteuid getgid getegid set_robust_list rseq sched_getaffinity nanosleep clock_nanosleep "

/*
 * Left out on purpose: mounts and namespaces, modules, keyrings, BPF, io_uring, perf events, userfaultfd,
 * file handles, fanotify, clocks and quotas. clone3 hides its flags from a filter, and falls back to clone.
 */
#define SANDBOX_CALLS                                                                                    \
    PROXY_CALLS                                                                                          \
    "open openat2 creat close_range dup dup2 dup3 pipe pwrite64 preadv pwritev preadv2 pwritev2 ioctl "  \
    "sendfile splice tee vmsplice copy_file_range flock fsync fdatasync sync syncfs sync_file_range "    \
    "fadvise64 readahead fallocate truncate ftruncate stat lstat statfs fstatfs faccessat2 getdents "    \
    "getcwd chdir fchdir mkdir mkdirat rmdir link linkat unlink unlinkat symlink symlinkat readlink "    \
    "readlinkat rename renameat renameat2 mknod mknodat chmod fchmod fchmodat chown fchown lchown "      \
    "fchownat umask utime utimes utimensat futimesat getxattr lgetxattr fgetxattr listxattr llistxattr " \
    "flistxattr setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr inotify_init "        \
    "inotify_init1 inotify_add_watch inotify_rm_watch io_setup io_destroy io_submit io_cancel "          \
    "io_getevents io_pgetevents select pselect6 epoll_create epoll_pwait2 eventfd signalfd signalfd4 "   \
    "timerfd_create timerfd_settime timerfd_gettime memfd_create msync mincore mlock mlock2 munlock "    \
    "mlockall munlockall membarrier pkey_alloc pkey_free pkey_mprotect mbind get_mempolicy "             \
    "set_mempolicy shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv "       \
    "msgctl mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr listen "              \
    "accept recvmmsg clone unshare fork vfork execve execveat wait4 waitid kill tkill tgkill pause "     \
    "pidfd_open pidfd_send_signal rt_sigpending rt_sigtimedwait rt_sigqueueinfo rt_tgsigqueueinfo "      \
    "rt_sigsuspend alarm getitimer setitimer timer_create timer_settime timer_gettime "                  \
    "timer_getoverrun timer_delete clock_getres times getrusage getrlimit setrlimit prlimit64 getppid "  \
    "getpgrp getpgid setpgid getsid setsid getgroups setgroups getresuid getresgid setuid setgid "       \
    "setreuid setregid setresuid setresgid setfsuid setfsgid capget capset getpriority setpriority "     \
    "ioprio_get ioprio_set sched_setaffinity sched_getparam sched_setparam sched_getscheduler "          \
    "sched_setscheduler sched_getattr sched_setattr sched_get_priority_max sched_get_priority_min "      \
    "sched_rr_get_interval getcpu set_tid_address get_robust_list futex_waitv prctl arch_prctl ptrace "  \
    "process_vm_readv process_vm_writev seccomp landlock_create_ruleset landlock_add_rule "              \
    "landlock_restrict_self "

/* The kernel reads these arguments as 32 bits, so a comparison must ignore the rest. */
#define INT_IS(index, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, 0xffffffffU, value)
#define HAS_BITS(index, bits) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, bits, bits)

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

static void sandbox_rules(scmp_filter_ctx refuse, scmp_filter_ctx allow)
{
    static const unsigned namespaces[] = {CLONE_NEWUSER, CLONE_NEWNS,  CLONE_NEWPID,   CLONE_NEWNET,
                                          CLONE_NEWIPC,  CLONE_NEWUTS, CLONE_NEWCGROUP};
    FOR_EACH (flag, namespaces) {
        RULE(refuse, SCMP_ACT_ERRNO(EPERM), clone, HAS_BITS(0, *flag));
        RULE(refuse, SCMP_ACT_ERRNO(EPERM), unshare, HAS_BITS(0, *flag));
    }
    /* Typing into a terminal, and loading other line disciplines. */
    static const unsigned requests[] = {TIOCSTI, TIOCLINUX, TIOCSETD};
    FOR_EACH (request, requests)
        RULE(refuse, SCMP_ACT_ERRNO(EPERM), ioctl, INT_IS(1, *request));

    /* Not AF_VSOCK above all, which no network namespace contains. */
    allow_ip_sockets(allow);
    RULE(allow, SCMP_ACT_ALLOW, socket, INT_IS(0, AF_UNIX));
    RULE(allow, SCMP_ACT_ALLOW, socketpair, INT_IS(0, AF_UNIX));
    RULE(allow, SCMP_ACT_ALLOW, socket, INT_IS(0, AF_NETLINK), INT_IS(2, NETLINK_SOCK_DIAG));

    /* Debuggers and sanitizers turn address randomisation off. */
    static const unsigned personas[] = {PER_LINUX, ADDR_NO_RANDOMIZE, 0xffffffffU};
    FOR_EACH (persona, personas)
        RULE(allow, SCMP_ACT_ALLOW, personality, INT_IS(0, *persona));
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

static void allow_calls(scmp_filter_ctx allow, const char *list)
{
    char *names = strdup(list);
    for (const char *name = strtok(names, " "); name; name = strtok(NULL, " ")) {
        int number = seccomp_syscall_resolve_name(name);
        check(number == __NR_SCMP_ERROR ? -ENOSYS : 0, name);
        if (number >= 0) /* otherwise this architecture lacks it */
            check(seccomp_rule_add(allow, SCMP_ACT_ALLOW, number, 0), name);
    }
    free(names);
}

static void print_program(scmp_filter_ctx filter, bool falls_through)
{
    static struct sock_filter code[BPF_MAXINSNS];
    int fd = memfd_create("filter", MFD_CLOEXEC);
    check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS), "architecture");
    check(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2), "binary search");
    check(seccomp_export_bpf(filter, fd), "export");
    ssize_t length = pread(fd, code, sizeof code, 0);
    check(length <= 0 ? -EIO : 0, "read");

    size_t count = (size_t)length / sizeof *code;
    for (size_t i = 0; i < count; i++) {
        struct sock_filter op = code[i];
        if (falls_through && op.code == (BPF_RET | BPF_K) && op.k == SCMP_ACT_ALLOW)
            op = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, (unsigned)(count - i - 1));
        printf("    {%#x, %u, %u, %#x},\n", op.code, op.jt, op.jf, op.k);
    }
    close(fd);
    seccomp_release(filter);
}

int main(void)
{
    static const struct {
        const char *name, *calls;
        void (*rules)(scmp_filter_ctx refuse, scmp_filter_ctx allow);
    } profiles[] = {
        {"sandbox", SANDBOX_CALLS, sandbox_rules},
        {"proxy", PROXY_CALLS, proxy_rules},
        {"compute", COMPUTE_CALLS, NULL},
    };
    FOR_EACH (profile, profiles) {
        scmp_filter_ctx refuse = seccomp_init(SCMP_ACT_ALLOW), allow = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
        check(refuse && allow ? 0 : -ENOMEM, "init");
        allow_calls(allow, profile->calls);
        if (profile->rules)
            profile->rules(refuse, allow);
        printf("static const struct sock_filter filter_%s[] = {\n", profile->name);
        print_program(refuse, true);
        print_program(allow, false);
        puts("};");
    }
    return fflush(stdout) == 0 ? 0 : 1;
}
