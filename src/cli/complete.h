/*
 * `cordon __complete WORD...`, which the scripts in completion/ call. The words are those after `cordon`, and
 * the last is the one being typed. The answer is a line that says what belongs there:
 *
 *   words                            one of the lines that follow, each a word, a tab and a description
 *   files, directories, programs     which the shell finds by itself
 *
 * A word stands for all of the one being typed. If it ends in "=", a value is to follow.
 */
#pragma once

#include "cli/cli.h"

int complete(const struct command *const *commands, size_t count, char *const *words);
