#include "common/protocol/shared_budget.h"

#include "common/base/error.h"
#include "common/base/fd.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/param.h>

struct amount amount_sum(struct amount a, struct amount b)
{
    return (struct amount){a.tokens + b.tokens, a.cost + b.cost};
}

struct amount amount_difference(struct amount a, struct amount b)
{
    return (struct amount){a.tokens - MIN(a.tokens, b.tokens), a.cost - MIN(a.cost, b.cost)};
}

int shared_budget_create(int dir)
{
    static const struct shared_budget empty = {.format = 2};
    if (create_file(dir, SHARED_BUDGET_FILE, 0600, &empty, sizeof empty) < 0)
        return fail_errno("cannot keep the flow's budget");
    int fd = openat(dir, SHARED_BUDGET_FILE, O_RDWR | O_CLOEXEC);
    return fd < 0 ? fail_errno("cannot keep the flow's budget") : fd;
}

struct shared_budget *shared_budget_map(int fd, bool writable)
{
    struct stat status;
    uint64_t format = 0;
    if (fd < 0 || fstat(fd, &status) < 0) {
        fail_errno("cannot read what the flow has spent");
        return NULL;
    }
    bool is_short = status.st_size == offsetof(struct shared_budget, requests);
    if ((status.st_size != sizeof(struct shared_budget) && !is_short) ||
        read_exactly_at(fd, &format, sizeof format, 0) < 0 || (format != 1 && (format != 2 || is_short))) {
        fail("the account of what the flow has spent is damaged, or is a later cordon's");
        return NULL;
    }
    /* What format 1 lacks lies in its last page, and so reads as zeros. */
    if (format == 1 && writable &&
        (ftruncate(fd, sizeof(struct shared_budget)) < 0 ||
         pwrite(fd, &(uint64_t){2}, sizeof format, 0) < 0)) {
        fail_errno("cannot keep the flow's budget");
        return NULL;
    }
    void *shared_budget =
        mmap(NULL, sizeof(struct shared_budget), PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
    if (shared_budget == MAP_FAILED)
        fail_errno("cannot map what the flow has spent");
    return shared_budget == MAP_FAILED ? NULL : shared_budget;
}

void shared_budget_unmap(struct shared_budget **shared_budget)
{
    if (*shared_budget)
        munmap(TAKE(*shared_budget), sizeof(struct shared_budget));
}

struct amount shared_budget_total(const struct shared_budget *shared_budget, bool with_reserved)
{
    struct amount total = {0};
    FOR_EACH (budget_slot, shared_budget->budget_slots) {
        total.tokens += with_reserved ? budget_slot->committed_tokens : budget_slot->tokens;
        total.cost += with_reserved ? budget_slot->committed_cost : budget_slot->cost;
    }
    return total;
}

bool shared_budget_has_unpriced(const struct shared_budget *shared_budget)
{
    FOR_EACH (budget_slot, shared_budget->budget_slots)
        if (budget_slot->has_unpriced)
            return true;
    return false;
}

void budget_slot_set(struct budget_slot *budget_slot, struct amount spent, struct amount committed)
{
    /* Committed amounts go first, so a proxy that is killed in between overstates what was spent. */
    budget_slot->committed_tokens = committed.tokens;
    budget_slot->committed_cost = committed.cost;
    budget_slot->tokens = spent.tokens;
    budget_slot->cost = spent.cost;
}

void budget_slot_close(struct budget_slot *budget_slot)
{
    struct amount committed = {budget_slot->committed_tokens, budget_slot->committed_cost};
    budget_slot_set(budget_slot, committed, committed);
    budget_slot->spent_limit = 0;
}

bool shared_count_take(struct shared_count *count)
{
    for (uint64_t used = count->used; used < count->limit;)
        if (atomic_compare_exchange_weak(&count->used, &used, used + 1))
            return true;
    return false;
}
