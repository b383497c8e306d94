/* The system calls that each filter allows whatever their arguments. More are in seccomp_rules.c. */
#pragma once

#define COMPUTE_CALLS                                                                                 \
    "read write pread64 writev close lseek fstat brk mmap munmap mremap mprotect madvise futex exit " \
    "exit_group rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall getpid gettid "  \
    "clock_gettime gettimeofday time getrandom sched_yield "

/* Landlock does not govern modes, so they are changed only through descriptors that it let through. */
#define ARCHIVE_CALLS                                                                              \
    COMPUTE_CALLS                                                                                  \
    "openat2 newfstatat getdents64 readlinkat mkdirat symlinkat linkat unlinkat ftruncate fchmod " \
    "utimensat sendmsg recvmsg poll ppoll "

#define DISK_CALLS ARCHIVE_CALLS "openat renameat renameat2 fgetxattr fsetxattr splice "

#define READER_CALLS                                                                                  \
    COMPUTE_CALLS                                                                                     \
    "open openat stat lstat newfstatat statx access faccessat faccessat2 readlink readlinkat getcwd " \
    "getuid geteuid getgid getegid "

/*
 * Enough for git, and for a shell script that wraps it. Left out on purpose: signals, setsid and setpgid,
 * and the changes to a file's owner, times and attributes, which Landlock does not govern.
 */
#define PROGRAM_CALLS                                                                                     \
    READER_CALLS                                                                                          \
    "readv pwrite64 getdents64 fstatfs statfs chdir fchdir umask mkdir mkdirat rmdir link linkat unlink " \
    "unlinkat rename renameat renameat2 chmod fchmod fchmodat ftruncate fsync fdatasync sync_file_range " \
    "fadvise64 dup dup2 dup3 pipe pipe2 close_range poll ppoll select pselect6 clone fork vfork execve "  \
    "wait4 waitid getppid getpgrp getpgid getrlimit arch_prctl set_tid_address set_robust_list rseq "     \
    "uname sysinfo sched_getaffinity nanosleep clock_nanosleep alarm setitimer rt_sigsuspend "

#define NETWORK_PROGRAM_CALLS                                                                      \
    PROGRAM_CALLS                                                                                  \
    "bind connect shutdown getsockname getpeername getsockopt setsockopt sendto sendmsg sendmmsg " \
    "recvfrom recvmsg eventfd2 epoll_create1 epoll_ctl epoll_wait epoll_pwait "

#define PROXY_CALLS                                                                                    \
    COMPUTE_CALLS                                                                                      \
    "readv openat newfstatat statx access faccessat getdents64 fcntl pipe2 eventfd2 poll ppoll "       \
    "epoll_create1 epoll_ctl epoll_wait epoll_pwait accept4 bind connect shutdown getsockname "        \
    "getpeername getsockopt setsockopt sendto sendmsg sendmmsg recvfrom recvmsg uname sysinfo getuid " \
    "geteuid getgid getegid set_robust_list rseq sched_getaffinity nanosleep clock_nanosleep memfd_create "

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
    "timerfd_create timerfd_settime timerfd_gettime msync mincore mlock mlock2 munlock "                 \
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

#define NESTING_CALLS                                                                              \
    SANDBOX_CALLS                                                                                  \
    "mount umount2 pivot_root chroot setns sethostname setdomainname open_tree move_mount fsopen " \
    "fsconfig fsmount mount_setattr "

#define SCREEN_CALLS COMPUTE_CALLS "poll ppoll recvmsg sendmsg "
