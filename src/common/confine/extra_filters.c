/*
 * Small filters to stack with one of the profiles. Stacking never lets a call run that the profile refuses.
 */
#include "common/confine/seccomp.h"

#include "common/base/error.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MAX_CALLS = 16
};

/* The calls do nothing, and fail with `error`; with 0 they succeed. */
static int answer_calls(const unsigned *calls, size_t count, unsigned error)
{
    struct sock_filter code[MAX_CALLS + 3] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    for (size_t i = 0; i < count; i++)
        code[1 + i] =
            (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[i], (uint8_t)(count - i), 0);
    code[count + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    code[count + 2] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error);
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0,
                &(struct sock_fprog){(unsigned short)(count + 3), code}) == 0)
        return 0;
    fail_errno("cannot load a system call filter");
    return fail_remedy("Use a kernel built with CONFIG_SECCOMP_FILTER.");
}

/* Package managers give files to other users and become those users, but a set-up step has only one user. */
int seccomp_pretend_ownership(void)
{
    static const unsigned calls[] = {
#ifdef SYS_chown
        SYS_chown,    SYS_lchown,
#endif
        SYS_fchown,   SYS_fchownat,  SYS_setuid,    SYS_setgid,    SYS_setreuid,
        SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setgroups,
    };
    return answer_calls(calls, COUNT(calls), 0);
}

/* Landlock does not govern modes, nor truncation before its version 3. */
int seccomp_protect_borrowed_files(void)
{
    static const unsigned calls[] = {
#ifdef SYS_chmod
        SYS_chmod,
#endif
        SYS_fchmod, SYS_fchmodat, SYS_truncate, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr,
    };
    return answer_calls(calls, COUNT(calls), EPERM);
}
