#include "features/worker/worker.h"

#include "common/base/error.h"
#include "common/base/fd.h"
#include "trusted/cluster/wire.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/wait.h>

#define CLAIM_TIMEOUT (60 * SECOND)

/* When this process ends, the kernel kills all others in the pod. */
int worker_wait(void)
{
    sigset_t ending;
    sigemptyset(&ending);
    sigaddset(&ending, SIGTERM);
    sigaddset(&ending, SIGINT);
    sigprocmask(SIG_BLOCK, &ending, NULL);
    for (uint64_t deadline = clock_now() + CLAIM_TIMEOUT; access(DONE_FILE, F_OK) < 0;) {
        if (sigtimedwait(&ending, NULL, &(struct timespec){.tv_nsec = 50 * MILLISECOND}) > 0)
            return fail("the pod was told to end");
        while (waitpid(-1, NULL, WNOHANG) > 0)
            ;
        AUTO_CLOSE int claim = open(CLAIM_FILE, O_RDONLY | O_CLOEXEC);
        if (claim >= 0 && flock(claim, LOCK_SH | LOCK_NB) < 0)
            deadline = clock_now() + WIRE_POD_TIMEOUT;
        if (clock_now() > deadline)
            return fail(claim < 0 ? "no flow came for this pod" : "the flow was lost");
    }
    return 0;
}
