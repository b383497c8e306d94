/* A first policy for a project. */
#pragma once

/* It goes by which files exist. Nothing that the project wrote gets into the text. */
char *starter_policy(const char *project);
