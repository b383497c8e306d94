/* Laying the parts of the disk over the directories that they belong to. */
#pragma once

#include "disk/protocol.h"

/* Tells cordon of the first losses as they happen, and returns how many there were. Describes its error. */
int merge_disk(const struct disk_request *request);
