/*
 * Layers and trees. Each is a directory with up to three parts:
 *
 *   root/        the root file system
 *   workspace/   the project, and what was built in it
 *   host/        on the host base, what lies over the host's /usr and its like
 *
 * A layer is what one step changed, as overlayfs left it. A tree is layers merged, with hard links to their
 * files, so no file in either is ever written again. Only host/ keeps its whiteouts in a tree.
 *
 * Everything belongs to one user, who can read all of it. There are only directories, files and links.
 * Functions describe their errors.
 */
#pragma once

#include "base/buf.h"

#include <sys/types.h>

#define LAYER_ROOT "root"
#define LAYER_WORKSPACE "workspace"
#define LAYER_HOST "host"

/* Brings what a sandbox left into that form. `owner` is -1, or the id to give what is made. */
int layer_tidy(const char *layer);
int layer_merge(const char *layer, const char *tree, uid_t owner);
/* Gives a tree what every sandbox needs of it: its parts, the agent's account, and names for loopback. */
int tree_furnish(const char *tree, uid_t owner);
