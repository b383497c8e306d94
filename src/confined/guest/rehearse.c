/*
 * An emulator translates each piece of the kernel when it first runs, which takes nearly all of a start, and
 * a restored guest has run nothing yet. All processors share the translations. So while one builds the
 * sandbox, another goes through the calls that are to follow. Nothing depends on their results.
 */
#include "confined/guest/guest.h"

#include "common/base/fd.h"
#include "confined/init/spawn.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define PLACE GUEST_DISK "/rehearsal"
#define PAGE ((size_t)4096)

static void write_on_disk(void)
{
    mkdir(PLACE, 0700);
    rmdir(PLACE);
}

/* This program, which exits at once unless it is the first process. */
static void run_program(void)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    pid_t pid = spawn(&(struct program){.argv = (char *[]){"/init", NULL}, .streams = {null, null, null}});
    if (pid > 0)
        waitpid(pid, NULL, 0);
}

/* What the dynamic loader does. If the share is not mounted yet, or there is none, this finds no file. */
static void load_library(void)
{
    AUTO_CLOSE int fd = open(SHARE "/etc/ld.so.cache", O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    char *pages = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_POPULATE, fd, 0);
    if (pages == MAP_FAILED)
        return;
    mprotect(pages + PAGE, PAGE, PROT_READ);
    munmap(pages, 3 * PAGE);
}

void guest_rehearse(void)
{
    setpriority(PRIO_PROCESS, 0, 0); /* of this thread, which would otherwise go ahead of the sandbox */
    write_on_disk();
    run_program();
    load_library();
}
