/* The host as a base. Its programs are not copied, so they can only be checked. Functions describe their
 * errors. */
#pragma once

#include "base/digest.h"
#include "record/state.h"

#include <sys/types.h>

/* Fills a layer with the little of /etc and /var that programs and apt need. */
int host_build(const char *layer, uid_t owner);
int host_list_packages(struct strv *packages);
struct digest packages_digest(const struct strv *packages);
/* The digest of that list. It is kept in snapshots/seen/host, for as long as the database is untouched. */
int host_identify(const struct state *state, struct digest *digest);
