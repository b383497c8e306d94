/*
 * Loaded into QEMU, where it turns the opening of two paths into descriptors that QEMU has inherited.
 *
 * Every guest maps the same saved memory, privately. Before version 8.2, QEMU opens that file for writing all
 * the same, and one that was taken over could then change every later guest. And root's jail runs as a user
 * who may not open /dev/kvm. Nothing relies on this library to refuse anything: neither path exists in the
 * jail.
 */
/* NOLINTBEGIN(clang-diagnostic-reserved-macro-identifier): with these, glibc renames or inlines open */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
/* NOLINTEND(clang-diagnostic-reserved-macro-identifier) */
#include "confined/bridge/monitor.h"

#include <fcntl.h>
#include <stdarg.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */
__attribute__((visibility("default"))) int open64(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    int inherited = streq(path, INHERITED_MEMORY) ? MONITOR_MEMORY_FD
                    : streq(path, "/dev/kvm")     ? QEMU_KVM_FD
                                                  : -1;
    return inherited >= 0 ? fcntl(inherited, F_DUPFD_CLOEXEC, 0) : openat(AT_FDCWD, path, flags, mode);
}
