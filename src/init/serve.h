#pragma once

/* Does the work of a sandbox's first process, on the descriptors of init/protocol.h. Returns only on failure.
 */
int init_serve(void);
