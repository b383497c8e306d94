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

#include "workspace/stage.h"

#define LAYER_DEEPEST 256

/* Brings what a sandbox left into that form. */
int layer_tidy(const char *layer);
/* `owner` is -1, or the id to give what is made. */
int layer_merge(const char *layer, const char *tree, uid_t owner);
/* Gives a tree what every sandbox needs of it: its parts, the agent's account, and names for loopback. */
int tree_furnish(const char *tree, uid_t owner);
/* Makes its workspace hide the project beneath it. An archive does not carry this. */
int tree_cover_project(const char *tree);
