/* Findings and results, for people and for other tools. */
#pragma once

#include "trusted/proof/findings.h"

/* These append lines. Whatever an input or a program chose is made harmless to a terminal. */
void describe_result(const json_t *result, struct buf *text);
void describe_finding(const struct finding_store *findings, const json_t *finding, bool in_full,
                      struct buf *text);

/* SARIF 2.1.0. A finding that is fixed is left out, which is how its readers learn that. */
json_t *describe_in_sarif(const json_t *findings);
/* Says which of several projects one of its runs is for. `problem` is why that was not examined, or NULL. */
void sarif_name_project(json_t *run, const char *path, const char *label, const char *problem);
