/* The one place where a tier is chosen. */
#include "trusted/backend/backend.h"

static const struct backend *backend_for(int isolation)
{
    return isolation == ISOLATION_VM ? &vm_backend : &container_backend;
}

const struct backend *backend_for_role(const struct role *role)
{
    return backend_for(role->choices[CHOICE_ISOLATION]);
}

const struct backend *backend_for_record(const struct record *record)
{
    return record->origin ? &remote_backend : backend_for((int)record->isolation);
}
