/*
 * The guest's initramfs: a cpio archive in the "newc" format, which depends on nothing but the names and
 * contents of its files. Functions append to `out`, and describe their errors.
 */
#pragma once

#include "base/buf.h"

#define INITRAMFS_MOST ((size_t)512 << 20)

/* The part that comes from the kernel: the modules that cordon-archive left in `dir`. */
int initramfs_add_modules(struct buf *out, int dir);
/* All the rest. */
int initramfs_finish(struct buf *out);
