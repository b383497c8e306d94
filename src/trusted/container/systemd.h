/* The one request that cordon makes of systemd. */
#pragma once

/* Has this process moved to `subgroup` of a delegated unit that belongs to its user. */
int systemd_move_self(const char *unit, const char *subgroup);
