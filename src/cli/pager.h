/* Sending stdout through the user's pager. */
#pragma once

#include "base/process.h"

/* Does nothing unless stdout is a terminal that can page. Describes its error. */
int pager_start(struct process *pager);
/* Waits until the user has left it. Describes its error. */
int pager_finish(struct process *pager);
