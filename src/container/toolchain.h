/*
 * Toolchains outside the system's directories: nvm, pyenv, cargo and the like. For each directory on PATH,
 * the sandbox gets the parts that a toolchain of that shape needs, and not what lies beside them, which is
 * where credentials are kept.
 */
#pragma once

#include "container/layout.h"

struct toolchain_search {
    struct layout *layout;
    const char *project;
    const struct strv *private; /* directories that no toolchain may contain: homes, and cordon's state */
    struct strv *env;           /* gets PATH, and the variables that say where a toolchain lives */
};

/* `command` is what will be run; it is brought in too if it is installed somewhere else. */
void toolchains_add(const struct toolchain_search *search, const char *command);
