/* Sealing the files on the guest's disk; see common/protocol/disk_seal.h. Any thread may call these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#define QUIET_TIME (1500 * MILLISECOND) /* after which a file that is empty, or a log, counts as it is */

enum seal_result {
    SEAL_JUST_EMPTIED, /* nobody writes it, but somebody may be in the middle of opening it */
    SEAL_SETTLED,      /* it is sealed, or gone, or is no regular file */
    SEAL_BUSY,         /* somebody is writing it */
    SEAL_TOO_LARGE,    /* for this caller */
};

struct seal_hint {
    uint32_t inode, generation; /* as in ext4's file handles. The generation 0 fits any file */
    bool was_closed;            /* by a writer, just now */
};

/* Once the disk is mounted. */
int seal_open(void);
/* Says that the files which are on the disk now came with the run. */
void seal_after_copy(void);
enum seal_result seal_file(struct seal_hint hint, uint64_t max_bytes);
/* Whether the file looks as it did when it was last sealed. */
bool seal_is_current(const struct stat *status);
/* Returns once the seals that were made so far are on the disk. */
void seal_flush(void);
/* Before the sandbox is killed, which closes files that their writers have not finished. */
void seal_stop(void);
/* After the sandbox is dead and the disk is written out. */
void seal_mark_written_out(void);
