#include "record/purse.h"

#include "base/error.h"
#include "base/fd.h"

#include <sys/mman.h>

int purse_create(int dir)
{
    static const struct purse empty = {.format = 1};
    int fd = create_file(dir, PURSE_FILE, 0600, &empty, sizeof empty) < 0
                 ? -1
                 : openat(dir, PURSE_FILE, O_RDWR | O_CLOEXEC);
    return fd < 0 ? fail_errno("cannot keep the flow's budget") : fd;
}

struct purse *purse_map(int fd, bool writable)
{
    struct stat status;
    uint64_t format = 0;
    if (fd < 0 || fstat(fd, &status) < 0) {
        fail_errno("cannot read what the flow has spent");
        return NULL;
    }
    if (status.st_size != sizeof(struct purse) || read_exactly_at(fd, &format, sizeof format, 0) < 0 ||
        format != 1) {
        fail("the account of what the flow has spent is damaged, or is a later cordon's");
        return NULL;
    }
    void *purse =
        mmap(NULL, sizeof(struct purse), PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
    if (purse == MAP_FAILED)
        fail_errno("cannot map what the flow has spent");
    return purse == MAP_FAILED ? NULL : purse;
}

void purse_unmap(struct purse **purse)
{
    if (*purse)
        munmap(TAKE(*purse), sizeof(struct purse));
}

struct amount purse_total(const struct purse *purse, bool with_reserved)
{
    struct amount total = {0};
    FOR_EACH (pocket, purse->pockets) {
        total.tokens += with_reserved ? pocket->committed_tokens : pocket->tokens;
        total.cost += with_reserved ? pocket->committed_cost : pocket->cost;
    }
    return total;
}

bool purse_has_unpriced(const struct purse *purse)
{
    FOR_EACH (pocket, purse->pockets)
        if (pocket->has_unpriced)
            return true;
    return false;
}

void pocket_set(struct pocket *pocket, struct amount spent, struct amount committed)
{
    /* In this order, a proxy that is killed in between errs on the high side. */
    pocket->committed_tokens = committed.tokens;
    pocket->committed_cost = committed.cost;
    pocket->tokens = spent.tokens;
    pocket->cost = spent.cost;
}

void pocket_close(struct pocket *pocket)
{
    struct amount committed = {pocket->committed_tokens, pocket->committed_cost};
    pocket_set(pocket, committed, committed);
    pocket->spent_limit = 0;
}
