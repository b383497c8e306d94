#include "confine/seccomp.h"

#include "base/error.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "seccomp_filters.h"

int seccomp_enforce(enum seccomp_profile profile)
{
    static const struct sock_fprog programs[] = {
        [SECCOMP_SANDBOX] = {COUNT(filter_sandbox), (struct sock_filter *)filter_sandbox},
        [SECCOMP_PROXY] = {COUNT(filter_proxy), (struct sock_filter *)filter_proxy},
        [SECCOMP_COMPUTE] = {COUNT(filter_compute), (struct sock_filter *)filter_compute},
    };
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &programs[profile]) == 0)
        return 0;
    fail_errno("cannot load the system call filter");
    return fail_remedy("Use a kernel built with CONFIG_SECCOMP_FILTER.");
}
