/* A temporary home directory, for fuzzers of code that reads its input from files. */
#pragma once

#include "fuzz.h"

#include "common/base/dir.h"
#include "common/base/fd.h"

static char scratch_path[] = "/tmp/cordon-fuzz-XXXXXX";

static void scratch_remove(void)
{
    remove_tree(AT_FDCWD, scratch_path);
}

/* Makes the directory at first use. Git's settings are from then on looked for only there. */
static int scratch_directory(void)
{
    static int dir = -1;
    if (dir >= 0)
        return dir;
    REQUIRE(mkdtemp(scratch_path) && atexit(scratch_remove) == 0 && clearenv() == 0 &&
            setenv("HOME", scratch_path, 1) == 0 && setenv("GIT_CONFIG_NOSYSTEM", "1", 1) == 0);
    dir = open_directory(AT_FDCWD, scratch_path);
    REQUIRE(dir >= 0);
    return dir;
}

static inline void scratch_write(const char *name, const void *bytes, size_t length)
{
    unlinkat(scratch_directory(), name, 0);
    AUTO_CLOSE int fd = openat(scratch_directory(), name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    REQUIRE(fd >= 0 && write_all(fd, bytes, length) == 0);
}
