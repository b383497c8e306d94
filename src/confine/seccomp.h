/* System call filters. They are compiled when cordon is built, by seccomp_rules.c. */
#pragma once

enum seccomp_profile {
    SECCOMP_SANDBOX,
    SECCOMP_PROXY,
    SECCOMP_COMPUTE, /* memory, and the descriptors that it already has */
};

/* Binds this thread and its future children. Needs no_new_privs. Describes its error. */
int seccomp_enforce(enum seccomp_profile profile);
