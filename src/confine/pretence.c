/*
 * Package managers give files to other users, and become those users. A set-up has only one, so these calls
 * succeed and do nothing. This filter can allow no call that the sandbox's own refuses.
 */
#include "confine/seccomp.h"

#include "base/error.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

int seccomp_pretend_ownership(void)
{
    static const unsigned calls[] = {
#ifdef SYS_chown
        SYS_chown,    SYS_lchown,
#endif
        SYS_fchown,   SYS_fchownat,  SYS_setuid,    SYS_setgid,    SYS_setreuid,
        SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setgroups,
    };
    struct sock_filter code[COUNT(calls) + 3] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        [COUNT(calls) + 1] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
    };
    for (size_t i = 0; i < COUNT(calls); i++)
        code[1 + i] =
            (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[i], (uint8_t)(COUNT(calls) - i), 0);
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){COUNT(code), code}) < 0)
        return fail_errno("cannot load the set-up's system call filter");
    return 0;
}
