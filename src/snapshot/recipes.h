/* The layers of a snapshot, in their order. Functions describe their errors. */
#pragma once

#include "snapshot/assembly.h"
#include "snapshot/source.h"

/* Sets assembly->base. */
int recipes_add_base(struct assembly *assembly);
/* Each step of set-up, above the project's files that it may see; then the rest of those. */
int recipes_add_setup(struct assembly *assembly, const struct source *source);
/* Runs the tests, whose changes are thrown away. */
int recipes_add_tests(struct assembly *assembly);
/* Returns facts that have "packages", or NULL. */
json_t *recipes_add_inventory(struct assembly *assembly);
