/* Findings for programs. A file in the project is named from the project's top. */
#pragma once

#include "base/json.h"
#include "lint/finding.h"

/* To be freed. */
char *finding_file(const struct finding *finding, const char *project);
json_t *findings_to_json(const struct findings *findings, const char *project);
/* A whole SARIF 2.1.0 log. */
json_t *findings_to_sarif(const struct findings *findings, const char *project);
